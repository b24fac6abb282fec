"""The slice classifier: a backbone and a head, or an ensemble of such."""

import math
from collections.abc import Sequence
from itertools import islice, pairwise

import torch
from torch import nn

from ...models.backbone import cut_backbone
from ...models.dropout import Dropout
from ...models.layers import (
    Frozen,
    Network,
    SolvedHead,
    count_features,
    products_to_bfloat16,
    silent_output,
    usual_brightness,
)
from ...models.pooling import POOLS
from .lesion import FrozenAroundLesion
from .settings import SliceModelSettings


class RidgeMlpHead(SolvedHead):
    """A hidden layer learns what the closed form misses."""

    def __init__(self, features: int, classes: int, settings: SliceModelSettings) -> None:
        super().__init__(features, classes)
        self.dropout = Dropout(settings.dropout)
        self.hidden = nn.Linear(features, settings.hidden_units)
        self.output = silent_output(settings.hidden_units, classes)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        standard = self.dropout(self.standardise(features))
        return self.closed_form(standard) + self.output(self.hidden(standard).relu())


class DenseHead(nn.Sequential):
    """The papers' head: dropout, then dense layers, which start as they do in Keras."""

    def __init__(self, features: int, classes: int, settings: SliceModelSettings) -> None:
        super().__init__(Dropout(settings.dropout))
        for inputs, outputs in pairwise([features, *settings.dense_units, classes]):
            layer = nn.Linear(inputs, outputs)
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
            self.extend(nn.Sequential(layer, nn.ReLU()))
        del self[-1]


_HEADS = {"ridge_mlp": RidgeMlpHead, "dense": DenseHead}


class SliceNetwork(Network):
    """The classifier of 2D slices."""

    def __init__(self, backbone: nn.Module, settings: SliceModelSettings, classes: int) -> None:
        super().__init__()
        pool, size = POOLS[settings.pooling], settings.image_size
        around = settings.pooling == "lesion"
        layers, self.tail = cut_backbone(backbone, settings.taps, settings.train_from, pool, around)
        if settings.frozen_bfloat16:
            # All sites then have the same weights, whichever precision they compute in.
            products_to_bfloat16(layers).float()
        kind = FrozenAroundLesion if around else Frozen
        self.frozen = kind(layers, 255, *usual_brightness(backbone))
        features = count_features(self.frozen, self.tail, size, size)
        self.head = _HEADS[settings.head](features, classes, settings)
        self.eval()

    def features(self, activations: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Each member's input to its head."""
        return [self.tail(*activations)]

    def logits(self, features: Sequence[torch.Tensor]) -> torch.Tensor:
        """[image, member, class]"""
        return self.head(features[0])[:, None]


class _AllFrozen(nn.ModuleList):
    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(output for member in self for output in member(images))


class Ensemble(Network):
    """Its arrays are named as its members' are, with the member's number after the first word."""

    def __init__(self, members: Sequence[SliceNetwork]) -> None:
        super().__init__()
        self.frozen = _AllFrozen(member.frozen for member in members)
        self.tail = nn.ModuleList(member.tail for member in members)
        self.head = nn.ModuleList(member.head for member in members)
        self._inputs = [len(m.tail.graph.find_nodes(op="placeholder")) for m in members]
        self.eval()

    def features(self, activations: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        left = iter(activations)
        return [tail(*islice(left, n)) for tail, n in zip(self.tail, self._inputs, strict=True)]

    def logits(self, features: Sequence[torch.Tensor]) -> torch.Tensor:
        return torch.stack(
            [head(inputs) for head, inputs in zip(self.head, features, strict=True)], 1
        )


def combine(logits: torch.Tensor, vote: bool = False) -> torch.Tensor:
    """Log-probabilities from members' logits. In a vote, the mean probability breaks ties."""
    members, classes = logits.shape[1:]
    average = logits.log_softmax(dim=2).logsumexp(dim=1) - math.log(members)
    if not vote or members == 1:
        return average
    votes = nn.functional.one_hot(logits.argmax(dim=2), classes).sum(dim=1)
    return torch.logaddexp(votes.to(average).log(), average) - math.log(members + 1)
