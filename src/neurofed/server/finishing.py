"""Which model a run has, when the admin ends it early."""

from ..errors import NeurofedError
from ..models.stored import StoredModel
from ..protocol.messages import PhaseName
from .choices import calibrate
from .state import Best, Checkpoint

_ENDED = "The admin ended the run early"


def keep_best_so_far(checkpoint: Checkpoint, initial: StoredModel) -> PhaseName:
    """Put it in the checkpoint's `best`, and return the phase that can still follow."""
    state = checkpoint.state
    checkpoint.candidates = []
    solved = initial.starts_trained and not state.plan.private
    trained = state.phase not in ("join", "census", "describe", "scale", "moments") and (
        solved or state.round > 0
    )
    if not (trained or checkpoint.folds):
        raise NeurofedError(
            "The run has been ended before anything was trained, so there is no model. To go on "
            "with it after all, start the aggregator and the sites again."
        )
    if trained and (state.refitting or not checkpoint.folds):
        state.cut_short = f"{_ENDED}, after {state.round} of {state.rounds} rounds."
        for part in state.training:
            best, place = state.best.get(part), initial.parts[part]
            # With nothing to choose by, the latest weights stand.
            if best is None or (best.rank is None and state.plan.rules.keep != "significant"):
                checkpoint.best[place] = checkpoint.weights[place]
                state.best[part] = Best(round=state.round, rank=None, scored_by=[])
        state.cut_short += " The model has not seen the first fold's patients." * (state.fold == 0)
    else:
        state.cut_short = f"{_ENDED}. The model is one fold's, and has not seen all patients."
        checkpoint.best, rounds = checkpoint.folds[-1], state.fold_rounds[-1]
        state.best = {part: Best(round=rounds.get(part, 0), rank=None) for part in state.training}
    if not state.folds:
        return "confirm"
    calibrate(state, None)
    if state.refitting:
        return "calibrate"
    # Some patients have no model that has not seen them.
    state.folds, state.fold_rounds, checkpoint.folds = 0, [], []
    state.is_fold_model = True
    return "deliver"
