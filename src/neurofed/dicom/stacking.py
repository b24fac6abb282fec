"""Deciding whether a series' images make one volume, and putting them in order."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import NeurofedError
from ..files import file_digest
from ..imaging.nifti import check_size
from .geometry import Grid, fit_grid
from .index import File
from .slices import SAME_POSITION_MM, Slice, depths_of, one_of_each_place

SAME_PLANE_COSINE = 2e-3
SAME_SPACING_RATIO = 1e-3
SMALLEST_PIXEL_MM = 1e-4
ABSURD_VALUE = 1e12
# Some scanners put one picture of the planned slices into the series itself.
FEWEST_SLICES_BESIDE_A_PLAN = 8

_LOCALISER = re.compile(r"locali[sz]er|scout|survey|3.?pl(ane)?.?loc", re.IGNORECASE)


class Skipped(NeurofedError):
    """The series is sound, but is not one volume."""


@dataclass(frozen=True)
class Stack:
    """A series' slices in order, on their grid."""

    slices: list[Slice]
    grid: Grid
    notes: list[str]
    # What was done to it that release 0.3 did not do, so that its volume is written again.
    corrections: list[str]


def stack_series(files: Sequence[File]) -> Stack:
    """Raise Skipped for what is no volume, and NeurofedError for a volume that is broken."""
    if damaged := [f"{path} {header.fault}" for path, header, _ in files if header.fault]:
        more = f"; {len(damaged) - 1} more files are damaged" if damaged[1:] else ""
        raise NeurofedError(damaged[0] + more)
    slices = [
        Slice(path, header.traits, header.offset, number, frame)
        for path, header, _ in files
        for number, frame in enumerate(header.frames)
        if header.traits
    ]
    if not slices:
        raise Skipped(f"not a scan, but {files[0][1].traits and files[0][1].traits.kind}")
    notes = []
    usable = [each for each in slices if not _why_no_slice(each)]
    if not usable:
        raise Skipped(_why_no_slice(slices[0]))
    placed = Counter(each.path for each in usable)
    for each in usable:
        check_size((each.traits.columns, each.traits.rows, each.traits.frames))
        if placed[each.path] != each.traits.frames:
            raise NeurofedError(f"{each.path} does not give a position for each of its frames")
    _check_geometry_tags(usable)
    usable = _one_plane(usable)
    if len(usable) < len(slices):
        notes.append(f"left out {len(slices) - len(usable)} localiser or screenshot images")
    _check_alike(usable)
    if not np.cross(*np.reshape(usable[0].frame.orientation or [], (2, 3))).any():
        raise NeurofedError(f"{usable[0].path} has no valid ImageOrientationPatient")
    usable, corrections = one_of_each_place(usable)
    ordered = _in_order(usable)
    if len(ordered) < len(usable):
        notes.append(f"left out {len(usable) - len(ordered)} identical copies of slices")
    if len(ordered) < 2:
        raise Skipped("a single slice, not a volume")
    first = ordered[0].traits
    grid = fit_grid([each.frame for each in ordered], first.columns, first.rows)
    check_size(grid.shape)
    corrections += ["inverted, as it is MONOCHROME1"] * first.inverted
    corrections += ["its padding value became background"] * bool(first.padding)
    return Stack(ordered, grid, notes + corrections + grid.notes, corrections)


def _why_no_slice(image: Slice) -> str:
    traits = image.traits
    if "LOCALIZER" in image.image_type or _LOCALISER.search(traits.description):
        return "a localiser"
    if "MOSAIC" in traits.image_type:
        return "a mosaic: each image tiles many slices"
    if not traits.grey:
        return "a colour image or screenshot"
    if "Secondary Capture" in traits.kind and image.frame.position is None:
        return "a screenshot"
    if image.frame.position is None and not re.search(r"\b(MR|CT|PET)\b|Positron|^$", traits.kind):
        return f"not a cross-section, but {traits.kind}"
    return ""


def _check_geometry_tags(slices: Sequence[Slice]) -> None:
    for each in slices:
        frame = each.frame
        for tag, values, length in (
            ("ImagePositionPatient", frame.position, 3),
            ("ImageOrientationPatient", frame.orientation, 6),
            ("PixelSpacing", frame.spacing, 2),
            ("RescaleSlope", [frame.slope, frame.intercept], 2),
        ):
            if len(values or []) != length or not sum(map(abs, values or [])) < ABSURD_VALUE:
                raise NeurofedError(f"{each.path} has no valid {tag}")


def _one_plane(slices: list[Slice]) -> list[Slice]:
    remaining = np.array([each.frame.orientation for each in slices])
    usual = abs(remaining - np.median(remaining, axis=0)).max(axis=1) < SAME_PLANE_COSINE
    if usual.all() or ((~usual).sum() == 1 and usual.sum() >= FEWEST_SLICES_BESIDE_A_PLAN):
        return [each for each, kept in zip(slices, usual, strict=True) if kept]
    planes = 0
    while len(remaining):
        remaining = remaining[abs(remaining - remaining[0]).max(axis=1) >= SAME_PLANE_COSINE]
        planes += 1
    raise Skipped(f"its slices lie in {max(planes, 2)} different planes, as in a localiser")


def _check_alike(slices: Sequence[Slice]) -> None:
    first = slices[0]
    spacings = np.array([each.frame.spacing for each in slices])
    if (spacings < SMALLEST_PIXEL_MM).any():
        raise NeurofedError(
            f"{slices[spacings.min(axis=1).argmin()].path} has no valid PixelSpacing"
        )
    same_spacing = np.isclose(spacings, spacings[0], rtol=SAME_SPACING_RATIO).all(axis=1)
    for each, same in zip(slices, same_spacing, strict=True):
        traits = each.traits
        if not same or (traits.rows, traits.columns) != (first.traits.rows, first.traits.columns):
            raise NeurofedError(f"{each.path} differs in size or pixel spacing from {first.path}")
        if traits.bits not in (8, 16, 32) or not traits.rows * traits.columns:
            raise NeurofedError(f"{each.path} has no valid Rows, Columns or BitsAllocated")


def _in_order(slices: Sequence[Slice]) -> list[Slice]:
    """Sorted along the normal, with one of each set of identical copies."""
    depths = depths_of(slices)
    order = np.argsort(depths, kind="stable")
    places = np.split(order, 1 + np.flatnonzero(np.diff(depths[order]) > SAME_POSITION_MM))
    for place in places:
        if len(place) > 1 and len({_content(slices[index]) for index in place}) > 1:
            raise Skipped(
                f"4D: {len(slices)} images at {len(places)} positions, such as several time "
                "points, echoes or diffusion directions"
            )
    return [slices[place[0]] for place in places]


def _content(image: Slice) -> tuple[int, bytes]:
    return image.number, file_digest(Path(image.path), image.offset)
