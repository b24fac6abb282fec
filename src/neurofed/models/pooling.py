"""From a layer's activations to one row of features an image."""

import math
from collections.abc import Callable

import torch
from torch import nn

from ..errors import NeurofedError

# Takes [image, channel, row, column] and, to pool inside a region, [image, 1, row, column].
Pool = Callable[..., torch.Tensor]

# Keeps the root's slope finite for a channel that never fires.
_MIN_VARIANCE = 1e-6
# A logarithm would magnify the flicker of a channel that is all but silent.
_QUIET_VARIANCE = 0.01


def spread(maps: torch.Tensor) -> torch.Tensor:
    """The square root of each channel's standard deviation over the image."""
    if maps.shape[2:].numel() < 2:
        raise NeurofedError(
            "A tap has no spatial extent. Choose earlier layers, or a larger image_size."
        )
    centred = maps - maps.mean((2, 3), keepdim=True)
    return ((centred * centred).mean((2, 3)) + _MIN_VARIANCE).sqrt().sqrt()


def mean(maps: torch.Tensor) -> torch.Tensor:
    return maps.mean((2, 3))


def flatten(maps: torch.Tensor) -> torch.Tensor:
    return maps.flatten(1)


def mean_inside(maps: torch.Tensor, region: torch.Tensor) -> torch.Tensor:
    return (maps * region).sum((2, 3)) / region.sum((2, 3)).clamp(min=1e-6)


def log_spread_inside(maps: torch.Tensor, region: torch.Tensor) -> torch.Tensor:
    """The logarithm of each channel's standard deviation, whose units are those of no layer."""
    centred = maps - mean_inside(maps, region)[..., None, None]
    return (mean_inside(centred * centred, region) + _QUIET_VARIANCE).log() / 2


def spread_in_regions(maps: torch.Tensor, regions: torch.Tensor) -> torch.Tensor:
    """`spread` under each of several weightings of the image, side by side."""
    weights, values = regions.flatten(2), maps.flatten(2).mT
    weights = weights / weights.sum(dim=2, keepdim=True)
    with torch.autocast(maps.device.type, enabled=False):
        variance = weights @ values.square() - (weights @ values).square()
    return (variance.clamp(min=0) + _MIN_VARIANCE).sqrt().sqrt().flatten(1)


class Tap(nn.Module):
    """Pooling as a layer, so that hooks can see what goes into it."""

    def __init__(self, pool: Pool, channels: int) -> None:
        super().__init__()
        self.pool, self.channels = pool, channels

    def as_maps(self, activation: torch.Tensor) -> torch.Tensor:
        # A transformer's tokens make one column.
        maps = activation.mT[..., None] if activation.ndim == 3 else activation
        return maps.movedim(self.channels, 1).float()

    def forward(self, activation: torch.Tensor, region: torch.Tensor | None = None) -> torch.Tensor:
        maps = self.as_maps(activation)
        if region is None:
            return self.pool(maps)
        maps = as_grid(maps)
        size = maps.shape[2], maps.shape[3]
        return self.pool(maps, nn.functional.adaptive_avg_pool2d(region.float(), size))


def as_grid(maps: torch.Tensor) -> torch.Tensor:
    """A transformer's column of tokens as a square, without its leading class tokens."""
    if maps.shape[3] > 1:
        return maps
    side = math.isqrt(maps.shape[2])
    return maps[:, :, -side * side :, 0].unflatten(2, (side, side))


POOLS: dict[str, Pool] = {
    "spread": spread,
    "mean": mean,
    "flatten": flatten,
    "lesion": spread_in_regions,
}
POOLS_INSIDE: dict[str, Pool] = {"spread": log_spread_inside, "mean": mean_inside}
