"""A case as a model sees it, or the reason why no model can."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..errors import NeurofedError
from .nifti import Volume, read_volume

NO_BRAIN = "no brain was found"


@dataclass(frozen=True)
class PreparedCase:
    """A case's sequences on the model's grid, and what went wrong on the way."""

    # By sequence, without those that are missing or blank. Axes run right, front and up.
    volumes: dict[str, np.ndarray]
    affine: np.ndarray
    # Why each sequence that was passed over could not be read.
    unreadable: dict[str, str] = field(default_factory=dict)
    # The rest is filled in only where the plan's focus is the tumour.
    brain: np.ndarray | None = None
    focus: np.ndarray | None = None
    # Why each sequence that could be read is left out.
    rejected: dict[str, str] = field(default_factory=dict)
    # Why the case cannot be scored, with the remedy. Its volumes are then only to be looked at.
    unusable: str = ""
    # A hash of the scans' voxels, which nobody can know without having the scans.
    fingerprint: str = ""


class CaseFaults(NeurofedError):
    """Everything that keeps one case from being prepared."""

    def __init__(self, faults: list[str]) -> None:
        super().__init__("; ".join(faults))
        self.faults = faults


def read_mask(path: Path) -> Volume:
    try:
        drawn = read_volume(path)
    except NeurofedError as fault:
        raise CaseFaults([fault.message]) from None
    return Volume((drawn.values > 0).astype(np.float32), drawn.affine)
