"""What results.json, metrics.jsonl and `evaluate` hold. docs/results.md explains each key.

A field has a default if an earlier release did not write it, or if only some runs do.
"""

from datetime import date
from importlib.metadata import version
from platform import python_version
from typing import Any, Literal

import openfl
from pydantic import BaseModel, model_validator

from ..datasets.cases import SPLITS
from ..models.calibration import Calibration
from ..privacy.guarantee import restated
from ..version import __version__
from .files import RESULTS_FORMAT


class Record(BaseModel, extra="forbid"):
    """Refuses a key that it does not know."""

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)


class Roc(Record):
    """The corners of a ROC curve."""

    false_positive_rate: list[float]
    true_positive_rate: list[float]


class ScoreBands(Record):
    """For each tenth of probability: other classes' cases, this one's, and their mean score."""

    others: list[int]
    own: list[int]
    mean: list[float | None]


class _Scores(Record):
    n: int
    patients: int | None = None
    brier: float | None = None
    calibration_error: float | None = None
    sensitivity: float | None
    specificity: float | None
    dice: float | None
    auc: float | None
    auc_interval: list[float] | None


class ClassFigures(_Scores):
    """One class against the rest."""

    precision: float | None
    recall: float | None
    f1: float | None
    sensitivity_interval: list[float] | None = None
    specificity_interval: list[float] | None = None
    net_benefit: list[float] | None = None
    roc: Roc | None = None
    scores: ScoreBands | None = None


class SetFigures(_Scores):
    """How a model did on one set of cases."""

    accuracy: float | None
    accuracy_interval: list[float] | None = None
    macro_precision: float | None
    macro_recall: float | None
    macro_f1: float | None
    within_site_auc: float | None = None
    within_site_auc_interval: list[float] | None = None
    hospital_alone_auc: float | None = None
    hospital_alone_is_estimate: bool = False
    loss: float | None
    confusion: list[list[int]]
    per_class: dict[str, ClassFigures]

    def metric(self, name: str) -> float | None:
        return getattr(self, name)


class Baseline(Record):
    """Another way to score the same cases, and the model's AUC less that one's."""

    auc: float
    auc_interval: list[float]
    difference: float
    difference_interval: list[float]


class AgeAndSex(Record):
    """Of the patients of one class, or of all."""

    with_age: int
    mean_age: float | None
    age_deviation: float | None
    with_sex: int
    female: int


Answer = Literal["yes", "no", "not checked"]


class Verdict(Record):
    """Whether the model is shown to be better than each of these."""

    chance: Answer
    hospital: Answer
    age_and_sex: Answer


class PrivacySpent(Record):
    """A differential privacy guarantee, and what it leaves out."""

    epsilon: float
    delta: float
    unit: str
    neighbour: str
    not_covered: list[str]

    @model_validator(mode="before")
    @classmethod
    def _restated(cls, content: dict[str, Any]) -> dict[str, Any] | None:
        return restated(content)


class SequenceRound(Record):
    """One sequence's model in one round."""

    train_loss: float | None
    validation: SetFigures


class RoundRecord(Record):
    """A line of metrics.jsonl."""

    format: int
    synthetic: bool
    round: int
    fold: int | None = None
    seconds: float
    bytes_sent: int
    bytes_received: int
    train_loss: float | None
    train_accuracy: float | None = None
    validation: SetFigures
    sites: dict[str, SetFigures | None]
    missing: list[str] = []
    lost: bool = False
    privacy: PrivacySpent | None = None
    sequences: dict[str, SequenceRound] = {}


class SiteResult(Record, extra="allow"):
    """One site's part in a run. Its counts by split are under the plural of the run's `unit`."""

    name: str
    missed_rounds: int = 0
    test: SetFigures | None

    def counts(self, unit: str) -> list[int | None]:
        by_split = (self.model_extra or {})[f"{unit}s"] or {}
        return [by_split.get(split) for split in SPLITS]


