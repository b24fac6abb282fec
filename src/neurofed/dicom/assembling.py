"""Sorting an export's files into series, where anonymisers have repeated or redrawn the UIDs."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from ..errors import NeurofedError
from ..grouping import grouped
from .archives import REMEDY, packed_scans
from .index import File, Index, series_id
from .series import Series
from .slices import depths_of
from .stacking import Skipped, Stack, stack_series
from .traits import Traits, to_number

# Fewer images than this, under a UID that others share, are no series of their own.
FEWEST_SLICES = 3


def assemble(index: Index, source: Path) -> Iterator[Series]:
    lone: dict[tuple[str, ...], list[str]] = {}
    for id_, damaged in index.series().items():
        files = index.files(id_, damaged)
        first = files[0].header
        if len(files) == len(first.frames) == 1 and first.traits:
            lone.setdefault((_folder(files[0]), *_identity(files[0])), []).append(id_)
        else:
            yield from _parts(index, id_, files, source)
    # Some anonymisers draw a series UID for each file.
    for ids in lone.values():
        files = [file for id_ in ids for file in index.files(id_)]
        index.regroup(files, min(ids))
        yield _described(min(ids), files, _stacked(files), source)
    for path in packed_scans(index.other_files()):
        name = str(path.relative_to(source))
        archive = Series(series_id(name), folder=name)
        archive.fail(f"{path.name} {REMEDY}")
        yield archive


def _folder(file: File) -> str:
    return file.path.rpartition("/")[0]


def _identity(file: File) -> tuple[str, ...]:
    """What no true series varies in."""
    t = file.header.traits or Traits()
    return t.patient, t.name, t.birth, t.sex, t.date, t.number, t.description


def _parts(index: Index, id_: str, files: list[File], source: Path) -> Iterator[Series]:
    damaged = any(file.header.fault for file in files)
    parts: list[tuple[list[File], Stack | Exception]] = []
    groups = list(grouped(files, _identity).values())
    scraps = all(sum(len(file.header.frames) for file in each) < FEWEST_SLICES for each in groups)
    for alike in [files] if damaged or scraps else groups:
        whole, folders = _stacked(alike), list(grouped(alike, _folder).values())
        # Folders may hold pieces of one series, or each a series under the same UID.
        if folders[1:] and not damaged and not _is_regular(whole):
            apart = list(zip(folders, map(_stacked, folders), strict=True))
            if all(_is_regular(stack) for _, stack in apart) and _overlap([s for _, s in apart]):
                parts += apart
                continue
        parts.append((alike, whole))
    for part, stack in parts:
        place = _identity(part[0]), str(Path(part[0].path).parent.relative_to(source))
        part_id = series_id((id_, place)) if parts[1:] else id_
        if parts[1:]:
            index.regroup(part, part_id)
        yield _described(part_id, part, stack, source)


def _stacked(files: Sequence[File]) -> Stack | Exception:
    try:
        return stack_series(files)
    except (NeurofedError, OSError) as error:
        return error


def _is_regular(stack: Stack | Exception) -> bool:
    doubtful = ("uneven", "overlapping")
    return isinstance(stack, Stack) and not any(w in n for n in stack.notes for w in doubtful)


def _overlap(stacks: Sequence[Stack | Exception]) -> bool:
    """Pieces of one series lie end to end."""
    spans = sorted(_span(stack) for stack in stacks if isinstance(stack, Stack))
    return any(one[1] >= other[0] for one, other in pairwise(spans))


def _span(stack: Stack) -> tuple[float, float]:
    first, last = depths_of([stack.slices[0], stack.slices[-1]]).tolist()
    return first, last


def _described(id_: str, files: Sequence[File], stack: Stack | Exception, source: Path) -> Series:
    recipe = f"{id_}{sorted(file.stamp for file in files)!r}"
    series = Series(id_, folder=str(Path(files[0].path).parent.relative_to(source)))
    if isinstance(stack, Stack):
        first, grid = stack.slices[0], stack.grid
        recipe += "".join(stack.corrections)
        series.traits = first.traits._replace(image_type=first.image_type)
        series.images, series.reasons, series.step_mm = len(stack.slices), stack.notes, grid.step
        series.width_mm = max(np.linalg.norm(grid.affine[:3, :2], axis=0) * grid.shape[:2])
        series.span_mm, series.echo_time = _span(stack), to_number(first.frame.echo_time)
        acquired = min(each.frame.acquisition_time for each in stack.slices)
        series.time = acquired or first.traits.series_time
    else:
        # A header that breaks off before its series' UID cannot be trusted to name anything.
        headers = (file.header for file in files)
        trusted = (h.traits for h in headers if h.traits and (h.traits.series or not h.fault))
        series.traits, series.images = next(trusted, Traits()), len(files)
        (series.skip if isinstance(stack, Skipped) else series.fail)(str(stack))
    series.fingerprint = hashlib.sha256(recipe.encode()).hexdigest()
    return series
