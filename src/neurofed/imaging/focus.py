"""Finding the tumour with no outline: the brightest large region of the brain on FLAIR."""

import numpy as np
from scipy import ndimage

from .grids import depth_mm, largest_part
from .nifti import Volume

# A tumour is at least this much brighter than the brain around it, as a share of that brightness.
LEAST_CONTRAST = 0.2
# The region ends where its contrast has fallen to this share of its peak.
_EDGE_SHARE = 0.35
_EDGE_BLUR_MM, _PEAK_BLUR_MM = 2.5, 5.0
# Scalp and meninges are bright too, and a brain mask lets a little of them in.
_RIM_MM, _PEAK_DEPTH_MM = 3.0, 6.0
# The coil's uneven gain is fitted to tissue within this share of the median.
_NORMAL_SHARE = 0.2
_FITTED_VOXELS = 20_000


def find_focus(flair: np.ndarray, brain: Volume) -> np.ndarray | None:
    """`flair` lies on the brain mask's grid. None if nothing is bright enough."""
    depth = depth_mm(brain)
    inner = depth > _RIM_MM
    if not (inner.any() and (usual := np.median(flair[inner])) > 0):
        return None
    contrast = np.zeros(flair.shape, np.float32)
    contrast[inner] = _levelled(flair[inner] / usual, np.argwhere(inner) / flair.shape) - 1

    def blurred(values: np.ndarray, millimetres: float) -> np.ndarray:
        total, weight = (
            ndimage.gaussian_filter(each, millimetres / brain.spacing, output=np.float32)
            for each in (values, inner.astype(np.float32))
        )
        return np.divide(total, weight, out=np.zeros_like(total), where=inner)

    glow = blurred(contrast.clip(0), _PEAK_BLUR_MM) * (depth > _PEAK_DEPTH_MM)
    if glow.max() < LEAST_CONTRAST:
        return None
    bright = blurred(contrast, _EDGE_BLUR_MM) > _EDGE_SHARE * glow.max()
    # The power makes a small bright tumour outweigh a long ribbon of cortex.
    return largest_part(bright, glow**4) if bright.any() else None


def _levelled(relative: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Divide out a bias field that is quadratic along each axis."""
    terms = np.column_stack([np.ones(len(places)), places, places**2])
    normal = np.flatnonzero(abs(relative - 1) < _NORMAL_SHARE)
    if not len(normal):
        return relative
    fitted = normal[:: max(1, len(normal) // _FITTED_VOXELS)]
    return relative / (terms @ np.linalg.lstsq(terms[fitted], relative[fitted])[0]).clip(0.5)
