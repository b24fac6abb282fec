"""What the slice and the MGMT networks are both made of."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

import numpy as np
import torch
from torch import nn

from ..errors import NeurofedError

# The closed form's statistics grow with the square of this: 270 MB a site at the limit.
MOST_FEATURES = 8192


class Frozen(nn.Module):
    """From grey images to the activations that the trained layers start from."""

    mean: torch.Tensor
    deviation: torch.Tensor

    def __init__(self, layers: nn.Module, white: float, mean: float, deviation: float) -> None:
        super().__init__()
        self.layers, self.white = layers, white
        self.register_buffer("mean", torch.tensor([mean]))
        self.register_buffer("deviation", torch.tensor([deviation]))

    def standardise(self, images: torch.Tensor) -> torch.Tensor:
        return (images[:, None] / self.white - self.mean) / self.deviation

    def forward(self, images: torch.Tensor, *region: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.layers(self.standardise(images), *(mask[:, None] for mask in region))


def products_to_bfloat16(layers: nn.Module) -> nn.Module:
    """In place, for the layers that mixed precision computes in 16 bits."""
    for layer in layers.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            layer.bfloat16()
    return layers


def usual_brightness(backbone: nn.Module) -> tuple[float, float]:
    """The mean and deviation of the pictures that a backbone was pretrained on."""
    config: Mapping[str, Sequence[float]] = vars(backbone).get("pretrained_cfg", {})
    return fmean(config.get("mean", [0])), fmean(config.get("std", [1]))


@torch.no_grad()
def count_features(
    frozen: Frozen, tail: Callable[..., torch.Tensor], *sides: int, inputs: int = 1
) -> int:
    return tail(*frozen(*torch.zeros(inputs, 1, *sides))).shape[1]


class SolvedHead(nn.Module):
    """A linear map that is solved once, and an output layer for a trained correction to it."""

    mean: torch.Tensor
    scale: torch.Tensor
    solved: torch.Tensor
    offset: torch.Tensor

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        if features > MOST_FEATURES:
            raise NeurofedError(
                f"The taps give {features} features, over the limit of {MOST_FEATURES}. Name fewer."
            )
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))
        self.register_buffer("solved", torch.zeros(classes, features))
        self.register_buffer("offset", torch.zeros(classes))

    def standardise(self, features: torch.Tensor) -> torch.Tensor:
        return (features - self.mean) / self.scale

    def closed_form(self, standard: torch.Tensor) -> torch.Tensor:
        return nn.functional.linear(standard, self.solved, self.offset)


def silent_output(units: int, classes: int) -> nn.Linear:
    """A layer that gives zeros, so that training starts exactly at the closed-form solution."""
    layer = nn.Linear(units, classes)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class Network(nn.Module):
    """A torch module whose weights go to and from named arrays."""

    frozen: nn.Module

    def _weights(self) -> dict[str, torch.Tensor]:
        # BatchNorm's count of batches is no weight: its momentum is fixed.
        return {name: t for name, t in self.state_dict().items() if t.is_floating_point()}

    def arrays(self) -> dict[str, np.ndarray]:
        """Every weight by name. On a CPU these share the network's memory."""
        return {name: value.cpu().numpy() for name, value in self._weights().items()}

    def set_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        weights = self._weights()
        for name, array in arrays.items():
            weights[name].copy_(torch.from_numpy(np.require(array, requirements="W")))
