"""The volumes task's part of a plan, and of a model file."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from ...imaging.sequences import SEQUENCES
from ...models.metadata import Metadata
from ...settings.data import DataSettings, VolumeSettings
from ...settings.endpoint import Endpoint
from ...settings.plan import Plan
from ...settings.runner import (
    WHOLE_BACKBONE,
    BackboneSettings,
    RunnerSettings,
    Taps,
    TrainingSettings,
    Units,
)
from ...settings.schema import Fraction


class VolumeDataSettings(Endpoint, DataSettings):
    """The endpoint, and how cases are prepared and split."""

    volumes: VolumeSettings = VolumeSettings()
    complete_cases_only: bool = False


class VolumeModelSettings(BackboneSettings):
    """The network for volumes."""

    backbone: str = "efficientnet_b3.ra2_in1k"
    taps: Taps = ["blocks.2.2.bn2", "blocks.3.0.bn2"]
    pooling: Literal["spread", "mean"] = "spread"
    skip_empty_slices: bool = True
    # Where the focus is the tumour: the pooled channels are projected to this many features.
    projected_features: Annotated[int, Field(ge=1, le=256)] = 9
    head: Literal["discriminant_lstm", "ridge_lstm", "paper"] = "ridge_lstm"
    lstm_units: Units = 64
    lstm_dropout: Fraction = 0.2
    dropout: Fraction = 0.2
    fusion: Literal["mean", "paper"] = "mean"


class VolumeTrainingSettings(TrainingSettings):
    """Local training on volumes."""

    ridge_penalty: PositiveFloat = 0.2
    feature_noise: NonNegativeFloat = 0.8
    local_epochs: PositiveInt = 1
    batch_size: PositiveInt = 16
    balance: Literal["prior", "augment"] = "prior"


class VolumeRunnerSettings(RunnerSettings):
    """A volume plan's `task_runner.settings`."""

    task: Literal["mgmt", "volumes"] = "mgmt"
    model: VolumeModelSettings = VolumeModelSettings()
    training: VolumeTrainingSettings = VolumeTrainingSettings()

    @model_validator(mode="after")
    def _pixels_to_augment(self) -> "VolumeRunnerSettings":
        if self.training.balance == "augment" and self.model.train_from != WHOLE_BACKBONE:
            raise ValueError(
                f"balance: augment needs train_from: {WHOLE_BACKBONE}, because frozen layers see "
                "each slice only once. Use balance: prior"
            )
        return self


class VolumePlan(Plan[VolumeDataSettings, VolumeRunnerSettings]):
    """A plan for 3D cases with a label sheet."""

    unit, usual_metric, has_demographics = "case", "auc", True

    @property
    def task_name(self) -> str:
        return self.data.task_name

    @property
    def has_threshold(self) -> bool:
        return len(self.data.classes) == 2

    def facts(self) -> dict[str, object]:
        return self.data.model_dump(include={"label", "covariates"})

    @model_validator(mode="after")
    def _narrow_features(self) -> "VolumePlan":
        if self.runner.model.head == "discriminant_lstm" and not self.data.volumes.finds_tumour:
            raise ValueError("head: discriminant_lstm needs focus: tumour. Use head: ridge_lstm")
        return self


class VolumeMetadata(Endpoint, Metadata):
    """What a volume model's file records."""

    prefixes = tuple(f"{sequence}." for sequence in SEQUENCES)

    task: Literal["mgmt", "volumes"] = "mgmt"
    model: VolumeModelSettings
    volumes: VolumeSettings
    # The sequences that some site had training cases of. The others' models know nothing.
    sequences: list[str] = []
    # On the calibrated scale. None means 0.5.
    threshold: float | None = None

    @property
    def cut(self) -> float | None:
        return self.threshold

    @property
    def decision_threshold(self) -> float | None:
        """The threshold in effect. None for more than two classes, of which the likeliest wins."""
        if len(self.classes) != 2:
            return None
        return 0.5 if self.threshold is None else self.threshold

    def has_learned(self, part: str) -> bool:
        return part.rstrip(".") in self.sequences

    def shape(self) -> dict[str, object]:
        # A dictionary's order counts for nothing in a comparison, but it orders the inputs.
        covariates = list(self.covariates.items())
        return super().shape() | {
            "label": self.label,
            "covariates": covariates,
            "volumes": self.volumes,
        }
