"""A site's work on its cases. Its two subclasses decide what may leave."""

import logging
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from ..datasets.cases import SPLITS, Case, Split, by_split, has_no_patient
from ..datasets.exclusions import REASONS, TRAINED_ON
from ..datasets.folds import for_fit
from ..datasets.synthetic import is_synthetic
from ..errors import NeurofedError
from ..protocol.disclosure import AS_GIVEN
from ..protocol.fixed_point import Vectors
from ..protocol.messages import SEEN_PREFIX, SeenCounts, Step
from ..protocol.phases import phase_of
from ..settings.plan import AnyPlan
from ..settings.site import SiteSettings
from ..strategies import strategy_of
from ..strategies.base import Local
from ..tasks.base import Advance, Scores
from ..tasks.registry import task_of
from ..training.device_model import AnyDeviceModel
from .measured import Measured, Scored, without_leaks
from .self_check import poor_accuracy, swapped_classes
from .warm_start import SeenGroups, ensure_seen_record, find_seen_groups

# As a multiple of the sites' usual update in the round before.
LONGEST_UPDATE = 5.0

logger = logging.getLogger(__name__)


class Trainer(ABC):
    """Holds a site's cases as the present fit splits them."""

    def __init__(
        self,
        site: str,
        plan: AnyPlan,
        model: AnyDeviceModel,
        cohort: Sequence[Case],
        settings: SiteSettings,
        advance: Advance,
    ) -> None:
        """Sites in one process share `model`, so nothing of a site's is kept in it."""
        self.site, self.plan, self.model, self.cohort = site, plan, model, cohort
        self.settings, self.parts, self._strategy = settings, model.stored.parts, strategy_of(plan)
        self.data = task_of(plan).site_data(model, cohort, settings.cache)
        self._synthetic = np.array([any(map(is_synthetic, {case.path.parent for case in cohort}))])
        self.is_warm_start = model.metadata.is_warm_start(plan.rules)
        self.seen = SeenGroups()
        if self.is_warm_start:
            ensure_seen_record(site, model.metadata, digest := model.stored.digest())
            self.seen = find_seen_groups(site, model.metadata, digest, cohort)
        self.use(cohort, advance)
        self._fit: tuple[object, ...] | None = ()
        self.measured: Measured | None = None
        # The numbers of cases that were left out, by reason, and the test cases' scores.
        self.excluded: Mapping[str, int] = {}
        self.tested: Scores | None = None
        self._held = {
            split: {p for p in self.parts if self.data.cases(split, p)} for split in SPLITS
        }

    def contribute(self, step: Step, weights: np.ndarray) -> Vectors:
        """The step's fields that count nobody by class. The others come from `measured`."""
        self._enter_fit(step)
        self.measured = None
        return self._work(step, weights)

    @abstractmethod
    def _work(self, step: Step, weights: np.ndarray) -> Vectors: ...

    def sending(self, step: Step) -> None:  # noqa: B027 (most trainers have nothing to pay)
        """The contribution is about to leave."""

    def holds(self, step: Step) -> list[str]:
        """The parts for which our contribution draws on training cases, in any fold."""
        phase = phase_of(step)
        anywhere = step.folds or step.external
        held = set().union(*self._held.values()) if anywhere else self._held["train"]
        asked = self.parts if phase.first else step.active
        return [part for part in asked if part in held and phase.draws_on_training]

    def _enter_fit(self, step: Step) -> None:
        if (fit := (step.fold, step.validating) if step.folds else ()) == self._fit:
            return
        if not step.folds:
            self.use(self.cohort)
        elif any(case.fold is None for case in self.cohort):
            raise NeurofedError(
                "The run cross-validates, but this site's folders fix its cases' splits. Take the "
                "cases out of the split folders, or ask the admin to set folds in the plan."
            )
        else:
            self.use(
                [c for c in for_fit(self.cohort, step.fold, step.validating) if c.split != "test"]
            )
        self._fit = fit

    def use(self, cases: Sequence[Case], advance: Advance = lambda _: None) -> None:
        """Load `cases`, without the validation and test cases that the initial model has seen."""
        splits = by_split(cases)
        self.cases = {split: self.seen.filter_cases(splits[split], split) for split in SPLITS}
        self._fit = None
        self.data.load(self.cases, advance)

    def count(self) -> Vectors:
        used: Split = "test" if self.plan.rules.external_validation else "train"
        patients = [len({case.group for case in each}) for each in by_split(self.cohort).values()]
        return {
            "sizes": np.array([len(self.cases[split]) for split in SPLITS]),
            "patients": np.array(patients),
            "training": np.array([len(self.data.cases(used, part)) for part in self.parts]),
            "synthetic": self._synthetic,
            "unfolded": np.array([any(case.fold is None for case in self.cohort)]),
        } | (self._count_seen() if self.is_warm_start else {})

    def _count_seen(self) -> Vectors:
        seen, splits = self.seen, by_split(self.cohort)
        # `_fit` is not empty in cross-validation, where any patient can be tested.
        testable = self.cohort if self._fit else splits["test"]
        counts = SeenCounts(
            validation_patients=len(seen.trained & {c.group for c in splits["validation"]}),
            test_patients=len(seen.get_excluded("test") & {c.group for c in testable}),
            training_cases=sum(case.group in seen.trained for case in self.cases["train"]),
            assumed_seen_sites=seen.source in ("earlier_runs", "all_cases"),
            assumed_new_sites=seen.source == "no_history",
        )
        return {SEEN_PREFIX + name: np.array([count]) for name, count in counts}

    def _test(self, step: Step, weights: np.ndarray, mix: np.ndarray | None) -> Vectors:
        sizes, scores = Trainer.count(self)["sizes"], self._test_scores(step, weights)
        excluded = Counter(self.excluded)
        if step.folds:
            sizes[SPLITS.index("test")] = len(self.seen.filter_cases(self.cohort, "test"))
        else:
            excluded[TRAINED_ON] += len(self.cohort) - sizes.sum()
        clean, as_given = without_leaks(scores), scores[""]
        self.tested, everything = as_given, clean | {AS_GIVEN: as_given}
        self.measured = Scored(everything, [*self.parts], step.reading, {}, mix, step.clinical)
        doubt = self._doubt(step, self._held_out(step, clean[""]))
        return {
            "sizes": sizes,
            "unnamed": np.array([any(map(has_no_patient, self.cohort))]),
            "excluded": np.array([excluded[reason] for reason in REASONS]),
            "near_copies": np.array([len(as_given[0]) - len(clean[""][0])]),
        } | doubt

    def _held_out(self, step: Step, scores: Scores) -> Scores:
        """With those of the other split that the model, as it is now, has not been trained on."""
        other: Split = "validation" if phase_of(step).counts == "test" else "test"
        if step.folds or not self.cases[other] or self.plan.data.validate_on_test:
            return scores
        cases, rows = without_leaks(self.data.score(other, list(step.training)))[""]
        return [*scores[0], *cases], np.concatenate([scores[1], rows])

    def _doubt(self, step: Step, held_out: Scores, more: Sequence[str] = ()) -> Vectors:
        found = swapped_classes(held_out, self.plan.data.classes)
        if found := found or [*more, *poor_accuracy(held_out, step.accuracy)]:
            logger.warning(
                "The shared model does not fit this site's data: %s. Check the labels and the "
                "scans with `neurofed check`. The admin is told only to have this site checked.",
                "; ".join(found),
            )
        return {"doubt": np.array([bool(found)])}

    def _test_scores(self, step: Step, weights: np.ndarray) -> dict[str, Scores]:
        """In cross-validation, `weights` has every fold's model, and the scores are pooled here."""
        fits = []
        for fold, fitted in enumerate(np.split(weights, step.folds or 1)):
            if step.folds:
                self.use(by_split(for_fit(self.cohort, fold, False))["test"])
            self.model.set_weights(fitted)
            fits.append(self.data.score("test", list(step.training)))
        return {
            part: (
                [c for fit in fits for c in fit[part][0]],
                np.concatenate([fit[part][1] for fit in fits]),
            )
            for part in fits[0]
        }

    def _change_from(self, weights: np.ndarray, step: Step, losses: Mapping[str, float]) -> Vectors:
        """What training has done to the model, as the strategy weighs it."""
        stored, update = self.model.stored, self.model.weights()
        cases = np.array(
            [len(self.data.cases("train", p)) * (p in step.active) for p in self.parts]
        )
        statistics, weight = update[stored.statistics].astype(np.float64), np.zeros(len(cases))
        length = np.zeros(len(cases))
        update -= weights
        update[stored.statistics] = 0
        for index, (part, place) in enumerate(self.parts.items()):
            share = cases[index].item() / step.training.get(part, 1)
            statistics[(place.start <= stored.statistics) & (stored.statistics < place.stop)] *= (
                share
            )
            if share and not self.plan.private:
                size = _bounded(update[place], weights[place], step.usual_update.get(part))
                length[index] = cases[index] * math.sqrt(size)
            if share:
                local = Local(update[place], share, step.sites, losses.get(part, 0.0))
                update[place], weight[index] = self._strategy.contribution(local)
        largest = np.array([max(update.max(), -update.min())])
        return {
            "update": update,
            "weight": weight,
            "reach": largest,
            "statistics": statistics,
            "trained": cases,
            "length": length,
        }


def _bounded(change: np.ndarray, weights: np.ndarray, usual: float | None) -> float:
    """Shorten a change in place, so that one site's cannot outweigh the rest. Return its length."""
    limit = LONGEST_UPDATE * usual if usual else max(float(np.linalg.norm(weights)), 1.0)
    if (length := float(np.linalg.norm(change))) > limit:
        change *= limit / length
    return min(length, limit) if math.isfinite(length) else 0.0
