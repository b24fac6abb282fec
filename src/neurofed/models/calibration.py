"""Turning a model's scores into probabilities."""

import numpy as np
from scipy.special import log_softmax

from ..settings.schema import Section


class Calibration(Section):
    """Temperature scaling, and for a head with equal priors the logarithms of the true ones."""

    slope: float = 1.0
    offsets: list[float] = []

    def apply(self, log_scores: np.ndarray) -> np.ndarray:
        """Log-probabilities, with the classes along the last axis."""
        return log_softmax(self.slope * log_scores + (self.offsets or [0.0]), axis=-1)


def calibrated(log_scores: np.ndarray, calibration: Calibration | None) -> np.ndarray:
    return calibration.apply(log_scores) if calibration else log_scores
