"""All but the weights that it takes to use a model."""

import math
from typing import Any, ClassVar

from pydantic import field_validator

from ..privacy.guarantee import restated
from ..settings.plan import AggregatorSettings
from ..settings.runner import BackboneSettings
from ..settings.schema import Section
from .calibration import Calibration
from .lineage import Lineage

MODEL_FORMAT = 5
# Up to format 4, this caveat is a model's only trace of its initial model.
_FORMAT_4_WARM_START = "The figures hold only if the initial model has seen none of the test data."


class TestRecord(Section):
    """How a model did on its federation's test cases."""

    n: int
    accuracy: float | None = None
    macro_f1: float | None = None
    auc: float | None
    auc_interval: tuple[float, float] | None
    within_site_auc: float | None
    hospital_alone_auc: float | None

    def rounded(self) -> "TestRecord":
        """Exact fractions would give each class's size, and so a withdrawn patient's label."""
        figures = {name: round(v, 3) for name, v in self if isinstance(v, float)}
        if not self.auc_interval:
            return self.model_copy(update=figures)
        low, high = self.auc_interval
        steps = 20 if high - low > 0.1 else 100
        interval = math.floor(low * steps) / steps, math.ceil(high * steps) / steps
        return self.model_copy(update=figures | {"auc_interval": interval})


class Metadata(Section):
    """What every model file records. A task adds its own settings."""

    # How the arrays of each separately trained model begin.
    prefixes: ClassVar[tuple[str, ...]] = ("",)

    format: int = MODEL_FORMAT
    classes: list[str]
    seed: int
    # Whether any site trained it on phantoms.
    synthetic: bool = False
    # None until the model has seen data; 0 is the closed-form head.
    round: int | None = None
    test: TestRecord | None = None
    # As in its run's results.
    caveats: list[str] = []
    privacy: dict[str, Any] | None = None
    calibration: Calibration | None = None
    lineage: Lineage | None = None
    # The backbones that had no pretrained weights when training first began.
    random_backbones: list[str] = []
    model: BackboneSettings

    @field_validator("privacy")
    @classmethod
    def _restated(cls, privacy: dict[str, Any] | None) -> dict[str, Any] | None:
        return restated(privacy)

    @property
    def cut(self) -> float | None:
        """The probability from which a case is given the second of two classes, if one is set."""
        return None

    @property
    def knows_its_data(self) -> bool:
        """Whether its head has the mean and the spread of its features, as they are now."""
        return self.model.has_closed_form and not (self.privacy or self.model.train_from)

    @property
    def has_unknown_ancestor(self) -> bool:
        """Whether it was trained from an earlier model that its file does not identify."""
        return self.lineage is None and _FORMAT_4_WARM_START in self.caveats

    @property
    def needs_rounds(self) -> bool:
        """Whether a backbone still has its random weights, which only rounds can train."""
        return bool(self.random_backbones) and self.round is None

    def is_warm_start(self, rules: AggregatorSettings) -> bool:
        """Return True if a run with `rules` that starts from this model continues its training."""
        return self.round is not None and not rules.external_validation

    def get_lineage(self) -> Lineage:
        """Return `lineage`. Without one, it is complete only if the model is untrained."""
        return self.lineage or Lineage(complete=self.round is None)

    def has_learned(self, part: str) -> bool:
        return self.round is not None

    def shape(self) -> dict[str, object]:
        """The settings that decide what the arrays mean."""
        return {"classes": self.classes, **self.model.model_dump()}

    def differences(self, planned: "Metadata") -> list[str]:
        """The settings that keep this model from being a plan's starting point."""
        if type(planned) is not type(self):
            return ["task"]
        found, wanted = self.shape(), planned.shape()
        names = [name for name in wanted if found[name] != wanted[name]]
        return names + ["seed"] * (self.round is None and self.seed != planned.seed)
