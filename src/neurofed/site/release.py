"""Applying protocol/disclosure.py to a contribution. Every field that a site sends passes here."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..datasets.cases import Case
from ..errors import NeurofedError
from ..evaluation.counts import levels_for
from ..grouping import grouped
from ..privacy.feature_noise import cohort_key
from ..protocol.disclosure import AS_GIVEN, Disclosure, standing_of
from ..protocol.fixed_point import Vectors
from ..protocol.messages import SEEN_FIELDS, Standing, Step, prefixed
from ..protocol.phases import phase_of
from .ledger import Ledger
from .measured import Measured, Scored
from .warm_start import SeenGroups

# In each class, about this many patients are left out or counted twice where counts must not match.
BLUR_PATIENTS = 1.2
_AUC_BLUR = 0.03
_FEWEST_FOR_SPREAD = 8

# What may go as it is. None of it counts patients by class, and masks hide the rest.
_OF_THE_SITE = {"sizes", "patients", "present", "training", "near_copies", "doubt", "excluded"}
_OF_THE_SITE |= set(SEEN_FIELDS)
_FLAGS = {"synthetic", "unfolded", "unnamed"}
_OF_TRAINING = {"update", "statistics", "weight", "reach", "length"}
_OF_TRAINING |= {"trained", "train_loss", "train_correct"}
_NOISED = ("noisy_sum", "patients", "variance")


def require_no_counts(values: Vectors) -> None:
    for name in values.keys() - _OF_THE_SITE - _FLAGS - _OF_TRAINING:
        if not name.endswith(_NOISED):
            raise NeurofedError(f"We refused to send {name}, which no rule covers. Tell the admin.")


@dataclass(frozen=True)
class Release:
    """One step's measurements, and what it takes to add them up safely."""

    site: str
    step: Step
    measured: Measured | None
    cohort: Sequence[Case]
    classes: int
    minimum: int
    ledger: Ledger
    # None unless the run trains on from a trained model.
    seen: SeenGroups | None = None

    @property
    def _unscored_groups(self) -> frozenset[str]:
        """The patients that a run from an untrained model would score in this step."""
        split = phase_of(self.step).counts
        if not (self.seen and self.measured):
            return frozenset()
        groups = (case.group for case in self.cohort if self.step.folds or case.split == split)
        return self.seen.get_excluded(split).intersection(groups)

    @property
    def splits(self) -> list[str]:
        """Whose figures it adds up. With folds, those who train are also those who are tested."""
        split = phase_of(self.step).counts if self.measured else ""
        split = "test" if split and self.step.external else split
        both = self.step.folds and split in ("train", "test")
        return ["train", "test"] if both else [split] * bool(split)

    def standing(self) -> Standing:
        cases = self.measured.cases if self.measured else {}
        labels = [label for label, _ in {(case.label, case.group) for case in cases.get("", ())}]
        cohort = self.ledger.cohort
        # The total then covers other patients than an earlier run's, so all sites must blur it.
        if self.minimum and (unscored := self._unscored_groups):
            cohort = self.ledger.key(f"{cohort} without {sorted(unscored)}").hex()[:16]
        return Standing(
            patients={part: len({case.group for case in each}) for part, each in cases.items()},
            minimum=self.minimum,
            per_class=standing_of(
                np.bincount(np.array(labels, int), minlength=self.classes), self.minimum
            ),
            cohort=cohort,
            first=self.ledger.first_companies(self.splits),
        )

    def sums(self, disclosure: Disclosure) -> tuple[Vectors, Vectors]:
        """What goes into the sum, and what is told of this site alone."""
        if not (measured := self.measured):
            return {}, {}
        if disclosure.company:
            self.ledger.note_company(self.splits, disclosure.company)
        times = {part: self._times(part, measured.cases, disclosure) for part in measured.cases}
        values = measured.sums(times, disclosure)
        if not (isinstance(measured, Scored) and "" in times and disclosure.company):
            return values, {}
        shown = self.site in disclosure.shown
        if measured.mix is not None and self.step.prevalence and not disclosure.all_shown:
            values["between"] = self._blurred_spread(measured.mix)
        for name in (name for name in values if name.endswith("pairs")):
            # What is shown is the whole model's counts, and never one sequence's.
            if not shown or (self.minimum and name not in ("scored.pairs", f"{AS_GIVEN}pairs")):
                values[name] = self._blurred_pairs(name, values[name])
        if not shown:
            return values, {}
        patients = len({case.group for case in measured.cases[""]})
        levels = levels_for(patients, whole=True) if disclosure.minimum else disclosure.levels("")
        told = prefixed("scored.", measured.counts("", times[""], levels))
        return values, told | {"shown": np.ones(1)}

    def _times(
        self, part: str, cases: Mapping[str, Sequence[Case]], rule: Disclosure
    ) -> np.ndarray:
        # After a warm start, one new hospital may have all the patients that can be scored.
        is_scored = phase_of(self.step).counts != "train"
        if rule.withholds(part) or (self.seen and is_scored and rule.is_one_small_site):
            return np.zeros(len(cases[part]), int)
        apart = rule.stands_apart(part)
        extra: dict[tuple[int, str], int] = {}
        if rule.changed or apart:
            # One draw serves every fold and round, or their sums would average it away.
            everyone = self.cohort if len(self.splits) > 1 else cases[""]
            unscored = self._unscored_groups
            everyone = [case for case in everyone if case.group not in unscored]
            extra = self._blur(everyone, f"{rule.company} {self.splits} {part * apart}")
        return np.array([1 + extra.get((case.label, case.group), 0) for case in cases[part]], int)

    def _blur(self, cases: Sequence[Case], purpose: str) -> dict[tuple[int, str], int]:
        """Secretly leave a few patients of each class out, or count a few twice."""
        extra = {}
        for label, members in grouped(cases, lambda case: case.label).items():
            rng = np.random.default_rng([*self.ledger.key(f"{purpose} {label}")])
            change = round(rng.normal(0, BLUR_PATIENTS))
            patients = sorted({case.group for case in members})
            for index in rng.permutation(len(patients))[: abs(change)]:
                extra[label, patients[index]] = int(np.sign(change))
        return extra

    def _noise(self, purpose: str) -> np.random.Generator:
        """Only who has all of the site's scans and labels can draw it, and it never changes."""
        key = cohort_key(f"{case.digest}:{case.label}" for case in self.cohort)
        return np.random.default_rng([*hashlib.sha256(key + purpose.encode()).digest()])

    def _blurred_pairs(self, name: str, pairs: np.ndarray) -> np.ndarray:
        """A weight comes from the product of two classes' counts, which an exact AUC shows too."""
        rng, (ranked, weight) = self._noise(name), pairs
        auc = ranked / np.maximum(weight, 1e-9) + rng.normal(0, _AUC_BLUR)
        return np.stack([auc.clip(0, 1), np.ones_like(auc)]) * weight * rng.uniform(0.7, 1.3)

    def _blurred_spread(self, mix: np.ndarray) -> np.ndarray:
        """How far the site's share of each class is from everyone's, as a sum of squares."""
        if (cases := mix.sum()) < _FEWEST_FOR_SPREAD:
            return 0.0 * mix
        noise = self._noise("between").normal(0, BLUR_PATIENTS, len(mix))
        # Of two classes, two draws would average each other out.
        noise = noise[0] * np.array([1, -1]) if len(mix) == 2 else noise
        excess = mix - cases * np.array(self.step.prevalence) + noise
        return (excess**2 - BLUR_PATIENTS**2) / cases
