"""Age and sex: the table of patients, the model that knows nothing else, and the subgroups."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel
from scipy.special import log_softmax

from ..datasets.cases import Case, Demographics, labels_in

# By class, for age and for being female: how often it is known, its sum, and its squares.
DEMOGRAPHIC_SUMS = (2, 3)
# Both sides of a subgroup need this many patients.
FEWEST_IN_A_SUBGROUP = 20
_LEAST_AGE_SPREAD = 5


def _values(cases: Sequence[Case]) -> np.ndarray:
    return np.array([case.demographics for case in cases], float).reshape(-1, 2)


def demographic_sums(cases: Sequence[Case], classes: int) -> np.ndarray:
    """[class, age or sex, sum]. A patient's visits count once."""
    patients = list({(case.label, case.group): case for case in reversed(cases)}.values())
    values, sums = _values(patients), np.zeros((classes, *DEMOGRAPHIC_SUMS))
    powers = np.nan_to_num(np.stack([~np.isnan(values), values, values**2], axis=2))
    np.add.at(sums, labels_in(patients), powers)
    return sums


def describe(sums: np.ndarray) -> dict[str, Any]:
    """Of one class's sums, or all classes' together."""
    (aged, total, squares), (sexed, female, _) = sums.tolist()
    spread = np.sqrt(max(0, squares - total**2 / aged) / (aged - 1)) if aged > 1 else None
    return {
        "with_age": round(aged),
        "mean_age": round(total / aged, 1) if aged else None,
        "age_deviation": None if spread is None else round(float(spread), 1),
        "with_sex": round(sexed),
        "female": round(female),
    }


class ClinicalModel(BaseModel, frozen=True):
    """Diagonal linear discriminant analysis on age and sex, and where the subgroups divide."""

    mean: list[float]
    # By class. They are scaled to spread the scores, as only their order counts.
    weights: list[list[float]]
    offsets: list[float]
    by_sex: bool
    age_cut: float | None

    @classmethod
    def fit(cls, sums: np.ndarray, tested: int) -> "ClinicalModel | None":
        """None if neither is known of every class. `tested` is the number of test patients."""
        known, totals, squares = np.moveaxis(sums, 2, 0)
        everyone = np.maximum(known.sum(axis=0), 1)
        mean = totals.sum(axis=0) / everyone
        variance = squares.sum(axis=0) / everyone - mean**2
        if not (usable := (known > 0).all(axis=0) & (variance > 1e-6)).any():
            return None
        centres = (totals / np.maximum(known, 1) - mean) * usable
        weights = centres / np.where(usable, variance, 1)
        size = max(1e-9, np.sqrt(np.square(np.ptp(weights, axis=0)) @ variance.clip(0)))
        # The share of the patients of whom each is known.
        shares = known.sum(axis=0) / everyone.max()
        aged = (
            variance[0] >= _LEAST_AGE_SPREAD**2 and shares[0] * tested >= 2.5 * FEWEST_IN_A_SUBGROUP
        )
        return cls(
            mean=mean.round(3).tolist(),
            weights=(weights / size).tolist(),
            offsets=(-(weights * centres).sum(axis=1) / 2 / size).tolist(),
            by_sex=bool(shares[1] * tested * min(mean[1], 1 - mean[1]) >= FEWEST_IN_A_SUBGROUP),
            age_cut=5 * round(mean[0] / 5) if aged else None,
        )

    def log_scores(self, cases: Sequence[Case]) -> np.ndarray:
        logits = (
            np.nan_to_num(_values(cases) - self.mean) @ np.transpose(self.weights) + self.offsets
        )
        return log_softmax(logits, axis=1) if cases else logits

    def subgroups(self) -> dict[str, tuple[str, Callable[[Demographics], bool]]]:
        """Each one's title, and who belongs to it.

        A pair holds everyone, or the whole less both would be the few whose value is unknown.
        """
        found: dict[str, tuple[str, Callable[[Demographics], bool]]] = {}
        if self.by_sex:
            found["female"] = "Female", lambda who: bool(who.female)
            found["not_female"] = "Male, or sex unknown", lambda who: not who.female
        if cut := self.age_cut:
            found["older"] = f"{cut:g} years or older", lambda who: (who.age or 0) >= cut
            found["not_older"] = f"Under {cut:g}, or age unknown", lambda who: (who.age or 0) < cut
        return found
