"""The voxel grid of a stack of slices, from their positions and orientation alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_low

import numpy as np

from ..errors import NeurofedError
from .headers import Frame

# Positions are rounded by scanners and anonymisers. Within both bounds, a grid counts as even.
EVEN_MM = 0.1
EVEN_STEPS = 0.1
# Slices that slide sideways by less than this, or by less than EVEN_MM, are not tilted.
UPRIGHT_PIXELS = 0.25
# A gap is too large to fill when it passes both bounds.
LARGEST_GAP_STEPS = 2.5
LARGEST_GAP_MM = 5.0
PERPENDICULAR_COSINE = 0.01

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


@dataclass(frozen=True)
class Grid:
    """The voxel grid that a series' slices lie on."""

    # Columns, rows, slices.
    shape: tuple[int, int, int]
    affine: np.ndarray
    # Where each slice's first pixel truly lies, in voxels of this grid; None if on the grid.
    places: np.ndarray | None
    notes: list[str]

    @property
    def step(self) -> float:
        return float(np.linalg.norm(self.affine[:3, 2]))


def fit_grid(frames: Sequence[Frame], columns: int, rows: int) -> Grid:
    """`frames` are parallel, and sorted along their normal."""
    directions = np.reshape(frames[0].orientation or [], (2, 3))
    if not np.allclose(directions @ directions.T, np.eye(2), atol=PERPENDICULAR_COSINE):
        raise NeurofedError("its ImageOrientationPatient is not two perpendicular unit vectors")
    axes = np.vstack([directions, np.cross(*directions)])
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    # PixelSpacing gives the distance between rows first.
    pixel = np.array(frames[0].spacing)[::-1]
    positions = np.array([frame.position for frame in frames])
    local = np.linalg.solve(axes.T, (positions - positions[0]).T).T
    sideways, depths = local[:, :2], local[:, 2]

    count, notes = len(frames), []
    step = depths[-1] / (count - 1)
    if abs(depths - step * np.arange(count)).max() > min(EVEN_MM, EVEN_STEPS * step):
        gaps = np.diff(depths)
        usual = median_low(gaps)
        if gaps.max() > max(LARGEST_GAP_STEPS * usual, LARGEST_GAP_MM + EVEN_MM):
            raise NeurofedError(
                f"slices are missing: there is a gap of {gaps.max():.4g} mm, where the step is "
                f"{usual:.4g} mm"
            )
        count = round(depths[-1] / usual) + 1
        step = depths[-1] / (count - 1)
        notes.append(
            f"resampled from uneven steps of {gaps.min():.4g} to {gaps.max():.4g} mm, as when a "
            f"slice is missing, to {step:.4g} mm"
        )
    if (abs(sideways) > np.maximum(EVEN_MM, UPRIGHT_PIXELS * pixel)).any():
        tilt = math.degrees(math.atan2(np.linalg.norm(sideways, axis=1).max(), depths[-1]))
        notes.append(f"resampled to undo a tilt of {tilt:.1f} degrees")
    elif notes:
        sideways[:] = 0

    affine = np.eye(4)
    if not notes:
        affine[:3, :2] = axes[:2].T * pixel
        affine[:3, 2:] = np.transpose([(positions[-1] - positions[0]) / (count - 1), positions[0]])
        return Grid((columns, rows, count), LPS_TO_RAS @ affine, None, notes)
    size = np.append(pixel, step)
    # Rounded, so that arithmetic noise neither adds a row nor blurs a slice that is in place.
    places = np.round(local / size, 4)
    corner = np.floor(places.min(axis=0))
    places -= corner
    affine[:3, :3] = axes.T * size
    affine[:3, 3] = positions[0] + affine[:3, :3] @ corner
    wider, taller = map(math.ceil, places.max(axis=0)[:2])
    return Grid((columns + wider, rows + taller, count), LPS_TO_RAS @ affine, places, notes)
