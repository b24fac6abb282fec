"""FedAvg, with optional momentum at the aggregator.

With D the mean of the sites' changes, weighted by their sizes: v = momentum * v + D; w += v.
"""

import numpy as np

from ..settings.schema import Fraction
from .base import State, Strategy


class FedAvg(Strategy):
    """The weighted mean of the sites' changes."""

    momentum: Fraction = 0.0

    @property
    def state_names(self) -> tuple[str, ...]:
        return ("velocity",) if self.momentum else ()

    def step(self, change: np.ndarray, state: State) -> np.ndarray:
        if not self.state_names:
            return change
        state["velocity"][:] = self.momentum * state["velocity"] + change
        return state["velocity"]
