"""A site's check of the shared model against its own data, which finds honest mistakes."""

from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np

from ..datasets.cases import labels_in
from ..evaluation.intervals import share_interval
from ..grouping import grouped
from ..tasks.base import Scores

# Two classes seem swapped if they are ranked this badly, and chance does that this rarely.
SWAPPED_AUC, LEVEL = 0.25, 0.025
# How far below the federation's accuracy the top of a site's interval must lie.
ACCURACY_GAP = 0.15
# The share of the features' variance that lies between one site and all the others.
MOST_VARIANCE_BETWEEN = 0.3
FEWEST_COMPARED = 10


def swapped_classes(scores: Scores, classes: Sequence[str]) -> list[str]:
    """`scores` are of cases that the model has not been trained on."""
    cases, rows = scores
    patients = grouped(range(len(cases)), lambda index: (cases[index].label, cases[index].group))
    by_class = grouped(patients, lambda patient: patient[0])
    means = {c: np.array([rows[patients[p]].mean(0) for p in each]) for c, each in by_class.items()}
    pairs, found = list(combinations(sorted(means), 2)), []
    for one, other in pairs:
        first, second = (means[c][:, one] - means[c][:, other] for c in (one, other))
        if np.searchsorted(np.sort(second), first, "right").mean() / len(second) <= SWAPPED_AUC:
            # It is slow to import, and seldom needed.
            from scipy.stats import mannwhitneyu

            if mannwhitneyu(first, second, alternative="less").pvalue < LEVEL / len(pairs):
                found.append(f"{classes[one]} and {classes[other]} seem to be swapped")
    return found


def poor_accuracy(scores: Scores, usual: float | None) -> list[str]:
    cases, rows = scores
    if not (cases and usual):
        return []
    right = float(np.mean(rows.argmax(axis=1) == labels_in(cases)))
    best = share_interval(right, len({case.group for case in cases}))[1]
    text = f"it is right for {right:.0%} of this site's cases, and for {usual:.0%} of all sites'"
    return [text] * (best + ACCURACY_GAP < usual)


def unlike_the_others(standardised: Iterable[np.ndarray], all_cases: int) -> list[str]:
    """Takes batches of a site's features, standardised by those of `all_cases` at all sites."""
    sums = [(len(batch), batch.mean(axis=1).sum(axis=0)) for batch in standardised]
    cases = sum(count for count, _ in sums)
    if min(cases, all_cases - cases) < FEWEST_COMPARED:
        return []
    centre = sum(total for _, total in sums) / cases
    between = (np.mean(np.square(centre)) - 1 / cases) * cases / (all_cases - cases)
    text = "this site's images are very unlike the other sites', as another modality would be"
    return [text] * bool(between > MOST_VARIANCE_BETWEEN)
