"""A row for each of a hospital's own test patients."""

from collections.abc import Sequence

import numpy as np

from ..datasets.cases import Case, has_no_patient
from ..evaluation.counts import Reading
from ..grouping import grouped
from .blocks import Cell, Table


def patient_rows(
    cases: Sequence[Case],
    shared: np.ndarray,
    alone: np.ndarray | None,
    classes: Sequence[str],
    reading: Reading,
) -> Table:
    """`shared` and `alone` are log-probabilities. A patient's are the mean over their cases."""
    rows: list[list[Cell]] = []
    for (group, label), members in grouped(
        range(len(cases)), lambda i: (cases[i].group, cases[i].label)
    ).items():
        first, probabilities = cases[members[0]], np.exp(shared[members]).mean(axis=0)
        named = not any(has_no_patient(cases[i]) for i in members)
        row: list[Cell] = [first.path.name if first.files else group if named else str(first.path)]
        row += [len(members), classes[label], classes[int(reading.calls(probabilities))]]
        row += probabilities.round(6).tolist()
        if alone is not None:
            row.append(classes[np.exp(alone[members]).mean(axis=0).argmax()])
        row.append("yes" if all(cases[i].leaked for i in members) else "no")
        rows.append(row if reading.threshold is None else [*row, round(reading.threshold, 6)])
    headings = ["Patient", "Scans", "True class", "Prediction", *classes]
    headings += ["Prediction alone"] * (alone is not None) + ["Near-copy in training"]
    if reading.threshold is not None:
        headings.append("Threshold")
    return Table(
        "patients", "Each test patient", headings, sorted(rows, key=lambda row: str(row[0]))
    )
