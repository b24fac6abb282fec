"""Whether a file is what its name says: a scan of a head, or the mask of its brain."""

from pathlib import Path

import numpy as np

from ..errors import NeurofedError
from .grids import depth_mm, grid_of
from .head import Head
from .nifti import Volume, read_volume

# BraTS outlines hold the numbers 0 to 4.
HIGHEST_LABEL = 4
# What lies this deep in a head, and this near its crown, is brain.
CORE_DEPTH_MM, CORE_BELOW_CROWN_MM = 25.0, 100.0
LEAST_OF_CORE = 0.8
LEAST_IN_HEAD = 0.65
SCALP_MM, MOST_OF_SCALP = 5.0, 0.5


def read_scan(path: Path) -> Volume:
    scan = read_volume(path).canonical()
    values = scan.values
    if 0 < values.max() <= HIGHEST_LABEL and values.min() == 0 and not (values % 1).any():
        raise NeurofedError(
            f"{path}: it holds only a few whole numbers, so it is a mask, not a scan"
        )
    return scan


def why_no_brain_mask(mask: Volume, head: Head, stripped: bool) -> str:
    """`head` is that of a canonical scan, in the mask's world."""
    inside, grid = head.inside, grid_of(head.coarse)
    drawn, depth = grid.sample_mask(mask).values, depth_mm(Volume(inside, grid.affine))
    crown = np.flatnonzero(inside.any(axis=(0, 1)))[-1]
    depth[..., : max(0, crown - int(CORE_BELOW_CROWN_MM / head.coarse.spacing[2]))] = 0
    core, scalp = depth > CORE_DEPTH_MM, (depth > 0) & (depth <= SCALP_MM)
    if not drawn.any():
        return "it is empty, or lies outside this scan"
    if (share := inside[drawn].mean()) < LEAST_IN_HEAD:
        return f"{1 - share:.0%} of it lies off the head"
    if core.any() and (share := drawn[core].mean()) < LEAST_OF_CORE:
        return f"it leaves out {1 - share:.0%} of the middle of the brain"
    if not stripped and scalp.any() and drawn[scalp].mean() > MOST_OF_SCALP:
        return "it takes in the scalp"
    return ""
