"""Using a finished slices model on images."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...imaging.images import UnreadableImage, read_grey, why_no_scan
from ...models.calibration import calibrated
from ...models.familiarity import distance
from .classifier import Classifier

# Distances from the training images: of any image, and of one that has no dark background.
FARTHEST, FARTHEST_WITHOUT_BACKGROUND = 2.6, 1.5
_BACKGROUND = 40


class ImageScore(NamedTuple):
    """One image's calibrated log-probabilities, and why it is unfamiliar, if it is."""

    path: Path
    scores: np.ndarray
    unfamiliar: str
    standardised: np.ndarray | None


def predict(
    classifier: Classifier, paths: Sequence[Path], unreadable: Callable[[str], None]
) -> Iterator[ImageScore]:
    """Yield each readable image's scores, and report the others."""
    score = partial(_score, classifier)
    for batch in classifier.device.in_batches(score, paths, classifier.images_at_once):
        for each in batch:
            if isinstance(each, UnreadableImage):
                unreadable(each.message)
            else:
                yield each


def _score(classifier: Classifier, paths: Sequence[Path]) -> list[ImageScore | UnreadableImage]:
    metadata, prepared, no_scan = classifier.metadata, {}, {}
    found: list[ImageScore | UnreadableImage] = []
    for path in paths:
        try:
            grey = read_grey(path)
            prepared[path], no_scan[path] = classifier.prepare(grey), why_no_scan(grey)
        except UnreadableImage as error:
            found.append(error)
    if not prepared:
        return found
    activations = classifier.activate(list(prepared.values()))
    scores = calibrated(classifier.log_probabilities(activations), metadata.calibration)
    features = classifier.standardised(activations) if metadata.knows_its_data else None
    for index, (path, pixels) in enumerate(prepared.items()):
        standard = None if features is None else features[index]
        cause = f"it is {no_scan[path]}" if no_scan[path] else _why_unlike(pixels, standard)
        found.append(ImageScore(path, scores[index], cause, standard))
    return found


def _why_unlike(pixels: np.ndarray, standardised: np.ndarray | None) -> str:
    if standardised is None:
        return ""
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    limit = FARTHEST if np.median(border) < _BACKGROUND else FARTHEST_WITHOUT_BACKGROUND
    return "it is unlike the images that the model was trained on" * (
        distance(standardised) > limit
    )
