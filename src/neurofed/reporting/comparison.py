"""A comparison as a table for the terminal, and as sections of a report."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..runs.schema import RoundRecord
from .blocks import Section, Table, as_shown
from .charts import Chart, Series, colour, series
from .run_sections import first_fit
from .sentences import METRIC_NAMES
from .terminal import print_table, say


def describe_comparison(comparison: Mapping[str, Any]) -> str:
    copies = "with" if comparison["scored"] == "test_as_given" else "without"
    return (
        f"Test {METRIC_NAMES[comparison['metric']]} over {len(comparison['seeds'])} seeds, "
        f"{copies} near-copies of training data. A site that trains alone is scored on "
        "everybody's test cases."
    )


def _table(comparison: Mapping[str, Any]) -> Table:
    rows, first = comparison["rows"], comparison["rows"][0]
    note = (
        f"Difference is a row's mean less that of {first['name']}. p is from Wilcoxon's test "
        "against it, paired by seed, with Holm's correction."
    )
    if comparison["friedman_p"] is not None:
        note += f" Friedman's test of the ranks gives p = {comparison['friedman_p']:.3f}."
    return Table(
        "comparison",
        METRIC_NAMES[comparison["metric"]],
        ["Row", "Mean", "95%", "Difference", "p", "Mean rank", "Seconds"],
        [
            [
                *(row[key] for key in ("name", "mean", "interval")),
                None if row is first else row["mean"] - first["mean"],
                *(row["wilcoxon_p"], row["rank"], round(row["seconds"])),
            ]
            for row in rows
        ],
        note,
    )


def print_comparison(comparison: Mapping[str, Any]) -> None:
    table = _table(comparison)
    corner = "Synthetic" * comparison["synthetic"]
    print_table(
        [corner, table.title, *table.headings[2:]], (map(as_shown, row) for row in table.rows)
    )
    for line in (table.note, *comparison["caveats"], comparison["verdict"]):
        say(line)


def comparison_sections(
    comparison: Mapping[str, Any], rounds: Mapping[str, Sequence[RoundRecord]]
) -> list[Section]:
    metric, rows = comparison["metric"], comparison["rows"]
    dots = [
        Series(r["name"], r["scores"], r["interval"] or [], colour(i)) for i, r in enumerate(rows)
    ]
    curves = [
        curve
        for index, row in enumerate(rows)
        if row["federated"]
        for curve in series(
            row["name"],
            (
                (line.round, line.validation.metric(metric))
                for line in first_fit(rounds[row["name"]])
            ),
            colour(index),
        )
    ]
    name = METRIC_NAMES[metric]
    charts = [
        Chart(
            "seeds",
            "Each seed, with the 95% interval of the mean",
            f"Test {name}",
            "Row",
            dots,
            "dots",
        ),
        Chart("rounds", "Validation, in the first seed", "Round", name, curves),
    ]
    return [Section("Results", tables=[_table(comparison)], charts=charts)]
