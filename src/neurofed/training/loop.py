"""The training loop."""

import hashlib
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy, one_hot

from ..settings.runner import TrainingSettings
from .device import Device

# How far augmentation turns, shifts and zooms a scan.
MOST_DEGREES = 15.0
MOST_SHIFT = 0.05
MOST_ZOOM = 0.1
_OPTIMIZERS = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Batches:
    """One model, and what it is to learn from."""

    head: nn.Module
    tail: nn.Module
    labels: np.ndarray
    classes: int
    # The model's logits for these positions in `labels`.
    logits: Callable[[np.ndarray, np.random.Generator], torch.Tensor]
    # Whether the tail's BatchNorm statistics are learned too.
    whole_backbone: bool


class Fit(NamedTuple):
    """Means over the batches, as they were trained on."""

    loss: float = 0.0
    accuracy: float = 0.0


def round_seed(seed: int, site: str, round_number: int) -> int:
    digest = hashlib.sha256(f"{seed}:{site}:{round_number}".encode()).digest()
    return int.from_bytes(digest[:7], "big")


def rate_factor(settings: TrainingSettings, round_number: int, rounds: int) -> float:
    """Cosine decay runs from 1 in the first round towards 0 in the last."""
    if settings.lr_decay == "none":
        return 1.0
    return (1 + math.cos(math.pi * (round_number - 1) / rounds)) / 2


def train(
    batches: Batches,
    device: Device,
    settings: TrainingSettings,
    factor: float,
    seed: int,
    proximal: float = 0.0,
) -> Fit:
    """Train in place from a fresh optimiser. `proximal` is the pull back to the first weights."""
    labels = batches.labels
    if not len(labels):
        return Fit()
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    groups = [
        {"params": list(batches.head.parameters()), "lr": factor * settings.lr},
        {"params": list(batches.tail.parameters()), "lr": factor * settings.backbone_lr},
    ]
    optimizer = _OPTIMIZERS[settings.optimizer](groups, fused=True)
    scaler = device.scaler()
    first_scale = scaler.get_scale()
    # The site's class mix is added to the logits, so that the network need not learn it: sites
    # with different mixes then pull the same way.
    counts = np.bincount(labels, minlength=batches.classes)
    mix = counts * (settings.balance == "prior") + 1
    prior = torch.tensor(mix / mix.sum(), dtype=torch.float32, device=device.place)
    truth = torch.from_numpy(labels).to(device.place)
    targets = torch.lerp(one_hot(truth, batches.classes).float(), prior, settings.label_smoothing)
    if settings.balance == "class_weights":
        targets *= prior.new_tensor(len(labels) / (batches.classes * counts[labels]))[:, None]
    trained = [*batches.head.parameters(), *batches.tail.parameters()]
    anchors = [(weight, weight.detach().clone()) for weight in trained if proximal]

    batches.head.train()
    batches.tail.train(batches.whole_backbone)
    totals = torch.zeros(2, device=device.place)
    for _ in range(settings.local_epochs):
        order = rng.permutation(len(labels))
        for batch in np.array_split(order, math.ceil(len(order) / settings.batch_size)):
            indices = torch.as_tensor(batch, device=device.place)
            with device.autocast():
                logits = batches.logits(batch, rng) + prior.log()
                loss = cross_entropy(logits, targets[indices])
            distance = sum((weight - anchor).square().sum() for weight, anchor in anchors)
            scaler.scale(loss + proximal / 2 * distance).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            totals[0] += loss.detach() * len(batch)
            totals[1] += (logits.argmax(dim=1) == truth[indices]).sum()
    # The scaler halves its scale whenever it skips a step, and takes 2,000 steps to double it.
    if (skipped := round(math.log2(first_scale / max(scaler.get_scale(), 1e-45)))) > 0:
        logger.warning(
            "%d steps were skipped, because their gradients overflowed in 16 bits. If that goes "
            "on, set bfloat16: true in site.yaml.",
            skipped,
        )
    return Fit(*(totals / settings.local_epochs / len(labels)).tolist())


def evening_out(labels: np.ndarray, seed: int) -> list[int]:
    """Which cases to repeat, each as seldom as possible. An absent class cannot be evened out."""
    counts, rng, copies = np.bincount(labels), np.random.default_rng(seed), []
    for label in np.flatnonzero((counts > 0) & (counts < counts.max(initial=0))):
        members = rng.permutation(np.flatnonzero(labels == label))
        copies += np.resize(members, counts.max() - len(members)).tolist()
    return copies
