"""When two ids name the same case, or two visits of the same patient."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable

from ...grouping import grouped

VISIT = (
    r"ses-\w+|week-\d[\d-]*|fu\d+d|(?:visit|tp|timepoint|fu|follow[ _-]?up)[ _-]?\d\d?"
    r"|baseline|follow[ _-]?up|fu|(?:pre|post)[ _-]?op|\d{4}-\d\d-\d\d"
)
_WITH_VISIT = (
    r"(upenn-gbm-\d+)_(\d\d)",
    r"(brats-[a-z]+-\d{5})-(\d{3})",
    r"(tcga[_-]\w\w[_-]\w{4})[_-](\d{8})",
    r"(sub-\w+?)_(ses-\w+)",
    rf"(.*\d.*?)[ _-]({VISIT})",
)


def case_key(name: str) -> str:
    """The same for every spelling of an id, whatever a spreadsheet has done to it."""
    text = name.strip().lstrip("'").casefold().removeprefix("brats2021_")
    number = re.fullmatch(r"0*(\d+?)(?:[.,]0)?", text)
    return number[1] if number else text


def patient_and_visit(key: str) -> tuple[str, str]:
    """The visit is blank if the id names none."""
    match = next(filter(None, (re.fullmatch(pattern, key) for pattern in _WITH_VISIT)), None)
    return (_loosely(match[1]), match[2]) if match else (_loosely(key), "")


def visit_order(key: str) -> tuple[bool, str]:
    visit = patient_and_visit(key)[1]
    later = bool(visit) and not re.search(r"pre|base|init", visit)
    return later, re.sub(r"\d+", lambda digits: digits[0].zfill(12), visit)


def _loosely(key: str) -> str:
    """Without what public cohorts spell one way in their folders and another in their sheets."""
    bare = re.sub(r"^sub-|^brats-gli-", "", unicodedata.normalize("NFKC", key))
    return re.sub(r"(?<!\d)0+(?=\d)", "", re.sub(r"[\s_-]+", "-", bare))


def match_ids(cases: Collection[str], listed: Collection[str]) -> dict[str, str]:
    """The sheet's id for each case that has one. No id goes to two cases, and none is guessed."""
    matched = {key: key for key in cases if key in listed}

    def unmatched(by: Callable[[str], str]) -> Iterable[tuple[list[str], list[str]]]:
        rows = grouped(listed, by)
        for name, keys in grouped(cases, by).items():
            if name in rows and matched.keys().isdisjoint(keys):
                yield keys, rows[name]

    for keys, rows in unmatched(_loosely):
        if len(keys) == len(rows) == 1:
            matched[keys[0]] = rows[0]
    # Where only one side names visits, a patient's label is that of the first.
    for keys, rows in unmatched(lambda key: patient_and_visit(key)[0]):
        visits = [[patient_and_visit(key)[1] for key in side] for side in (keys, rows)]
        if [""] in visits and all(len(set(side)) == len(side) for side in visits):
            matched[min(keys, key=visit_order)] = min(rows, key=visit_order)
    return matched
