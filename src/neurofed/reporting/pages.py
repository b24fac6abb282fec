"""Figures as pages: the report of a run, an evaluation or a comparison, and a model card."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape
from markupsafe import Markup

from ..models.metadata import Metadata
from ..runs.schema import Evaluation, Results, RoundRecord, SetFigures
from ..version import __version__
from . import run_sections as of_run
from .blocks import Section, Table, as_shown
from .charts import INK, Chart
from .comparison import comparison_sections, describe_comparison
from .score_sections import patients_section, scores_section
from .sentences import describe_design
from .verdicts import MEANING, Finding, commonest_class, findings, warnings_about

_TEMPLATES = Path(__file__).with_name("templates")
# A page is no place for more. The sheet beside it has them all.
MOST_PATIENT_ROWS = 500
_EXTERNAL = "External validation: the model was not trained in this run, only tested."


def _inline(chart: Chart) -> Markup:
    """Matplotlib has escaped its text. The page's own colour lets it follow a dark style."""
    drawing = chart.svg()
    return Markup(drawing[drawing.index("<svg") :].replace(INK, "currentColor"))


def _render(template: Path, **values: object) -> str:
    environment = Environment(
        loader=FileSystemLoader([_TEMPLATES, template.parent]),
        autoescape=select_autoescape(),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"figure": as_shown, "inline": _inline}
    return environment.get_template(template.name).render(**values)


@dataclass(frozen=True)
class Page:
    """A report, before it is written as HTML or as files."""

    title: str
    # Its name, date and version, and what was run.
    about: Sequence[str]
    synthetic: bool
    sections: Sequence[Section]
    warnings: Sequence[str] = ()
    findings: Sequence[Finding] = ()
    # Each with its title, its figure and a remark.
    cards: Sequence[tuple[str, float | None, str]] = ()
    names_patients: bool = False

    def html(self) -> str:
        return _render(_TEMPLATES / "report.html", page=self, meaning=MEANING)


def _filled(*sections: Section | None) -> list[Section]:
    return [filled for section in sections if section and (filled := section.filled())]


def _origin(name: str, results: Evaluation | None = None) -> str:
    if results and not results.date:
        return f"{name}, from before neurofed 0.4."
    day, version = (
        (results.date, results.versions["neurofed"]) if results else (date.today(), __version__)
    )
    return f"{name}, {day}, neurofed {version}."


def _title(results: Evaluation) -> str:
    what = (
        f"{results.label} prediction" if results.label else f"{results.unit.title()} classification"
    )
    return (
        what
        + {"federation": "", "external": ": external validation", "site": f" at {results.site}"}[
            results.kind
        ]
    )


def _cards(test: SetFigures, on: str) -> list[tuple[str, float | None, str]]:
    name, share = commonest_class(test)
    always = f"95%: {as_shown(test.accuracy_interval)}. Always answering {name}: {share:.3f}"
    cards = [
        (f"{on} AUC", test.auc, f"95%: {as_shown(test.auc_interval)}"),
        ("Accuracy", test.accuracy, always),
        ("Macro-F1", test.macro_f1, "The mean of the classes' F1 scores"),
    ]
    return cards if test.n else []


def _judged(results: Evaluation, about: Iterable[str], *sections: Section | None) -> Page:
    test, external = results.headline, [_EXTERNAL] * (results.kind == "external")
    return Page(
        _title(results),
        list(about),
        results.synthetic,
        _filled(
            patients_section(results),
            scores_section(results),
            *sections,
            of_run.settings_section(results),
        ),
        [*external, *warnings_about(test), *results.caveats],
        findings(results),
        _cards(test, "Out-of-fold" if results.folds else "Test"),
        results.kind == "site",
    )


def run_page(name: str, results: Results, rounds: Sequence[RoundRecord]) -> Page:
    model = f"{results.backbone}, {results.strategy}, " * bool(results.backbone)
    facts = f"{len(results.sites)} sites, {model}seed {results.seed}."
    return _judged(
        results,
        [_origin(f"Run {name}", results), facts, *describe_design(results)],
        of_run.sequences_section(results),
        of_run.sites_section(results),
        of_run.rounds_section(rounds, None if results.folds else results.best_round),
        of_run.near_copies_section(results),
        of_run.privacy_section(results),
    )


def evaluation_page(name: str, results: Evaluation, patients: Table | None) -> Page:
    rows = None
    if patients:
        listed = len(patients.rows) <= MOST_PATIENT_ROWS
        rows = Section(
            "Test patients", [f"{name}-patients.csv has a row for each."], [patients] * listed
        )
    return _judged(results, [_origin(name, results)], rows)


def progress_page(name: str, status: Mapping[str, Any], rounds: Sequence[RoundRecord]) -> Page:
    last = rounds[-1] if rounds else None
    unfinished = (
        f"Unfinished: {status['round']} of {status['rounds']} rounds. These are validation "
        "figures, and nothing has been tested."
    )
    sections = _filled(
        of_run.waiting_section(status),
        of_run.rounds_section(rounds, None),
        of_run.privacy_section(last) if last else None,
    )
    synthetic, cards = (
        any(line.synthetic for line in rounds),
        _cards(last.validation, "Validation") if last else [],
    )
    return Page(
        "Run in progress", [_origin(f"Run {name}")], synthetic, sections, [unfinished], cards=cards
    )


def comparison_page(
    name: str, comparison: Mapping[str, Any], rounds: Mapping[str, Sequence[RoundRecord]]
) -> Page:
    """`rounds` has the first seed's run of each row."""
    return Page(
        "Comparison",
        [_origin(name), describe_comparison(comparison)],
        comparison["synthetic"],
        _filled(*comparison_sections(comparison, rounds)),
        [comparison["verdict"], *comparison["caveats"]],
    )


def model_card(template: Path, metadata: Metadata, torch_version: str) -> str:
    """Users' text appears only as JSON in a block of code, so it cannot become markup."""
    description = json.dumps(metadata.model_dump(mode="json"), indent=1)
    return _render(template, metadata=metadata, description=description, torch=torch_version) + "\n"
