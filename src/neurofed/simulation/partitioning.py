"""Dealing one data set out to simulated sites."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..datasets.cases import Case
from ..errors import NeurofedError
from ..settings.plan import MOST_SITES

SPECS = "iid, dirichlet:ALPHA (such as dirichlet:0.5) or sizes:N,N,... (such as sizes:80,70,35)"


@dataclass(frozen=True)
class SiteSplit:
    """How `sim` deals the data to its sites."""

    sites: int
    alpha: float | None = None
    sizes: tuple[int, ...] | None = None
    # A column of the label sheet, whose values then decide the number of sites.
    column: str | None = None


def parse_split(spec: str, sites: int | None, usual_sites: int = 3) -> SiteSplit:
    kind, _, value = (part.strip() for part in spec.lower().partition(":"))
    if kind == "column" and value:
        if sites:
            raise NeurofedError("The column decides the sites. Leave out their number.")
        return SiteSplit(usual_sites, column=spec.partition(":")[2].strip())
    try:
        alpha = float(value) if kind == "dirichlet" else None
        sizes = tuple(map(int, value.split(","))) if kind == "sizes" else None
    except ValueError:
        alpha = sizes = None
    if sizes and min(sizes) >= 0 and sum(sizes) > 0 and len(sizes) <= MOST_SITES:
        if sites not in (None, len(sizes)):
            raise NeurofedError(f"The split has {len(sizes)} sizes, for {sites} sites.")
        return SiteSplit(len(sizes), sizes=sizes)
    if (alpha and 0 < alpha < math.inf) or (kind, value) == ("iid", ""):
        return SiteSplit(sites or usual_sites, alpha=alpha)
    raise NeurofedError(f"Cannot split by {spec}. Use {SPECS}, or column:NAME.")


def partition_cases(
    cases: Sequence[Case], split: SiteSplit, classes: int, seed: int
) -> list[list[Case]]:
    """Give each site whole groups. Test cases follow the same mix as the rest."""
    rng = np.random.default_rng(seed)
    if split.alpha:
        shares = rng.dirichlet(np.full(split.sites, split.alpha), size=classes)
    else:
        weights = np.array(split.sizes or [1] * split.sites)
        shares = np.tile(weights / weights.sum(), (classes, 1))
    partition: list[list[Case]] = [[] for _ in range(split.sites)]
    for testing in (False, True):
        by_name: dict[str, list[Case]] = {}
        for case in cases:
            if (case.split == "test") == testing:
                by_name.setdefault(case.group, []).append(case)
        ordered = list(by_name.values())
        groups = [ordered[index] for index in rng.permutation(len(ordered))]
        if split.sizes and not testing:
            if sum(split.sizes) > len(groups):
                raise NeurofedError(
                    f"The sizes add up to {sum(split.sizes)}, but the data has {len(groups)} "
                    "patients or groups of near-copies outside its test set."
                )
            owners = np.repeat(np.arange(split.sites), split.sizes).tolist()
        else:
            groups.sort(key=lambda group: group[0].label)
            owners = _apportion([group[0].label for group in groups], shares)
        for owner, group in zip(owners, groups, strict=False):
            partition[owner] += group
    return partition


def _apportion(labels: Sequence[int], shares: np.ndarray) -> list[int]:
    """Each group goes to the site that is furthest behind its share."""
    owed = np.zeros(shares.shape[1])
    owners = []
    for label in labels:
        owed += shares[label]
        owners.append(int(np.where(shares[label] > 0, owed, -np.inf).argmax()))
        owed[owners[-1]] -= 1
    return owners
