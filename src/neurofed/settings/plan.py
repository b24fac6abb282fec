"""The plan: OpenFL's file format, holding our components and their settings."""

import os
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from ..errors import NeurofedError
from .classes import class_key
from .data import SMALL_COHORT, USUAL_FOLDS, DataSettings
from .runner import RunnerSettings
from .schema import Section, keys, nearest_key, validate

PLAN_FORMAT = 4
MOST_SITES = 200
# With two, each could work out the other's part of a masked sum.
FEWEST_MASKED = 3
STOCK = "openfl."
OURS = "src.neurofed.federation"

S = TypeVar("S", bound=Section)
D = TypeVar("D", bound=DataSettings, covariant=True)
R = TypeVar("R", bound=RunnerSettings, covariant=True)
P = TypeVar("P", bound="Plan[DataSettings, RunnerSettings]")


class StrategySettings(Section, extra="allow"):
    """A strategy's name. Its other keys are the strategy's to declare and to check."""

    name: str = "fedavg"


class Patience(Section):
    """How long the aggregator waits for sites. It may change in the middle of a run."""

    quorum: Annotated[float, Field(gt=0, le=1)] = 0.6
    silence_seconds: Annotated[float, Field(ge=1)] = 120.0
    deadline_seconds: PositiveFloat | None = None


class AggregatorSettings(Section):
    """A plan's `aggregator.settings`."""

    format: Annotated[int, Field(ge=1, le=PLAN_FORMAT)] = 1
    rounds_to_train: NonNegativeInt
    # With fewer patients than this, the closed-form head is the model and no round is trained.
    rounds_need_patients: NonNegativeInt = 0
    # Training ends once this many rounds in a row have not been kept.
    stop_after: PositiveInt | None = None
    # Train nothing, and test the initial model on all of every site's cases.
    external_validation: bool = False
    strategy: StrategySettings = StrategySettings()
    site_fraction: Annotated[float, Field(gt=0, le=1)] = 1.0
    masking: bool = True
    half_size_updates: bool = False
    patience: Patience = Patience()
    keep: Literal["best", "significant", "last"] = "best"
    best_metric: Literal["macro_f1", "accuracy", "auc", "loss"] = "macro_f1"
    allow_absent_classes: bool = False
    min_cases_shown: NonNegativeInt = 10
    simulated_sites: Annotated[int, Field(ge=1, le=MOST_SITES)] = 3
    simulated_server: Literal["none", "test", "share"] = "none"
    run_folder: str = "run"
    init_state_path: str = "save/init.pbuf"
    best_state_path: str = "save/best.pbuf"
    last_state_path: str = "save/last.pbuf"

    @model_validator(mode="before")
    @classmethod
    def _no_stock_masking(cls, value: Any) -> Any:
        if isinstance(value, dict) and "secure_aggregation" in value:
            raise ValueError(
                "remove secure_aggregation: OpenFL's version hides nothing from the aggregator "
                "and averages unequal sites wrongly. Ours is `masking: true`"
            )
        return value

    @property
    def was_unmasked(self) -> bool:
        """Before format 3, a plan that said nothing had no masks. An unfinished run keeps that."""
        return self.format < 3 and "masking" not in self.model_fields_set

    @model_validator(mode="after")
    def _three_files(self) -> "AggregatorSettings":
        paths = (self.init_state_path, self.best_state_path, self.last_state_path)
        if len(set(map(Path, paths))) < len(paths):
            raise ValueError("init_state_path, best_state_path and last_state_path must differ")
        return self


class NetworkSettings(Section):
    """A plan's `network.settings`."""

    agg_addr: Annotated[str, Field(min_length=1)]
    agg_port: Annotated[int, Field(ge=1, le=65535)]
    use_tls: bool
    require_client_auth: bool = True

    @property
    def host(self) -> str:
        """The address, with `auto` filled in as fx does it."""
        automatic = self.agg_addr == "auto"
        return os.environ.get("FQDN") or socket.getfqdn() if automatic else self.agg_addr

    @field_validator("use_tls", "require_client_auth", mode="before")
    @classmethod
    def _always_on(cls, value: Any) -> bool:
        # OpenFL reads these itself, so a spelling that only pydantic takes for true won't do.
        if value is not True:
            raise ValueError("must be true: without it anyone can pose as a site")
        return value


class Component(Section):
    """A section of a plan that names a class for fx to load."""

    template: str
    settings: Section = Section()

    @field_validator("template")
    @classmethod
    def _not_stock(cls, template: str) -> str:
        if template.startswith(STOCK):
            raise ValueError(f"stock OpenFL components do not work here; use one from {OURS}")
        return template


