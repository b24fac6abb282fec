"""What a strategy provides. What it leaves out is done as in FedAvg."""

from typing import ClassVar, NamedTuple

import numpy as np

from ..settings.schema import Section

State = dict[str, np.ndarray]


def norm(vector: np.ndarray) -> float:
    return float(np.linalg.norm(vector.astype(np.float64)))


class Local(NamedTuple):
    """What a site knows after training."""

    # Its trained weights less those that it was sent. A strategy may overwrite this.
    change: np.ndarray
    # Its part of all training cases.
    share: float
    sites: int = 1
    # The loss on its training cases before it trained, if the strategy `needs_loss`.
    loss: float = 0.0


class Strategy(Section):
    """The aggregator divides the sum of the sites' vectors by the sum of their weights.

    A strategy's fields are its settings in a plan.
    """

    needs_loss: ClassVar[bool] = False

    @property
    def state_names(self) -> tuple[str, ...]:
        """Arrays that are checkpointed between rounds, as long as the weights and zero at first."""
        return ()

    @property
    def proximal(self) -> float:
        """Half of this, times the squared distance from the round's model, joins the local loss."""
        return 0.0

    @property
    def noise(self) -> float | None:
        """If it adds Gaussian noise: the deviation, over what one site can change."""
        return None

    def contribution(self, local: Local) -> tuple[np.ndarray, float]:
        """A site's vector and its weight."""
        return np.multiply(local.change, local.share, out=local.change), local.share

    def step(self, change: np.ndarray, state: State) -> np.ndarray:
        """What to add to the model, given that quotient. Updates `state` in place.

        It is called on a block of the model at a time, so it must treat each value alone.
        """
        return change
