"""What a site has worked out for each patient, before any of it is added up."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Protocol

import numpy as np

from ..datasets.cases import Case, labels_in
from ..evaluation.baselines import count_baseline
from ..evaluation.counts import AS_SCORED, Reading, count, hospital_histogram, levels_for
from ..evaluation.demographics import ClinicalModel, demographic_sums
from ..evaluation.gain import GAIN_SUMS, gain_sums
from ..evaluation.tempering import tempered_losses
from ..protocol.disclosure import AS_GIVEN, CLINICAL, FEWEST_POOLED, Disclosure
from ..protocol.fixed_point import Vectors
from ..protocol.messages import prefixed, scored_prefix
from ..strategies import ridge
from ..tasks.base import Scores

# For each part, how often each of its cases is to be counted. Almost always once.
Times = Mapping[str, np.ndarray]


class Measured(Protocol):
    """Only `release` turns it into sums."""

    @property
    def cases(self) -> Mapping[str, Sequence[Case]]:
        """By part, with all of them under ""."""

    def sums(self, times: Times, disclosure: Disclosure) -> Vectors: ...


@dataclass(frozen=True)
class Patients:
    """Cases that are only to be counted by class, or described by age and sex."""

    cases: Mapping[str, Sequence[Case]]
    classes: int
    # The fewest patients in any class at all sites together, if age and sex are asked for.
    rarest: int | None

    def sums(self, times: Times, disclosure: Disclosure) -> Vectors:
        cases = _repeated_cases(self.cases[""], times[""])
        if self.rarest is None:
            patients = list({(case.label, case.group): case for case in cases}.values())
            counts = (
                np.bincount(labels_in(each), minlength=self.classes) for each in (cases, patients)
            )
            return dict(zip(("class_cases", "class_patients"), counts, strict=True))
        if self.rarest < max(disclosure.minimum, FEWEST_POOLED):
            return {}
        return {"demographics": demographic_sums(cases, self.classes)}


@dataclass(frozen=True)
class Tempered:
    """Held-out cases, as scored by each of some models whose calibration is to be chosen."""

    models: Sequence[Scores]
    offsets: Sequence[float]

    @property
    def cases(self) -> Mapping[str, Sequence[Case]]:
        return {"": self.models[0][0]}

    def sums(self, times: Times, disclosure: Disclosure) -> Vectors:
        counted = [_as_counted(scores, times[""]) for scores in self.models]
        cases = counted[0][0]
        return {
            "tempered": np.stack([tempered_losses(*each, self.offsets) for each in counted]),
            "held_out": np.array([len(cases), len({case.group for case in cases})]),
        }


@dataclass(frozen=True)
class Features:
    """Training cases, for the closed-form heads."""

    cases: Mapping[str, Sequence[Case]]
    # Gives a part's features in batches. Another text draws other noise.
    batches: Callable[[str, str], Iterable[np.ndarray]]
    parts: Sequence[str]
    shape: tuple[int, int]
    # Whether only the features' sums and squares are asked for.
    spreads_only: bool = False

    def sums(self, times: Times, disclosure: Disclosure) -> Vectors:
        values: Vectors = {}
        for part in self.parts:
            batches = self.batches(part, disclosure.company * disclosure.changed)
            labels = np.repeat(labels_in(self.cases[part]), times[part])
            counted = _repeated(batches, times[part])
            if self.spreads_only:
                values |= prefixed(part, ridge.spreads(counted, self.shape[1]))
            else:
                values |= prefixed(part, ridge.moments(counted, labels, *self.shape))
        return values


def _repeated(batches: Iterable[np.ndarray], times: np.ndarray) -> Iterable[np.ndarray]:
    for batch in batches:
        its_times, times = np.split(times, [len(batch)])
        if its_times.any():
            yield np.repeat(batch, its_times, axis=0)


@dataclass(frozen=True)
class Scored:
    """Validation or test cases, with their scores."""

    scores: Mapping[str, Scores]
    parts: Sequence[str]
    reading: Reading = AS_SCORED
    # The closed-form head's scores, if the gain over them is asked for.
    before: Mapping[str, Scores] = field(default_factory=dict)
    # The site's training cases in each class, if what the hospital alone tells is asked for.
    mix: np.ndarray | None = None
    clinical: ClinicalModel | None = None
    # The calibration's offsets, if its slope is to be chosen from these scores.
    offsets: Sequence[float] | None = None

    @property
    def cases(self) -> Mapping[str, Sequence[Case]]:
        return {part: cases for part, (cases, _) in self.scores.items()}

    def counts(self, part: str, times: np.ndarray, levels: int) -> Vectors:
        reading = self.reading if part in ("", AS_GIVEN) else AS_SCORED
        return count(*_as_counted(self.scores[part], times), levels, reading)

    def sums(self, times: Times, disclosure: Disclosure) -> Vectors:
        values: Vectors = {}
        for part in self.scores.keys() - {AS_GIVEN}:
            counts = self.counts(part, times[part], disclosure.levels(part))
            values |= prefixed(scored_prefix(part), counts)
        if AS_GIVEN in self.scores:
            part = "" if disclosure.has_few_near_copies else AS_GIVEN
            values |= prefixed(AS_GIVEN, self.counts(part, times[part], disclosure.levels("")))
        if self.before:
            values["gain"] = np.stack([self._gain(part, times) for part in self.parts])
        # Each site's mix of labels stands out in this histogram.
        if self.mix is not None and disclosure.all_shown:
            labels = np.repeat(labels_in(self.cases[""]), times[""])
            values["hospital"] = hospital_histogram(self.mix, labels)
        if self.offsets is not None:
            values |= Tempered([self.scores[""]], self.offsets).sums(times, disclosure)
        if self.clinical:
            values |= self._by_demographics(self.clinical, times[""], disclosure)
        return values

    def _by_demographics(
        self, model: ClinicalModel, times: np.ndarray, rule: Disclosure
    ) -> Vectors:
        """Whoever knows a patient knows these too, so they get fewer levels than the scores."""
        (cases, rows), patients = _as_counted(self.scores[""], times), rule.patients.get("", 0)
        levels = rule.levels(""), levels_for(patients, whole=False)
        baseline = count_baseline(cases, rows, model.log_scores(cases), levels, self.reading)
        values, subgroups = prefixed(CLINICAL, baseline), model.subgroups()
        for name, (_, belongs) in subgroups.items() if patients >= 4 * rule.minimum else ():
            inside = [belongs(case.demographics) for case in cases]
            members, fewer = [*compress(cases, inside)], levels_for(patients // 2, whole=False)
            counts = count(members, rows[inside], fewer, self.reading)
            values |= prefixed(f"{name}.", counts | {"pairs": 0 * counts["pairs"]})
        return values

    def _gain(self, part: str, times: Times) -> np.ndarray:
        if part not in self.scores:
            return np.zeros(GAIN_SUMS)
        cases, after = _as_counted(self.scores[part], times[part])
        return gain_sums(cases, np.repeat(self.before[part][1], times[part], axis=0), after)


def _repeated_cases(cases: Sequence[Case], times: np.ndarray) -> list[Case]:
    return [
        replace(case, group=f"{case.group}#{copy}") if copy else case
        for case, its_times in zip(cases, times.tolist(), strict=True)
        for copy in range(its_times)
    ]


def _as_counted(scores: Scores, times: np.ndarray) -> Scores:
    return _repeated_cases(scores[0], times), np.repeat(scores[1], times, axis=0)


def without_leaks(scores: Mapping[str, Scores]) -> dict[str, Scores]:
    return {
        part: ([case for case in cases if not case.leaked], rows[[not c.leaked for c in cases]])
        for part, (cases, rows) in scores.items()
    }
