"""A site's images, as its trainer uses them."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from ...datasets.cases import Case, Split
from ...privacy.feature_noise import cohort_key, patient_noise, wide_deviation
from ...strategies.scaling import USUAL_SPREAD
from ...training.loop import Batches
from ..base import Advance, Scores, SiteData
from .batches import image_batches
from .classifier import Classifier
from .examples import load_examples, open_cache
from .settings import SliceTrainingSettings


class SliceData(SiteData):
    """The model has one part, and all activations are held in memory."""

    def __init__(
        self,
        classifier: Classifier,
        training: SliceTrainingSettings,
        cohort: Sequence[Case],
        cache: Path,
    ) -> None:
        self._classifier, self._training = classifier, training
        self._key = cohort_key({case.pooled or f"{case.digest}:{case.label}" for case in cohort})
        self._cache = open_cache(cache, classifier)

    def load(self, cases: Mapping[Split, Sequence[Case]], advance: Advance) -> None:
        self._examples = {
            split: load_examples(members, self._classifier, self._cache, advance)
            for split, members in cases.items()
        }

    def cases(self, split: Split, part: str) -> Sequence[Case]:
        return self._examples[split].cases

    def features(self, part: str, patients: int) -> Iterator[np.ndarray]:
        return self._classifier.features(self._examples["train"].activations)

    def noisy_features(self, part: str, patients: int, draw: str) -> Iterator[np.ndarray]:
        """A patient's images share their noise, so that many slices do not average it away."""
        deviation = USUAL_SPREAD * wide_deviation(self._training.feature_noise, patients)
        names = (f"{draw}{patients}:{case.group}" for case in self._examples["train"].cases)
        for batch in self.features(part, patients):
            noise = [
                patient_noise(self._key, n, batch.shape[2:]) for n in islice(names, len(batch))
            ]
            yield batch * (1 + deviation * np.array(noise)[:, None])

    def batches(self, part: str, patients: int, seed: int) -> Batches:
        return image_batches(self._classifier, self._examples["train"], self._training, seed)

    def score(self, split: Split, trained: Sequence[str]) -> Mapping[str, Scores]:
        examples = self._examples[split]
        return {"": (examples.cases, self._classifier.log_probabilities(examples.activations))}
