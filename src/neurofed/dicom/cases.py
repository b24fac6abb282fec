"""Whose each series is: its case, and which cases seem to be one person."""

import os
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path

from ..grouping import grouped
from ..imaging.sequences import SEQUENCES, file_name
from .index import series_id
from .series import ANONYMOUS, SAME_PATIENT, Series
from .traits import Traits
from .visits import Visit, different_people, home_of, visits_of

# What more cases than this have in common is an anonymiser's constant.
MOST_IDS_OF_A_PERSON = 4
_COMMON_FOLDERS = ("dicom", "dicoms", "dcm", "images", "scans", "mr", "mri")


def name_cases(found: Sequence[Series], source: Path) -> None:
    """A series that is too damaged to have any tags gets no case."""
    known = [series for series in found if series.traits != Traits()]
    held = Counter(series.folder for series in known)
    for series in known:
        series.shares_folder = held[series.folder] > 1 or not series.parts
        series.case = series.traits.patient and file_name(series.traits.patient)
    for parent, beside in grouped(known, lambda series: (source / series.folder).parent).items():
        if _is_laid_out(parent, beside, source):
            for series in beside:
                series.case, series.laid_out = file_name(parent.name), True
    # An anonymiser may have blanked the id in only some of a study's series.
    for (study, _), fellows in grouped(known, lambda s: (s.traits.study, home_of(s))).items():
        if study and len(named := {s.case for s in fellows} - {""}) == 1:
            for series in fellows:
                series.case = min(named)
    homes = grouped((series for series in known if not series.case), home_of)
    visits = [visit for fellows in homes.values() for visit in visits_of(fellows)]
    _name_by_folder(visits, source, {series.case for series in known})


def _is_laid_out(parent: Path, beside: Sequence[Series], source: Path) -> bool:
    """The RSNA-MICCAI layout, CASE/FLAIR/ and so on, where the folder is the case."""
    folders = [(source / series.folder).name for series in beside if series.sequence]
    on_top = parent.parent in (source, source / "train", source / "test")
    unnamed = all(series.traits.patient in ("", parent.name) for series in beside)
    return bool(folders) and set(folders) <= set(SEQUENCES) and (on_top or unnamed)


def _name_by_folder(visits: Sequence[Visit], source: Path, taken: set[str]) -> None:
    """By the innermost folders that tell them apart."""
    homes = Counter(home_of(visit[0]) for visit in visits)

    def folders(visit: Visit) -> list[str]:
        home = home_of(visit[0])
        common = Path(os.path.commonpath([series.folder for series in visit])).parts
        parts = home if home and homes[home] == 1 else common
        return [part for part in parts if part.lower() not in _COMMON_FOLDERS] or [source.name]

    paths = list(map(folders, visits))
    endings = Counter(" ".join(path[start:]) for path in paths for start in range(len(path)))
    for visit, path in zip(visits, paths, strict=True):
        names = (" ".join(path[start:]) for start in reversed(range(len(path))))
        unique = (name for name in names if endings[name] == 1 and file_name(name) not in taken)
        name = next(unique, f"{path[-1]} {series_id(min(series.id for series in visit))}")
        for series in visit:
            series.case = file_name(name)
        visit[0].state(ANONYMOUS, "its case is named by its folder")


def link_cases(found: Sequence[Series]) -> None:
    """An anonymiser may draw a new id for each visit or series."""
    known = [series for series in found if series.case]
    ties: tuple[tuple[str, Callable[[Series], Hashable]], ...] = (
        (
            "name and date of birth",
            lambda s: s.traits.exact_birth and s.traits.name and (s.traits.name, s.traits.birth),
        ),
        ("patient id", lambda s: s.traits.patient),
        ("study", lambda s: s.traits.study),
    )
    by_case = grouped(known, lambda series: series.case)
    for what, key in ties:
        for value, alike in grouped(known, key).items():
            cases = sorted({series.case for series in alike})
            if not (value and 1 < len(cases) <= MOST_IDS_OF_A_PERSON):
                continue
            scans = [(s.sequence, s.traits.description) for s in alike if s.sequence]
            repeated = what == "study" and len(set(scans)) < len(scans)
            if repeated or any(different_people(alike[0].traits, s.traits) for s in alike):
                continue
            people = {by_case[case][0].person or case for case in cases}
            for series in known:
                if (series.person or series.case) in people:
                    series.person = min(people)
            by_case[cases[0]][0].state(SAME_PATIENT, f"{' and '.join(cases)} have one {what}")
