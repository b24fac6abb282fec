"""Grouping cases into patients when their ids do not name visits explicitly."""

import re
from collections.abc import Iterable, Mapping, Sequence

from scipy.cluster.hierarchy import DisjointSet

from ...grouping import grouped
from .cohort import CaseFolder
from .ids import patient_and_visit, visit_order

AMBIGUOUS_SUFFIXES = (
    "These ids differ only in a suffix, so they could be visits of one patient. In site.yaml, set "
    "labels.id_suffix to `visit` if they are, or to `patient` if they are different patients. If "
    "both occur, name the sheet's column of patient ids as labels.patient_column"
)
GROUPED_VISITS = "Cases grouped as one patient"
# If more ids than this share a prefix, the prefix is a site or a cohort. The limit is lower for a
# prefix without a digit, which is rarely a patient id.
MAX_VISITS, MAX_VISITS_WITHOUT_DIGIT = 20, 4

_DATE = r"(?:19|20)\d\d(?:[._-]?[01]\d[._-]?[0-3]\d)?"
_PATIENT_WORD = "p|pt|pat|patient|case|id|sub|subj|subject|train|training|validation|test|testing"
_SUFFIX_PATTERNS = (
    rf"(.*\d[a-z]?)[\s._-]+({_DATE})",
    rf"(.*\d[a-z]?)[\s._-]+((?!(?:{_PATIENT_WORD})[_-]?\d)[a-z]+[_-]?\d{{0,3}})",
    r"(.*\d.*?)[\s._(-]+(\d{1,3})\)?",
    r"(.*\d)([a-d]|(?:v|t|s|tp|mri?|visit|scan)\d\d?)",
    r"(\D+?)[\s._-]+(\d\d?)",
)
# A prefix that names a site or announces a patient number, or an id whose format is known.
_NOT_A_PATIENT_PREFIX = re.compile(
    r"(.*-)?((site|center|centre|hosp|hospital|inst|clinic)-?\d{0,2}"
    rf"|{_PATIENT_WORD})"
    r"|tcga-\w\w?(-\w{1,3})?"
)


def _split_suffix(case_id: str) -> tuple[str, str]:
    """Return the normalised prefix and the suffix, which is empty if `case_id` has none."""
    patient, visit = patient_and_visit(case_id)
    if not visit:
        for pattern in _SUFFIX_PATTERNS:
            if match := re.fullmatch(pattern, case_id):
                prefix = patient_and_visit(match[1])[0]
                if not _NOT_A_PATIENT_PREFIX.fullmatch(prefix):
                    return prefix, match[2]
    return patient, ""


def find_suffix_groups(cases: Sequence[CaseFolder], are_visits: bool) -> list[list[CaseFolder]]:
    """Return the groups of cases that count as several patients, but differ only in an id suffix.

    Unless the site has stated that suffixes `are_visits`, omit the groups whose prefix is more
    likely a site or a cohort: it is the only prefix, or one of its format has too many cases.
    """
    by_prefix = grouped(cases, lambda case: _split_suffix(case.id)[0])
    groups = []
    for prefixes in grouped(by_prefix, lambda prefix: re.sub(r"\d+", "0", prefix)).values():
        has_digit = bool(re.search(r"\d", prefixes[0]))
        max_size = MAX_VISITS if has_digit else MAX_VISITS_WITHOUT_DIGIT
        is_cohort = len(by_prefix) == 1 or any(len(by_prefix[p]) > max_size for p in prefixes)
        if (are_visits and has_digit) or not is_cohort:
            groups += [by_prefix[prefix] for prefix in prefixes]
    return [
        group
        for group in groups
        if len({case.patient for case in group}) > 1
        and any(_split_suffix(case.id)[1] for case in group)
    ]


def merge_patients(linked_patients: Iterable[Sequence[str]]) -> dict[str, str]:
    """Map each linked patient id to the first id of its connected component."""
    components = DisjointSet()
    for patients in linked_patients:
        for patient in patients:
            components.add(patient)
            components.merge(patients[0], patient)
    return {
        patient: min(sorted(component), key=visit_order)
        for component in components.subsets()
        for patient in component
    }


def assign_patients(
    cases: Sequence[CaseFolder], id_suffix: str | None, patient_ids: Mapping[str, str]
) -> tuple[list[str], list[str]]:
    """Set `first_visit` in `cases`, and describe the merged groups and the ambiguous groups.

    `patient_ids` has the value of labels.patient_column by case key, and outranks `id_suffix`.
    """
    listed_cases = (case for case in cases if case.key in patient_ids)
    by_patient_id = grouped(listed_cases, lambda case: patient_ids[case.key])
    merged = [group for group in by_patient_id.values() if len(group) > 1]
    ambiguous: list[list[CaseFolder]] = []
    if id_suffix != "patient":
        for group in find_suffix_groups(cases, id_suffix == "visit"):
            if any(case.key not in patient_ids for case in group):
                stated_ids = {patient_ids[case.key] for case in group if case.key in patient_ids}
                (merged if id_suffix and len(stated_ids) < 2 else ambiguous).append(group)
    first_ids = merge_patients([case.patient for case in group] for group in merged)
    for case in cases:
        case.first_visit = first_ids.get(case.patient, case.first_visit)
    return list(map(_format_group, merged)), list(map(_format_group, ambiguous))


def _format_group(cases: Sequence[CaseFolder]) -> str:
    return ", ".join(case.name for case in cases)
