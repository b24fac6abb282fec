"""q-FedAvg (Li et al. 2020), in which sites with a higher loss F count for more.

With g = L (w - w_k) and h = q F^(q-1) |g|^2 + L F^q:  w -= sum(F^q g) / sum(h).
Both sums are divided by L, which keeps them in the fixed-point range.
"""

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from .base import Local, Strategy, norm


class QFedAvg(Strategy):
    """Weighs each site by its loss."""

    needs_loss = True
    q: NonNegativeFloat = 0.2
    lipschitz: PositiveFloat = 10.0

    def contribution(self, local: Local) -> tuple[np.ndarray, float]:
        q, emphasis = self.q, local.loss**self.q
        # A site that the model already fits has nothing to ask, and must not hold the others back.
        damping = q * self.lipschitz * norm(local.change) ** 2 / (local.loss or np.inf)
        return emphasis * local.change, emphasis * (1 + damping)
