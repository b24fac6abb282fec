"""What the aggregator asks next, given the state of its run."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..models.calibration import Calibration
from ..models.stored import StoredModel
from ..protocol.fixed_point import Field
from ..protocol.messages import Step
from ..protocol.phases import PHASES, Calibrate, Confirm, Moments, Phase, Test, for_site, layout
from ..settings.plan import FEWEST_MASKED, AnyPlan
from .choices import prior_offsets
from .records import model_facts
from .running_sum import RunningSum
from .state import Checkpoint, RunState

# A 16-bit update is clipped at this many times the last round's largest values.
HEADROOM = 2.0


@dataclass(frozen=True)
class OpenStep:
    """A step, with all that it takes to collect its sum."""

    step: Step
    weights: bytes | memoryview
    model: StoredModel
    sites: Sequence[str]
    # If any are named, the sum is over exactly these sites, or is lost.
    required: Sequence[str] = ()

    @property
    def classes(self) -> list[str]:
        return self.model.metadata.classes

    def empty_sum(self) -> RunningSum:
        step, model = self.step, self.model
        shorter = {site: layout(for_site(step, site), model) for site in step.bystanders}
        return RunningSum(layout(step, model), self.sites, self.classes, shorter)


def open_step(checkpoint: Checkpoint, initial: StoredModel) -> OpenStep | None:
    """None after the last."""
    state, plan = checkpoint.state, checkpoint.state.plan
    if state.phase == "done" or state.phase == "closed":
        return None
    phase = PHASES[state.phase]
    chosen = phase.weights in ("best", "tested")
    sent = checkpoint.best if chosen else checkpoint.weights
    narrow = state.product_bits if isinstance(phase, Moments) else None
    if phase.weights == "none" and not narrow:
        sent = sent[:0]
    elif phase.weights == "tested" and state.folds:
        sent = np.concatenate(checkpoint.folds)
    elif phase.weights == "candidates":
        sent = np.concatenate(checkpoint.candidates)
    weights = np.asarray(sent, "<f4").view(np.uint8).data
    made_in, fold = (
        state.best_round if chosen else state.round,
        None if phase.of_everyone else state.fold,
    )
    validating = not state.folds or (fold is not None and state.rounds > 0)
    unscored = _scored_by_others(state, phase) if plan.rules.masking else []
    step = Step(
        phase=state.phase,
        round=made_in,
        run=state.run,
        serial=f"{state.steps}-{zlib.crc32(repr(state.sites).encode()):x}",
        sites=len(state.sites),
        folds=state.folds,
        fold=fold,
        validating=validating,
        gain=validating and phase.weights == "current" and _must_show_gain(plan, initial),
        bystanders=_bystanders(state, phase),
        training=state.training,
        # A lost sum might still be had from a late seed, so its model is not scored again.
        scored=not ((state.lost or state.retries) and made_in == state.round)
        and not set(unscored).issuperset(state.training),
        unscored=unscored,
        retries=state.retries,
        opening=not state.steps,
        patients=_patients(state, phase),
        calibration=_calibration(state, phase),
        threshold=state.threshold if isinstance(phase, Test) else None,
        softening=state.softening,
        prevalence=state.prevalence if isinstance(phase, Test) else [],
        rarest=state.rarest,
        clinical=state.clinical if isinstance(phase, Test) else None,
        external=plan.rules.external_validation,
        checking=initial.starts_trained and not (chosen or state.round or state.fold_rounds),
        accuracy=state.validation["accuracy"] if state.validation and not state.folds else None,
        usual_update=state.usual_update,
        stage="offer" if plan.rules.masking and not phase.last else "plain",
        private=plan.private,
        product_bits=narrow,
        update_step=_update_step(state),
        facts=model_facts(state, initial) if phase.last else {},
        model_bytes=len(weights),
    )
    return OpenStep(step, weights, initial, state.sites, state.validators * phase.same_validators)


def _calibration(state: RunState, phase: Phase) -> Calibration | None:
    if isinstance(phase, Confirm | Calibrate):
        return Calibration(offsets=prior_offsets(state))
    return state.calibration if isinstance(phase, Test) else None


def _scored_by_others(state: RunState, phase: Phase) -> list[str]:
    """The same weights, scored by two sets of sites, would give the scores of those that differ."""
    if phase.same_validators:
        return [
            p for p, best in state.best.items() if best.scored_by not in (None, state.validators)
        ]
    return state.unchanged if phase.counts == "validation" else []


def _patients(state: RunState, phase: Phase) -> int:
    validating = phase.counts == "validation" and not state.plan.data.validate_on_test
    return state.count_scored_patients("validation" if validating else "test")


def _must_show_gain(plan: AnyPlan, initial: StoredModel) -> bool:
    return plan.rules.keep == "significant" and initial.starts_trained and not plan.private


def _update_step(state: RunState) -> float | None:
    """The last round sets the scale of 16-bit updates, so the first round has 32 bits."""
    if not (state.plan.rules.half_size_updates and state.largest_update):
        return None
    return HEADROOM * state.largest_update / Field((), bits=16).limit(len(state.sites))


def _bystanders(state: RunState, phase: Phase) -> list[str]:
    """All sites validate, so that rounds can be compared. A sample of those present train."""
    plan, performers = state.plan, state.sites
    if phase.performers == "present":
        performers = state.present
    elif phase.performers == "sampled" and plan.rules.site_fraction < 1 and not state.retries:
        able = [site for site in state.present if site not in state.without_data]
        order = np.random.default_rng([plan.runner.seed, state.round]).permutation(able)
        sampled = math.ceil(round(plan.rules.site_fraction * len(order), 6))
        performers = order[: max(sampled, FEWEST_MASKED * plan.rules.masking)].tolist()
    return [site for site in state.sites if site not in performers]
