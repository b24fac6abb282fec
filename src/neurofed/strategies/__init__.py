"""How sites' updates become the next model: maths on flat vectors."""

import re
from collections.abc import Mapping

from ..errors import NeurofedError
from ..settings.plan import AnyPlan, P
from ..settings.schema import validate
from .base import Strategy
from .dp_fedavg import DpFedAvg
from .fedadam import FedAdagrad, FedAdam, FedYogi
from .fedavg import FedAvg
from .fedprox import FedProx
from .qfedavg import QFedAvg

STRATEGIES: dict[str, type[Strategy]] = {
    "fedavg": FedAvg,
    # Every strategy goes on with the sites that answer in time, as the plan's `patience` says.
    "ft-fedavg": FedAvg,
    "fedprox": FedProx,
    "fedadam": FedAdam,
    "fedyogi": FedYogi,
    "fedadagrad": FedAdagrad,
    "q-fedavg": QFedAvg,
    "dp-fedavg": DpFedAvg,
}


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def strategy_named(name: str) -> type[Strategy]:
    for known, kind in STRATEGIES.items():
        if _key(known) == _key(name):
            return kind
    raise NeurofedError(
        f"There is no strategy called {name}. Choose from: {', '.join(STRATEGIES)}."
    )


def build_strategy(name: str, settings: Mapping[str, object]) -> Strategy:
    kind = strategy_named(name)
    if foreign := [key for key in settings if key not in kind.model_fields]:
        raise NeurofedError(
            f"The strategy {name} has no setting {', '.join(foreign)}. It takes: "
            f"{', '.join(kind.model_fields) or 'none'}."
        )
    return validate(kind, settings, f"The plan's strategy, {name},")


def _declared(name: str, settings: Mapping[str, object]) -> dict[str, object]:
    return {
        key: value for key, value in settings.items() if key in strategy_named(name).model_fields
    }


def with_changes(plan: P, changes: Mapping[str, object]) -> P:
    """`with_settings`, for strategies' keys too. A new strategy keeps the settings it shares."""
    known = {key for kind in STRATEGIES.values() for key in kind.model_fields}
    asked = {key: name for key in changes if (name := key.rpartition(".")[2]) in known}
    before = plan.rules.strategy.name
    plan = plan.with_settings({key: changes[key] for key in changes if key not in asked})
    name, planned = plan.rules.strategy.name, plan.rules.strategy.model_extra or {}
    settings = {setting: changes[key] for key, setting in asked.items()}
    build_strategy(name, settings)
    kept = planned if name == before else _declared(name, planned)
    return plan.with_settings({"strategy": {"name": name} | kept | settings})


def strategy_of(plan: AnyPlan) -> Strategy:
    name, settings = plan.rules.strategy.name, plan.rules.strategy.model_extra or {}
    # Up to format 3, a plan could hold every strategy's settings.
    strategy = build_strategy(
        name, _declared(name, settings) if plan.rules.format < 4 else settings
    )
    if plan.private and (strategy.needs_loss or strategy.proximal):
        raise NeurofedError(
            f"{plan.rules.strategy.name} reads or changes a site's loss, so it does not go with "
            "privacy.epsilon. Use fedavg or fedadam."
        )
    if strategy.noise and plan.runner.model.has_closed_form:
        raise NeurofedError(
            f"{name} does not go with a closed-form head, which is solved with no noise. Set "
            "privacy.epsilon instead, or use a plan with head: dense, such as paper-cnn."
        )
    return strategy
