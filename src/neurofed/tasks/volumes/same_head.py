"""Recognising one head in two cases, even if it was scanned again in another position.

A coarse descriptor selects a few candidates for each case, so the number of registrations is
linear in the number of cases. A candidate is accepted if, after rigid registration, the brain's
fine texture correlates in most regions. Brains share their outline and ventricles, and two
tumours can coincide, but the pattern of sulci is individual.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from ...datasets.cache import ArrayCache
from ...datasets.near_copies import as_unit_vectors
from ...grouping import grouped
from ...imaging.grids import Grid, coarsen
from ...imaging.nifti import Volume
from ...imaging.prepared import PreparedCase

MIN_TEXTURE_CORRELATION = 0.7
# What all heads share is symmetric, so it correlates as well with a mirrored head. In coarse or
# whole-head scans, that alone can exceed MIN_TEXTURE_CORRELATION.
MIN_MARGIN_OVER_MIRROR = 0.2
CANDIDATE_COUNT = 3
# Increment it when `_is_same_head` changes, so that cached results are not reused.
MATCHING_VERSION = 1

_VOXEL_MM = 4.0
_SHAPE = (40, 48, 40)
_CENTRE = (np.array(_SHAPE) - 1) / 2
# The following lengths are in voxels.
_BACKGROUND_SIGMA, _COARSE_SIGMA, _MARGIN, _BLOCK_SIDE, _DESCRIPTOR_STRIDE = 1.0, 1.5, 2, 6, 3
_MIN_BLOCK_VOXELS, _MIN_BLOCK_COUNT = 100, 10
_MAX_ITERATIONS, _MIN_STEP, _POINT_COUNT = 12, 0.02, 1500
_QUERY_BATCH_SIZE = 512


@dataclass(frozen=True)
class HeadSignature:
    """One sequence's texture on a grid around the brain's centroid, with world axes."""

    sequence: str
    # High-pass filtered intensities as int8, which are 0 outside `interior`.
    texture: np.ndarray
    interior: np.ndarray


def compute_signature(prepared: PreparedCase) -> HeadSignature | None:
    """Return the signature of the case's first sequence, or None if it has no usable one."""
    if not prepared.volumes or prepared.unusable:
        return None
    sequence, values = next(iter(prepared.volumes.items()))
    values = values.astype(np.float32) - float(values.min())
    mask = values > 0.1 * values.max() if prepared.brain is None else prepared.brain
    if not mask.any():
        return None
    centroid = apply_affine(prepared.affine, ndimage.center_of_mass(mask))
    grid = Grid(from_matvec(_VOXEL_MM * np.eye(3), centroid - _VOXEL_MM * _CENTRE), _SHAPE)
    intensity, coverage = (
        grid.sample(coarsen(Volume(array, prepared.affine), _VOXEL_MM)).values
        for array in (values, mask.astype(np.float32))
    )
    interior = ndimage.binary_erosion(ndimage.binary_fill_holes(coverage > 0.5), iterations=_MARGIN)
    if not interior.any():
        return None
    # Normalised convolution, so that the edge of the brain adds no texture.
    weighted_sum, weight = (
        ndimage.gaussian_filter(array, _BACKGROUND_SIGMA)
        for array in (intensity * interior, interior.astype(np.float32))
    )
    texture = (intensity - weighted_sum / np.maximum(weight, 1e-6)) * interior
    # Clipping limits the weight of the tumour and the ventricles.
    scale = np.percentile(abs(texture[interior]), 90) or 1
    quantized = np.rint(127 * np.clip(texture / scale, -1, 1)).astype(np.int8)
    return HeadSignature(sequence, quantized, interior)


def find_same_heads(
    signatures: Sequence[HeadSignature | None], cache_root: Path
) -> list[tuple[int, int]]:
    """Return the index pairs (i, j), with i < j, of the signatures that show one head."""
    by_index = {index: signature for index, signature in enumerate(signatures) if signature}
    pairs: list[tuple[int, int]] = []
    for indices in grouped(by_index, lambda index: by_index[index].sequence).values():
        candidates = _select_candidates([by_index[index] for index in indices])
        pairs += {(indices[min(pair)], indices[max(pair)]) for pair in candidates}
    cache = ArrayCache(cache_root, "head-pairs", (MATCHING_VERSION,))
    return [(i, j) for i, j in sorted(pairs) if _load_match(by_index[i], by_index[j], cache)]


