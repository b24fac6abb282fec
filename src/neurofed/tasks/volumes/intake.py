"""Finding the cases under a folder, whether they are NIfTI or DICOM."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

from ...datasets.contents import holds_only_images, is_dicom
from ...datasets.findings import Findings, Progress
from ...dicom.archives import REMEDY, packed_scans
from ...dicom.conversion import Conversion, same_patients
from ...dicom.convert import convert
from ...dicom.rules import read_rules
from ...dicom.run_files import CHOICES
from ...dicom.series import Series
from ...errors import NeurofedError, listing
from ...files import walk
from ...grouping import grouped
from ...imaging.sequences import BRAIN_MASK, TUMOUR_MASK
from ...workspace import find_sequence_rules
from ..base import Source
from .cohort import CaseFolder
from .ids import case_key, match_ids, patient_and_visit, visit_order
from .layouts import find_cases

UNREAD = "Files that could not be read"
LAYOUT = "Cases are CASE/SEQUENCE.nii.gz, or DICOM in any folders."


def conversion_folder(cache_root: Path, source: Path) -> Path:
    """A private place where a source's volumes stay, so that they are converted only once."""
    name = hashlib.sha256(bytes(source.resolve())).hexdigest()[:16]
    for folder in (cache_root, cache_root / "converted"):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return cache_root / "converted" / name


def gather_cases(
    source: Path, converted: Path, progress: Progress, found: Findings
) -> list[CaseFolder]:
    """The NIfTI cases, and the DICOM ones as converted into `converted`.

    A case can be both, as when a brain mask lies beside its series. Every choice goes into `found`.
    """
    cases, people = find_cases(source), same_patients(source)
    if any(is_dicom(Path(path)) for path in walk(source)):
        rules = read_rules(find_sequence_rules())
        conversion = convert(source, converted, rules, None, progress, cache=True)
        for heading, items in conversion.choices().items():
            found.notes[heading] += items
        cases = _with_dicom(cases, conversion, source, converted, found)
        people |= {series.case: series.person for series in conversion.series if series.person}
    else:
        found.faults[UNREAD] += [f"{path} {REMEDY}" for path in packed_scans(walk(source))]
        if not cases:
            hint = " For images, use the slices plan or a model of it." * holds_only_images(source)
            heading = f"{source} has no NIfTI or DICOM files. {LAYOUT}{hint}"
            raise NeurofedError(listing(heading, found.faults[UNREAD]))
    found.notes["Files"] += [f"{case.name}: {note}" for case in cases for note in case.notes]
    link_visits(cases, people)
    return cases


def link_visits(cases: Sequence[CaseFolder], people: Mapping[str, str]) -> None:
    """`people` has, by name, the cases that their headers show to be another's patient."""

    def patient(case: CaseFolder) -> str:
        return patient_and_visit(case_key(unquote(people.get(case.name, case.name))))[0]

    for visits in grouped(cases, patient).values():
        # may be two people, unless a visit or a header ties them.
        if any(patient_and_visit(case.id)[1] or case.name in people for case in visits):
            for case in visits:
                case.first_visit = min(sorted(each.id for each in visits), key=visit_order)


def _with_dicom(
    nifti: Sequence[CaseFolder], conversion: Conversion, source: Path, out: Path, found: Findings
) -> list[CaseFolder]:
    by_case = grouped(conversion.series, lambda series: series.case)
    unplaced = (series for series in by_case.pop("", []) if series.status == "failed")
    found.faults[UNREAD] += [f"{series.folder}: {series.reasons[0]}" for series in unplaced]
    below: dict[Path, list[Series]] = defaultdict(list)
    for series in (each for each in conversion.series if each.case):
        for depth in range(len(series.parts) + 1):
            below[source.joinpath(*series.parts[:depth])].append(series)
    for case in (each for each in nifti if not each.has_scans):
        if len(owners := {series.case for series in below[case.folder]}) == 1:
            case.name = owners.pop()
        if any(series.other_visit for series in by_case.get(case.name, [])):
            _place_masks(case, {series.other_visit for series in below[case.folder]})
    cases = [case for case in nifti if case.files]
    by_name = {case.name: case for case in cases}
    for name, its_series in by_case.items():
        if name not in by_name:
            cases.append(by_name.setdefault(name, CaseFolder(source / its_series[0].folder, name)))
        for series in its_series:
            _add(series, by_name[name], source, out)
    return sorted(cases, key=lambda case: case.name)


def _place_masks(case: CaseFolder, other_visits: set[bool]) -> None:
    """A mask belongs to the visit that its folder holds."""
    if other_visits == {True}:
        case.files = {}
    elif other_visits != {False} and case.files.keys() & {BRAIN_MASK, TUMOUR_MASK}:
        case.faults.append(
            "it has several visits, and its mask could be of any. Put the mask in the folder of "
            "its visit, or beside the volumes that `neurofed convert` writes"
        )


def _add(series: Series, case: CaseFolder, source: Path, out: Path) -> None:
    if series.status == "unclear":
        case.failed[series.id] = (
            f"{series}: {series.reasons[0]} (answer in {source / CHOICES}, under the headings "
            "series,use_as,case)"
        )
    elif series.status == "failed" and series.role:
        case.failed[series.role] = f"{series.role} failed: {series.reasons[0]}"
    elif series.status == "converted" and series.role:
        if series.role in case.files:
            case.faults.append(f"it has {series.role} as both NIfTI and DICOM. Remove one")
        case.files[series.role], case.series[series.role] = out / series.output, str(series)
        case.date, case.study = series.traits.date, case.study or series.traits.study


def cases_in(source: Source, found: Findings) -> list[CaseFolder]:
    converted = source.converted or conversion_folder(source.site.cache, source.folder)
    return gather_cases(source.folder, converted, source.display.show, found)


def match_to_sheet(cases: Sequence[CaseFolder], listed: Collection[str], found: Findings) -> None:
    """Give each case its id among those that a sheet has `listed`."""
    matched = match_ids({case.id for case in cases}, listed)
    for case in cases:
        case.listed_as = matched.get(case.id, "")
        if case.key != case.id:
            found.notes["Matched to another spelling in the sheet"].append(
                f"{case.name}: {case.key}"
            )
