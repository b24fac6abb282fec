"""A comparison's statistics. Runs are paired by seed: one run's rounds are not independent."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

LEVEL = 0.05


def summarise(scores: Mapping[str, Sequence[float]], higher_is_better: bool) -> dict[str, Any]:
    """`scores` has one a seed for each row. Each row is tested against the first."""
    table = np.array(list(scores.values()))
    rows, seeds = table.shape
    ranks = stats.rankdata(-table if higher_is_better else table, axis=0).mean(axis=1)
    tested = [None, *holm([_wilcoxon(row - table[0]) for row in table[1:]])]
    # With n pairs, no two-sided signed-rank test can give less than 2 / 2^n.
    needed = math.floor(math.log2(2 * max(1, rows - 1) / LEVEL)) + 1
    ahead = ((table.mean(axis=1) > table[0].mean()) == higher_is_better).tolist()
    differ = rows > 2 and seeds > 1 and np.ptp(table, axis=0).any()
    return {
        "rows": [
            {
                "name": name,
                "scores": row.tolist(),
                "mean": row.mean().item(),
                "interval": _interval(row, 1 if higher_is_better else math.inf),
                "wilcoxon_p": p if seeds > 1 else None,
                "rank": rank.item(),
            }
            for name, row, p, rank in zip(scores, table, tested, ranks, strict=True)
        ],
        "friedman_p": stats.friedmanchisquare(*table).pvalue.item() if differ else None,
        "seeds_needed": needed,
        "verdict": _verdict(list(scores), tested, ahead, seeds, needed),
    }


def holm(values: Sequence[float]) -> list[float]:
    """P-values that allow for there being several."""
    order, adjusted = np.argsort(values), np.empty(len(values))
    adjusted[order] = np.maximum.accumulate(np.sort(values) * np.arange(len(values), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def _wilcoxon(differences: np.ndarray) -> float:
    # Rounding lets equal differences tie.
    differences = differences.round(12)
    return float(stats.wilcoxon(differences).pvalue) if differences.any() else 1.0


def _interval(scores: np.ndarray, highest: float) -> list[float] | None:
    """Cut to the values that are possible."""
    if len(scores) < 2:
        return None
    reach = stats.t.ppf(1 - LEVEL / 2, len(scores) - 1) * stats.sem(scores)
    return np.clip([scores.mean() - reach, scores.mean() + reach], 0, highest).tolist()


def _verdict(
    names: list[str], tested: Sequence[float | None], ahead: list[bool], seeds: int, needed: int
) -> str:
    if seeds < needed:
        return (
            f"Too few seeds to conclude anything: with {seeds}, no difference can reach "
            f"p < {LEVEL}. This table needs at least {needed}."
        )
    clear = [
        f"{name} is {'better' if better else 'worse'}"
        for name, p, better in zip(names, tested, ahead, strict=True)
        if p is not None and p < LEVEL
    ]
    return f"Against {names[0]}, at p < {LEVEL}: {'; '.join(clear) or 'no row differs'}."
