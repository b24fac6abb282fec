"""The adaptive strategies of Reddi et al. 2021, with the mean change D as their gradient.

m = beta1 m + (1 - beta1) D;  w += rate m / (sqrt(v) + tau). They differ in how v follows D^2.
"""

import numpy as np
from pydantic import PositiveFloat

from ..settings.schema import Fraction
from .base import State, Strategy


class FedAdagrad(Strategy):
    """v adds up the squares."""

    server_lr: PositiveFloat = 0.01
    beta1: Fraction = 0.9
    tau: PositiveFloat = 1e-3

    @property
    def state_names(self) -> tuple[str, ...]:
        return "m", "v"

    def next_v(self, v: np.ndarray, square: np.ndarray) -> np.ndarray:
        return v + square

    def step(self, change: np.ndarray, state: State) -> np.ndarray:
        m, v = state["m"], state["v"]
        m[:] = self.beta1 * m + (1 - self.beta1) * change
        v[:] = self.next_v(v, change**2)
        return self.server_lr * m / (np.sqrt(v) + self.tau)


class FedAdam(FedAdagrad):
    """v is a moving average of the squares."""

    beta2: Fraction = 0.99

    def next_v(self, v: np.ndarray, square: np.ndarray) -> np.ndarray:
        return self.beta2 * v + (1 - self.beta2) * square


class FedYogi(FedAdam):
    """v moves towards the square by a step that does not depend on v."""

    def next_v(self, v: np.ndarray, square: np.ndarray) -> np.ndarray:
        return v - (1 - self.beta2) * square * np.sign(v - square)
