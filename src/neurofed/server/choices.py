"""What the aggregator decides from held-out scores: a penalty, a calibration and a threshold."""

import numpy as np
from scipy.special import expit, logit

from ..evaluation.metrics import best_threshold
from ..evaluation.tempering import FEWEST_TO_CHOOSE, best_slope
from ..models.calibration import Calibration, calibrated
from ..models.stored import StoredModel
from ..strategies.closed_form import PENALTIES, USUAL_SLOPE, has_equal_priors
from .running_sum import RunningSum
from .state import Checkpoint, RunState

# Another penalty than the usual one must gain this much log-likelihood, summed over the patients.
# That is what a likelihood-ratio test at 5% asks.
LEAST_GAIN = 1.92


def _slopes(summed: RunningSum) -> list[tuple[float, float]]:
    """Each model's best slope with its cost, or none if too few patients were held out."""
    cases, patients = summed.totals("held_out")[""]
    losses = summed.totals("tempered")[""] if patients >= FEWEST_TO_CHOOSE else ()
    return [best_slope(each / cases, patients) for each in losses]


def choose_head(checkpoint: Checkpoint, initial: StoredModel, summed: RunningSum) -> None:
    """The slope goes into the head, so that later rounds cannot win merely by being surer."""
    state = checkpoint.state
    if slopes := _slopes(summed):
        costs = [cost + LEAST_GAIN * bool(index) for index, (_, cost) in enumerate(slopes)]
        index = int(np.argmin(costs))
        checkpoint.weights, slope = checkpoint.candidates[index].copy(), slopes[index][0]
        for name, array in initial.unpack(checkpoint.weights).items():
            if name.endswith(("head.solved", "head.offset")):
                array *= slope
        state.penalty, state.softening = PENALTIES[index], USUAL_SLOPE * slope
    checkpoint.candidates = []


def prior_offsets(state: RunState) -> list[float]:
    return np.log(state.prevalence).round(4).tolist() if has_equal_priors(state.plan) else []


def calibrate(
    state: RunState, summed: RunningSum | None, inherited: Calibration | None = None
) -> None:
    """Fit the slope, or take that of `inherited` if too few patients were held out.

    For calibrated probabilities, the prevalence is the threshold with the best Youden index.
    """
    if summed and (slopes := _slopes(summed)):
        state.calibration = Calibration(slope=slopes[0][0], offsets=prior_offsets(state))
    elif inherited:
        state.calibration = Calibration(slope=inherited.slope, offsets=prior_offsets(state))
        state.is_calibration_inherited = True
    if state.plan.has_threshold and state.prevalence:
        balanced = has_equal_priors(state.plan) and not state.calibration
        state.threshold = 0.5 if balanced else state.prevalence[1]
        state.threshold_from = None if balanced else "prevalence"


def choose_threshold(state: RunState, summed: RunningSum) -> None:
    """From the validation scores themselves, if no class is a mere handful."""
    counts = summed.totals("scored.")
    cut = None
    if state.plan.has_threshold:
        if counts["groups"].min() >= FEWEST_TO_CHOOSE and (
            cut := best_threshold(counts["histogram"])
        ):
            probabilities = np.exp(calibrated(np.log([1 - cut, cut]), state.calibration))
            state.threshold, state.threshold_from = probabilities[1].item(), "validation"
        elif state.threshold:
            cut = _uncalibrated(state.threshold, state.calibration)
    state.validation = summed.pooled("scored.", threshold=cut)


def _uncalibrated(threshold: float, calibration: Calibration | None) -> float:
    if not calibration:
        return threshold
    offsets = calibration.offsets or [0, 0]
    return float(expit((logit(threshold) - offsets[1] + offsets[0]) / calibration.slope))
