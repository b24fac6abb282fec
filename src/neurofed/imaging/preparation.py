"""The one path from a case's NIfTI volumes to a model's input."""

from collections.abc import Mapping
from itertools import product
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine

from ..errors import NeurofedError
from ..settings.data import VolumeSettings
from .claims import read_scan, why_no_brain_mask
from .grids import coarsen, resample
from .head import COARSE_MM, Head, find_head
from .nifti import Volume
from .prepared import CaseFaults, PreparedCase, read_mask
from .sequences import BRAIN_MASK, SEQUENCES

# Raise when a change here alters any voxel, so that cached volumes are not reused.
PREPARATION_VERSION = 3
# Sets how finely a scan must be kept before it is interpolated.
USUAL_HEAD_MM = 180.0
ROBUST_PERCENTILES = (0.5, 99.5)
# Sequences whose heads lie further apart than this are not in one frame of reference.
FURTHEST_APART_MM = 40.0


def prepare_case(
    files: Mapping[str, Path], settings: VolumeSettings, *, pass_over_unreadable: bool = False
) -> PreparedCase:
    """`files` has the case's sequences by name, and any masks that came with them."""
    if settings.finds_tumour:
        # SimpleITK is slow to import, and only this needs it.
        from .anatomy import prepare_anatomy

        return prepare_anatomy(files, settings.volume_size, pass_over_unreadable)
    size = np.array(settings.volume_size)
    scans: dict[str, tuple[Volume, Head]] = {}
    faults: list[str] = []
    unreadable = {}
    spacing = USUAL_HEAD_MM / size
    mask = read_mask(files[BRAIN_MASK]) if settings.skull_stripped and BRAIN_MASK in files else None
    for sequence in (name for name in SEQUENCES if name in files):
        try:
            # Made coarser at once, so that only one full volume is ever in memory, but kept fine
            # enough to tell a skull by.
            volume = coarsen(read_scan(files[sequence]), spacing.clip(0, COARSE_MM))
        except NeurofedError as fault:
            unreadable[sequence] = fault.message
            continue
        try:
            if scan := _with_head(volume, mask, settings, files[sequence], not (scans or faults)):
                scans[sequence] = coarsen(scan[0], spacing), scan[1]
        except NeurofedError as fault:
            faults.append(fault.message)
    if faults or (unreadable and not pass_over_unreadable):
        raise CaseFaults([*unreadable.values(), *faults])
    if not scans:
        return PreparedCase({}, np.eye(4), unreadable)

    boxes = np.stack([head.bounds() for _, head in scans.values()])
    # Both ends must have moved: one scan may simply reach further, as into the neck.
    if (apart := (boxes[:, None] - boxes).min(axis=2).max()) > FURTHEST_APART_MM:
        raise CaseFaults(
            [f"its sequences lie {apart:.0f} mm apart. Register them, or use those of one study"]
        )
    if not settings.crop_to_head:
        boxes = np.stack([_field_of_view(volume) for volume, _ in scans.values()])
    low, high = boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)
    affine = np.diag([*(high - low) / size, 1])
    affine[:3, 3] = low + affine.diagonal()[:3] / 2
    volumes = {
        sequence: _scale(
            resample(volume, affine, settings.volume_size, head.background), head, settings
        )
        for sequence, (volume, head) in scans.items()
    }
    return PreparedCase(volumes, affine, unreadable)


def _with_head(
    volume: Volume, mask: Volume | None, settings: VolumeSettings, path: Path, first: bool
) -> tuple[Volume, Head] | None:
    head = find_head(volume)
    if head and mask:
        # The mask was drawn on one sequence, and the others are not registered to it.
        if first and (cause := why_no_brain_mask(mask, head, head.is_skull_stripped())):
            raise NeurofedError(f"{path}: the brain mask is implausible: {cause}")
        brain = resample(mask, volume.affine, volume.values.shape, 0) >= 0.5
        volume = Volume(volume.values * brain, volume.affine)
        if not (head := find_head(volume)):
            raise NeurofedError(f"{path}: the brain mask is empty, or lies outside this scan")
    elif head and head.is_skull_stripped() != settings.skull_stripped:
        if settings.skull_stripped:
            raise NeurofedError(
                f"{path}: shows the whole head, but skull-stripped scans are expected. "
                f"Put a {BRAIN_MASK}.nii.gz beside it"
            )
        raise NeurofedError(f"{path}: is skull-stripped, but whole heads are expected")
    return (volume, head) if head else None


def _field_of_view(volume: Volume) -> np.ndarray:
    corners = np.array([*product(*((-0.5, side - 0.5) for side in volume.values.shape))])
    points = apply_affine(volume.affine, corners)
    return np.stack([points.min(axis=0), points.max(axis=0)])


def _scale(values: np.ndarray, head: Head, settings: VolumeSettings) -> np.ndarray:
    if settings.scaling == "min_max":
        return (2 * (values - values.min()) / (np.ptp(values) or 1) - 1).astype(np.float16)
    low, high = np.percentile(head.coarse.values[head.inside], ROBUST_PERCENTILES)
    low = min(low, head.background)
    scaled = np.clip((values - low) / ((high - low) or 1), 0, 1)
    # Z-scored scans have their background in the middle of the range.
    scaled[values == head.background] = 0
    return scaled.astype(np.float16)
