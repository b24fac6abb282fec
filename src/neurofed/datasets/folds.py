"""Cross-validation by patient: which fold tests each case, and what each fit trains on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..files import write_json
from .cases import Case
from .splits import RECORD_FORMAT, draw, read_record
from .survey import Survey


def stratify(
    cases: Sequence[Case], folds: int, seed: int, earlier: Mapping[str, int] | None = None
) -> dict[str, int]:
    """Each group of one site goes to the fold with the fewest of its class. `earlier` ones stay."""
    labels = {case.group: case.label for case in cases}
    given = {group: fold for group, fold in (earlier or {}).items() if group in labels}
    held = np.zeros((max(labels.values(), default=0) + 1, folds), int)
    for group, fold in given.items():
        held[labels[group], fold] += 1
    for group in sorted(labels.keys() - given, key=lambda g: (labels[g], draw(seed, f"fold:{g}"))):
        # Ties go by chance, so that the sites do not all fill the same folds first.
        chance = [draw(seed, f"{fold}:{group}") for fold in range(folds)]
        given[group] = int(np.lexsort((chance, held.sum(axis=0), held[labels[group]]))[0])
        held[labels[group], given[group]] += 1
    return given


def stratify_and_record(
    cases: Sequence[Case], folds: int, seed: int, folder: Path
) -> dict[str, int]:
    """A patient who changed folds in a restart could be tested by a model that had seen them."""
    record = folder / f"folds-{seed}-{folds}.json"
    earlier = read_record(record, "folds")
    given = stratify(cases, folds, seed, earlier)
    write_json(record, {"format": RECORD_FORMAT, "folds": earlier | given})
    return given


def with_folds(cases: Sequence[Case], folds: Mapping[str, int], seen: Survey) -> list[Case]:
    """`folds` is by group."""
    fold_at = {case.path: folds[case.group] for case in cases}
    leaked = set()
    for pair in seen.look_alikes():
        paths = [seen.files[index].path for index in pair]
        if len({fold_at[path] for path in paths if path in fold_at}) > 1:
            leaked.update(paths)
    return [replace(c, fold=fold_at[c.path], leaked_in_folds=c.path in leaked) for c in cases]


def for_fit(cases: Sequence[Case], held_out: int | None, validating: bool) -> list[Case]:
    """The cases with their splits in one fit. The delivered model's fit holds no fold out."""

    def placed(case: Case) -> Case:
        if held_out is not None and case.fold == held_out:
            return replace(case, split="test", leaked=case.leaked_in_folds)
        return case if validating and case.split == "validation" else replace(case, split="train")

    return list(map(placed, cases))
