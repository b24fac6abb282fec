"""Whether a round beats the closed-form head beyond chance: a paired t test, from sums."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from ..datasets.cases import Case

LEVEL = 0.05
# The number of patients, the sum of their gains, and the sum of the gains' squares.
GAIN_SUMS = 3


def gain_sums(cases: Sequence[Case], before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """A patient's gain is the fall in their mean loss, given both models' log-probabilities."""
    by_patient: dict[str, list[float]] = {}
    for case, change in zip(cases, after - before, strict=True):
        if not case.leaked:
            by_patient.setdefault(case.group, []).append(change[case.label])
    gains = np.array([np.mean(changes) for changes in by_patient.values()])
    return np.array([len(gains), gains.sum(), np.sum(gains**2)])


def is_significant(sums: np.ndarray, rounds: int) -> bool:
    """One-sided, with Bonferroni's correction for every round's having had its chance."""
    patients, total, squares = sums
    if patients < 2 or total <= 0:
        return False
    variance = max(0, squares - total**2 / patients) / (patients - 1)
    needed = stdtrit(patients - 1, 1 - LEVEL / max(1, rounds))
    return bool(total / patients > needed * math.sqrt(variance / patients))