class SequenceResult(Record):
    """One sequence's model at the end of a run."""

    training_cases: int
    best_round: int
    test: SetFigures


class WarmStart(Record):
    """Of a run that trained on from a trained model."""

    model_changed: bool
    calibration_inherited: bool = False


class Evaluation(Record):
    """A model's figures on test cases."""

    format: int = RESULTS_FORMAT
    # A `site` is one hospital's own part of a federation's test.
    kind: Literal["federation", "external", "site"] = "federation"
    site: str | None = None
    date: str | None = None
    versions: dict[str, str] = {}
    task: str
    unit: str
    synthetic: bool = False
    classes: list[str]
    label: str | None = None
    folds: int | Literal["hospital"] | None = None
    calibration: Calibration | None = None
    threshold: float | None = None
    threshold_from: Literal["validation", "prevalence"] | None = None
    verdict: Verdict | None = None
    # False if there were images without a patient's folder.
    by_patient: bool = True
    excluded: dict[str, int] = {}
    # Cases by split and class.
    class_counts: dict[str, list[int]] = {}
    # For each class, and then for all together.
    demographics: list[AgeAndSex] = []
    age_and_sex: Baseline | None = None
    subgroups: dict[str, SetFigures] = {}
    # At a site: the model that its own data alone gives.
    alone: Baseline | None = None
    test_alone: SetFigures | None = None
    caveats: list[str] = []
    near_copies: int | None
    test: SetFigures | None
    test_as_given: SetFigures

    @property
    def headline(self) -> SetFigures:
        return self.test or self.test_as_given

    @property
    def has_real_sites(self) -> bool:
        return False

    @property
    def cases_used(self) -> int:
        return self.test_as_given.n


class Results(Evaluation):
    """A finished run."""

    covariates: list[str] = []
    seed: int
    strategy: str | None = None
    backbone: str | None = None
    masking: bool = False
    rounds: int
    ridge_penalty: float | None = None
    settings: dict[str, Any] = {}
    keep: str = "best"
    best_round: int
    best_metric: str | None
    seconds: float
    bytes_sent: int
    bytes_received: int
    untested_sites: list[str] = []
    validation: SetFigures
    test: SetFigures
    sites: list[SiteResult]
    privacy: PrivacySpent | None = None
    sequences: dict[str, SequenceResult] = {}
    warm_start: WarmStart | None = None
    # How `sim` divided the data.
    split: dict[str, Any] | None = None

    @property
    def has_real_sites(self) -> bool:
        """Whether there are several, which `sim` has not drawn by chance."""
        return len(self.sites) > 1 and not (self.split and not self.split.get("column"))

    @property
    def cases_used(self) -> int:
        """With folds, those who train are also those who are tested."""
        counts = (site.counts(self.unit)[: 2 if self.folds else None] for site in self.sites)
        return sum(number or 0 for numbers in counts for number in numbers)

    @property
    def untested_case_count(self) -> int:
        """The cases that train in cross-validation, but that the initial model has seen."""
        if not (self.folds and self.warm_start):
            return 0
        return self.cases_used - sum(site.counts(self.unit)[2] or 0 for site in self.sites)

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, content: dict[str, Any]) -> dict[str, Any]:
        """Up to release 0.3, only MGMT had sequences, and neither unit nor label was recorded."""
        earlier = {"unit": "case", "label": "MGMT"} if "sequences" in content else {"unit": "image"}
        return content if "unit" in content else {"task": "slices"} | earlier | content


def provenance() -> dict[str, Any]:
    """When figures were made, and with what."""
    versions = {"neurofed": __version__, "python": python_version()}
    # OpenFL has no distribution metadata where neurofed's wheel bundles it.
    versions["openfl"] = openfl.__version__
    versions |= {name: version(name) for name in ("torch", "timm", "numpy", "scipy")}
    return {"format": RESULTS_FORMAT, "date": date.today().isoformat(), "versions": versions}
