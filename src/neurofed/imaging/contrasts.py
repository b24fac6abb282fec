"""Whether a prepared case's sequences have the tissue contrasts that their names promise.

Each test compares two sequences of one head, so a scanner's own look cancels out.
"""

import numpy as np
from scipy import ndimage

from .grids import depth_mm
from .nifti import Volume
from .prepared import PreparedCase

# Depths below the brain's surface.
_CORTEX_MM, _WHITE_MATTER_MM = (4, 9), (14, 30)
# Fine detail, as a share of the range of brightness: CT has less, and noise has more.
_DETAIL = 0.01, 0.13
_WHITE_MATTER_MARGIN = 0.03
_BRIGHT_FLUID = 1.7
_ENHANCED, _UNENHANCED, _FEW_VOXELS, _ENHANCED_RATIO = 1.15, 1.05, 20, 4


def why_mislabelled(case: PreparedCase) -> str:
    """Nothing can be said without a brain mask."""
    if case.brain is None:
        return ""
    depth = depth_mm(Volume(case.brain > 0, case.affine))
    inner = depth > _CORTEX_MM[0]
    cortex, deep = ((low < depth) & (depth < high) for low, high in (_CORTEX_MM, _WHITE_MATTER_MM))
    if not (cortex.any() and deep.any()):
        return ""
    scans = {
        name: values.astype(np.float32) / usual
        for name, values in case.volumes.items()
        if (usual := float(np.median(values[inner])))
    }
    if scans and not any(_has_detail(scan, inner) for scan in scans.values()):
        return "its scans lack the detail of a brain in MRI"
    for name, scan in scans.items():
        if name != "T2w" and "T2w" in scans and _has_bright_fluid(scan, scans["T2w"], deep):
            return f"its T2w and {name} seem to be swapped"
        if (
            name.startswith("T1")
            and "FLAIR" in scans
            and _looks_like_flair(scan, scans["FLAIR"], cortex, deep, inner)
        ):
            return f"its FLAIR and {name} seem to be swapped"
    if {"T1w", "T1wCE"} <= scans.keys() and _enhances(scans["T1w"], scans["T1wCE"], inner):
        return "its T1w and T1wCE seem to be swapped"
    return ""


def _has_detail(scan: np.ndarray, inner: np.ndarray) -> bool:
    detail = np.median(abs(scan - ndimage.gaussian_filter(scan, (2, 2, 0)))[inner])
    span = np.ptp(np.percentile(scan[inner], (5, 95)))
    return bool(_DETAIL[0] * span < detail < _DETAIL[1] * span)


def _has_bright_fluid(scan: np.ndarray, other: np.ndarray, deep: np.ndarray) -> bool:
    """Only T2w is bright where another sequence is darkest: in the ventricles."""
    darkest = other[deep] <= np.percentile(other[deep], 1)
    return bool(np.median(scan[deep][darkest]) > _BRIGHT_FLUID)


def _looks_like_flair(
    scan: np.ndarray, other: np.ndarray, cortex: np.ndarray, deep: np.ndarray, inner: np.ndarray
) -> bool:
    """Beside a T1, FLAIR has darker white matter, and a brighter tumour."""
    white = [np.median(each[deep]) / max(np.median(each[cortex]), 1e-3) for each in (scan, other)]
    peak = [np.percentile(each[inner], 98) for each in (scan, other)]
    return bool(white[0] < white[1] - _WHITE_MATTER_MARGIN and peak[0] > peak[1])


def _enhances(scan: np.ndarray, other: np.ndarray, inner: np.ndarray) -> bool:
    """Whether far more voxels are bright only in `scan` than only in `other`."""
    one, two = (each / np.percentile(each[inner], 85) for each in (scan, other))

    def bright_only(here: np.ndarray, there: np.ndarray) -> int:
        dull = ndimage.maximum_filter(there, (3, 3, 1)) < _UNENHANCED
        return _FEW_VOXELS + int(np.sum(inner & dull & (here > _ENHANCED)))

    return bool(bright_only(one, two) > _ENHANCED_RATIO * bright_only(two, one))
