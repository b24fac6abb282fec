"""Testing a site's cases and label sheet against the plan."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from ...datasets.findings import AddTile, Findings
from ...errors import NeurofedError
from ...imaging.planes import PLANES
from ...imaging.sequences import SEQUENCES
from ...workers import read_ahead
from ..base import Source
from .cohort import CaseFolder, never_scanned
from .intake import cases_in
from .matching import SHEET_FAULTS, match_labels
from .settings import VolumeDataSettings
from .views import CaseSummary, find_duplicate_cases, look_alike_cases, summarise_case

SAME_HEAD = (
    "The same head under two ids. Check their labels, then remove one, or give both the same "
    "patient id in a column that labels.patient_column names in site.yaml"
)
UNSCANNED = "Sequences that no case has"


def check_cases(
    source: Source, settings: VolumeDataSettings, jobs: int | None, add_tile: AddTile
) -> Findings:
    found, site = Findings(), source.site
    cases = cases_in(source, found)
    found.notes[UNSCANNED] = never_scanned(cases)
    labels = {}
    try:
        labels = {
            e.case.key: e.label
            for e in match_labels(source.folder, cases, site.labels, settings, found)
        }
    except (NeurofedError, OSError) as fault:
        found.faults[SHEET_FAULTS].append(str(fault))
    summaries = read_ahead(
        lambda case: summarise_case(case, settings.volumes, site.cache), cases, jobs
    )
    compared = []
    usable: Counter[int] = Counter()
    for done, (case, summary) in enumerate(zip(cases, summaries, strict=True), start=1):
        source.display.show("Preparing cases", done, len(cases))
        note_outcome(case, summary, found)
        for sequence in SEQUENCES:
            for plane, view in zip_longest(PLANES, summary.views.get(sequence, [])):
                add_tile(f"{case.name}\n{sequence} {plane}", view)
        compared.append(replace(summary, views={}))
        if summary.views and not summary.unusable and case.key in labels:
            usable[labels[case.key]] += 1
    found.counts = {name: {"cases": usable[label]} for label, name in enumerate(settings.classes)}
    found.faults[SAME_HEAD] += [
        f"{cases[i].name} and {cases[j].name}"
        for i, j in find_duplicate_cases(compared, site.cache)
        if cases[i].patient != cases[j].patient
    ]
    return found


def same_scans(
    cases: Sequence[CaseFolder], details: Sequence[Mapping[str, np.ndarray]]
) -> list[str]:
    return [
        f"{cases[one].name} and {cases[other].name}" for one, other in look_alike_cases(details)
    ]


def note_outcome(case: CaseFolder, summary: CaseSummary, found: Findings) -> None:
    found.faults["Faulty cases"] += [f"{case.name}: {fault}" for fault in case.failed.values()]
    if summary.faults:
        found.faults["Faulty cases"] += [f"{case.name}: {fault}" for fault in summary.faults]
    elif summary.unusable:
        found.faults["Cases that get no score"].append(f"{case.name}: {summary.unusable}")
    elif not (summary.views or case.failed):
        found.faults["Cases with no usable sequence"].append(f"{case.name}: {summary.lacks()}")
    elif absent := summary.lacks(found.notes[UNSCANNED]):
        found.notes["Cases used without a sequence"].append(f"{case.name}: {absent}")
