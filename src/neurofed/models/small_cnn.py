"""The three convolutions of Ay, Ekinci and Garip. They have no pretrained weights."""

import torch
from torch import nn

from .dropout import Dropout

FILTERS = (64, 32, 16)
DROPOUT = 0.2


class SmallCnn(nn.Module):
    """Three convolutions, with no pretrained weights."""

    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*map(_block, (1, *FILTERS), FILTERS))

    def forward_features(self, images: torch.Tensor) -> torch.Tensor:
        return self.blocks(images)

    forward = forward_features


def _block(inputs: int, filters: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, filters, 3)
    nn.init.xavier_uniform_(convolution.weight)
    nn.init.zeros_(convolution.get_parameter("bias"))
    # Pooling first gives the same result, and leaves ReLU a quarter of the work.
    return nn.Sequential(convolution, nn.MaxPool2d(2), nn.ReLU(), Dropout(DROPOUT))
