"""DP-FedAvg: each site clips its change to norm C and adds noise. All sites weigh the same."""

import numpy as np
from pydantic import PositiveFloat

from ..privacy.noise import gaussian
from .base import Local, norm
from .fedavg import FedAvg


class DpFedAvg(FedAvg):
    """FedAvg on clipped, noised changes."""

    clip_norm: PositiveFloat = 1.0
    noise_multiplier: PositiveFloat = 1.0

    @property
    def noise(self) -> float:
        # Other data at a site can move its clipped change by 2C.
        return self.noise_multiplier / 2

    def contribution(self, local: Local) -> tuple[np.ndarray, float]:
        limit = self.clip_norm
        clipped = local.change * (limit / max(limit, norm(local.change)))
        noisy = clipped + self.noise_multiplier * limit * gaussian(clipped.shape)
        return noisy / local.sites, 1 / local.sites
