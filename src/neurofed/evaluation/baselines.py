"""A model beside what is known without it, from counts that add up across sites."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from ..datasets.cases import Case, labels_in
from .counts import BIN_MIDDLES, Counts, Reading, count, ranked_scores, score_histogram
from .intervals import difference_interval
from .metrics import Figures, class_aucs, macro_of

# Two AUCs correlate less than the scores behind them do (Hanley and McNeil 1983).
_AUC_CORRELATION = 0.8


def baseline_shapes(classes: int) -> dict[str, tuple[int, ...]]:
    """Its histogram, and for each side of a class the products of its scores and the model's."""
    return {"histogram": (classes, 2, len(BIN_MIDDLES)), "products": (classes, 2)}


def count_baseline(
    cases: Sequence[Case],
    model: np.ndarray,
    baseline: np.ndarray,
    levels: tuple[int, int],
    reading: Reading,
) -> dict[str, np.ndarray]:
    """Both are log-scores. `levels` are the model's and the baseline's."""
    ours, theirs = ranked_scores(model, levels[0], reading), ranked_scores(baseline, levels[1])
    members = np.eye(model.shape[1])[labels_in(cases)]
    products = [(ours * theirs * side).sum(axis=0) for side in (1 - members, members)]
    return {
        "histogram": score_histogram(labels_in(cases), theirs),
        "products": np.stack(products, axis=1),
    }


def versus(counts: Counts, baseline: Counts) -> Figures | None:
    """The baseline's AUC, and the model's less that. `counts` are the model's."""
    ours = macro_of(class_aucs(counts))
    theirs = macro_of(class_aucs({**counts, "histogram": baseline["histogram"]}))
    if ours["auc"] is None or theirs["auc"] is None:
        return None
    correlation = _correlation(counts["histogram"], baseline["histogram"], baseline["products"])
    correlation *= _AUC_CORRELATION if correlation > 0 else 1
    return theirs | {
        "difference": ours["auc"] - theirs["auc"],
        "difference_interval": difference_interval(
            ours["auc"], ours["auc_interval"], theirs["auc"], theirs["auc_interval"], correlation
        ),
    }


def versus_scores(cases: Sequence[Case], model: np.ndarray, baseline: np.ndarray) -> Figures | None:
    return versus(count(cases, model), count_baseline(cases, model, baseline, (0, 0), Reading()))


def _correlation(one: np.ndarray, other: np.ndarray, products: np.ndarray) -> float:
    """Of two models' scores among the cases of one side of a class, as the mean over all sides."""
    cases = np.maximum(one.sum(axis=2), 1)
    means = [histogram @ BIN_MIDDLES / cases for histogram in (one, other)]
    variances = [
        h @ BIN_MIDDLES**2 / cases - m**2 for h, m in zip((one, other), means, strict=True)
    ]
    # Where scores hardly differ, the bins' width would pass for their spread.
    varied = np.minimum(*variances) > 1e-3
    scale = np.sqrt(np.where(varied, np.multiply(*variances), 1))
    return float(np.mean(((products / cases - np.multiply(*means)) / scale).clip(-1, 1) * varied))


def hospital_auc_from_spread(between: np.ndarray, shares: Sequence[float], cases: int) -> float:
    """What knowing the hospital would score, if the hospitals' shares of a class were normal.

    `between` is each class's sum of squares between the hospitals, over `cases` cases.
    """
    aucs = []
    for squares, share in zip(between.tolist(), shares, strict=True):
        variance = share * (1 - share)
        explained = min(max(squares / cases / variance, 0), 0.99)
        aucs.append(ndtr(math.sqrt(explained / (variance * (1 - explained)) / 2)))
    return float(np.mean(aucs))
