"""Grids of voxels: moving a volume from one to another, and measuring masks on them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage

from .nifti import Volume

# Grids count as parallel if they drift apart by less than this many voxels over their extent.
PARALLEL_VOXELS = 1e-3
SAME_GRID_MM = 0.01


def coarsen(volume: Volume, spacing: np.ndarray | float) -> Volume:
    """Average whole blocks of voxels, to come as near to `spacing` as is possible from below."""
    values, affine = volume.values, volume.affine.copy()
    # The allowance keeps rounding in a header from changing the block size.
    factors = np.clip((spacing / volume.spacing + 0.01).astype(int), 1, values.shape)
    # The axis with the longest stride goes first: its sums run along contiguous memory.
    for axis in np.argsort([-abs(stride) for stride in values.strides], kind="stable"):
        if (factor := int(factors[axis])) > 1:
            moved = np.moveaxis(values, axis, 0)
            end = len(moved) // factor * factor
            total = moved[0:end:factor].astype(np.float32)
            for start in range(1, factor):
                total += moved[start:end:factor]
            values = np.moveaxis(total, 0, axis)
            affine[:3, 3] += affine[:3, axis] * (factor - 1) / 2
            affine[:3, axis] *= factor
    # One division and one memory order keep the rounding the same, whatever the scan's plane.
    return Volume(np.divide(values, factors.prod(), dtype=np.float32, order="C"), affine)


def resample(volume: Volume, affine: np.ndarray, shape: tuple[int, ...], fill: float) -> np.ndarray:
    """Linear interpolation onto another grid."""
    mapping = np.linalg.inv(volume.affine) @ affine
    steps = mapping.diagonal()[:3]
    if (abs(mapping[:3, :3] - np.diag(steps)) @ shape).max() > PARALLEL_VOXELS:
        return ndimage.affine_transform(
            volume.values, mapping, 0, shape, np.float32, order=1, mode="grid-constant", cval=fill
        )
    # Parallel grids are interpolated an axis at a time, which is many times faster.
    values = volume.values - np.float32(fill)
    for step, start, side in zip(steps, mapping[:3, 3], shape, strict=True):
        apart = np.arange(len(values))[:, None] - (start + step * np.arange(side))
        values = np.tensordot(values, np.maximum(1 - abs(apart), 0).astype(np.float32), (0, 0))
    return values.astype(np.float32, copy=False) + np.float32(fill)


@dataclass(frozen=True)
class Grid:
    """Where voxels lie: `affine` takes their indices to world coordinates."""

    affine: np.ndarray
    shape: tuple[int, ...]

    @classmethod
    def along(
        cls, scan: Volume, centre: np.ndarray, extent: np.ndarray, shape: Sequence[int] | np.ndarray
    ) -> "Grid":
        """A box of `extent` millimetres, parallel to a scan so that its slices are not cut."""
        steps = scan.affine[:3, :3] / scan.spacing * extent / shape
        return cls(from_matvec(steps, centre - steps @ (np.array(shape) - 1) / 2), tuple(shape))

    def sample(self, volume: Volume, fill: float = 0) -> Volume:
        return Volume(resample(volume, self.affine, self.shape, fill), self.affine)

    def shares(self, mask: Volume) -> np.ndarray:
        """How far each voxel lies in a mask, from 0 to 1."""
        return self.sample(Volume((mask.values > 0).astype(np.float32), mask.affine)).values

    def sample_mask(self, mask: Volume) -> Volume:
        return Volume(self.shares(mask) >= 0.5, self.affine)

    def matches(self, other: "Grid") -> bool:
        return self.shape == other.shape and abs(self.affine - other.affine).max() <= SAME_GRID_MM


def grid_of(volume: Volume) -> Grid:
    return Grid(volume.affine, volume.values.shape)


def box_around(mask: Volume, scan: Volume) -> tuple[np.ndarray, np.ndarray]:
    """The centre and the extent of the smallest box around a mask that is parallel to a scan."""
    axes = from_matvec(scan.affine[:3, :3] / scan.spacing)
    to_axes = np.linalg.inv(axes) @ mask.affine
    points = apply_affine(to_axes, np.argwhere(mask.values ^ ndimage.binary_erosion(mask.values)))
    low, high = points.min(axis=0), points.max(axis=0)
    return apply_affine(axes, (low + high) / 2), high - low + abs(to_axes[:3, :3]).sum(axis=1)


def millilitres(mask: Volume) -> float:
    return float(np.count_nonzero(mask.values) * abs(np.linalg.det(mask.affine)) / 1000)


def depth_mm(mask: Volume) -> np.ndarray:
    """How far each voxel is inside a mask. The edge of the grid counts as outside."""
    return ndimage.distance_transform_edt(np.pad(mask.values, 1), mask.spacing)[1:-1, 1:-1, 1:-1]


def largest_part(mask: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The connected part with the most voxels, or the most weight, with its holes filled."""
    parts, count = ndimage.label(mask)
    if not count:
        return mask
    sizes = np.bincount(parts[mask], None if weights is None else weights[mask])
    return ndimage.binary_fill_holes(parts == 1 + sizes[1:].argmax())
