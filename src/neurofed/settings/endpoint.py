"""What a volume model predicts, and what it knows of a patient beside the scans."""

from typing import Annotated

from pydantic import Field, PositiveFloat, field_validator, model_validator

from .classes import Classes, class_key
from .schema import Section

MGMT = "MGMT"
MGMT_CLASSES = ("unmethylated", "methylated")
MOST_COVARIATE_INPUTS = 32

Name = Annotated[str, Field(min_length=1, max_length=100)]
# For a column, other words that sheets use for each of its classes or values.
Words = dict[str, dict[str, list[str]]]


class Covariate(Section):
    """A number with its usual value and spread, or a category with its values."""

    usual: float | None = None
    spread: PositiveFloat | None = None
    values: Classes | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> "Covariate":
        if {self.usual is None, self.spread is None} != {self.values is not None}:
            raise ValueError(
                "write a number as {usual: 50, spread: 15}, or a category as "
                "{values: [female, male]}"
            )
        return self

    @property
    def inputs(self) -> int:
        """How many numbers stand for it. One is enough for two values."""
        return len(self.values) if self.values and len(self.values) > 2 else 1


class Endpoint(Section):
    """A column of the label sheet with its classes. Of two, the second is the one scored."""

    label: Name = MGMT
    classes: Classes = list(MGMT_CLASSES)
    covariates: dict[Name, Covariate] = {}
    words: Words = {}

    @property
    def is_mgmt(self) -> bool:
        return self.label.upper() == MGMT

    @property
    def task_name(self) -> str:
        """What results and model files call the task."""
        return "mgmt" if self.is_mgmt else "volumes"

    @property
    def covariate_inputs(self) -> int:
        return sum(covariate.inputs for covariate in self.covariates.values())

    @field_validator("classes")
    @classmethod
    def _as_mgmt_is_stored(cls, classes: list[str]) -> list[str]:
        return list(MGMT_CLASSES) if tuple(map(class_key, classes)) == MGMT_CLASSES else classes

    @model_validator(mode="after")
    def _consistent(self) -> "Endpoint":
        if self.is_mgmt and tuple(self.classes) != MGMT_CLASSES:
            raise ValueError(
                f"an MGMT plan's classes are {' and '.join(MGMT_CLASSES)}. For another endpoint, "
                "set label too. For class folders of images, run `fx plan switch -n slices`"
            )
        if len({*map(class_key, [self.label, *self.covariates])}) <= len(self.covariates):
            raise ValueError("a covariate is named twice, or is the label itself")
        if self.covariate_inputs > MOST_COVARIATE_INPUTS:
            raise ValueError(
                f"the covariates and their values are over the limit of {MOST_COVARIATE_INPUTS}"
            )
        return self


# MGMT is what volume plans predict unless they say otherwise.
DEFAULT_ENDPOINT = Endpoint()
