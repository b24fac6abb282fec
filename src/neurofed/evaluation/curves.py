"""Curves of one class against the rest, from its histogram as [others or own, bin]."""

from typing import Any

import numpy as np

BANDS = 10
# The mean probability of fewer cases than this would be somebody's own.
FEWEST_AVERAGED = 5
DECISION_THRESHOLDS = np.arange(1, 20) / 20


def roc(histogram: np.ndarray) -> dict[str, list[float]]:
    """The curve's corners, from the highest score down."""
    steps = histogram[:, histogram.any(axis=0)][:, ::-1]
    turns = steps[0, :-1] * steps[1, 1:] != steps[1, :-1] * steps[0, 1:]
    rates = (steps.cumsum(axis=1) / steps.sum(axis=1, keepdims=True))[:, np.append(turns, True)]
    false, true = rates.tolist()
    return {"false_positive_rate": [0.0, *false], "true_positive_rate": [0.0, *true]}


def _probabilities(histogram: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    return (confidence / np.maximum(histogram.sum(axis=0), 1)).clip(0, 1)


def _banded(histogram: np.ndarray, confidence: np.ndarray) -> list[np.ndarray]:
    bands = np.minimum(_probabilities(histogram, confidence) * BANDS, BANDS - 1).astype(int)
    return [np.bincount(bands, weights, BANDS) for weights in (*histogram, confidence)]


def score_bands(histogram: np.ndarray, confidence: np.ndarray) -> dict[str, list[Any]]:
    """For each tenth of probability: cases of other classes and of this one, and their mean."""
    others, members, summed = _banded(histogram, confidence)
    means = [
        min(1, total / cases)
        if cases >= FEWEST_AVERAGED
        else (band + 0.5) / BANDS
        if cases
        else None
        for band, (total, cases) in enumerate(zip(summed, others + members, strict=True))
    ]
    return {
        "others": others.astype(int).tolist(),
        "own": members.astype(int).tolist(),
        "mean": means,
    }


def calibration_error(histogram: np.ndarray, confidence: np.ndarray) -> float:
    """The expected gap between a band's mean probability and its share of the class."""
    _, members, summed = _banded(histogram, confidence)
    return float(abs(summed - members).sum() / histogram.sum())


def net_benefit(histogram: np.ndarray, confidence: np.ndarray) -> list[float]:
    """Vickers and Elkin's decision curve, at each of `DECISION_THRESHOLDS`."""
    acted_on = _probabilities(histogram, confidence) >= DECISION_THRESHOLDS[:, None]
    false, true = histogram @ acted_on.T / histogram.sum()
    return (true - false * DECISION_THRESHOLDS / (1 - DECISION_THRESHOLDS)).tolist()
