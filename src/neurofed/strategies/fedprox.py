"""FedProx (Li et al. 2020): FedAvg, with mu/2 |w_k - w|^2 added to each site's loss."""

from pydantic import NonNegativeFloat

from .fedavg import FedAvg


class FedProx(FedAvg):
    """FedAvg, with each site held near the round's model."""

    mu: NonNegativeFloat = 0.01

    @property
    def proximal(self) -> float:
        return self.mu
