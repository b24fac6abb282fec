"""Class probabilities for a patient, from those of their sequences."""

import numpy as np

# Distances closer than this count as equal, as they always are with two sequences.
TIE = 1e-9
# Keeps the loss of a certain, wrong answer finite.
_SUREST = 1e-12


def fuse(probabilities: np.ndarray, rule: str) -> np.ndarray:
    """`probabilities` is [case, sequence, class], with NaN for a sequence that a case lacks.

    The paper's rule takes whichever extreme lies farther from the mean. A tie gives the mean.
    """
    mean = np.nanmean(probabilities, axis=1)
    if rule == "mean":
        return mean
    low, high = np.nanmin(probabilities, axis=1), np.nanmax(probabilities, axis=1)
    lean = (high - mean) - (mean - low)
    chosen = np.select([lean > TIE, lean < -TIE], [high, low], mean)
    # With more than two classes, the extremes can come from different sequences.
    return chosen if chosen.shape[1] == 2 else chosen / chosen.sum(axis=1, keepdims=True)


def as_log_probabilities(probabilities: np.ndarray) -> np.ndarray:
    return np.log(probabilities.clip(_SUREST))
