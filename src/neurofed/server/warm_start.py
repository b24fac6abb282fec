"""The aggregator's part in a run that starts from a trained model."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..models.calibration import Calibration
from ..models.stored import StoredModel
from ..protocol.messages import SEEN_PREFIX, SeenCounts
from ..settings.plan import AnyPlan
from ..strategies.closed_form import PENALTIES, Head, has_equal_priors
from .running_sum import RunningSum

_HEAD_ARRAYS = ("mean", "scale", "solved", "offset")


def read_seen_counts(summed: RunningSum) -> SeenCounts:
    totals = summed.totals(SEEN_PREFIX)
    return SeenCounts(**{name: int(total.item()) for name, total in totals.items()})


def count_absent_cases(initial: StoredModel, seen: SeenCounts, case_count: int) -> int:
    """Return how many of the initial model's training cases do not train in this run.

    A model that does not record its number of cases is taken to have `case_count`, as this run has.
    """
    initial_count = initial.metadata.get_lineage().training_case_count or case_count
    return max(0, initial_count - seen.training_cases)


def get_reusable_calibration(
    initial: StoredModel, plan: AnyPlan, is_unchanged: bool
) -> Calibration | None:
    """Return the initial model's calibration if the new logits have the same scale.

    A discriminant's logits are always log-likelihood ratios. A ridge head's depend on its penalty.
    """
    has_same_scale = is_unchanged or has_equal_priors(plan)
    return initial.metadata.calibration if has_same_scale and not plan.private else None


def blend_with_initial(
    initial: StoredModel,
    part: str,
    heads: Sequence[Head],
    seen: SeenCounts,
    training: Mapping[str, int],
) -> list[Head]:
    """Average each of `heads` with the initial model's, which stands for its absent cases.

    If `heads` is empty, because no site had data for `part`, every candidate is the initial head.
    """
    prefix, case_count = f"{part}head.", max(training.values())
    initial_head: Head = {
        name: initial.arrays[prefix + name].astype(float) for name in _HEAD_ARRAYS
    }
    if not heads:
        return [initial_head] * len(PENALTIES)
    absent_count = count_absent_cases(initial, seen, case_count)
    initial_weight = absent_count / (absent_count + case_count)
    # A trained correction needs its input standardised as it was in training.
    has_correction = any(
        array.any() for name, array in initial.arrays.items() if name.startswith(f"{prefix}output.")
    )
    return [
        average_heads(initial_head, head, initial_weight, initial_head if has_correction else head)
        for head in heads
    ]


def average_heads(first: Head, second: Head, first_weight: float, units: Head) -> Head:
    """Return a head with the weighted mean of both heads' logits, and `units`' mean and scale."""
    average: Head = {"mean": units["mean"], "scale": units["scale"], "solved": 0.0, "offset": 0.0}
    for weight, head in ((first_weight, first), (1 - first_weight, second)):
        slopes = weight * np.asarray(head["solved"])
        shift = np.asarray((units["mean"] - head["mean"]) / head["scale"])
        average["solved"] += slopes * (units["scale"] / head["scale"])
        average["offset"] += weight * head["offset"] + slopes @ shift
    return average
