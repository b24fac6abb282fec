"""The guarantee that results and model files state."""

from collections.abc import Sequence
from typing import Any

from .accounting import REPLACED, affordable_cost, epsilon_of

Guarantee = dict[str, Any]
NEIGHBOUR = "replaced"


def restated(guarantee: Guarantee | None) -> Guarantee | None:
    """Up to release 0.3 a patient's epsilon was for adding one, which open counts gave away."""
    if not guarantee or "neighbour" in guarantee:
        return guarantee
    cost = _cost(guarantee) * (1 if guarantee["unit"] == "site" else REPLACED**2)
    return guarantee | {"epsilon": epsilon_of(cost, guarantee["delta"]), "neighbour": NEIGHBOUR}


def composed(guarantees: Sequence[Guarantee]) -> Guarantee:
    """Of models that may all have been trained on the same patients. The weakest unit holds."""
    delta, units = guarantees[0]["delta"], {each["unit"] for each in guarantees}
    return {
        "epsilon": epsilon_of(sum(map(_cost, guarantees)), delta),
        "delta": delta,
        "unit": next(unit for unit in ("image", "patient", "site") if unit in units),
        "neighbour": NEIGHBOUR,
        "not_covered": [
            *dict.fromkeys(item for each in guarantees for item in each["not_covered"])
        ],
    }


def _cost(guarantee: Guarantee) -> float:
    return guarantee["epsilon"] and affordable_cost(guarantee["epsilon"], guarantee["delta"])
