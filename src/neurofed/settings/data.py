"""The plan's settings for the data loader."""

from typing import Annotated, Literal

from pydantic import Field, field_validator, model_validator

from .classes import Classes
from .schema import Fraction, Section

MOST_FOLDS = 20
# `folds: auto` gives this many folds to a cohort with fewer patients than this.
USUAL_FOLDS, SMALL_COHORT = 5, 200

Side = Annotated[int, Field(ge=8, le=512)]


class VolumeSettings(Section):
    """How a 3D case is prepared."""

    # Voxels from left to right, back to front, and bottom to top.
    volume_size: tuple[Side, Side, Side] = (128, 128, 64)
    # What the model pools its features over. For `tumour`, preparation registers and strips.
    focus: Literal["head", "tumour"] = "head"
    crop_to_head: bool = True
    scaling: Literal["robust", "min_max"] = "robust"
    skull_stripped: bool = True

    @property
    def finds_tumour(self) -> bool:
        return self.focus == "tumour"

    @model_validator(mode="after")
    def _one_way_to_the_tumour(self) -> "VolumeSettings":
        if self.finds_tumour and not (self.crop_to_head and self.scaling == "robust"):
            raise ValueError(
                "focus: tumour needs crop_to_head: true and scaling: robust. The paper-mgmt plan "
                "has the others"
            )
        return self


class DataSettings(Section):
    """The `data_loader` settings that every task has."""

    classes: Classes
    validation_share: Fraction = 0.1
    test_share: Fraction = 0.15
    folds: Literal["auto", "hospital"] | Annotated[int, Field(ge=0, le=MOST_FOLDS)] = 0
    validate_on_test: bool = False
    group_near_copies: bool = True

    @property
    def covariate_inputs(self) -> int:
        return 0

    @property
    def always_folded(self) -> bool:
        return self.folds not in (0, "auto")

    @field_validator("folds", mode="before")
    @classmethod
    def _folds_as_typed(cls, folds: object) -> object:
        word = str(folds).strip().lower()
        if word in ("auto", "hospital") or (word.isdecimal() and 1 != int(word) <= MOST_FOLDS):
            return int(word) if word.isdecimal() else word
        raise ValueError(f"should be 2 to {MOST_FOLDS}, hospital, auto, or 0 for one test split")

    @model_validator(mode="after")
    def _something_to_train_on(self) -> "DataSettings":
        if self.validation_share + self.test_share >= 1:
            raise ValueError("validation_share and test_share leave nothing to train on")
        return self
