"""What the training loop is given for one sequence of 3D cases."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from ...settings.runner import WHOLE_BACKBONE
from ...training.loop import MOST_DEGREES, MOST_SHIFT, MOST_ZOOM, Batches, evening_out
from .examples import CaseExamples
from .scorer import CaseScorer


def sequence_batches(
    scorer: CaseScorer,
    examples: CaseExamples,
    sequence: str,
    augment: bool,
    seed: int,
    noise: np.ndarray | None = None,
) -> Batches:
    """With `augment`, moved copies of the rarer classes' cases make the classes equal.

    `noise` has a row for each of the examples.
    """
    having = examples.having[sequence]
    copies = evening_out(examples.labels[having], seed) if augment else []
    cases = np.concatenate([having, having[copies]])

    def logits(batch: np.ndarray, rng: np.random.Generator) -> torch.Tensor:
        stacks = examples.stacks(sequence, cases[batch])
        for row in np.flatnonzero(batch >= len(having)):
            *pixels, extras = stacks[row]
            stacks[row] = [*moved_volumes(pixels, rng), extras]
        return scorer.logits(sequence, stacks, None if noise is None else noise[cases[batch]])

    model, classes = scorer.network.models[sequence], len(scorer.metadata.classes)
    whole = scorer.metadata.model.train_from == WHOLE_BACKBONE
    return Batches(model.head, model.tail, examples.labels[cases], classes, logits, whole)


def moved_volumes(volumes: Sequence[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """Each is [slice, 1, row, column]. All are mirrored, turned, shifted and zoomed alike."""
    # MONAI takes seconds to import, which other plans are spared.
    from monai.transforms import Compose, RandAffine, RandFlip

    slices = np.concatenate(volumes)[:, 0].astype(np.float32)
    turning = RandAffine(
        prob=1,
        rotate_range=math.radians(MOST_DEGREES),
        translate_range=[MOST_SHIFT * side for side in slices.shape[1:]],
        scale_range=[MOST_ZOOM] * 2,
        padding_mode="border",
    )
    moving = Compose([RandFlip(prob=0.5, spatial_axis=1), turning])
    moving.set_random_state(int(rng.integers(2**32)))
    return np.split(np.asarray(moving(slices), np.float16)[:, None], len(volumes))
