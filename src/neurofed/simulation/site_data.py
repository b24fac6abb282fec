"""From one data set to each simulated site's cases."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from ..datasets.cases import Case
from ..datasets.folds import stratify, with_folds
from ..datasets.splits import split_survey
from ..datasets.survey import Survey
from ..errors import NeurofedError
from ..privacy.feature_noise import cohort_key
from ..settings.plan import AnyPlan
from ..tasks.base import SimulatedData
from .partitioning import SiteSplit, partition_cases

Sites = dict[str, list[Case]]


def partition_data(data: SimulatedData, split: SiteSplit) -> tuple[AnyPlan, Sites]:
    """The plan with its folds settled, and each site's cases."""
    plan, seen = data.plan, data.survey
    if plan.data.folds == "auto":
        # Sizes that were asked for describe one split, as split folders do.
        fixed = seen.in_split_folders or bool(split.sizes)
        plan = plan.with_settings({"folds": plan.folds_for(len(seen.files), fixed)})
    cases = split_survey(seen, plan.data, plan.runner.seed)
    pooled = cohort_key(f"{case.digest}:{case.label}" for case in cases).hex()
    cases = [replace(case, pooled=pooled) for case in cases]
    if data.sites is None:
        sites = _numbered(partition_cases(cases, split, len(plan.data.classes), plan.runner.seed))
    else:
        names = sorted(set(data.sites.values()), key=lambda name: (len(name), name))
        sites = {name: [c for c in cases if data.sites[c.group] == name] for name in names}
    return plan, _folded(plan, sites, seen)


def _folded(plan: AnyPlan, sites: Sites, seen: Survey) -> Sites:
    if not (folds := plan.data.folds):
        return sites
    if folds == "hospital" and sum(map(bool, sites.values())) < 2:
        raise NeurofedError("Leaving one hospital out needs two sites or more that have cases.")
    given: dict[str, int] = {}
    for index, cases in enumerate(sites.values()):
        if isinstance(folds, int):
            given |= stratify(cases, folds, plan.runner.seed)
        else:
            given |= {case.group: index for case in cases}
    every = iter(with_folds([case for cases in sites.values() for case in cases], given, seen))
    return {site: list(islice(every, len(cases))) for site, cases in sites.items()}


def _numbered(partition: Sequence[list[Case]]) -> Sites:
    width = len(str(len(partition)))
    return {f"site{number:0{width}}": cases for number, cases in enumerate(partition, start=1)}
