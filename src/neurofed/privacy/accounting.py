"""Exact accounting for Gaussian releases (Balle and Wang 2018; Dong, Roth and Su 2022).

A release whose noise is z times its sensitivity costs 1 / z^2. Costs add up, however each release
was chosen, and a total cost gives an epsilon for every delta.
"""

import math

from scipy.optimize import brentq
from scipy.special import log_ndtr, ndtr

# Numbers of cases are open, so the guarantee is against replacing a patient by another. That can
# move a sum twice as far as adding one.
REPLACED = 2.0


def _delta(cost: float, epsilon: float) -> float:
    mu = math.sqrt(cost)
    return ndtr(mu / 2 - epsilon / mu) - math.exp(epsilon + log_ndtr(-mu / 2 - epsilon / mu))


def epsilon_of(cost: float, delta: float) -> float:
    if not cost or _delta(cost, 0) <= delta:
        return 0.0
    # The bound that the Gaussian's tail gives.
    ceiling = cost / 2 + math.sqrt(2 * cost * math.log(1 / delta))
    return brentq(lambda epsilon: _delta(cost, epsilon) - delta, 0, ceiling)


def affordable_cost(epsilon: float, delta: float) -> float:
    def excess(log_cost: float) -> float:
        return _delta(math.exp(log_cost), epsilon) - delta

    return math.exp(brentq(excess, math.log(delta**2), math.log(4 * epsilon + 100), xtol=1e-14))
