"""Whether one T1 scan shows a contrast agent that another of the same head lacks.

An agent makes vessels, the choroid plexus and many tumours far brighter than white matter. Without
one, hardly anything in the brain is.
"""

from pathlib import Path

import numpy as np
from scipy import ndimage

from .anatomy import aligned_pair
from .grids import Grid, box_around, depth_mm, millilitres
from .nifti import Volume

# Brightness, where white matter has 1: of what has enhanced, and the most that it had before.
ENHANCED, UNENHANCED = 1.35, 1.1

_RIM_MM = 3.0
_NOISE_BLUR_MM, _GAIN_WINDOW_MM = 0.7, 70.0
# Allows for what registration leaves, and for slices that are cut elsewhere.
_TOLERANCE_MM = 2.0
_WHITE_MATTER_PERCENTILE = 85
_NORMAL_SHARE = 0.3


def measure_enhancement(first: Path, second: Path) -> tuple[float, float]:
    """Millilitres of the brain that are bright only in the second scan, and only in the first.

    Both are 0 if the scans cannot be aligned, or show no brain.
    """
    if not (pair := aligned_pair(first, second)):
        return 0, 0
    *scans, brain = pair
    centre, extent = box_around(brain, scans[0])
    shape = np.ceil(extent / scans[0].spacing).astype(int)
    # Whole voxels of the first scan, which interpolation would blur.
    grid = Grid.along(scans[0], centre, shape * scans[0].spacing, shape)
    offset = np.linalg.solve(scans[0].affine, grid.affine[:, 3])
    grid.affine[:, 3] = scans[0].affine @ offset.round()
    sampled = [grid.sample(scan) for scan in scans]
    inside = depth_mm(grid.sample_mask(brain)) > _RIM_MM
    if not (inside := inside & (sampled[0].values > 0) & (sampled[1].values > 0)).any():
        return 0, 0
    one, other = (_relative_to_white_matter(scan, inside) for scan in sampled)
    nearby = 1 + 2 * np.rint(_TOLERANCE_MM / sampled[0].spacing).astype(int)

    def bright_only_in(values: np.ndarray, compared: np.ndarray) -> float:
        dull = ndimage.maximum_filter(compared, nearby) < UNENHANCED
        return millilitres(Volume(inside & dull & (values > ENHANCED), grid.affine))

    return bright_only_in(other, one), bright_only_in(one, other)


def _relative_to_white_matter(scan: Volume, inside: np.ndarray) -> np.ndarray:
    values = scan.values / np.median(scan.values[inside])
    normal = (inside & (abs(values - 1) < _NORMAL_SHARE)).astype(np.float32)
    # The coil's uneven gain is a wide average over normal tissue.
    width = 1 + 2 * np.rint(_GAIN_WINDOW_MM / 2 / scan.spacing).astype(int)
    total, weight = (ndimage.uniform_filter(v, width) + 1e-3 for v in (values * normal, normal))
    values = ndimage.gaussian_filter(values * weight / total, _NOISE_BLUR_MM / scan.spacing)
    return values / np.percentile(values[inside], _WHITE_MATTER_PERCENTILE)
