"""A run at the aggregator. Nothing else changes its state."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from ..errors import NeurofedError
from ..evaluation.demographics import ClinicalModel, describe
from ..evaluation.tempering import FEWEST_TO_CHOOSE
from ..files import write_json
from ..models.metadata import TestRecord
from ..models.stored import StoredModel, save_model
from ..protocol.disclosure import FEWEST_POOLED
from ..protocol.fixed_point import blocks
from ..protocol.messages import PhaseName
from ..protocol.phases import PHASES
from ..reporting.report import write_report
from ..reporting.sentences import describe_doubt
from ..runs.files import CHECKPOINT, MODEL, RESULTS
from ..settings.plan import FEWEST_MASKED, AnyPlan
from ..strategies import ridge, strategy_of
from ..strategies.closed_form import PENALTIES, USUAL_SLOPE, solve_heads
from . import choices
from .best_round import improved, rank_of
from .finishing import keep_best_so_far
from .records import append_round, model_facts, results_of
from .running_sum import RunningSum
from .state import Best, resume
from .steps import OpenStep, open_step
from .warm_start import blend_with_initial, get_reusable_calibration, read_seen_counts

# Under masking, this many rounds are passed over before other sites' scores start anew.
MOST_PASSED_OVER = 2

# Writes a model in OpenFL's own format.
SaveState = Callable[[Path, StoredModel], None]

logger = logging.getLogger(__name__)


class Run:
    """Gives out steps and applies their sums. protocol/phases.py says which effect comes when."""

    def __init__(
        self,
        plan: AnyPlan,
        sites: Sequence[str],
        initial: StoredModel,
        save_state: SaveState,
        ending: bool = False,
        reporting: bool = True,
    ) -> None:
        """`ending` opens it only to be finished, which needs no sites."""
        self._reporting = reporting
        self._checkpoint = resume(plan, sorted(sites), initial)
        state, plan = self._checkpoint.state, self._checkpoint.state.plan
        if plan.rules.masking and len(sites) < FEWEST_MASKED and not (ending or state.finishing):
            finish = " To end the run with the model so far, run `neurofed finish`."
            raise NeurofedError(
                f"Masking needs {FEWEST_MASKED} sites, and {len(sites)} are listed. Add sites, or "
                "set `masking: false` in the plan: the aggregator then sees each site's updates."
                + finish
                * bool(state.steps)
            )
        self._plan, self._initial, self._save_state = plan, initial.hollow(), save_state
        self._is_warm_start = initial.metadata.is_warm_start(plan.rules)
        # Each fold starts from here, and a warm start blends its heads with these.
        self._start = initial.vector() if plan.data.folds or self._is_warm_start else np.empty(0)
        self._strategy = strategy_of(plan)
        self.folder, self.state = Path(plan.rules.run_folder), self._checkpoint.state
        if self.state.steps:
            logger.info("Resuming after round %d", self.state.round)

    def begin_step(self) -> OpenStep | None:
        return open_step(self._checkpoint, self._initial)

    def note_costs(self, seconds: float, bytes_sent: int, bytes_received: int) -> None:
        state = self.state
        state.seconds, state.bytes_sent, state.bytes_received = seconds, bytes_sent, bytes_received

    def end_step(
        self, summed: RunningSum, on_fault: Callable[[OSError], None] | None = None
    ) -> None:
        """Apply a complete sum and checkpoint. Until then, a restart repeats the step.

        If `on_fault` can be told of a full disk, sites begin the next round while it is written.
        """
        self._checkpoint.wait()
        state = self.state
        if doubting := sorted(summed.doubting.difference(state.doubting)):
            logger.warning(describe_doubt(doubting))
        state.doubting, phase = state.doubting + doubting, PHASES[state.phase]
        # If the initial model has seen all the patients of a split, there is nobody to blur.
        is_empty = (
            state.seen
            and phase.counts in ("validation", "test")
            and not state.count_scored_patients(phase.counts)
        )
        state.blurred |= summed.blurred and not is_empty
        self._again = summed.lost and phase.repeated_if_lost
        if phase.draws_on_training and not phase.first:
            state.contributors = sorted({*state.contributors, *summed.present})
        if not self._again:
            state.phase = phase.effect(self, summed)
        state.retries = (state.retries + 1) * self._again
        state.all_retries += self._again
        state.steps, state.present, state.lost = state.steps + 1, summed.present, summed.lost
        # A private site keeps only its last release, so it cannot repeat the round before that.
        overlapping = state.phase == "train" and not self._plan.private
        self._checkpoint.save(self.folder / CHECKPOINT, on_fault if overlapping else None)

    def finish_early(self, with_sites: bool) -> None:
        """Train no more. The best model so far is tested if there are sites to do that."""
        self._checkpoint.wait()
        state = self.state
        if state.phase not in ("confirm", "calibrate", "test"):
            state.phase = keep_best_so_far(self._checkpoint, self._initial)
        state.finishing, state.retries = True, 0
        if state.phase == "deliver" or not with_sites:
            state.phase = "test"
            work = self.begin_step()
            assert work
            self.write_results(work.empty_sum())
            state.phase = "deliver"
        state.steps += 1
        self._checkpoint.save(self.folder / CHECKPOINT)

    def close(self) -> None:
        self.state.phase = "closed"
        self._checkpoint.save(self.folder / CHECKPOINT)

    # The effects of the phases.

    def register(self, summed: RunningSum) -> PhaseName:
        plan, state, totals, unit = self._plan, self.state, summed.totals(), self._plan.unit
        patients, state.patients = int(totals["sizes"].sum()), list(map(int, totals["patients"]))
        state.seen = read_seen_counts(summed) if self._is_warm_start else None
        if plan.data.folds == "auto" and not state.folds:
            state.folds = plan.folds_for(patients, bool(totals["unfolded"].item()))
            if state.folds:
                # The sites count again, as every patient now trains.
                return "join"
        absent = [plan.data.classes[label] for label in np.flatnonzero(totals["present"] == 0)]
        # Under privacy, sites do not say which classes they have.
        external = plan.rules.external_validation
        if absent and not (plan.rules.allow_absent_classes or plan.private or external):
            raise NeurofedError(
                f"No site has a training {unit} of the class {', '.join(absent)}. "
                f"Add {unit}s, or take the class out of the plan."
            )
        counts = zip(self._initial.parts, totals["training"], strict=True)
        state.training = {p: int(cases) for p, cases in counts if cases and p not in summed.idle}
        if external:
            learned = filter(self._initial.metadata.has_learned, self._initial.parts)
            state.training = dict.fromkeys(learned, 0)
        if not state.training:
            raise NeurofedError(f"No site has a training {unit}. Add {unit}s.")
        state.thinly_held, state.without_data = summed.idle * (not external), summed.without_data
        state.synthetic |= bool(totals["synthetic"].item())
        few = patients < plan.rules.rounds_need_patients and plan.rules.rounds_to_train > 0
        few &= not self._initial.metadata.needs_rounds
        state.closed_form_only = few and self._unsolved() == [*state.training] and not plan.private
        return "census" if plan.has_demographics and not plan.private else self._begin_fit()

    def note_classes(self, summed: RunningSum) -> PhaseName:
        state, totals = self.state, summed.totals()
        state.class_counts = totals["class_cases"].astype(int).tolist()
        state.rarest = int(totals["class_patients"].min())
        enough = state.rarest >= max(self._plan.rules.min_cases_shown, FEWEST_POOLED)
        return "describe" if enough else self._begin_fit()

    def note_demographics(self, summed: RunningSum) -> PhaseName:
        state, sums = self.state, summed.totals("demographics")[""]
        if sums.any():
            state.demographics = [*map(describe, (*sums, sums.sum(axis=0)))]
            state.clinical = ClinicalModel.fit(sums, state.count_scored_patients("test"))
        return self._begin_fit()

    def standardise(self, summed: RunningSum) -> PhaseName:
        state = self.state
        for part in self._unsolved():
            totals = summed.totals(part)
            mean, square = (
                totals[name] / max(1, totals["cases"].item()) for name in ("sums", "squares")
            )
            units = {"mean": mean, "scale": ridge.scale_of(square - mean**2)}
            self._initial.put_head(self._checkpoint.weights, part, units)
        cases = max(state.training.values())
        state.product_bits = ridge.product_bits(len(mean), cases, len(state.sites), min(PENALTIES))
        return "moments"

    def solve_heads(self, summed: RunningSum) -> PhaseName:
        checkpoint, state, automatic = self._checkpoint, self.state, self._automatic_penalty
        tuning = automatic and not state.folds and sum(state.patients[1:2]) >= FEWEST_TO_CHOOSE
        others = [checkpoint.weights.copy() for _ in PENALTIES[1:] if tuning]
        for part in self._unsolved():
            units = self._initial.units_in(checkpoint.weights, part) if state.product_bits else None
            heads = solve_heads(self._plan, totals := summed.totals(part), tuning, units)
            if state.seen and self._initial.metadata.has_learned(part):
                initial = self._initial.trained(self._start, {})
                heads = blend_with_initial(initial, part, heads, state.seen, state.training)
            for weights, head in zip([checkpoint.weights, *others], heads, strict=False):
                self._initial.put_head(weights, part, head)
            if not (part or self._plan.private):
                state.class_counts = totals["class_counts"].astype(int).tolist()
            if not heads:
                logger.warning("No site present has data for %r, so it is not trained.", part)
                # A later fit may have the cases that this fold holds out.
                if state.fold is None:
                    del state.training[part]
                    state.thinly_held += [part] * (part in summed.idle)
        if not state.training:
            raise NeurofedError("No site with training data answered. Start those, then restart.")
        checkpoint.candidates = [checkpoint.weights.copy(), *others] if tuning else []
        state.solvers = summed.present
        if automatic:
            state.penalty, state.softening = PENALTIES[0], USUAL_SLOPE
        return "tune" if tuning else self.next_round()

    def choose_head(self, summed: RunningSum) -> PhaseName:
        choices.choose_head(self._checkpoint, self._initial, summed)
        return self.next_round()

    def record_round(self, summed: RunningSum) -> None:
        if not self.state.retries:
            self.state.metrics_bytes = append_round(self.folder, self.state, self._initial, summed)

    def keep_best(self, summed: RunningSum) -> bool:
        """Each part keeps the weights of its own best round.

        False if other sites scored the best so far. A round must not win because a site with
        hard cases missed it.
        """
        checkpoint, state, rules = self._checkpoint, self.state, self._plan.rules
        if state.retries:
            return True
        if any(best.rank for best in state.best.values()) and summed.present != state.validators:
            if not rules.masking:
                return False
            # To score the best again would unmask the sites that differ. If they stay, start anew.
            state.passed_over += 1
            if (
                state.passed_over <= MOST_PASSED_OVER
                or not summed.totals("scored.groups")[""].any()
            ):
                return True
            # Only a later round that shows its gain may replace the closed-form head, or its like.
            kept = state.best if rules.keep == "significant" else {}
            state.best = {
                part: best.model_copy(update={"rank": None}) for part, best in kept.items()
            }
        state.passed_over = 0
        if state.round or self._initial.starts_trained:
            state.validators = summed.present
            for part, best in improved(state, self._initial, summed).items():
                state.best[part], place = best, self._initial.parts[part]
                checkpoint.best[place] = checkpoint.weights[place]
        return True

    def rank_best_again(self, summed: RunningSum) -> None:
        for part, best in self.state.best.items():
            best.rank = rank_of(self._plan.rules, summed, part)
        self.state.validators = [site for site in summed.present if site in self.state.present]

    def apply_update(self, summed: RunningSum) -> None:
        """Each part moves by the sites that have cases for it, so the others cannot dilute it."""
        checkpoint, state, totals = self._checkpoint, self.state, summed.totals()
        trained, statistics = totals["trained"], self._initial.statistics
        # Under privacy, a lost round has been paid for.
        if not (trained.any() or (self._plan.private and summed.lost)):
            logger.warning("Round %d trained on nothing, and does not count.", state.round + 1)
            self._again = True
            return
        moved = dict(zip(self._initial.parts, trained > 0, strict=True))
        state.unchanged = [part for part in state.training if not moved[part]]
        trainers = (
            site for site in summed.present if site not in summed.bystanders and not summed.lost
        )
        state.trained_from = dict.fromkeys(trainers, state.round + 1) | state.trained_from
        state.synthetic |= bool(totals["synthetic"].item())
        state.part_losses = {}
        for index, (prefix, place) in enumerate(self._initial.parts.items()):
            if not (trained[index] and prefix in state.training):
                continue
            share = trained[index].item() / state.training[prefix]
            weight = totals["weight"][index]
            for block in blocks(place.stop if weight else 0, place.start):
                change = (summed.update(block) / weight).astype(np.float32)
                memory = {name: values[block] for name, values in checkpoint.strategy.items()}
                checkpoint.weights[block] += self._strategy.step(change, memory)
            # A strategy's step could take a variance below zero, so these are averaged plainly.
            inside = (place.start <= statistics) & (statistics < place.stop)
            checkpoint.weights[statistics[inside]] = totals["statistics"][inside] / share
            if not self._plan.private:
                state.part_losses[prefix] = totals["train_loss"][index] / trained[index]
                state.usual_update[prefix] = (totals["length"][index] / trained[index]) ** 2
        state.train_loss, state.train_accuracy = (
            totals[name].sum() / trained.sum() if trained.any() and not self._plan.private else None
            for name in ("train_loss", "train_correct")
        )
        state.by_image |= bool(totals.get("unnamed", 0))
        state.largest_update = totals["reach"].item()
        summed.release()
        state.round += 1
        state.missed |= {site: state.missed.get(site, 0) + 1 for site in summed.missing}

    def next_round(self) -> PhaseName:
        weights = self._checkpoint.weights
        if not all(np.isfinite(weights[block]).all() for block in blocks(len(weights))):
            raise NeurofedError("The new weights are not finite. Lower the plan's learning rates.")
        return "train" if self.state.round < self.state.last_round else "validate"

    def end_fit(self, summed: RunningSum) -> PhaseName:
        """Keep a fold's model and start the next. After the last fit, all are tested at once."""
        checkpoint, state = self._checkpoint, self.state
        if not state.folds:
            return "confirm"
        if state.refitting:
            state.validation = summed.pooled("scored.")
            return "calibrate"
        checkpoint.folds.append(checkpoint.best)
        state.fold_rounds.append({part: best.round for part, best in state.best.items()})
        checkpoint.weights, checkpoint.best = self._start.copy(), self._start.copy()
        for values in checkpoint.strategy.values():
            values[:] = 0
        state.round, state.passed_over, state.largest_update = 0, 0, 0.0
        state.best, state.validators, state.part_losses = {}, [], {}
        state.unchanged, state.usual_update, state.trained_from = [], {}, {}
        state.train_loss = state.train_accuracy = None
        return self._begin_fit()

    def calibrate(self, summed: RunningSum) -> None:
        inherited = None
        if self._is_warm_start:
            inherited = get_reusable_calibration(self._initial, self._plan, self._is_unchanged)
        choices.calibrate(self.state, summed, inherited)

    def choose_threshold(self, summed: RunningSum) -> None:
        choices.choose_threshold(self.state, summed)

    def write_results(self, summed: RunningSum) -> None:
        state, initial, rules = self.state, self._initial, self._plan.rules
        if self._is_warm_start:
            state.is_model_unchanged = self._is_unchanged
        results = results_of(state, initial, summed)
        test = TestRecord(**results.test.model_dump(include=set(TestRecord.model_fields)))
        state.test, state.caveats = test.rounded() if state.folds else test, results.caveats
        facts = model_facts(state, initial)
        best = initial.trained(self._checkpoint.best, facts)
        # The threshold and the test figures belong to the best weights alone.
        last = facts | {"round": state.round} | dict.fromkeys(("threshold", "calibration", "test"))
        self._save_state(Path(rules.best_state_path), best)
        self._save_state(
            Path(rules.last_state_path), initial.trained(self._checkpoint.weights, last)
        )
        save_model(self.folder / MODEL, best)
        write_json(self.folder / RESULTS, results.as_json())
        try:
            if self._reporting:
                write_report(self.folder)
        # Whatever is wrong with the report, the sites must still get their model.
        except Exception as error:
            logger.warning("The report was not written (%s). Try `neurofed report`.", error)
        logger.info("The best model and its results are in %s", self.folder)

    @property
    def _is_unchanged(self) -> bool:
        """Whether a warm start's best weights equal the initial model's."""
        return np.array_equal(self._checkpoint.best, self._start)

    @property
    def _automatic_penalty(self) -> bool:
        return self._plan.runner.training.ridge_penalty == "auto" and not self._plan.private

    def _begin_fit(self) -> PhaseName:
        if self._plan.rules.external_validation:
            metadata, state = self._initial.metadata, self.state
            state.calibration, state.threshold = metadata.calibration, metadata.cut
            state.best = dict.fromkeys(state.training, Best(round=0, rank=None))
            return "test"
        if not self._unsolved():
            return self.next_round()
        return "scale" if self._automatic_penalty else "moments"

    def _unsolved(self) -> list[str]:
        """Return the parts whose head is to be solved. A private warm start solves none again."""
        parts = self.state.training if self._initial.head_shape else ()
        if self.state.seen and not self._plan.private:
            return list(parts)
        return [part for part in parts if not self._initial.metadata.has_learned(part)]
