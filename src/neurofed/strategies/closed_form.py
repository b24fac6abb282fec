"""The head that a plan solves from the sites' summed statistics."""

from collections.abc import Mapping

import numpy as np

from ..settings.plan import AnyPlan
from . import discriminant, ridge, scaling

# Ridge scores lie near 0 and 1. This turns them into logits.
RIDGE_GAIN = 2.0
OFFSET_CASES = 8
# What `ridge_penalty: auto` chooses from. The first stands where validation cannot choose, with its
# logits multiplied by USUAL_SLOPE.
PENALTIES, USUAL_SLOPE = (0.3, 0.03, 0.1, 1.0, 3.0), 4.0

Units = tuple[np.ndarray, np.ndarray]
Head = dict[str, np.ndarray | float]


def solve_heads(
    plan: AnyPlan, summed: Mapping[str, np.ndarray], choices: bool, units: Units | None = None
) -> list[Head]:
    """Each one's arrays by name, and none if no patient stands behind the sums.

    With `choices`, there is one for each penalty that is to be tried. `units` are the mean and the
    scale by which the sites have standardised their features, if they have.
    """
    if not summed["patients" if plan.private else "class_counts"].any():
        return []
    if plan.private:
        return [dict(zip(("mean", "scale"), scaling.solve(summed), strict=True))]
    if has_equal_priors(plan):
        return [_arrays(discriminant.solve(summed, plan.data.covariate_inputs), 1.0)]
    penalty, gain = plan.runner.training.ridge_penalty, RIDGE_GAIN
    if penalty == "auto":
        heads = ridge.solve(summed, *PENALTIES[: None if choices else 1], standardised=bool(units))
        if units:
            heads = [h._replace(mean=units[0] + units[1] * h.mean, scale=units[1]) for h in heads]
        gain *= USUAL_SLOPE
    else:
        heads = ridge.solve(summed, penalty)
    # The offsets are the classes' shares. Exact ones would give a withdrawn patient's label.
    step = min(0.25, 2 ** np.ceil(np.log2(OFFSET_CASES / summed["class_counts"].sum())))
    return [_arrays(h._replace(offset=np.round(h.offset / step) * step), gain) for h in heads]


def has_equal_priors(plan: AnyPlan) -> bool:
    return plan.runner.model.head.startswith("discriminant")


def _arrays(head: ridge.RidgeHead, gain: float) -> Head:
    solved = {"solved": gain * head.weight, "offset": gain * head.offset}
    return {"mean": head.mean, "scale": head.scale, **solved}
