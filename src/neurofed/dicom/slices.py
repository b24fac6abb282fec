"""A series' images, and which of them to keep where several show the same place."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..grouping import grouped
from .headers import Frame
from .traits import Traits, to_number
from .weighting import LONG_ECHO_MS, SHORT_ECHO_MS, why_no_magnitude

SAME_POSITION_MM = 0.01
SAME_STEP_MM = 0.1
# Interleaved acquisitions leave slices at least this share of their thickness apart.
LEAST_INTERLEAVED_STEP = 0.75
FEWEST_SLICES_IN_A_PATTERN = 6


class Slice(NamedTuple):
    """One frame, and where its pixels are."""

    path: str
    traits: Traits
    offset: int
    # Its place among the file's frames.
    number: int
    frame: Frame

    @property
    def image_type(self) -> str:
        return self.frame.image_type or self.traits.image_type


def depths_of(slices: Sequence[Slice]) -> np.ndarray:
    """How far each lies along the normal of the first."""
    normal = np.cross(*np.reshape(slices[0].frame.orientation or [], (2, 3)))
    return np.array([each.frame.position for each in slices]) @ normal


def one_of_each_place(slices: list[Slice]) -> tuple[list[Slice], list[str]]:
    """The magnitude images of one echo and one acquisition, and a note of each such choice."""
    notes = []
    for keep, note in (
        (_magnitudes, "kept only its magnitude images"),
        (_one_echo, "kept one of its echoes"),
        (_one_acquisition, "kept one of its overlapping acquisitions"),
    ):
        if len(kept := keep(slices)) < len(slices):
            slices = kept
            notes.append(note)
    return slices, notes


def _magnitudes(slices: list[Slice]) -> list[Slice]:
    kinds = grouped(slices, lambda each: each.image_type)
    usable = [kind for kind in kinds if not why_no_magnitude(kind)]
    water = [kind for kind in usable if {"W", "WATER"} & set(kind.split())]
    return [each for kind in water or usable for each in kinds[kind]] or slices


def _one_echo(slices: list[Slice]) -> list[Slice]:
    """The long echo of a PD and T2 pair, or the first of a T1's short ones."""
    by_time = grouped(slices, lambda each: round(to_number(each.frame.echo_time), 1))
    by_number = grouped(slices, lambda each: to_number(each.frame.echo_number))
    echoes = by_time if len(by_time) > 1 else by_number
    if len(echoes) == 1 or len(_steps(slices)) >= len(slices) - 1:
        return slices
    if max(by_time) >= LONG_ECHO_MS or (list(by_time) == [0] and len(echoes) == 2):
        return echoes[max(echoes)]
    return echoes[min(echoes)] if 0 < max(by_time) <= SHORT_ECHO_MS else slices


def _one_acquisition(slices: list[Slice]) -> list[Slice]:
    steps = _steps(slices)
    if len(steps) < FEWEST_SLICES_IN_A_PATTERN - 1 or len(steps) < len(slices) - 1:
        return slices
    numbered = grouped(slices, lambda each: to_number(each.frame.acquisition))
    stacks = [numbered[number] for number in sorted(numbered, reverse=True)]
    if np.ptp(steps) <= SAME_STEP_MM:
        if steps[0] >= LEAST_INTERLEAVED_STEP * slices[0].traits.thickness:
            return slices
    elif len(stacks) == 1:
        # With no numbers, two acquisitions show as a short and a long step in turn.
        ordered = [slices[index] for index in np.argsort(depths_of(slices))]
        stacks = [ordered[::2], ordered[1::2]]
    if len(stacks) == 1 or not all(len(each) > 2 and _even(each) for each in stacks):
        return slices
    starts, ends = np.transpose([(d.min(), d.max()) for d in map(depths_of, stacks)])
    return max(stacks, key=len) if starts.max() < ends.min() else slices


def _steps(slices: Sequence[Slice]) -> np.ndarray:
    steps = np.diff(np.sort(depths_of(slices)))
    return steps[steps > SAME_POSITION_MM]


def _even(slices: Sequence[Slice]) -> bool:
    return bool(np.ptp(_steps(slices)) <= SAME_STEP_MM)
