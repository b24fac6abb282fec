"""A site's cases, with their splits and folds."""

from pathlib import Path

from ..datasets.cases import Case, read_case_list
from ..datasets.folds import stratify_and_record, with_folds
from ..datasets.splits import split_and_record
from ..errors import NeurofedError
from ..runs.files import LOCAL_STATE
from ..settings.data import USUAL_FOLDS
from ..settings.plan import AnyPlan
from ..settings.site_lists import DATA
from ..tasks.base import Source
from ..tasks.registry import task_of


def require_folder(site: str, folder: Path | None, plan: AnyPlan) -> Path:
    if not (folder and folder != Path() and folder.is_dir()):
        raise NeurofedError(
            f"{DATA} names no folder of {plan.unit}s for {site}. Write in it: {site},/path/to/data"
        )
    return folder


def find_cohort(site: str, plan: AnyPlan, source: Source) -> list[Case]:
    """Split a folder's cases, or read the list of those that `neurofed sim` gave this site."""
    if source.folder.suffix == ".json" and source.folder.is_file():
        return read_case_list(source.folder, source.excluded)
    require_folder(site, source.folder, plan)
    seen, folds, seed = task_of(plan).survey(source), plan.data.folds, plan.runner.seed
    cases = split_and_record(seen, plan.data, seed, LOCAL_STATE / site)
    if folds == 0 or (folds == "auto" and seen.in_split_folders):
        return cases
    number = folds if isinstance(folds, int) else USUAL_FOLDS
    return with_folds(cases, stratify_and_record(cases, number, seed, LOCAL_STATE / site), seen)
