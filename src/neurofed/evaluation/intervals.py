"""95% intervals. Each takes effective numbers of patients, and errs on the wide side."""

import math
from collections.abc import Callable, Sequence

from scipy.optimize import brentq
from scipy.special import betaincinv

_Z_95 = 1.959963984540054
_EDGE = 1e-12


def share_interval(share: float, patients: float) -> list[float]:
    """Clopper and Pearson's, as Korn and Graubard apply it to clustered samples."""
    hits, misses = share * patients, (1 - share) * patients
    return [
        float(betaincinv(hits, misses + 1, 0.025)) if share > 0 else 0.0,
        float(betaincinv(hits + 1, misses, 0.975)) if share < 1 else 1.0,
    ]


def auc_interval(auc: float, positives: float, negatives: float, tied: float = 0) -> list[float]:
    """The variance is Hanley and McNeil's, made symmetric in the two sample sizes.

    `tied` is the share of pairs that coarse levels leave unranked. They count as half right, and a
    good model would rank more of them rightly.
    """

    def variance(true: float) -> float:
        shape = (1 - true) / (2 - true) + true / (1 + true)
        pairs = positives * negatives
        return true * (1 - true) * (1 + ((positives + negatives) / 2 - 1) * shape) / pairs

    return _allowing_for_ties(auc, tied, variance)


def within_site_interval(auc: float, weight: float, tied: float = 0) -> list[float]:
    """For the mean of the sites' AUCs, whose van Elteren weights add up to `weight`."""
    return _allowing_for_ties(auc, tied, lambda true: true * (1 - true) / (3 * weight))


def _allowing_for_ties(auc: float, tied: float, variance: Callable[[float], float]) -> list[float]:
    ends = sorted([auc, min(1, max(0, auc + tied * (auc - 0.5)))])
    return [_score_interval(ends[0], variance)[0], _score_interval(ends[1], variance)[1]]


def difference_interval(
    one: float,
    one_interval: Sequence[float],
    other: float,
    other_interval: Sequence[float],
    correlation: float,
) -> list[float]:
    """For one figure less another on the same patients, by Zou and Donner's method."""

    def reach(first: float, second: float) -> float:
        return math.sqrt(max(0, first**2 + second**2 - 2 * correlation * first * second))

    return [
        max(-1, one - other - reach(one - one_interval[0], other_interval[1] - other)),
        min(1, one - other + reach(one_interval[1] - one, other - other_interval[0])),
    ]


def _score_interval(auc: float, variance: Callable[[float], float]) -> list[float]:
    """Every true AUC that is within 1.96 of its own standard errors.

    Unlike an interval around the estimate, it keeps its width when a small sample scores 1.
    """

    def excess(true: float) -> float:
        return abs(true - auc) - _Z_95 * math.sqrt(variance(true))

    inside = min(max(auc, _EDGE), 1 - _EDGE)
    return [
        brentq(excess, 0, inside) if auc > _EDGE else 0.0,
        brentq(excess, inside, 1) if auc < 1 - _EDGE else 1.0,
    ]