class Configured(Component, Generic[S]):
    """A component with settings of a known type."""

    settings: S = Field(default_factory=dict, validate_default=True)


class NetworkSection(Section):
    """A plan's `network`, which names no class."""

    settings: NetworkSettings


class Plan(Section, Generic[D, R]):
    """An OpenFL plan, with one task's data and runner settings."""

    # What one labelled thing is called.
    unit: ClassVar[str]
    # What `compare` ranks by, unless it is told.
    usual_metric: ClassVar[str] = "macro_f1"
    # Whether its cases can have an age and a sex.
    has_demographics: ClassVar[bool] = False

    aggregator: Configured[AggregatorSettings]
    collaborator: Component
    data_loader: Configured[D]
    task_runner: Configured[R]
    assigner: Component
    compression_pipeline: Component
    network: NetworkSection

    @property
    def rules(self) -> AggregatorSettings:
        return self.aggregator.settings

    @property
    def data(self) -> D:
        """Under privacy, where one unit goes must not depend on others, and none validates."""
        alone = {"group_near_copies": False, "validation_share": 0.0, "validate_on_test": False}
        settings = self.data_loader.settings
        if self.rules.external_validation:
            return settings.model_copy(update={"folds": 0, "validate_on_test": False})
        if settings.always_folded:
            return settings.model_copy(update={"test_share": 0.0})
        return settings.model_copy(update=alone) if self.private else settings

    def folds_for(self, patients: int, in_split_folders: bool) -> int:
        """What `folds: auto` comes to."""
        small = patients < SMALL_COHORT and not in_split_folders
        return USUAL_FOLDS if small and not self._against_folds() else 0

    def _against_folds(self) -> list[str]:
        conflicts = {
            "privacy.epsilon": self.private,
            "dp-fedavg": class_key(self.rules.strategy.name) == "dpfedavg",
            "validate_on_test": self.data.validate_on_test,
            "simulated_server": self.rules.simulated_server != "none",
        }
        return [name for name, found in conflicts.items() if found]

    @property
    def task_name(self) -> str:
        return self.runner.task

    @property
    def has_threshold(self) -> bool:
        """Whether a chosen cut on the score decides the class, in place of the larger score."""
        return False

    def caveats(self) -> list[str]:
        """What a reader of the figures must know about this task's settings."""
        return []

    def facts(self) -> dict[str, object]:
        """What results and model files record of this task's settings."""
        return {}

    @property
    def private(self) -> bool:
        return self.runner.privacy.epsilon is not None

    @property
    def runner(self) -> R:
        return self.task_runner.settings

    @model_validator(mode="after")
    def _trains_something(self: P) -> P:
        model = self.runner.model
        if not (model.has_closed_form or self.rules.rounds_to_train):
            raise ValueError(
                f"head: {model.head} has no closed form, so it needs at least one round"
            )
        return self

    @model_validator(mode="after")
    def _can_be_folded(self: P) -> P:
        if self.data.always_folded and (conflicts := self._against_folds()):
            raise ValueError(f"folds do not go with {' or '.join(conflicts)}. Set folds: 0")
        return self

    @model_validator(mode="after")
    def _can_be_private(self: P) -> P:
        model = self.runner.model
        needs = {
            "a closed-form head": model.has_closed_form,
            "train_from: null": model.train_from is None,
            "at least one round": self.rules.rounds_to_train,
        }
        if self.private and (unmet := [need for need, met in needs.items() if not met]):
            raise ValueError(f"privacy.epsilon trains a linear head, and needs {', '.join(unmet)}")
        return self

    @model_validator(mode="after")
    def _nothing_to_noise(self: P) -> P:
        if self.private and self.rules.external_validation:
            raise ValueError("external_validation trains nothing, so remove privacy.epsilon")
        return self

    def with_settings(self: P, changes: Mapping[str, Any]) -> P:
        """A copy with settings changed, each named by its key or the end of its dotted path."""
        content, schema = self.model_dump(), type(self)
        for name, value in changes.items():
            wanted = tuple(name.split("."))
            # A strategy's own keys are not in the schema.
            if len(wanted) > 1 and wanted[-2] == "strategy":
                content["aggregator"]["settings"]["strategy"][wanted[-1]] = value
                continue
            found = [key for key in keys(schema) if key[-len(wanted) :] == wanted]
            if len(found) != 1:
                choices = " or ".join(map(".".join, found)) or nearest_key(schema, wanted)
                raise NeurofedError(f"{name} does not name one setting. Did you mean {choices}?")
            section = content
            for step in found[0][:-1]:
                section = section[step]
            section[found[0][-1]] = value
        return validate(schema, content, "The plan, with its changed settings,")


AnyPlan = Plan[DataSettings, RunnerSettings]
