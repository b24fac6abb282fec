"""Writing the report of a run, an evaluation or a comparison."""

from pathlib import Path

from ..errors import NeurofedError
from ..files import replacing
from ..outputs import OutputSet, create_output_directory, replace_output
from ..runs.files import METRICS, REPORT, RESULTS, RUNS, STATUS
from ..runs.results import read_comparison, read_evaluation, read_results, read_rounds
from ..runs.schema import Evaluation
from ..runs.status import read_status
from .blocks import Table
from .pages import Page, comparison_page, evaluation_page, progress_page, run_page


def page_of(folder: Path) -> Page:
    """`folder` may also be the file that `evaluate` wrote."""
    name = folder.resolve().name
    if folder.is_file():
        return evaluation_page(folder.stem, read_evaluation(folder), None)
    if comparison := read_comparison(folder):
        rows = comparison["rows"]
        first = {
            row["name"]: read_rounds(folder / RUNS / next(iter(row["runs"][0]))) for row in rows
        }
        return comparison_page(name, comparison, first)
    if (folder / RESULTS).exists():
        return run_page(name, read_results(folder), read_rounds(folder))
    if (folder / STATUS).exists():
        return progress_page(name, read_status(folder), read_rounds(folder))
    raise NeurofedError(f"{folder} holds no run. Give the folder that has {METRICS}.")


def write_report(folder: Path, out: Path | None = None) -> Path:
    page, out = page_of(folder), out or _get_default_path(folder)
    with replace_output(out, "report") as staged_path:
        _write(page, staged_path)
    return out


def require_replaceable_report(folder: Path, out: Path | None = None) -> None:
    """Raise the error that `write_report` would raise for its output path."""
    OutputSet(out or _get_default_path(folder), "report").require_replaceable()


def _get_default_path(folder: Path) -> Path:
    return folder.with_suffix(".html") if folder.is_file() else folder / REPORT


def write_evaluation(results: Evaluation, out: Path, patients: Table | None = None) -> None:
    _write(evaluation_page(out.stem, results, patients), out)


def export_report(folder: Path, out: Path) -> int:
    """Each chart as SVG and each table as CSV. Return how many files they are."""
    sections = page_of(folder).sections
    with create_output_directory(out) as staging_directory:
        for section in sections:
            for table in section.tables:
                table.write_csv(staging_directory / f"{table.name}.csv")
            for chart in section.charts:
                path = staging_directory / f"{chart.name}.svg"
                path.write_text(chart.svg(), encoding="utf-8", errors="replace")
    return sum(len(section.tables) + len(section.charts) for section in sections)


def _write(page: Page, out: Path) -> None:
    with replacing(out) as scratch:
        scratch.write_text(page.html(), encoding="utf-8", errors="replace")
