"""Finding NIfTI cases in the folders that hospitals and public cohorts keep them in."""

import re
from pathlib import Path

from ...files import walk
from ...grouping import grouped
from ...imaging.nifti import nifti_stem
from ...imaging.sequences import BRAIN_MASK, FOCUS, SEQUENCES, TUMOUR_MASK, role_of
from .cohort import CaseFolder
from .ids import VISIT

_BIDS = re.compile(r"(?:^|/)(sub-[^/]+)(?:/(ses-[^/]+))?/(anat|dwi|func|fmap|perf|pet)$")
_NOT_RAW = {"derivatives", "sourcedata"}
_BIDS_CONTRAST = re.compile(
    r"_ce-(?!no)|_(acq|rec)-(\w*(gd|gad|post|contrast)[^_]*|ce)_", re.IGNORECASE
)
_COMMON_FOLDERS = ("nifti", "nii", "anat", "images", "mri")


def find_cases(root: Path) -> list[CaseFolder]:
    """Each folder that holds NIfTI files, at any depth."""
    volumes = [path for path in sorted(map(Path, walk(root))) if nifti_stem(path)]
    # Some downloads wrap each volume in a folder of the same name.
    folders = grouped(volumes, lambda p: p.parents[1] if nifti_stem(p.parent) else p.parent)
    cases = []
    for folder, paths in folders.items():
        if not (bids := _BIDS.search(folder.absolute().as_posix())):
            cases.append(_case(folder, paths, root))
        elif bids[3] == "anat" and _NOT_RAW.isdisjoint(folder.relative_to(root).parts):
            cases.append(_bids_case(folder, "_".join(filter(None, bids.group(1, 2))), paths))
    cases = _without_companions(cases)
    by_name: dict[str, CaseFolder] = {}
    for case in cases:
        if (twin := by_name.setdefault(case.name, case)) is not case:
            case.faults.append(f"{twin.folder} and {case.folder} have the same name. Rename one")
    return cases


def _case(folder: Path, paths: list[Path], root: Path) -> CaseFolder:
    name, above = folder.absolute().name, folder.absolute().parent.name
    if re.fullmatch(VISIT, name.lower()):
        name = f"{above}_{name}"
    elif name.lower() in _COMMON_FOLDERS and root not in (folder, folder.parent):
        name = above
    case = CaseFolder(folder, name.removesuffix("_nifti"))
    for path in paths:
        stem = nifti_stem(path.parent) or nifti_stem(path) or ""
        role = role_of(stem, case.name) or role_of(stem, folder.name) or stem
        if (other := case.files.setdefault(role, path)) != path:
            case.faults.append(f"both {other.name} and {path.name} are its {role}. Remove one")
    unknown = case.files.keys() - {*SEQUENCES, BRAIN_MASK, TUMOUR_MASK, FOCUS}
    if unknown and not case.files.keys() >= set(SEQUENCES):
        names = ", ".join(case.files[role].name for role in sorted(unknown))
        case.notes.append(f"not named as a sequence, so not used: {names}")
    return case


def _bids_case(folder: Path, name: str, paths: list[Path]) -> CaseFolder:
    def role(path: Path) -> str:
        stem = nifti_stem(path) or ""
        suffix = stem.rpartition("_")[2]
        if suffix not in SEQUENCES or re.search(r"_part-(?!mag)", stem):
            return role_of(stem, name) or stem
        return "T1wCE" if suffix == "T1w" and _BIDS_CONTRAST.search(stem) else suffix

    def run(path: Path) -> int:
        return max(map(int, re.findall(r"_run-(\d+)", path.name)), default=0)

    case = CaseFolder(folder, name)
    for each, rivals in grouped(paths, role).items():
        # The last run of the acquisition with the largest file.
        largest = max(rivals, key=lambda path: path.stat().st_size if path.exists() else 0)
        runs = [path for path in rivals if _without_run(path) == _without_run(largest)]
        case.files[each] = max(runs, key=run)
        if rivals[1:]:
            case.notes.append(f"{case.files[each].name} was chosen from {len(rivals)} as {each}")
    return case


def _without_run(path: Path) -> str:
    return re.sub(r"_run-\d+", "", path.name)


def _without_companions(cases: list[CaseFolder]) -> list[CaseFolder]:
    """Leave out folders that hold no sequence, but only maps or masks of other folders' cases."""
    names = {case.name for case in cases if case.has_scans}
    homes = {case.folder for case in cases if case.has_scans}

    def is_companion(case: CaseFolder) -> bool:
        starts = (role[: m.start()] for role in case.files for m in re.finditer("[_-]", role))
        inside = not homes.isdisjoint(case.folder.parents)
        return case.name in names or inside or not names.isdisjoint(starts)

    return [case for case in cases if case.has_scans or not is_companion(case)]
