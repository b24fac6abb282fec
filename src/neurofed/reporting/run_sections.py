"""A report's sections on the federation itself: its sites, rounds, privacy and settings."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ..runs.schema import Evaluation, Results, RoundRecord, SetFigures
from .blocks import Cell, Section, Table
from .charts import Chart, colour, series
from .sentences import METRIC_NAMES, describe_privacy, describe_search


def first_fit(rounds: Sequence[RoundRecord]) -> list[RoundRecord]:
    """In cross-validation, the first fold's curves stand for all. One point makes no curve."""
    first = [line for line in rounds if line.fold == rounds[0].fold]
    return [] if len(first) == 1 and first[0].fold else first


def rounds_section(rounds: Sequence[RoundRecord], kept: int | None) -> Section:
    shown = first_fit(rounds)

    def chart(
        name: str,
        title: str,
        upward: str,
        values: Callable[[RoundRecord], Mapping[str, float | None]],
    ) -> Chart:
        curves: dict[str, list[tuple[float, float | None]]] = {}
        for line in shown:
            for label, value in values(line).items():
                curves.setdefault(label, []).append((line.round, value))
        by_site = name == "sites"
        lines = [
            s
            for i, pair in enumerate(curves.items())
            for s in series(*pair, colour(5 if by_site else 4 + i))
        ]
        kind: Any = "rows" if by_site else "lines"
        return Chart(f"rounds-{name}", title, "Round", upward, lines, kind, kept=kept)

    def scores(line: RoundRecord) -> dict[str, float | None]:
        named = {
            METRIC_NAMES[m]: line.validation.metric(m) for m in ("accuracy", "macro_f1", "auc")
        }
        return named | {"Training accuracy": line.train_accuracy}

    lost = ", ".join(str(line.round + 1) for line in rounds if line.lost)
    return Section(
        "Rounds" + " of the first fold" * bool(shown and shown[0].fold),
        [lost and f"A site dropped out while the masks were taken off, in round {lost}."],
        charts=[
            chart("validation", "Validation", "Score", scores),
            chart(
                "loss",
                "Loss",
                "Cross-entropy",
                lambda line: {"Validation": line.validation.loss, "Training": line.train_loss},
            ),
            chart(
                "sequences",
                "Validation of each sequence",
                "AUC",
                lambda line: {name: part.validation.auc for name, part in line.sequences.items()},
            ),
            chart(
                "sites",
                "Validation accuracy at each site",
                "0 to 1 in each strip",
                lambda line: {name: site.accuracy for name, site in line.sites.items() if site},
            ),
        ],
    )


def sequences_section(results: Results) -> Section:
    headings = ["Sequence", "Training cases", "Round kept", "Test cases", "AUC", "AUC 95%"]
    rows: list[list[Cell]] = [
        [
            name,
            each.training_cases,
            each.best_round,
            each.test.n,
            each.test.auc,
            each.test.auc_interval,
        ]
        for name, each in results.sequences.items()
    ]
    return Section("Sequences", tables=[Table("sequences", "Each sequence alone", headings, rows)])


def _site_figures(test: SetFigures | None) -> list[Cell]:
    return [test.accuracy, test.macro_f1, test.auc, test.auc_interval] if test else [None] * 4


def sites_section(results: Results) -> Section:
    rows: list[list[Cell]] = [
        [
            site.name,
            *site.counts(results.unit),
            *_site_figures(site.test),
            site.missed_rounds,
        ]
        for site in results.sites
    ]
    headings = ["Site", "Train", "Validation", "Test", "Accuracy", "Macro-F1", "AUC", "AUC 95%"]
    note = (
        "A dash is a figure that is undefined, or that is withheld because it would describe too "
        "few people. Each hospital has its own figures on site, in its reports folder."
    )
    away = ", ".join(results.untested_sites)
    return Section(
        "Sites",
        [away and f"Away for the test: {away}."],
        [
            Table(
                "sites",
                f"Each site's {results.unit}s and test figures",
                [*headings, "Rounds missed"],
                rows,
                note,
            )
        ],
    )


def waiting_section(status: Mapping[str, Any]) -> Section:
    rows = [[name, site["state"], site["missed_rounds"]] for name, site in status["sites"].items()]
    return Section(
        "Sites", tables=[Table("sites", "Now", ["Site", "State", "Rounds missed"], rows)]
    )


def near_copies_section(results: Results) -> Section:
    units, given = f"{results.unit}s", results.test_as_given
    if results.warm_start and not given.n:
        return Section("Overlap between training and test")
    text = f"None of the test {units} was found to have a near-copy among those that the model saw."
    if results.near_copies and given.n:
        text = (
            f"{results.near_copies:,} test {units} have a near-copy, or the same patient, among "
            "those that the model saw. They would flatter it, and are left out above. With them, "
            f"accuracy is {given.accuracy:.3f} and macro-F1 {given.macro_f1:.3f}."
        )
    return Section("Overlap between training and test", [text, describe_search(results)])


def privacy_section(totals: Results | RoundRecord) -> Section:
    masking = ""
    if isinstance(totals, Results):
        masking = "Masking was off: the aggregator saw each site's own contribution."
        if totals.masking:
            masking = (
                "Masking (secure aggregation) was on: the aggregator saw only sums over sites."
            )
    plain = (
        "There is no differential privacy, so the model can reveal who was in its training data."
    )
    traffic = (
        f"The run took {totals.seconds:,.0f} s. Sites sent {totals.bytes_sent / 1e6:,.1f} MB, and "
        f"received {totals.bytes_received / 1e6:,.1f} MB."
    )
    noise = describe_privacy(totals.privacy) if totals.privacy else plain
    return Section("Privacy, time and traffic", [masking, noise, traffic])


def settings_section(results: Evaluation) -> Section:
    settings = results.settings if isinstance(results, Results) else {}
    chosen = results.ridge_penalty if isinstance(results, Results) else None
    return Section(
        "Versions and settings",
        [f"The ridge penalty was {chosen:g}." if chosen else ""],
        [
            Table("versions", "Software", ["Package", "Version"], [*results.versions.items()]),
            Table("settings", "The plan", ["Setting", "Value"], [*_flattened(settings)]),
        ],
    )


def _flattened(settings: Mapping[str, Any], path: str = "") -> Iterator[tuple[str, str]]:
    for name, value in settings.items():
        if isinstance(value, dict) and value:
            yield from _flattened(value, f"{path}{name}.")
        else:
            yield (
                path + name,
                value if isinstance(value, str) else json.dumps(value, ensure_ascii=False),
            )
