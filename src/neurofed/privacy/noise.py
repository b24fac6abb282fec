"""Noise for differential privacy. It comes from the operating system, and never from a seed."""

import math
import os

import numpy as np
from scipy.special import ndtri

_BITS = 52


def gaussian(shape: tuple[int, ...]) -> np.ndarray:
    return gaussian_from(os.urandom(8 * math.prod(shape))).reshape(shape)


def gaussian_from(uniform: bytes) -> np.ndarray:
    """A standard normal value for every eight bytes."""
    drawn = np.frombuffer(uniform, "<u8") >> np.uint64(64 - _BITS)
    return ndtri((drawn + 0.5) / 2**_BITS)
