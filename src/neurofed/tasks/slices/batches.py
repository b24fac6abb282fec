"""What the training loop is given for images."""

from collections.abc import Sequence

import numpy as np
import torch
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2.functional import affine

from ...settings.runner import WHOLE_BACKBONE
from ...training.loop import MOST_DEGREES, MOST_SHIFT, MOST_ZOOM, Batches, evening_out
from .classifier import Classifier
from .examples import Examples, read_pixels
from .network import combine
from .settings import SliceTrainingSettings


def image_batches(
    classifier: Classifier, examples: Examples, settings: SliceTrainingSettings, seed: int
) -> Batches:
    network, labels = classifier.network, examples.labels
    copies = evening_out(labels, seed) if settings.balance == "repeat" else []
    images = np.r_[: len(labels), copies].astype(int)

    def inputs(batch: np.ndarray, rng: np.random.Generator) -> Sequence[torch.Tensor]:
        if not settings.augment:
            views = rng.integers(classifier.views, size=len(batch))
            return classifier.to_device([part[batch, views] for part in examples.activations])
        # A moved image is new to the frozen layers, so the cache cannot serve.
        upright = (classifier.prepare(read_pixels(examples.cases[index])) for index in batch)
        [pixels] = classifier.to_device([np.concatenate([moved(p[None], rng) for p in upright])])
        return network.frozen(pixels)

    def logits(batch: np.ndarray, rng: np.random.Generator) -> torch.Tensor:
        return combine(network.logits(network.features(inputs(images[batch], rng))).float())

    whole = classifier.metadata.model.train_from == WHOLE_BACKBONE
    return Batches(network.head, network.tail, labels[images], classifier.classes, logits, whole)


def moved(slices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[slice, ..., row, column], all mirrored, turned, shifted and zoomed alike."""
    images = torch.tensor(slices).float()
    result = affine(
        images.flip(-1) if rng.random() < 0.5 else images,
        angle=rng.uniform(-MOST_DEGREES, MOST_DEGREES),
        translate=(rng.uniform(-MOST_SHIFT, MOST_SHIFT, 2) * images.shape[:-3:-1]).tolist(),
        scale=1 + rng.uniform(-MOST_ZOOM, MOST_ZOOM),
        shear=[0.0],
        interpolation=InterpolationMode.BILINEAR,
        fill=[images.min().item()],
    )
    return result.half().numpy()
