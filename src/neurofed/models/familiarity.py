"""How far inputs lie from a model's training data, in the units of its closed-form head."""

from dataclasses import dataclass

import numpy as np

FEWEST_IN_A_BATCH = 10
# The mean squared distance of a batch's centre, beyond what its size alone would give.
FARTHEST_BATCH = 0.3
FAR_BATCH = (
    "Taken together, these scans are unlike those that the model was trained on, as from another "
    "scanner or protocol. Its figures may not hold: test it with `neurofed evaluate`."
)
UNCHECKED = "This model does not record what its data looked like, so unfamiliar inputs may pass."


def distance(standardised: np.ndarray) -> float:
    """About 1 for the training data."""
    return float(np.mean(np.square(standardised)))


@dataclass
class Batch:
    """The running centre of standardised features."""

    total: np.ndarray | float = 0.0
    inputs: int = 0

    def add(self, standardised: np.ndarray) -> None:
        self.total, self.inputs = self.total + standardised, self.inputs + 1

    def lies_far(self, patients: int) -> bool:
        if not self.inputs or patients < FEWEST_IN_A_BATCH:
            return False
        return distance(np.asarray(self.total) / self.inputs) - 1 / patients > FARTHEST_BATCH
