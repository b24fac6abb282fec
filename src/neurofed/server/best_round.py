"""Which round's weights are kept."""

from ..evaluation.gain import is_significant
from ..models.stored import StoredModel
from ..protocol.messages import scored_prefix
from ..settings.plan import AggregatorSettings
from .running_sum import RunningSum
from .state import Best, RunState


def rank_of(
    rules: AggregatorSettings, summed: RunningSum, prefix: str
) -> tuple[float, float] | None:
    pooled, metric = summed.pooled(scored_prefix(prefix)), rules.best_metric
    if (score := pooled[metric]) is None or rules.keep == "last":
        return None
    return -score if metric == "loss" else score, -pooled["loss"]


def improved(state: RunState, initial: StoredModel, summed: RunningSum) -> dict[str, Best]:
    """The parts whose weights in this round replace their best so far."""
    better = {}
    for index, part in enumerate(initial.parts):
        rank, best = rank_of(state.plan.rules, summed, part), state.best.get(part)
        # With nothing to validate on, the latest weights stand.
        wins = best is None or best.rank is None or (rank is not None and rank > best.rank)
        if best and part in state.unchanged:
            wins = False
        elif state.refitting:
            wins = state.round <= state.rounds_of_refit(part)
        elif best and "gain" in summed.layout:
            wins &= is_significant(summed.totals("gain")[""][index], state.rounds)
        if wins and part in state.training:
            # Who is in a lost sum is not known.
            scored_by = [] if summed.lost or part in state.unchanged else summed.present
            better[part] = Best(round=state.round, rank=rank, scored_by=scored_by)
    return better
