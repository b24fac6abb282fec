"""Matching a label sheet's rows to the folders of cases."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...datasets import exclusions
from ...datasets.cases import SPLIT_FOLDERS, UNKNOWN, LabelledFile
from ...datasets.findings import Findings
from ...errors import NeurofedError, listing
from ...settings.endpoint import Endpoint
from ...settings.site import SheetSettings
from ..base import Source
from .cohort import CaseFolder
from .covariates import LACKING_COVARIATES, read_covariates
from .demographics import read_demographics
from .ids import patient_and_visit
from .intake import cases_in, match_to_sheet
from .labels import find_sheet, read_labels, read_patient_ids
from .patients import AMBIGUOUS_SUFFIXES, GROUPED_VISITS, assign_patients


@dataclass(frozen=True)
class LabelledCase:
    """A case's folder, with its class."""

    case: CaseFolder
    label: int
    file: LabelledFile


SHEET_FAULTS = "Label sheet"
_NO_SCANS, _NO_ROW = "Labels without scans", "Scans without labels"
_OTHER_VISIT, _NO_LABEL = (
    "Other visits of a patient, left out",
    "Left out, having no definite label",
)


def match_labels(
    data: Path,
    cases: Sequence[CaseFolder],
    sheet: SheetSettings,
    endpoint: Endpoint,
    found: Findings,
) -> list[LabelledCase]:
    """The cases that have a label. All that is amiss goes into `found`."""
    path = sheet.sheet or find_sheet(data, sheet.encoding)
    labels, covariates = read_labels(path, sheet, endpoint), read_covariates(path, sheet, endpoint)
    found.faults[SHEET_FAULTS] += labels.faults + covariates.faults
    match_to_sheet(cases, labels.written, found)
    merged, ambiguous = assign_patients(
        [case for case in cases if case.key in labels.values],
        sheet.id_suffix,
        read_patient_ids(path, sheet),
    )
    found.notes[GROUPED_VISITS] += merged
    found.faults[AMBIGUOUS_SUFFIXES] += ambiguous
    people, names = read_demographics(path, sheet, endpoint, found), dict[str, str]()
    labelled = []
    for case in cases:
        if (twin := names.setdefault(case.key, case.name)) != case.name:
            found.faults[SHEET_FAULTS].append(
                f"it cannot tell the folders {twin} and {case.name} apart"
            )
        if (label := labels.values.get(case.key)) is not None:
            split = SPLIT_FOLDERS.get("".join(case.folder.relative_to(data).parts[:1]).lower())
            name, inputs = endpoint.classes[label], covariates.inputs(case.key)
            who = people.get(case.key, UNKNOWN)
            file = LabelledFile(case.folder, name, split, case.patient, case.files, inputs, who)
            labelled.append(LabelledCase(case, label, file))
    listed = {patient_and_visit(key)[0] for key in names if key in labels.written}
    scans = {name: key for key, name in names.items() if key not in labels.written}
    rows = {labels.written[key]: key for key in labels.values if key not in names}
    for heading, unmatched in ((_NO_SCANS, rows), (_NO_ROW, scans)):
        for name, key in unmatched.items():
            patient, visit = patient_and_visit(key)
            if visit and patient in listed:
                found.notes[_OTHER_VISIT].append(name)
            else:
                found.faults[heading].append(name)
    found.notes[_NO_LABEL] += labels.left_out
    found.notes[LACKING_COVARIATES] += covariates.lacking(each.case for each in labelled)
    return labelled


def find_labelled_cases(source: Source, endpoint: Endpoint) -> list[LabelledCase]:
    """For training and scoring, which refuse a doubtful sheet and leave out what has no match."""
    data, sheet, found = source.folder, source.site.labels, Findings()
    # The sheet is looked for first, because converting can take long.
    path = sheet.sheet or find_sheet(data, sheet.encoding)
    labelled = match_labels(data, cases_in(source, found), sheet, endpoint, found)
    if faults := found.faults.pop(SHEET_FAULTS):
        raise NeurofedError(listing(f"Correct {path}:", faults))
    if ambiguous := found.faults[AMBIGUOUS_SUFFIXES]:
        raise NeurofedError(listing(f"{AMBIGUOUS_SUFFIXES}:", ambiguous))
    for reason, items in (
        (exclusions.NO_ROW, found.faults[_NO_ROW]),
        (exclusions.NO_LABEL, found.notes[_NO_LABEL]),
        (exclusions.NO_SCANS, found.faults[_NO_SCANS]),
        (exclusions.OTHER_VISIT, found.notes[_OTHER_VISIT]),
    ):
        source.excluded[reason] += len(items)
    found.faults = {f"Left out, as {name.lower()}": items for name, items in found.faults.items()}
    found.show(source.display)
    if not labelled:
        raise NeurofedError(f"No id in {path} names a case in {data}.")
    return labelled
