"""The plan's settings for the task runner: the model, and how a site trains it."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from .schema import Delta, Fraction, Section

# The value of `train_from` that trains every layer, BatchNorm included.
WHOLE_BACKBONE = "all"
# Taps that every backbone has: the ends of its last three stages, and its final feature map.
STAGES, LAST = "stages", "last"
# The value of `weights` that asks for no pretraining.
RANDOM = "random"

Taps = Annotated[list[str], Field(min_length=1)]
Units = Annotated[int, Field(ge=1, le=8192)]


class BackboneSettings(Section):
    """The `model` settings that every task has."""

    backbone: str = "mobilenetv2_100.ra_in1k"
    taps: Taps = ["blocks.[34].*.bn2"]
    train_from: str | None = None
    head: str

    @property
    def backbones(self) -> list[str]:
        """An ensemble's are joined by `+`."""
        return [name.strip() for name in self.backbone.split("+")]

    @property
    def has_closed_form(self) -> bool:
        return self.head.startswith(("ridge", "discriminant"))


class TrainingSettings(Section):
    """The `training` settings that every task has."""

    ridge_penalty: PositiveFloat | Literal["auto"] = 0.05
    optimizer: Literal["adam", "sgd"] = "adam"
    lr: PositiveFloat = 1e-3
    backbone_lr: PositiveFloat = 1e-5
    lr_decay: Literal["cosine", "none"] = "cosine"
    local_epochs: PositiveInt = 2
    batch_size: PositiveInt = 64
    label_smoothing: Fraction = 0.05
    balance: str


class PrivacySettings(Section):
    """A plan's differential privacy, which an epsilon turns on."""

    epsilon: Annotated[float, Field(ge=0.01, le=1000)] | None = None
    delta: Delta = 1e-5
    gradient_norm: PositiveFloat = 0.5
    step_size: PositiveFloat = 1.0
    scaling_share: Annotated[float, Field(gt=0, lt=1)] = 0.1


class RunnerSettings(Section):
    """The `task_runner` settings that every task has."""

    task: str
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    # A file in place of the model hub, for the one backbone or by backbone.
    weights: str | dict[str, str] | None = None
    privacy: PrivacySettings = PrivacySettings()
    model: BackboneSettings
    training: TrainingSettings

    @property
    def weight_files(self) -> dict[str, str]:
        if isinstance(self.weights, str):
            return dict.fromkeys(self.model.backbones, self.weights)
        return self.weights or {}
