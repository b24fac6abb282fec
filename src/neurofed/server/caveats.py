"""What a reader of a run's figures must know about how they were got."""

import math

from ..models.stored import StoredModel
from ..privacy.accounting import REPLACED, epsilon_of
from ..privacy.allocation import allocate
from ..privacy.guarantee import NEIGHBOUR, Guarantee, composed
from ..reporting.sentences import describe_doubt
from ..settings.plan import FEWEST_MASKED
from ..settings.runner import RANDOM
from ..strategies import strategy_of
from .state import RunState

_UNRECORDED_OVERLAP = (
    "A site knows only which of its own patients trained the initial model. The figures hold only "
    "if no tested patient trained it elsewhere."
)


def caveats(state: RunState, initial: StoredModel, test_lost: bool, tested_count: int) -> list[str]:
    plan, data = state.plan, state.plan.data
    external = plan.rules.external_validation
    notes = [state.cut_short] * bool(state.cut_short) + _not_in_the_model(state) * (not external)
    if state.doubting:
        notes.append(describe_doubt(state.doubting))
    if state.blurred:
        notes.append(
            "The sites or their patients changed, in this run or since an earlier one. So that the "
            "difference shows nobody, each site left a few patients out or counted them twice."
        )
    if thin := ", ".join(part.rstrip(".") for part in state.thinly_held):
        notes.append(f"Not trained, because masking needs {FEWEST_MASKED} sites with it: {thin}.")
    if state.closed_form_only:
        notes.append(
            f"No round was trained: with fewer than {plan.rules.rounds_need_patients} patients, "
            "validation could not show a gain over the first linear classifier."
        )
    if test_lost:
        notes.append("There are no test figures: a site dropped out, or the run was ended early.")
    if state.lost and not (plan.private or state.folds or test_lost):
        notes.append("The sites changed at the end, so the model has no validation figures.")
    if data.validate_on_test and plan.rules.keep == "best":
        notes.append("The round was chosen on the test set, as in the paper, which flatters it.")
    elif data.validate_on_test:
        notes.append("The validation figures are the test set's, as in the paper.")
    notes += plan.caveats()
    if external:
        notes.append(_UNRECORDED_OVERLAP)
    elif initial.metadata.round is not None:
        notes += _describe_warm_start(state, is_test_empty=not (test_lost or tested_count))
    if random := [name for name, file in plan.runner.weight_files.items() if file == RANDOM]:
        notes.append(f"{', '.join(random)} started from random weights, as the plan asks.")
    if initial.metadata.needs_rounds and initial.head_shape:
        notes.append(
            f"{', '.join(initial.metadata.random_backbones)} has no pretrained weights, so it was "
            "trained on this run's patients alone, and round 0 could not be kept."
        )
    return notes


def _describe_warm_start(state: RunState, is_test_empty: bool) -> list[str]:
    notes, seen = [], state.seen
    if is_test_empty and seen and seen.test_patients and not state.count_scored_patients("test"):
        notes.append(
            "No patient is left to test: every one counts as seen by the initial model. There are "
            "no test figures and no verdicts. Test the model on new patients with `neurofed "
            "evaluate`, or start from an untrained model."
        )
    elif is_test_empty:
        notes.append(
            "There are no test figures and no verdicts: the test patients that the initial model "
            "has not seen, if any, are too few to be shown. Only their own hospital's reports "
            "directory has their scores."
        )
    elif seen and seen.test_patients:
        notes.append(
            f"{seen.test_patients} patients count as seen by the initial model, and are not tested."
        )
    if state.is_model_unchanged:
        notes.append(
            "This run changed no weight: the delivered model's weights are the initial model's."
        )
    if seen and seen.assumed_seen_sites:
        notes.append(
            f"At {seen.assumed_seen_sites} of the sites, the record of the initial model's "
            "training cases is missing, so every patient who may have trained it counts as seen. "
            "A hospital keeps that record in local_state, and `sim` in the run directory that "
            "holds the model."
        )
    if seen and seen.assumed_new_sites:
        notes.append(
            f"At {seen.assumed_new_sites} of the sites, there is no record of any earlier run, and "
            "the initial model's file does not say where it was trained. The patients there count "
            "as new. If one of those sites has lost its local_state, the figures are too high."
        )
    if not is_test_empty and state.plan.rules.simulated_server != "share":
        notes.append(_UNRECORDED_OVERLAP)
    return notes


def _not_in_the_model(state: RunState) -> list[str]:
    notes: list[str] = []
    if state.is_model_unchanged:
        return notes
    for site in (site for site in state.sites if site not in (*state.without_data, *state.solvers)):
        if state.trained_from.get(site, math.inf) > max(state.best_round, not state.solvers):
            # Every site is asked for the closed-form head, but only a sample for a round.
            sampled = state.plan.rules.site_fraction < 1 and not state.solvers
            cause = (
                "it was away or not sampled in the rounds that were kept"
                if sampled
                else "it was away"
            )
            scope = (
                "was not trained on in this run" if state.seen else "is not part of the final model"
            )
            notes.append(f"The data of {site} {scope}, as {cause}.")
        elif state.solvers:
            notes.append(
                f"{site} missed fitting the linear classifier, the main step. Its data is "
                "part of the final model only through the rounds. A new run would include it."
            )
    return notes


def privacy_spent(state: RunState, initial: StoredModel) -> Guarantee | None:
    """Of this run together with the model that it started from."""
    if not (spent := _spent_in_this_run(state, initial)):
        return None
    if initial.metadata.round is None:
        return spent
    if initial.metadata.privacy:
        return composed([spent, initial.metadata.privacy])
    uncovered = "the initial model, which was trained without privacy, and so its training data"
    return spent | {"not_covered": [*spent["not_covered"], uncovered]}


def _spent_in_this_run(state: RunState, initial: StoredModel) -> Guarantee | None:
    plan = state.plan
    delta, noise = plan.runner.privacy.delta, strategy_of(plan).noise
    if plan.private:
        scaled = not all(map(initial.metadata.has_learned, state.training))
        each = allocate(plan, len(state.training), scaled)
        cost = each.scaling + state.round * each.round
        if state.released_rounds is not None:
            cost += (REPLACED**2 - 1) * (each.scaling + state.released_rounds * each.round)
        unit = "image" if state.by_image else "patient"
        uncovered = {"each site's numbers of cases": True, "the test figures": True}
    elif noise:
        cost, unit = (state.round + state.all_retries) / noise**2, "site"
        uncovered = {
            "case counts, losses and evaluation counts": True,
            "BatchNorm statistics": len(initial.statistics) > 0,
            "any round that a restarted site sent twice": True,
        }
    else:
        return None
    return {
        "epsilon": epsilon_of(len(state.training) * cost, delta),
        "delta": delta,
        "unit": unit,
        "neighbour": NEIGHBOUR,
        "not_covered": [name for name, sent in uncovered.items() if sent],
    }
