"""Dropout that is quick on a CPU, where torch's own spends most of its time on random numbers."""

import torch
from timm.layers import register_notrace_module
from torch import nn


@register_notrace_module
class Dropout(nn.Dropout):
    """Draws its mask from a quarter as many random numbers."""

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        if not (self.training and self.p):
            return values
        # Each 64-bit draw decides four values.
        draws = values.new_empty(-(-values.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        layout = torch.empty_like(values, device="meta")
        kept = draws.view(torch.int16) >= int(2**16 * self.p) - 2**15
        factors = kept.view(torch.uint8).to(values.dtype).div_(1 - self.p)
        return values * factors.as_strided(layout.shape, layout.stride())
