"""A 3D LinkNet (Chaurasia and Culurciello 2017) with the layer sizes of deepbet's coarse network.

Modules are registered in the order in which deepbet's file stores their tensors.
"""

from itertools import pairwise

import torch
from torch import nn

_ENCODER_CHANNELS = (16, 16, 32, 64, 128)


def _append_norm(layer: nn.Conv3d | nn.ConvTranspose3d, *, relu: bool = True) -> nn.Sequential:
    activation = nn.ReLU(inplace=True) if relu else nn.Identity()
    return nn.Sequential(layer, nn.InstanceNorm3d(layer.out_channels), activation)


def _build_conv(inputs: int, outputs: int, kernel_size: int, stride: int = 1) -> nn.Conv3d:
    return nn.Conv3d(inputs, outputs, kernel_size, stride, kernel_size // 2, bias=False)


def _build_upsampling(inputs: int, outputs: int, stride: int, *, bias: bool) -> nn.ConvTranspose3d:
    return nn.ConvTranspose3d(inputs, outputs, 3, stride, 1, stride - 1, bias=bias)


class _ResidualBlock(nn.Module):
    """Halves the resolution if it changes the channel count."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = 1 if inputs == outputs else 2
        self.body = nn.Sequential(
            _append_norm(_build_conv(inputs, outputs, 3, stride)),
            _append_norm(_build_conv(outputs, outputs, 3), relu=False),
        )
        self.shortcut = (
            nn.Identity()
            if inputs == outputs
            else _append_norm(_build_conv(inputs, outputs, 1, stride), relu=False)
        )

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return (self.body(features) + self.shortcut(features)).relu_()


def _build_decoder(inputs: int, outputs: int) -> nn.Sequential:
    """Return the stage that undoes the encoder stage from `outputs` to `inputs` channels."""
    bottleneck, stride = inputs // 4, 1 if inputs == outputs else 2
    return nn.Sequential(
        _append_norm(_build_conv(inputs, bottleneck, 1)),
        _append_norm(_build_upsampling(bottleneck, bottleneck, stride, bias=False)),
        _append_norm(_build_conv(bottleneck, outputs, 1)),
    )


class LinkNet(nn.Module):
    """Maps [batch, 1, x, y, z] to the probabilities of background and brain, in two channels."""

    def __init__(self) -> None:
        super().__init__()
        stages = list(pairwise(_ENCODER_CHANNELS))
        self.stem = nn.Sequential(_append_norm(_build_conv(1, 16, 7, 2)), nn.MaxPool3d(3, 2, 1))
        self.encoders = nn.ModuleList(
            nn.Sequential(_ResidualBlock(inputs, outputs), _ResidualBlock(outputs, outputs))
            for inputs, outputs in stages
        )
        self.decoders = nn.ModuleList(
            _build_decoder(outputs, inputs) for inputs, outputs in reversed(stages)
        )
        self.head = nn.Sequential(
            _append_norm(_build_upsampling(16, 8, 2, bias=True)),
            _append_norm(nn.Conv3d(8, 8, 3, padding=1)),
            nn.ConvTranspose3d(8, 2, 2, 2),
            nn.Softmax(dim=1),
        )

    def forward(self, volumes: torch.Tensor) -> torch.Tensor:
        features, skip_connections = self.stem(volumes), []
        for encoder in self.encoders:
            skip_connections.append(features)
            features = encoder(features)
        for decoder in self.decoders:
            features = decoder(features) + skip_connections.pop()
        return self.head(features)
