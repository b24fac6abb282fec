"""Converting every series under a folder, and doing only what is new on a rerun."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from ..errors import NeurofedError
from ..files import lock, require_apart
from ..outputs import OutputSet
from .assembling import assemble
from .cases import link_cases, name_cases
from .choices import read_choices, write_questions
from .choosing import choose_series, choose_visits
from .contrast import T1Scans
from .conversion import Conversion
from .index import Index
from .naming import name_series
from .outputs import Outputs
from .rules import Rules
from .run_files import CHOICES, REPLACED, REPORT
from .series import Series
from .volumes import Progress, compare_pairs, write_volumes


def convert(
    source: Path, out: Path, rules: Rules, jobs: int | None, progress: Progress, cache: bool = False
) -> Conversion:
    """A `cache` holds only what the source holds now, and nobody reads or edits its sheets."""
    require_apart(source, out)
    report = OutputSet(out / REPORT, "conversion")
    report.require_replaceable()
    with lock(out / ".convert.lock"), _open_index(out) as index:
        index.scan(source, jobs, partial(progress, "Reading headers"))
        found, outputs = list(assemble(index, source.resolve())), Outputs(index, out)
        if not found:
            raise NeurofedError(f"There are no DICOM files under {source}.")
        for series in found:
            name_series(series, rules)
        name_cases(found, source.resolve())
        if not cache:
            found = outputs.with_earlier(found, source.resolve())
            new = [s for s in found if s.status == "converted" and not s.earlier]
            index.remember(new, source.resolve())
        for series in (each for each in found if each.earlier):
            name_series(series, rules)
        found.sort(key=_in_order)

        files = [source / CHOICES, *[out / CHOICES] * (not cache)]
        choices = read_choices(files, {series.id for series in found})
        visits = choose_visits(found, choices, () if cache else outputs.kept)
        scans = list(map(T1Scans, visits))
        pairs = [pair for each in scans for pair in each.pairs()]
        measured = compare_pairs(pairs, index, outputs, jobs, progress)
        for t1_scans, visit in zip(scans, visits, strict=True):
            t1_scans.settle(measured)
            choose_series(visit)
        link_cases(found)

        due = outputs.make_way(found, visits, cache)
        index.set_pending([series.output for series in due])
        places = [(series, out / series.output) for series in due]
        for series in write_volumes(places, index, jobs, partial(progress, "Converting series")):
            outputs.record(series)
        index.set_pending([])
        found.sort(key=_in_order)
        conversion = Conversion(found, sum(series.status == "converted" for series in due))
        if cache:
            for folder in out.glob(f"*/{REPLACED}"):
                shutil.rmtree(folder)
        else:
            with report.replace() as staging_directory:
                conversion.write_report(staging_directory)
            write_questions(out / CHOICES, conversion.having("unclear"))
    return conversion


def _in_order(series: Series) -> tuple[str, ...]:
    return series.case, series.traits.date, series.traits.number.zfill(12), series.id


@contextmanager
def _open_index(out: Path) -> Iterator[Index]:
    try:
        with closing(Index(out / ".index.sqlite")) as index:
            yield index
    except sqlite3.DatabaseError as error:
        raise NeurofedError(
            f"Cannot use the index in {out}: {error}. Check the disk's space. If the index is "
            "damaged, convert into a new folder."
        ) from None
