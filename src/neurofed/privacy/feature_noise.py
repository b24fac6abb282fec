"""Noise that a site adds to each patient's features before anything is computed from them.

It is drawn from a hash of the site's whole cohort. So it is secret from whoever lacks any of those
scans, a repeated run cannot average it away, and one patient more or fewer changes all of it.
This is not differential privacy: docs/privacy.md says what it withstands.
"""

import hashlib
import math
from collections.abc import Iterable

import numpy as np

from .noise import gaussian_from

# The plan gives the deviation for a cohort of this size.
USUAL_PATIENTS = 100
_LEAST_SHARE, _MOST_SHARE = 0.4, 1.5


def deviation_for(usual: float, patients: int) -> float:
    """More patients hide each other better. Summed products shed noise as its fourth power."""
    share = (USUAL_PATIENTS / max(1, patients)) ** 0.25
    return usual * min(max(share, _LEAST_SHARE), _MOST_SHARE)


def wide_deviation(usual: float, cases: int) -> float:
    """For thousands of features, which more noise would swamp. A sum has the same at any size."""
    return usual * min(math.sqrt(USUAL_PATIENTS / max(1, cases)), _MOST_SHARE)


def cohort_key(patients: Iterable[str]) -> bytes:
    """Each string holds a hash of one patient's voxels, and all else that is known of them."""
    return hashlib.sha256("\n".join(sorted(patients)).encode()).digest()


def patient_noise(key: bytes, name: str, shape: tuple[int, ...]) -> np.ndarray:
    stream = hashlib.shake_256(key + name.encode(errors="surrogateescape"))
    return gaussian_from(stream.digest(8 * math.prod(shape))).reshape(shape)
