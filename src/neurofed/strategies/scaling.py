"""The features' centre and size from one noisy sum, in place of the closed form's statistics.

Each patient adds a vector of bounded length: the direction of their features, and the logarithm
of their size. So no bound on the features themselves has to be known.
"""

import math
from collections.abc import Mapping

import numpy as np

from ..privacy.accounting import REPLACED
from ..privacy.noise import gaussian

_LOG_LIMIT, _LOG_WEIGHT = 2.0, 0.15
SENSITIVITY = REPLACED * math.hypot(1, _LOG_LIMIT * _LOG_WEIGHT)
# Pooled features differ between scans by about this share of their size.
USUAL_SPREAD = 0.18


def scaling_shapes(features: int) -> dict[str, tuple[int, ...]]:
    return {"noisy_sum": (features + 1,), "patients": (1,), "variance": (1,)}


def noisy_sum(features: np.ndarray, patients: np.ndarray, cost: float) -> dict[str, np.ndarray]:
    """`features` has a row for each case, and `patients` numbers their owners from 0."""
    lengths = np.linalg.norm(features, axis=1, keepdims=True).clip(1e-12)
    logs = np.log(lengths / math.sqrt(features.shape[1])).clip(-_LOG_LIMIT, _LOG_LIMIT)
    cases = np.bincount(patients)
    total = 1 / cases[patients] @ np.hstack([features / lengths, _LOG_WEIGHT * logs])
    deviation = SENSITIVITY / math.sqrt(cost) if len(cases) else 0.0
    return {
        "noisy_sum": total + deviation * gaussian(total.shape),
        "patients": np.array([len(cases)]),
        "variance": np.array([deviation**2]),
    }


def solve(summed: Mapping[str, np.ndarray]) -> tuple[np.ndarray, float]:
    """The features' mean and their common scale. Both shrink to a guess as the noise grows."""
    patients = summed["patients"].item()
    mean, noise = summed["noisy_sum"] / patients, summed["variance"].item() / patients**2
    direction, flat = mean[:-1], 1 / math.sqrt(len(mean) - 1)
    trust = max(0, 1 - noise / np.mean((direction - flat) ** 2))
    size = math.exp(
        np.clip(mean[-1] / _LOG_WEIGHT / (1 + noise / _LOG_WEIGHT**2), -_LOG_LIMIT, _LOG_LIMIT)
    )
    return size / flat * (flat + trust * (direction - flat)), USUAL_SPREAD * size
