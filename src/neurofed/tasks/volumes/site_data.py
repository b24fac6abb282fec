"""A site's 3D cases, as its trainer uses them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from ...datasets.cases import Case, Split
from ...imaging.sequences import SEQUENCES
from ...privacy.feature_noise import cohort_key, deviation_for, patient_noise
from ...training.loop import Batches
from ..base import Advance, Scores, SiteData
from .batches import sequence_batches
from .examples import CaseExamples, Stacks
from .fusion import as_log_probabilities, fuse
from .scorer import CaseScorer
from .settings import VolumePlan


class VolumeData(SiteData):
    """The model has a part for each sequence, and activations are read from the cache."""

    def __init__(
        self, scorer: CaseScorer, plan: VolumePlan, cohort: Sequence[Case], cache: Path
    ) -> None:
        self._scorer, self._plan, self._cohort = scorer, plan, cohort
        self._sequences = dict(zip(scorer.stored.parts, SEQUENCES, strict=True))
        self._stacks = Stacks(scorer, cache)

    def load(self, cases: Mapping[Split, Sequence[Case]], advance: Advance) -> None:
        self._examples = {
            s: CaseExamples(members, self._stacks, advance) for s, members in cases.items()
        }

    def cases(self, split: Split, part: str) -> Sequence[Case]:
        examples = self._examples[split]
        return [examples.cases[index] for index in examples.having[self._sequences[part]].tolist()]

    def features(self, part: str, patients: int) -> Iterator[np.ndarray]:
        for stacks in self._examples["train"].batches(self._sequences[part]):
            yield self._scorer.summaries(self._sequences[part], stacks)[:, None]

    def noisy_features(self, part: str, patients: int, draw: str) -> Iterator[np.ndarray]:
        remaining = self._examples["train"].having[self._sequences[part]]
        noise = self._noise(part + draw, patients)
        for batch in self.features(part, patients):
            rows, remaining = np.split(remaining, [len(batch)])
            yield batch if noise is None else batch + noise[rows, None]

    def batches(self, part: str, patients: int, seed: int) -> Batches:
        augment = self._plan.runner.training.balance == "augment"
        noise = self._noise(part, patients)
        examples, sequence = self._examples["train"], self._sequences[part]
        return sequence_batches(self._scorer, examples, sequence, augment, seed, noise)

    def score(self, split: Split, trained: Sequence[str]) -> Mapping[str, Scores]:
        examples = self._examples[split]
        table = examples.probabilities(self._scorer, [self._sequences[part] for part in trained])
        scores, by_sequence = {}, np.split(table, len(SEQUENCES), axis=1)
        for part, columns in (("", table), *zip(self._sequences, by_sequence, strict=True)):
            known = np.flatnonzero(~np.isnan(columns).all(axis=(1, 2))).tolist()
            fused = fuse(columns[known], self._plan.runner.model.fusion)
            scores[part] = [examples.cases[i] for i in known], as_log_probabilities(fused)
        return scores

    def _noise(self, part: str, patients: int) -> np.ndarray | None:
        """A row for each training case. A patient's is the same in every fold and round."""
        # Under differential privacy, no patient's features may depend on another's.
        if self._plan.runner.model.head != "discriminant_lstm" or self._plan.private:
            return None
        head = self._scorer.stored.head_shape
        assert head
        # The total is in the name, so that a withdrawal at one site renews the noise at all.
        names = (f"{part}{patients}:{case.group}" for case in self._examples["train"].cases)
        rows = np.array([patient_noise(self._noise_key, name, head[1:]) for name in names])
        return deviation_for(self._plan.runner.training.feature_noise, patients) * rows

    @cached_property
    def _noise_key(self) -> bytes:
        fingerprint = self._stacks.fingerprint
        return cohort_key(f"{fingerprint(c)}:{c.label}:{c.covariates}" for c in self._cohort)
