"""Every reported figure, computed from counts. A figure that is undefined is None."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from .counts import BIN_MIDDLES, BINS, Counts, bin_edge, bin_position, effective_sizes, ranked_pairs
from .curves import calibration_error, net_benefit, roc, score_bands
from .intervals import auc_interval, share_interval, within_site_interval

Figures = dict[str, Any]


def figures(
    counts: Counts, classes: Sequence[str], *, curves: bool = False, threshold: float | None = None
) -> Figures:
    """Each class is scored against the rest. Macro figures are plain means over classes.

    With two classes, a `threshold` on the second's score can decide in place of the sites' calls.
    """
    confusion = counts["confusion"]
    if threshold is not None:
        sides = np.split(counts["histogram"][1], [round(bin_position(threshold).item())], axis=1)
        confusion = np.stack([side.sum(axis=1) for side in sides], axis=1)
    n, aucs = confusion.sum(), class_aucs(counts)
    per_class: dict[str, Figures] = {}
    for label, (members, rest) in enumerate(zip(*effective_sizes(counts), strict=True)):
        hits, actual = confusion[label, label], confusion[label].sum()
        called = confusion[:, label].sum()
        recall, f1 = _ratio(hits, actual), _ratio(2 * hits, actual + called)
        specificity = _ratio(n - actual - called + hits, n - actual)
        per_class[classes[label]] = aucs[label] | {
            "n": int(actual),
            "patients": int(counts["groups"][label]),
            # A class that is present but never predicted must lower the macro precision.
            "precision": _ratio(hits, called or actual),
            "recall": recall,
            "f1": f1,
            "sensitivity": recall,
            "sensitivity_interval": _share_interval(recall, members),
            "specificity": specificity,
            "specificity_interval": _share_interval(specificity, rest),
            "dice": f1,
        }
        if curves and n:
            per_class[classes[label]] |= _curves(counts, label)

    def macro(figure: str) -> float | None:
        return _mean(each.get(figure) for each in per_class.values())

    accuracy, within = _ratio(float(confusion.trace()), n), list(map(_ratio, *counts["pairs"]))
    within_intervals = (
        None if auc is None else within_site_interval(auc, weight, tied)
        for auc, weight, tied in zip(within, counts["pairs"][1], _tied(counts), strict=True)
    )
    return macro_of(aucs) | {
        "n": int(n),
        "patients": int(counts["groups"].sum()),
        "accuracy": accuracy,
        "accuracy_interval": _share_interval(accuracy, n**2 / max(1, counts["squares"].sum())),
        **{f"macro_{figure}": macro(figure) for figure in ("precision", "recall", "f1")},
        **{figure: macro(figure) for figure in ("sensitivity", "specificity", "dice")},
        **{figure: macro(figure) for figure in ("brier", "calibration_error") if curves},
        "within_site_auc": _mean(within),
        "within_site_auc_interval": _mean_interval(within_intervals),
        "loss": _ratio(counts["loss"][0], n),
        "confusion": confusion.astype(int).tolist(),
        "per_class": per_class,
    }


def class_aucs(counts: Counts) -> list[Figures]:
    found = []
    columns = (*ranked_pairs(counts["histogram"]), *effective_sizes(counts), _tied(counts))
    for ranked, pairs, members, rest, tied in zip(*columns, strict=True):
        auc = _ratio(ranked, pairs)
        interval = None if auc is None else auc_interval(auc, members, rest, tied)
        found.append({"auc": auc, "auc_interval": interval})
    return found


def _tied(counts: Counts) -> np.ndarray:
    """For each class, the share of its pairs with the rest that lie in one bin."""
    histogram = counts["histogram"]
    return histogram.prod(axis=1).sum(axis=1) / np.maximum(histogram.sum(axis=2).prod(axis=1), 1)


def macro_of(aucs: Sequence[Figures]) -> Figures:
    return {
        "auc": _mean(each["auc"] for each in aucs),
        "auc_interval": _mean_interval(each["auc_interval"] for each in aucs),
    }


def _curves(counts: Counts, label: int) -> Figures:
    histogram, confidence = counts["histogram"][label], counts["confidence"][label]
    return {
        "roc": roc(histogram) if histogram.any(axis=1).all() else None,
        "scores": score_bands(histogram, confidence),
        "net_benefit": net_benefit(histogram, confidence),
        "brier": counts["brier"][label] / histogram.sum(),
        "calibration_error": calibration_error(histogram, confidence),
    }


def macro_auc(histogram: np.ndarray) -> float | None:
    return _mean(map(_ratio, *ranked_pairs(histogram)))


def best_threshold(histogram: np.ndarray) -> float | None:
    """The cut on the second class's score with the largest sensitivity plus specificity.

    It lies midway between the scores on either side, and of equal cuts it is the nearest to 0.5.
    """
    negatives, positives = histogram[1]
    filled = np.flatnonzero(negatives + positives)
    if not (negatives.any() and positives.any() and len(filled) > 1):
        return None
    # Midway in probability is where one level of a coarse histogram ends.
    scores = BIN_MIDDLES[filled]
    midway = np.rint(bin_position((scores[:-1] + scores[1:]) / 2)).astype(int)
    cuts = midway.clip(filled[:-1] + 1, filled[1:])
    merit = negatives.cumsum() * positives.sum() - positives.cumsum() * negatives.sum()
    return bin_edge(max(cuts, key=lambda cut: (merit[cut - 1], -abs(cut - BINS // 2))))


def _share_interval(share: float | None, patients: float) -> list[float] | None:
    return None if share is None else share_interval(share, patients)


def _mean_interval(intervals: Iterable[list[float] | None]) -> list[float] | None:
    """Averaging the bounds assumes the worst: that the classes' errors move together."""
    defined = [interval for interval in intervals if interval]
    return np.mean(defined, axis=0).tolist() if defined else None


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def _mean(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return fmean(defined) if defined else None
