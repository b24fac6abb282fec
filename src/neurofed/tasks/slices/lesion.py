"""Where in a slice a lesion is likely, from its brightness alone. It is no outline of a tumour.

Pooled over the whole image, a lesion's features are lost among those of the skull and background.
"""

import torch
from torch.nn import functional

from ...models.layers import Frozen

# The rules work on a grid of this side, and the radii below are in its cells.
_SIDE = 56
_BACKGROUND = 0.1
_CLOSING, _SCALP, _BLOB = 4, 3, 3
# As multiples of the mean brightness inside the scalp.
_BRIGHT, _BRIGHTEST = 1.1, 1.7
# As a share of the image's side.
_CENTRE_SPREAD = 0.15


def _grown(mask: torch.Tensor, radius: int) -> torch.Tensor:
    across = functional.max_pool2d(mask, (1, 2 * radius + 1), 1, (0, radius))
    return functional.max_pool2d(across, (2 * radius + 1, 1), 1, (radius, 0))


def regions(images: torch.Tensor) -> torch.Tensor:
    """Weights as [image, 2, row, column]: the image's centre, and bright blobs inside the head."""
    grey = functional.adaptive_avg_pool2d(images[:, None] / 255, _SIDE)
    edge = _CLOSING + 1
    head = _grown(functional.pad((grey > _BACKGROUND).float(), (edge,) * 4), _CLOSING)
    inside = -_grown(-head, _CLOSING + _SCALP)[..., edge:-edge, edge:-edge]
    usual = (grey * inside).sum((2, 3), keepdim=True) / inside.sum((2, 3), keepdim=True).clamp(
        min=1
    )
    bright = inside * ((grey / usual.clamp(min=0.01)).clamp(_BRIGHT, _BRIGHTEST) - _BRIGHT)
    # Vessels and fat are bright too, but thin.
    blobs = bright * functional.avg_pool2d(bright, 2 * _BLOB + 1, 1, _BLOB)
    along = torch.linspace(-0.5, 0.5, _SIDE, device=images.device) / _CENTRE_SPREAD
    centre = torch.exp(-(along[:, None] ** 2 + along**2) / 2).expand_as(blobs)
    # Where nothing is bright, the second region is the first.
    return torch.cat([centre, blobs + 1e-5 * centre], dim=1)


class FrozenAroundLesion(Frozen):
    """Gives its layers the regions to pool in."""

    def forward(self, images: torch.Tensor, *_: torch.Tensor) -> tuple[torch.Tensor, ...]:
        with torch.autocast(images.device.type, enabled=False):
            weights = regions(images)
        return self.layers(self.standardise(images), weights)
