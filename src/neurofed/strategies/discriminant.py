"""A closed-form head for small cohorts: linear discriminant analysis on a few components.

It takes the same sums as the ridge regression. A head with as many free directions as patients
would return their labels, so the number of directions follows the size of the rarest class.
The remaining directions count only if a chi-squared test finds the classes apart in them.
"""

import math
from collections.abc import Mapping

import numpy as np
from scipy.linalg import block_diag
from scipy.special import chdtri

from .ridge import RidgeHead

# The logit of a class that has no training case.
ABSENT = -20.0
LEVEL = 0.05
_LEAST_VARIANCE = 1e-3


def effective_patients(counts: np.ndarray) -> float:
    """The difference between a class's mean and the rest's is as certain as a mean of this many."""
    present = counts[counts > 0]
    return float(np.min(present * (1 - present / present.sum())))


def components_for(counts: np.ndarray) -> int:
    return max(1, math.ceil(math.sqrt(effective_patients(counts))))


def solve(summed: Mapping[str, np.ndarray], covariates: int) -> RidgeHead:
    """The last `covariates` features bypass the components. Classes get equal priors."""
    counts, sums = summed["class_counts"], summed["class_sums"]
    features, mean = sums.shape[1], sums.sum(axis=0) / counts.sum()
    lower = np.zeros((features, features))
    lower[np.tri(features, dtype=bool)] = summed["products"] / counts.sum()
    total = lower + np.tril(lower, -1).T - np.outer(mean, mean)

    # The leading components are chosen without the labels, and come last.
    imaging = features - covariates
    variances, directions = np.linalg.eigh(total[:imaging, :imaging])
    variances, basis = variances.clip(_LEAST_VARIANCE), block_diag(directions, np.eye(covariates))
    minor = max(0, imaging - components_for(counts))
    centres = (sums / np.maximum(counts, 1)[:, None] - mean) @ basis * (counts > 0)[:, None]
    centres[:, :minor] *= _evidence(centres[:, :minor], variances[:minor], counts)

    # The largest minor variance is what noise alone can give a direction.
    penalty = [variances[max(0, minor - 1)], covariates / max(1, effective_patients(counts))]
    within = basis.T @ total @ basis - centres.T * (counts / counts.sum()) @ centres
    within += np.diag(np.repeat(penalty, [imaging, covariates]) + _LEAST_VARIANCE)
    weight = np.linalg.solve(within, centres.T).T
    offset = np.where(counts > 0, -(weight * centres).sum(axis=1) / 2, ABSENT)
    return RidgeHead(mean, np.ones(features), weight @ basis.T, offset)


def _evidence(centres: np.ndarray, variances: np.ndarray, counts: np.ndarray) -> float:
    """From 0, if the classes differ in these components no more than by chance, towards 1."""
    statistic = np.sum(counts @ centres**2 / variances)
    chance = chdtri(max(1, len(variances) * (np.count_nonzero(counts) - 1)), LEVEL)
    return math.sqrt(1 - chance / statistic) if statistic > chance else 0.0
