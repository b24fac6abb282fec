"""Rigid registration of a case's sequences to one of them, by Mattes mutual information."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import SimpleITK as sitk
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage

from .grids import coarsen, depth_mm, grid_of
from .head import Head
from .nifti import Volume

# Below this, two scans do not show the same anatomy in the same place. See `_agreement`.
LEAST_AGREEMENT = 0.25
# Above this, no other start is tried.
_SURE_AGREEMENT = 0.35


class _Level(NamedTuple):
    blur_mm: float
    first_step_mm: float
    last_step_mm: float
    # Drawn over the whole scan. About a third fall inside the head.
    points: int


_LEVELS = (_Level(4, 4, 0.2, 9000), _Level(2, 1, 0.05, 18000), _Level(0.8, 0.5, 0.03, 48000))
_FINEST_MM = 2.0
_BRIGHTEST_PERCENTILE = 99.8
_BINS = 32
_MOST_STEPS = 100
_STEP_DECAY = 0.6
# A turn is measured by how far it moves a point at this radius.
_RADIUS_MM = 60.0
# Nodding is the largest movement that a head coil allows.
_NOD_RADIANS = 0.35
# Every head has a scalp and a skull, so only edges deeper than this show a true match.
_CORE_DEPTH_MM = 18.0


class Alignment(NamedTuple):
    """A rigid transform, and how well the scans' edges agree under it."""

    # From the moved scan's world coordinates to the reference's.
    transform: np.ndarray
    agreement: float


class Reference:
    """The scan that the others are aligned to."""

    def __init__(self, scan: Volume, head: Head) -> None:
        self._pyramid = _pyramid(scan)
        cranium = head.cranium()
        self._centre = _centroid(cranium)
        grown = ndimage.binary_dilation(cranium.values).astype(np.uint8)
        self._mask = _as_itk(Volume(grown, cranium.affine))
        core = Volume(depth_mm(cranium) > _CORE_DEPTH_MM, cranium.affine)
        self._core = grid_of(self._pyramid[-1]).sample_mask(core).values

    def register(self, scan: Volume, head: Head) -> Alignment:
        """The first alignment that is surely right, or else the best that was found."""
        pyramid, best = _pyramid(scan), Alignment(np.eye(4), 0.0)
        for start in self._starts(head):
            # ITK raises this when the scans hardly overlap.
            with suppress(RuntimeError):
                transform = self._optimise(pyramid, start)
                moved = Volume(pyramid[-1].values, transform @ pyramid[-1].affine)
                if (agreement := self._agreement(moved)) > best.agreement:
                    best = Alignment(transform, agreement)
            if best.agreement >= _SURE_AGREEMENT:
                break
        return best

    def _starts(self, head: Head) -> Iterator[Any]:
        apart = _centroid(head.cranium()) - self._centre
        for nod, shift in ((0, apart), (0, 0 * apart), (1, apart), (-1, apart)):
            centre = self._centre.tolist()
            yield sitk.Euler3DTransform(centre, nod * _NOD_RADIANS, 0, 0, shift.tolist())

    def _optimise(self, pyramid: list[Volume], transform: Any) -> np.ndarray:
        for level, fixed, moving in zip(_LEVELS, self._pyramid, pyramid, strict=True):
            method = sitk.ImageRegistrationMethod()
            # Sums over several threads would not repeat exactly.
            method.SetNumberOfThreads(1)
            method.SetNumberOfWorkUnits(1)
            method.SetMetricAsMattesMutualInformation(_BINS)
            method.SetMetricFixedMask(self._mask)
            method.SetMetricSamplingStrategy(method.RANDOM)
            method.SetMetricSamplingPercentage(min(1, level.points / fixed.values.size), seed=1)
            method.SetMetricUseFixedImageGradientFilter(False)
            method.SetMetricUseMovingImageGradientFilter(False)
            method.SetInterpolator(sitk.sitkLinear)
            method.SetSmoothingSigmasPerLevel([0])
            method.SetOptimizerAsRegularStepGradientDescent(
                level.first_step_mm, level.last_step_mm, _MOST_STEPS, _STEP_DECAY, 1e-12
            )
            method.SetOptimizerScales([_RADIUS_MM**2] * 3 + [1] * 3)
            method.SetInitialTransform(transform, inPlace=True)
            method.Execute(_as_itk(fixed), _as_itk(moving))
        turn = np.reshape(transform.GetMatrix(), (3, 3))
        return np.linalg.inv(from_matvec(turn, transform.TransformPoint((0, 0, 0))))

    def _agreement(self, moved: Volume) -> float:
        """How far the two scans' edges run parallel: 1 if all do, and 0 if as often as by chance.

        It is not what the search maximises, and it is blind to each sequence's contrast.
        """
        fixed = self._pyramid[-1]
        if min(fixed.values.shape) < 2:
            return 0.0
        one, other = (
            np.array(np.gradient(values, *fixed.spacing))[:, self._core].astype(np.float64)
            for values in (fixed.values, grid_of(fixed).sample(moved).values)
        )
        strength = np.linalg.norm(one, axis=0) * np.linalg.norm(other, axis=0)
        if not (edges := strength > 0).any():
            return 0.0
        parallel = np.sum((one * other).sum(axis=0)[edges] ** 2 / strength[edges]) / strength.sum()
        chance = np.trace(one @ one.T @ (other @ other.T)) / (np.sum(one**2) * np.sum(other**2))
        return float((parallel - chance) / max(1 - chance, 1e-6))


def _pyramid(scan: Volume) -> list[Volume]:
    fine = coarsen(scan, _FINEST_MM)
    np.minimum(fine.values, np.percentile(fine.values, _BRIGHTEST_PERCENTILE), out=fine.values)
    levels = []
    for level in _LEVELS:
        own = coarsen(fine, level.blur_mm)
        blurred = ndimage.gaussian_filter(own.values, level.blur_mm / own.spacing, truncate=2.5)
        levels.append(Volume(blurred, own.affine))
    return levels


def _centroid(mask: Volume) -> np.ndarray:
    return apply_affine(mask.affine, np.argwhere(mask.values).mean(axis=0))


def _as_itk(volume: Volume) -> Any:
    """ITK calls its world LPS and ours is RAS, which matters to nothing that stays in memory."""
    image = sitk.GetImageFromArray(volume.values.T)
    image.SetSpacing(volume.spacing.tolist())
    image.SetOrigin(volume.affine[:3, 3].tolist())
    image.SetDirection((volume.affine[:3, :3] / volume.spacing).ravel().tolist())
    return image
