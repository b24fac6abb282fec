"""The plan and site that fx was started with. Fx gives each component only its own section."""

from pathlib import Path

import click
from openfl.federated import Plan

from ..settings.plan import AnyPlan
from ..tasks.registry import read_plan


def active_plan() -> AnyPlan:
    context = click.get_current_context()
    path = Path(context.params.get("plan") or context.params["plan_config"])
    # `fx model save` has moved into the workspace by now.
    return read_plan(Path(*path.parts[-2:]) if context.command.name == "save" else path)


def active_site() -> str | None:
    return click.get_current_context().params.get("collaborator_name")


def plan_uuids(path: Path) -> tuple[str, str]:
    """The aggregator's and the federation's, which fx derives from a hash of the plan."""
    plan = Plan.parse(path.absolute())
    return plan.aggregator_uuid, plan.federation_uuid
