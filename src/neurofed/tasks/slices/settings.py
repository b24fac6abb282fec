"""The slices task's part of a plan, and of a model file."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from ...models.metadata import Metadata
from ...settings.classes import class_key
from ...settings.data import DataSettings
from ...settings.plan import Plan
from ...settings.runner import BackboneSettings, RunnerSettings, TrainingSettings, Units
from ...settings.schema import Fraction, Section


class FolderSettings(Section):
    """Which class folders count, and as what."""

    merge: dict[str, list[str]] = {}
    leave_out: list[str] = []

    @model_validator(mode="after")
    def _one_fate_a_folder(self) -> "FolderSettings":
        named = [
            *self.leave_out,
            *(folder for folders in self.merge.values() for folder in folders),
        ]
        if len(set(map(class_key, named))) < len(named):
            raise ValueError("merge and leave_out name a folder twice")
        return self


class SliceDataSettings(FolderSettings, DataSettings):
    """How class folders are read and split."""

    split_folders: bool = True
    group_similar: bool = False
    most_per_class: PositiveInt | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_volumes(cls, value: object) -> object:
        """Plans that were saved up to format 3 have this section, whatever their task."""
        if isinstance(value, dict):
            return {key: setting for key, setting in value.items() if key != "volumes"}
        return value


class SliceModelSettings(BackboneSettings):
    """The network for slices."""

    image_size: Annotated[int, Field(ge=32, le=1024)] = 128
    mirror: bool = True
    pooling: Literal["spread", "mean", "flatten", "lesion"] = "spread"
    frozen_bfloat16: bool = False
    head: Literal["ridge_mlp", "dense"] = "ridge_mlp"
    hidden_units: Units = 256
    dense_units: list[Units] = [1024]
    dropout: Fraction = 0.2
    combine: Literal["average", "vote"] = "average"

    @property
    def members(self) -> list["SliceModelSettings"]:
        return [self.model_copy(update={"backbone": name}) for name in self.backbones]


class SliceTrainingSettings(TrainingSettings):
    """Local training on slices."""

    balance: Literal["prior", "class_weights", "repeat", "none"] = "prior"
    augment: bool = False
    feature_noise: NonNegativeFloat = 0.5


class SliceRunnerSettings(RunnerSettings):
    """A slices plan's `task_runner.settings`."""

    task: Literal["slices"] = "slices"
    model: SliceModelSettings = SliceModelSettings()
    training: SliceTrainingSettings = SliceTrainingSettings()

    @model_validator(mode="after")
    def _one_closed_form(self) -> "SliceRunnerSettings":
        if len(self.model.members) > 1 and self.model.has_closed_form:
            raise ValueError(
                "an ensemble that is trained as one needs head: dense. To combine models that "
                "were trained apart, use `neurofed ensemble`"
            )
        return self


class SlicePlan(Plan[SliceDataSettings, SliceRunnerSettings]):
    """A plan for class folders of images."""

    unit = "image"

    def caveats(self) -> list[str]:
        at_random = not (self.data.split_folders or self.data.group_near_copies)
        return ["Images were split at random, as in the paper, near-copies too."] * at_random

    def facts(self) -> dict[str, object]:
        return self.data.model_dump(include=set(FolderSettings.model_fields))

    @model_validator(mode="after")
    def _each_image_alone(self) -> "SlicePlan":
        if self.private and self.data.most_per_class:
            raise ValueError("privacy.epsilon needs most_per_class: null")
        return self


class SliceMetadata(FolderSettings, Metadata):
    """What a slices model's file records."""

    model: SliceModelSettings
    # An ensemble's members, if they differ in more than their backbones.
    members: list[SliceModelSettings] = []

    @property
    def knows_its_data(self) -> bool:
        return super().knows_its_data and all(each.has_closed_form for each in self.members)

    def shape(self) -> dict[str, object]:
        return super().shape() | {"members": self.members}