def _load_match(first: HeadSignature, second: HeadSignature, cache: ArrayCache) -> bool:
    """Return `_is_same_head`, from `cache` if these two signatures have been compared before."""
    arrays = first.texture, first.interior, second.texture, second.interior
    digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
    if not (entry := cache.get(digest)):
        cache.put(digest, entry := [np.array([_is_same_head(first, second)])])
    return bool(entry[0].item())


def _is_same_head(first: HeadSignature, second: HeadSignature) -> bool:
    if (similarity := measure_similarity(first, second)) < MIN_TEXTURE_CORRELATION:
        return False
    mirrored = replace(second, texture=second.texture[::-1], interior=second.interior[::-1])
    return similarity - measure_similarity(first, mirrored) >= MIN_MARGIN_OVER_MIRROR


def _smooth_texture(signature: HeadSignature, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter(signature.texture, sigma, output=np.float32, truncate=2.5)


def _select_candidates(signatures: Sequence[HeadSignature]) -> Iterator[tuple[int, int]]:
    """Yield each index with those of its CANDIDATE_COUNT most similar signatures."""
    stride = (slice(None, None, _DESCRIPTOR_STRIDE),) * 3
    descriptors = np.stack([_smooth_texture(s, _COARSE_SIGMA)[stride].ravel() for s in signatures])
    descriptors = as_unit_vectors(descriptors)
    for start in range(0, len(descriptors), _QUERY_BATCH_SIZE):
        correlations = descriptors[start : start + _QUERY_BATCH_SIZE] @ descriptors.T
        nearest = np.argsort(-correlations, kind="stable")[:, : CANDIDATE_COUNT + 1]
        for index, neighbours in enumerate(nearest.tolist(), start):
            yield from ((index, neighbour) for neighbour in neighbours if neighbour != index)


def measure_similarity(fixed: HeadSignature, moving: HeadSignature) -> float:
    """Return the median over blocks of the textures' correlation, after rigid registration."""
    voxels = np.argwhere(fixed.interior)
    transform = np.eye(4)
    for sigma in (_COARSE_SIGMA, _COARSE_SIGMA / 3):
        images = _smooth_texture(fixed, sigma), _smooth_texture(moving, sigma)
        transform = _refine_transform(
            *images, voxels[:: len(voxels) // _POINT_COUNT + 1], transform
        )
    overlap = _sample_image(moving.interior, voxels, transform) > 0.9
    voxels = voxels[overlap]
    first = fixed.texture[tuple(voxels.T)].astype(np.float32)
    second = _sample_image(moving.texture, voxels, transform)
    blocks = np.ravel_multi_index(tuple(voxels.T // _BLOCK_SIDE), _SHAPE)
    is_filled = np.bincount(blocks) >= _MIN_BLOCK_VOXELS
    if is_filled.sum() < _MIN_BLOCK_COUNT:
        return 0.0
    product, first_energy, second_energy = (
        np.bincount(blocks, weights)[is_filled] for weights in (first * second, first**2, second**2)
    )
    return float(np.median(product / np.sqrt(np.maximum(first_energy * second_energy, 1))))


def _sample_image(image: np.ndarray, voxels: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """Interpolate `image` at `voxels`, moved by `transform` about the grid's centre."""
    points = apply_affine(transform, voxels - _CENTRE) + _CENTRE
    return ndimage.map_coordinates(image, points.T, np.float32, order=1)


def _refine_transform(
    fixed: np.ndarray, moving: np.ndarray, voxels: np.ndarray, transform: np.ndarray
) -> np.ndarray:
    """Minimise the squared difference at `voxels` by inverse compositional Gauss-Newton steps.

    `imaging.registration` aligns different sequences, and is too slow to run on every candidate.
    """
    index = tuple(voxels.T)
    gradients = np.stack([gradient[index] for gradient in np.gradient(fixed)], axis=1)
    solver = np.linalg.pinv(np.hstack([np.cross(voxels - _CENTRE, gradients), gradients]))
    for _ in range(_MAX_ITERATIONS):
        step = solver @ (fixed[index] - _sample_image(moving, voxels, transform))
        transform = transform @ from_matvec(Rotation.from_rotvec(step[:3]).as_matrix(), step[3:])
        if np.linalg.norm(step[:3]) * _CENTRE.max() + np.linalg.norm(step[3:]) < _MIN_STEP:
            break
    return transform
