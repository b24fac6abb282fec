"""The one rule for what may be released, given how many patients stand behind it.

Every party works it out from the same signed offers. docs/privacy.md gives the reasons.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..evaluation.counts import levels_for
from .messages import Offer, Standing, Step

# Fewer patients than this, at all sites together, give no figure at all.
FEWEST_POOLED = 3
# The test cases with those that have a near-copy in training. It is counted like a part.
AS_GIVEN = "as_given."
# The counts of the model that knows only age and sex.
CLINICAL = "clinical."


@dataclass(frozen=True)
class Disclosure:
    """What one sum may hold."""

    # At all sites together, by part.
    patients: Mapping[str, int]
    minimum: int = 0
    # Names the sites and their cohorts. `changed` if any first added up these figures with others.
    company: str = ""
    changed: bool = False
    # The sites that also send their own counts, and whether that is all of them.
    shown: frozenset[str] = frozenset()
    all_shown: bool = True
    # The parts whose sum would be one site's own, though other sites have patients.
    lone: frozenset[str] = frozenset()
    # Whether all the patients are at one site, which has too few for its own figures to be shown.
    is_one_small_site: bool = False

    def levels(self, part: str) -> int:
        """How many values a score may take."""
        return levels_for(self.patients.get(part, 0), whole=not part)

    def withholds(self, part: str) -> bool:
        few = self.patients.get(part, 0) < min(self.minimum, FEWEST_POOLED)
        return few or (bool(self.minimum) and part in self.lone)

    def stands_apart(self, part: str) -> bool:
        """Whether the whole's counts, less the part's, would be those of whoever lacks it."""
        lacking = self.patients.get("", 0) - self.patients.get(part, 0)
        return bool(self.minimum and lacking) and part != AS_GIVEN

    @property
    def has_few_near_copies(self) -> bool:
        """Then the figures with them, less those without, would be a few patients'."""
        gap = self.patients.get(AS_GIVEN, 0) - self.patients.get("", 0)
        return 0 < gap < self.minimum


def without_masks(step: Step, parts: Sequence[str]) -> Disclosure:
    """The aggregator sees each site's sums, so this only coarsens what the results will show."""
    return Disclosure(dict.fromkeys(("", AS_GIVEN, *parts), step.patients))


def disclosure_of(offers: Sequence[Offer]) -> Disclosure:
    standings = {offer.site: offer.standing for offer in offers}
    said = standings.values()
    cohorts = sorted((site, standing.cohort) for site, standing in standings.items())
    company = hashlib.sha256(repr(cohorts).encode()).hexdigest()[:16]
    changed = any(first != company for standing in said for first in standing.first)
    parts = {part for standing in said for part in standing.patients}
    holders = {part: sum(bool(standing.patients.get(part)) for standing in said) for part in parts}
    shown = _may_be_shown(standings, changed)
    return Disclosure(
        {part: sum(standing.patients.get(part, 0) for standing in said) for part in parts},
        max(standing.minimum for standing in said),
        company,
        changed,
        frozenset(shown),
        len(shown) == len(standings),
        frozenset(part for part in parts if holders[part] == 1 < holders[""]),
        [standing.per_class for standing in said if standing.patients.get("")] == ["few"],
    )


def standing_of(per_class: np.ndarray, minimum: int) -> Literal["few", "enough", "ample"]:
    if per_class.min() < minimum:
        return "few"
    return "ample" if per_class.mean() > minimum + 1 else "enough"


def _may_be_shown(standings: Mapping[str, Standing], changed: bool) -> set[str]:
    """The hidden sites' figures are the pooled ones less those shown, so a larger one hides too."""
    sizes = {site: standing.patients.get("", 0) for site, standing in standings.items()}
    few = {site for site, each in standings.items() if sizes[site] and each.per_class == "few"}
    if not few:
        return set(standings)
    strictest = max(standings[site].minimum for site in few)
    able = [
        s
        for s, each in standings.items()
        if each.per_class == "ample" and each.minimum >= strictest
    ]
    # Among other sites, the one that would cover may have been shown before.
    if changed or not able:
        return set()
    return set(standings) - few - {min(able, key=lambda site: (sizes[site], site))}


def too_few(per_class: np.ndarray, minimum: int) -> np.ndarray:
    return (per_class > 0) & (per_class < minimum)


def sites_shown(cases: Mapping[str, np.ndarray], minimum: int) -> set[str]:
    """For a run without masks: the sites where each class has no cases, or `minimum`.

    The hidden sites must together meet that too, so further ones are hidden, smallest first.
    """
    shown = {site for site, counts in cases.items() if not too_few(counts, minimum).any()}
    while True:
        hidden = np.sum([counts * (site not in shown) for site, counts in cases.items()], axis=0)
        short = too_few(hidden, minimum)
        cover = [site for site in shown if cases[site][short].any()]
        if not cover:
            return shown
        shown.remove(min(cover, key=lambda site: (cases[site].sum(), site)))
