"""Scores reduced to counts that add up across sites and describe no single image."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, softmax

from ..datasets.cases import Case, labels_in
from ..errors import NeurofedError
from ..models.calibration import Calibration, calibrated

Counts = Mapping[str, np.ndarray]

# Bins are even in log-odds, so that confident scores are still told apart.
BINS = 2048
LOG_ODDS_LIMIT = 16
PATIENTS_A_LEVEL, FEWEST_LEVELS = 7, 4
LOSS_STEP = 1 / 16


def count_shapes(classes: int) -> dict[str, tuple[int, ...]]:
    return {
        # Rows are true classes, and columns predicted ones.
        "confusion": (classes, classes),
        # Each class's score, on the other classes' images and on its own.
        "histogram": (classes, 2, BINS),
        # Distinct patients, or groups of near-copies, in each class.
        "groups": (classes,),
        # The sum of the squares of their numbers of cases, which says how unequal those are.
        "squares": (classes,),
        # For each class against the rest: the site's AUC times its weight, and that weight.
        "pairs": (2, classes),
        "loss": (1,),
    }


def probability_shapes(classes: int) -> dict[str, tuple[int, ...]]:
    """What the test adds: each class's summed probability in each bin, and its squared errors."""
    return {"confidence": (classes, BINS), "brier": (classes,)}


@dataclass(frozen=True)
class Reading:
    """How a model's scores become probabilities and calls."""

    calibration: Calibration | None = None
    # The probability from which a case is given the second of two classes.
    threshold: float | None = None
    # Logits are divided by this for the histogram, so that sure scores do not share its last level.
    softening: float = 1.0

    def calls(self, probabilities: np.ndarray) -> np.ndarray:
        if self.threshold is None:
            return probabilities.argmax(axis=-1)
        return (probabilities[..., 1] >= self.threshold).astype(int)


AS_SCORED = Reading()


def coarse(sums: np.ndarray) -> np.ndarray:
    return np.round(sums / LOSS_STEP) * LOSS_STEP


def levels_for(patients: int, *, whole: bool) -> int:
    """How many values a score may take in a histogram. It is even, so that 0.5 is an edge.

    One sequence's figures matter less than the whole model's, and get half as many.
    """
    return 2 * max(FEWEST_LEVELS // 2, round(patients / PATIENTS_A_LEVEL / (2 if whole else 4)))


def count(
    cases: Sequence[Case], log_scores: np.ndarray, levels: int = 0, reading: Reading = AS_SCORED
) -> dict[str, np.ndarray]:
    """With `levels`, the histogram and the sums are too coarse to show which score is whose."""
    if not np.isfinite(log_scores).all():
        raise NeurofedError("The model's scores are not finite. Lower the plan's learning rates.")
    classes, labels = log_scores.shape[1], labels_in(cases)
    shapes = count_shapes(classes) | probability_shapes(classes)
    counts = {name: np.zeros(shape) for name, shape in shapes.items()}
    log_probabilities = calibrated(log_scores, reading.calibration)
    probabilities, ranked = np.exp(log_probabilities), ranked_scores(log_scores, levels, reading)
    np.add.at(counts["confusion"], (labels, reading.calls(probabilities)), 1)
    np.add.at(counts["confidence"], (np.arange(classes), _bins(ranked)), probabilities)
    counts["histogram"] = score_histogram(labels, ranked)
    for (label, _), number in Counter((case.label, case.group) for case in cases).items():
        counts["groups"][label] += 1
        counts["squares"][label] += number**2
    counts["pairs"] = _site_pairs(counts)
    counts["loss"][0] = -log_probabilities[np.arange(len(labels)), labels].sum()
    counts["brier"] = np.square(probabilities - np.eye(classes)[labels]).sum(axis=0)
    if levels:
        counts |= {name: coarse(counts[name]) for name in ("loss", "brier", "confidence")}
    return counts


def ranked_scores(log_scores: np.ndarray, levels: int, reading: Reading = AS_SCORED) -> np.ndarray:
    """The scores as the histogram has them."""
    scores = softmax(log_scores / reading.softening, axis=1) if len(log_scores) else log_scores
    if levels:
        return (np.minimum(np.floor(scores * levels), levels - 1) + 0.5) / levels
    return scores


def effective_sizes(counts: Counts) -> tuple[np.ndarray, np.ndarray]:
    """Kish's effective number of patients in each class, and in the rest.

    It assumes the worst: that a patient's slices are all right or all wrong together.
    """
    cases, squares = counts["confusion"].sum(axis=1), counts["squares"]
    rest = (cases.sum() - cases) ** 2 / np.maximum(squares.sum() - squares, 1)
    return cases**2 / np.maximum(squares, 1), rest


def _site_pairs(counts: Counts) -> np.ndarray:
    """A site's weight is van Elteren's: the inverse of its AUC's variance, over 12."""
    (ranked, pairs), (m, n) = ranked_pairs(counts["histogram"]), effective_sizes(counts)
    weight = m * n / (m + n + 1)
    return np.stack([weight * ranked / np.maximum(pairs, 1), weight])


def _bins(probabilities: np.ndarray) -> np.ndarray:
    return np.clip(bin_position(probabilities), 0, BINS - 1).astype(np.int64)


def score_histogram(labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    every = np.arange(probabilities.shape[1])
    histogram = np.zeros((len(every), 2, BINS))
    np.add.at(histogram, (every, (labels[:, None] == every).astype(int), _bins(probabilities)), 1)
    return histogram


def bin_position(probability: np.ndarray | float) -> np.ndarray:
    return (logit(probability) / LOG_ODDS_LIMIT + 1) / 2 * BINS


def bin_edge(position: float) -> float:
    """The lowest probability in a bin."""
    return float(expit((2 * position / BINS - 1) * LOG_ODDS_LIMIT))


BIN_MIDDLES = expit((2 * (np.arange(BINS) + 0.5) / BINS - 1) * LOG_ODDS_LIMIT)


def hospital_histogram(training: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Scores from knowing the hospital alone: its training cases' share in each class."""
    mix = training if training.any() else np.ones_like(training)
    return score_histogram(labels, np.tile(mix / mix.sum(), (len(labels), 1)))


def ranked_pairs(histogram: np.ndarray) -> np.ndarray:
    """Per class, the (positive, negative) pairs in the right order, ties as half, and all pairs."""
    negatives, positives = histogram[:, 0], histogram[:, 1]
    below = negatives.cumsum(axis=1) - negatives / 2
    pairs = positives.sum(axis=1) * negatives.sum(axis=1)
    return np.stack([(positives * below).sum(axis=1), pairs])
