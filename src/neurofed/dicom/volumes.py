"""The work that needs a series' pixels: writing its volume, and comparing two T1 scans."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from ..workers import read_ahead, run_jobs
from .contrast import Pair
from .index import Index
from .outputs import Outputs
from .pixels import write_stack
from .series import Series
from .stacking import stack_series

Progress = Callable[[str, int, int], None]


def write_volumes(
    places: Sequence[tuple[Series, Path]],
    index: Index,
    jobs: int | None,
    progress: Callable[[int, int], None],
) -> Iterator[Series]:
    """Yield the series that were written, and fail the others."""

    def tasks() -> Iterator[tuple[Series, Callable[[], None]]]:
        # Largest first, so that no core is left alone with one at the end.
        for series, path in sorted(places, key=lambda place: -place[0].images):
            yield series, partial(write_stack, stack_series(index.files(series.id)), path)

    for done, (series, fault) in enumerate(run_jobs(tasks(), jobs), start=1):
        if fault:
            series.fail(fault.message)
        else:
            yield series
        progress(done, len(places))


def compare_pairs(
    pairs: Sequence[Pair], index: Index, outputs: Outputs, jobs: int | None, progress: Progress
) -> dict[tuple[str, str], tuple[float, float]]:
    """The enhancement of each pair that can be read, by their ids. None is measured twice."""
    if new := [pair for pair in pairs if not index.enhancement(*pair)]:
        scratch = outputs.folder / ".comparing"
        try:
            _measure(new, index, outputs, scratch, jobs, progress)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    return {(a.id, b.id): found for a, b in pairs if (found := index.enhancement(a, b))}


def _measure(
    pairs: Sequence[Pair],
    index: Index,
    outputs: Outputs,
    scratch: Path,
    jobs: int | None,
    progress: Progress,
) -> None:
    # Most conversions never need what this imports.
    from ..imaging.enhancement import measure_enhancement

    needed = {series.id: series for pair in pairs for series in pair}
    paths = {id_: outputs.volume_of(s) or scratch / f"{id_}.nii.gz" for id_, s in needed.items()}
    readable = (s for s in needed.values() if s.status == "converted" and not s.earlier)
    places = [(series, paths[series.id]) for series in readable if not outputs.volume_of(series)]
    list(write_volumes(places, index, jobs, partial(progress, "Reading T1 scans")))
    pairs = [pair for pair in pairs if all(paths[series.id].exists() for series in pair)]
    changes = read_ahead(lambda p: measure_enhancement(paths[p[0].id], paths[p[1].id]), pairs, jobs)
    for done, (pair, change) in enumerate(zip(pairs, changes, strict=True), start=1):
        index.record_enhancement(*pair, change)
        progress("Looking for contrast", done, len(pairs))
