"""A site's cases with their activations, computed once and then read from the cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...datasets.cache import ArrayCache
from ...datasets.cases import Case, labels_in
from ...errors import NeurofedError
from ...imaging.images import PREPROCESSING_VERSION, pixel_digest, read_grey
from ...models.stored import FROZEN
from ...training.device_model import Activations
from .classifier import Classifier

_FROZEN_SETTINGS = {"backbone", "taps", "train_from", "pooling", "image_size", "mirror"}


@dataclass(frozen=True)
class Examples:
    """Images with their labels and their frozen layers' outputs."""

    cases: Sequence[Case]
    activations: Activations

    @property
    def labels(self) -> np.ndarray:
        return labels_in(self.cases)


def open_cache(root: Path, classifier: Classifier) -> ArrayCache:
    model = classifier.stored
    recipe = (
        PREPROCESSING_VERSION,
        model.metadata.model.model_dump_json(include=_FROZEN_SETTINGS),
        model.digest(FROZEN),
        classifier.device.half,
    )
    return ArrayCache(root, "activations", recipe)


def load_examples(
    cases: Sequence[Case],
    classifier: Classifier,
    cache: ArrayCache,
    advance: Callable[[int], None],
) -> Examples:
    """`advance` is told of each few images that are ready."""
    blank = classifier.activate([classifier.prepare(np.zeros((1, 1), np.uint8))])
    activations = [np.empty((len(cases), *part.shape[1:]), part.dtype) for part in blank]

    def store(index: int, entry: Sequence[np.ndarray]) -> None:
        for part, values in zip(activations, entry, strict=True):
            part[index] = values
        advance(1)

    missing = []
    for index, case in enumerate(cases):
        if entry := cache.get(case.digest):
            store(index, entry)
        else:
            missing.append(index)

    def compute(batch: Sequence[int]) -> tuple[Sequence[int], Activations]:
        return batch, classifier.activate(
            [classifier.prepare(read_pixels(cases[i])) for i in batch]
        )

    for batch, computed in classifier.device.in_batches(
        compute, missing, classifier.images_at_once
    ):
        for row, index in enumerate(batch):
            entry = [part[row] for part in computed]
            cache.put(cases[index].digest, entry)
            store(index, entry)
    return Examples(cases, activations)


def read_pixels(case: Case) -> np.ndarray:
    grey = read_grey(case.path)
    if pixel_digest(grey) != case.digest:
        raise NeurofedError(f"{case.path} changed after the data was split. Start again.")
    return grey
