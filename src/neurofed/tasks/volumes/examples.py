"""A site's 3D cases. Their activations stay on disk, so memory does not grow with the cohort."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from ...datasets.cache import ArrayCache
from ...datasets.cases import Case, labels_in
from ...errors import NeurofedError
from ...imaging.preparation import PREPARATION_VERSION
from ...imaging.sequences import SEQUENCES
from ...models.stored import FROZEN
from ...training.device_model import Activations
from ...workers import MOST_READERS
from .cohort import case_digest, load_prepared
from .scorer import CaseScorer, with_covariates

_SCORED_AT_ONCE = 16
_FROZEN_SETTINGS = {"backbone", "taps", "train_from", "pooling", "skip_empty_slices"}


class Stacks:
    """Each sequence's activations, computed once and then read from the cache."""

    def __init__(self, scorer: CaseScorer, cache_root: Path) -> None:
        self._scorer, self._root = scorer, cache_root
        recipe = (
            PREPARATION_VERSION,
            scorer.metadata.volumes.model_dump_json(),
            scorer.metadata.model.model_dump_json(include=_FROZEN_SETTINGS),
            scorer.stored.digest(FROZEN),
            scorer.device.half,
        )
        self._cache = ArrayCache(cache_root, "stacks", recipe)

    def get(self, case: Case, sequence: str) -> Activations:
        """No arrays if the case lacks the sequence."""
        entry = self._cache.get(f"{case.digest}-{sequence}")
        stack = self._compute(case)[sequence] if entry is None else entry
        return with_covariates(stack, case.covariates)

    def compute_all(self, cases: Sequence[Case]) -> Iterator[list[bool]]:
        """Cache each case, and yield which sequences it has."""

        def has(case: Case) -> list[bool]:
            return [bool(self.get(case, sequence)) for sequence in SEQUENCES]

        return self._scorer.device.each(has, cases, min(len(cases), MOST_READERS))

    def fingerprint(self, case: Case) -> str:
        return load_prepared(case.files, self._scorer.metadata.volumes, self._root).fingerprint

    def _compute(self, case: Case) -> dict[str, Activations]:
        if case_digest(case.files, self._scorer.metadata.volumes) != case.digest:
            raise NeurofedError(f"{case.path} changed after the data was split. Start again.")
        prepared = load_prepared(case.files, self._scorer.metadata.volumes, self._root)
        stacks: dict[str, Activations] = dict.fromkeys(SEQUENCES, ())
        for sequence, volume in prepared.volumes.items():
            stacks[sequence] = self._scorer.activate(volume, prepared.focus)
        for sequence, stack in stacks.items():
            self._cache.put(f"{case.digest}-{sequence}", stack)
        return stacks


class CaseExamples:
    """Cases with their labels, and the stacks of each sequence that they have."""

    def __init__(
        self, cases: Sequence[Case], stacks: Stacks, advance: Callable[[int], None]
    ) -> None:
        self.cases, self._stacks = cases, stacks
        self.labels = labels_in(cases)
        present = np.zeros((len(cases), len(SEQUENCES)), bool)
        for index, has in enumerate(stacks.compute_all(cases)):
            present[index] = has
            advance(1)
        # For each sequence, the cases that have it.
        self.having = dict(zip(SEQUENCES, map(np.flatnonzero, present.T), strict=True))

    def stacks(self, sequence: str, indices: np.ndarray) -> list[Activations]:
        return [self._stacks.get(self.cases[index], sequence) for index in indices]

    def batches(self, sequence: str) -> Iterator[list[Activations]]:
        """The stacks of all that have the sequence, in order."""
        having = self.having[sequence]
        for start in range(0, len(having), _SCORED_AT_ONCE):
            yield self.stacks(sequence, having[start : start + _SCORED_AT_ONCE])

    def probabilities(self, scorer: CaseScorer, sequences: Sequence[str]) -> np.ndarray:
        """[case, sequence, class], with NaN for a sequence that is absent or not asked for."""
        classes = len(scorer.metadata.classes)
        scores = np.full((len(self.cases), len(SEQUENCES), classes), np.nan)
        for sequence in sequences:
            batches = [scorer.probabilities(sequence, stacks) for stacks in self.batches(sequence)]
            values = np.concatenate([np.empty((0, classes)), *batches])
            if np.isnan(values).any():
                raise NeurofedError("The model's scores are not finite. Lower the learning rates.")
            scores[self.having[sequence], SEQUENCES.index(sequence)] = values
        return scores
