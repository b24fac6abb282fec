"""Finding the head in a volume, and telling whether its skull has been removed."""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from .grids import coarsen
from .nifti import Volume

COARSE_MM = 3.0
# Tissue is what differs from the background by this share of the bright end.
TISSUE_SHARE = 0.15
# A skull-stripped scan has nothing but background beyond this distance from its tissue.
MARGIN_MM = 8.0
MOST_SIGNAL_OUTSIDE = 0.2
LARGEST_BRAIN_LITRES = 2.2
# Bone is dark in every sequence, and lies this deep under the skin.
SKULL_DEPTH_MM = (4.0, 14.0)
DARK_SHARE = 0.4
MOST_DARK_IN_SHELL = 0.25
# The brain lies within this distance of the crown, however much neck was scanned.
CROWN_TO_BASE_MM = 160.0


@dataclass(frozen=True)
class Head:
    """Where a scan shows tissue rather than air."""

    coarse: Volume
    background: float
    # On the coarse grid, with holes filled.
    inside: np.ndarray

    def bounds(self) -> np.ndarray:
        """The lowest and the highest world coordinate on each axis."""
        points = apply_affine(self.coarse.affine, np.argwhere(self.inside))
        half_voxel = abs(self.coarse.affine[:3, :3]).sum(axis=1) / 2
        return np.stack([points.min(axis=0) - half_voxel, points.max(axis=0) + half_voxel])

    def cranium(self) -> Volume:
        """The mask of a canonical scan's head, without its neck."""
        upper = self.inside.copy()
        crown = np.flatnonzero(upper.any(axis=(0, 1)))[-1]
        upper[..., : max(0, crown - int(CROWN_TO_BASE_MM / self.coarse.spacing[2]))] = False
        return Volume(upper, self.coarse.affine)

    def is_skull_stripped(self) -> bool:
        """False on any sign of a whole head: noise in the air, its size, or a layer of bone."""
        spacing, signal = self.coarse.spacing, abs(self.coarse.values - self.background)
        air = ndimage.distance_transform_edt(~self.inside, spacing) > MARGIN_MM
        if np.count_nonzero(signal[air]) > MOST_SIGNAL_OUTSIDE * self.inside.sum():
            return False
        if self.inside.sum() * spacing.prod() > LARGEST_BRAIN_LITRES * 1e6:
            return False
        depth = ndimage.distance_transform_edt(self.inside, spacing)
        shell = (depth > SKULL_DEPTH_MM[0]) & (depth <= SKULL_DEPTH_MM[1])
        core = depth > SKULL_DEPTH_MM[1]
        if not (shell.any() and core.any()):
            return True
        # Measured from the darkest tissue where that is below the background, as after z-scoring.
        level = self.coarse.values - min(
            self.background, np.percentile(self.coarse.values[self.inside], 1)
        )
        return bool(
            np.mean(level[shell] < DARK_SHARE * np.median(level[core])) < MOST_DARK_IN_SHELL
        )


def find_head(volume: Volume) -> Head | None:
    """None if the volume is blank."""
    coarse = coarsen(volume, COARSE_MM)
    values = coarse.values
    corners = values[np.ix_(*([0, -1],) * 3)]
    background = float(np.percentile(corners, 50, method="lower"))
    signal = abs(values - background)
    if not signal.any():
        return None
    parts, _ = ndimage.label(signal > TISSUE_SHARE * np.percentile(signal[signal > 0], 99))
    sizes = np.bincount(parts.ravel())
    sizes[0] = 0
    # Scalp and brain can be separate parts. Specks of noise are far smaller than either.
    inside = (sizes >= sizes.max() / 20)[parts]
    for axis in range(3):
        # Slice by slice, because a head is open at the neck and a slab at both ends.
        within_slices = ndimage.generate_binary_structure(3, 1)
        np.moveaxis(within_slices, axis, 0)[[0, 2]] = False
        inside = ndimage.binary_fill_holes(inside, within_slices)
    return Head(coarse, background, inside)
