"""Choosing a calibration's slope from held-out losses that add up across sites."""

from collections.abc import Sequence

import numpy as np
from scipy.special import log_softmax

from ..datasets.cases import Case, labels_in
from .counts import coarse

SLOPES = 2 ** np.arange(-3, 4.01, 0.25)
# Fewer held-out patients than this decide nothing: no slope, penalty or class's threshold.
FEWEST_TO_CHOOSE = 10


def tempered_losses(
    cases: Sequence[Case], log_scores: np.ndarray, offsets: Sequence[float] = ()
) -> np.ndarray:
    """The summed cross-entropy at each of the slopes."""
    tried = log_softmax(SLOPES[:, None, None] * log_scores + (list(offsets) or [0.0]), axis=2)
    return coarse(-tried[:, np.arange(len(cases)), labels_in(cases)].sum(axis=1))


def best_slope(mean_losses: np.ndarray, patients: float, usual: float = 1.0) -> tuple[float, float]:
    """The slope and its cost. A log-normal prior keeps it finite where every case is right."""
    costs = patients * mean_losses + np.log(SLOPES / usual) ** 2 / 2
    return round(SLOPES[costs.argmin()].item(), 3), costs.min().item()
