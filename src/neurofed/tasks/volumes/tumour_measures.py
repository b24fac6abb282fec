"""A tumour's size, place and brightness, as radiologists report them.

Each is divided by a round figure for how much it differs between patients. All of a head's inputs
then have one scale that no site had to reveal, and noise of one size suits them all.
"""

import torch

from ...models.pooling import mean_inside

MEASURES = ("size", "side", "laterality", "front", "height", "brightness", "peak brightness")
# Of the size's logarithm; and of places as shares of the brain, and of a brightness's logarithm.
_SIZE_SCALE, _SCALE = 0.7, 0.15
_DARKEST = 0.02


def measure_slices(slices: torch.Tensor, focus: torch.Tensor) -> torch.Tensor:
    """From a whole volume as [slice, row, column], to [slice, measure].

    Their mean over the slices, weighted by the tumour's area in each, describes the tumour.
    """

    def inside(values: torch.Tensor) -> torch.Tensor:
        return mean_inside(values.expand_as(focus)[:, None], focus[:, None])[:, 0]

    height, row, column = ((torch.arange(n).to(slices) + 0.5) / n - 0.5 for n in slices.shape)
    usual = inside(slices)
    peak = usual + 2 * inside((slices - usual[:, None, None]) ** 2).sqrt()
    size = focus.mean().clamp(min=1e-6).log().expand_as(height) / _SIZE_SCALE
    place = (inside(column), inside(column.abs()), -inside(row[:, None]), height)
    brightness = (each.clamp(min=_DARKEST).log() for each in (usual, peak))
    return torch.stack([size, *(each / _SCALE for each in (*place, *brightness))], dim=1)
