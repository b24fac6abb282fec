"""Slices of a canonical volume, turned as radiologists view them."""

import numpy as np

# In the order of the axes that they cut across.
PLANES = ("sagittal", "coronal", "axial")


def as_viewed(values: np.ndarray, axis: int, index: int) -> np.ndarray:
    """The patient's right, or the face, is on the left. The face, or the crown, is at the top."""
    return np.moveaxis(values, axis, 0)[index].T[::-1, ::-1]
