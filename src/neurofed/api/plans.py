"""Which plan a command uses."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from ..datasets.findings import Display
from ..errors import NeurofedError
from ..settings.plan import AnyPlan
from ..settings.runner import LAST, STAGES
from ..strategies import with_changes
from ..tasks.registry import TASKS, read_plan, task_of
from ..workspace import find_plan


def plan_for(name: str | None, data: Path | None, display: Display) -> AnyPlan:
    """The named plan, or else the active one, unless the data is plainly another task's."""
    plan = read_plan(find_plan(name))
    if name is None and data and not task_of(plan).recognises(data):
        for task in TASKS.values():
            if task.recognises(data):
                display.note(f"For this data, the {task.usual_plan} plan is used.")
                return read_plan(find_plan(task.usual_plan))
    return plan


def parse_change(change: str) -> tuple[str, Any]:
    key, equals, value = change.partition("=")
    if not equals:
        raise NeurofedError(f"A setting is given as KEY=VALUE, such as lr=1e-3, not {change}.")
    try:
        return key.strip(), yaml.safe_load(value)
    except (yaml.YAMLError, ValueError):
        raise NeurofedError(f"The value in {change} is not valid YAML.") from None


def changed(
    plan: AnyPlan,
    changes: Mapping[str, Any],
    *,
    model: str | None = None,
    strategy: str | None = None,
    rounds: int | None = None,
    seed: int | None = None,
    folds: int | str | None = None,
) -> AnyPlan:
    """The plan with `--set` and the options that stand for a setting."""
    settings: dict[str, Any] = {}
    planned = plan.runner.model
    # Another backbone has other layers, so the plan's names for them are of no use.
    if model not in (None, planned.backbone) and not {LAST, STAGES}.issuperset(planned.taps):
        settings["taps"] = [STAGES if planned.has_closed_form else LAST]
    named = {"backbone": model, "strategy.name": strategy, "rounds_to_train": rounds, "seed": seed}
    settings |= dict(changes)
    settings |= {k: v for k, v in (named | {"folds": folds}).items() if v is not None}
    # What was asked for by name outranks what the plan would decide from the cohort's size.
    asked = {key.rpartition(".")[2] for key in settings}
    implied = {"rounds_need_patients": 0} if "rounds_to_train" in asked else {}
    if "test_share" in asked and plan.data.folds == "auto":
        implied["folds"] = 0
    return with_changes(plan, implied | settings)
