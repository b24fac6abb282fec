"""A site's privacy budget, kept on its disk across restarts and runs."""

import json
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..errors import NeurofedError
from ..files import check_format
from ..imaging.sequences import SEQUENCES
from ..models.stored import read_arrays, write_arrays
from ..privacy.accounting import REPLACED, affordable_cost, epsilon_of
from ..privacy.allocation import whole_budget
from ..protocol.fixed_point import Vectors
from ..protocol.messages import Step
from ..settings.plan import AnyPlan
from ..settings.site import SITE_FILE, Policy

BUDGET_FORMAT = 2
_ROUNDING = 1 + 1e-9


class Budget:
    """A site's record of the privacy that it has spent. Only the site can raise its cap."""

    def __init__(self, path: Path, plan: AnyPlan, policy: Policy) -> None:
        self._path, self._delta = path, plan.runner.privacy.delta
        self._for_a_run = whole_budget(plan)
        self._arrays: Vectors = {}
        self._kept: dict[str, Any] = {"runs": {}, "release": None, "charged": [], "understated": 0}
        if path.exists():
            self._arrays, description = read_arrays(path, "budget")
            kept = json.loads(description)
            check_format(path, kept.get("format"), BUDGET_FORMAT)
            self._kept |= _from_format_1(kept) if kept["format"] == 1 else kept
        self._cap = self._kept.get("cap", self._for_a_run)
        if policy.most_epsilon:
            self._cap = affordable_cost(policy.most_epsilon, policy.delta)

    def require_room(self, run: str) -> None:
        """A run that cannot be paid for to its end is not begun."""
        spent = sum(self._kept["runs"].values()) + self._kept["understated"]
        if run not in self._kept["runs"] and spent + self._for_a_run > self._cap * _ROUNDING:
            needed = math.ceil(10 * epsilon_of(spent + self._for_a_run, self._delta)) / 10
            raise NeurofedError(
                f"This site's privacy budget has run out, so it takes no part in this run. It has "
                f"spent epsilon {epsilon_of(spent, self._delta):.3g} in all, as {self._path} "
                f"records. To allow this run too, set policy.most_epsilon to {needed:g} in "
                f"{SITE_FILE}."
            )

    def release(self, step: Step, draw: Callable[[], Vectors]) -> Vectors:
        """It is stored, so that a repeated step sends the same again and costs nothing more."""
        if self._kept["release"] != step.place:
            self._arrays = draw()
            self._kept |= {"release": step.place, "charged": []}
            self._save()
        return self._arrays

    def charge(self, step: Step, costs: Mapping[str, float]) -> None:
        """For those of the stored release's parts that have not been sent before."""
        self.require_room(step.run)
        kept = self._kept
        if not (new := [part for part in costs if part not in kept["charged"]]):
            return
        total = kept["runs"].get(step.run, 0) + sum(costs[part] for part in new)
        if total > self._for_a_run * _ROUNDING:
            raise NeurofedError(
                f"The aggregator asks for more than the plan's epsilon allows, in {step.name}. "
                "Nothing more was sent. Tell the admin."
            )
        kept["runs"][step.run], kept["charged"] = total, kept["charged"] + new
        kept.setdefault("cap", self._for_a_run)
        self._save()

    def _save(self) -> None:
        write_arrays(self._path, self._arrays, json.dumps(self._kept | {"format": BUDGET_FORMAT}))


def has_spent(path: Path) -> bool:
    return path.exists() and bool(json.loads(read_arrays(path, "budget")[1]).get("runs"))


def _from_format_1(kept: dict[str, Any]) -> dict[str, Any]:
    """Its costs were for adding a patient, and its last release was paid for at once."""
    spent, release = sum(kept["runs"].values()), kept["release"] and kept["release"][0]
    more = {"understated": (REPLACED**2 - 1) * spent, "cap": spent, "release": release}
    return kept | more | {"charged": ["", *(f"{name}." for name in SEQUENCES)]}
