"""How a plan's budget is divided among the releases of a run."""

from dataclasses import dataclass

from ..settings.plan import AnyPlan
from .accounting import affordable_cost


@dataclass(frozen=True)
class Allocation:
    """Costs for one part of the model. A patient can be in every part, so the parts share."""

    scaling: float
    step: float
    steps_a_round: int

    @property
    def round(self) -> float:
        return self.step * self.steps_a_round


def whole_budget(plan: AnyPlan) -> float:
    privacy = plan.runner.privacy
    return affordable_cost(privacy.epsilon or 0, privacy.delta)


def allocate(plan: AnyPlan, parts: int, scaled: bool) -> Allocation:
    """`scaled` is whether the run has to find the features' scaling."""
    cost, steps = whole_budget(plan) / parts, plan.runner.training.local_epochs
    scaling = cost * plan.runner.privacy.scaling_share * scaled
    return Allocation(scaling, (cost - scaling) / (steps * plan.rules.rounds_to_train), steps)
