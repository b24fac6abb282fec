"""Finding images that are the same picture, saved again, turned, mirrored or slightly changed."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..imaging.images import resize

THUMBNAIL_SIZE = 32
MIN_CORRELATION = 0.99
# Near-copies of a picture that has more than this many are not listed pair by pair.
MOST_PAIRED = 50

_SKETCH_AXES = 64
_SKETCH_SAMPLE = 2048
_ROUNDING = 1e-4
_BLOCK = 256


def thumbnail(grey: np.ndarray) -> np.ndarray:
    return resize(grey, THUMBNAIL_SIZE).ravel()


def as_unit_vectors(thumbnails: np.ndarray) -> np.ndarray:
    """Their dot products are correlations."""
    unit = thumbnails.astype(np.float32)
    unit -= unit.mean(axis=1, keepdims=True)
    unit /= np.maximum(np.linalg.norm(unit, axis=1, keepdims=True), _ROUNDING)
    return unit


def near_copies(thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each picture the first of its crowd, and the pairs of near-copies among those firsts.

    A crowd is all that is linked through pictures with very many near-copies. Most are alone.
    """
    count, kept = len(thumbnails), [np.empty((0, 2), int)]
    crowds = everyone = np.arange(count)
    for i, j in near_copy_pairs(thumbnails):
        crowded = np.bincount(i, minlength=count)[i] > MOST_PAIRED
        kept.append(np.column_stack([i[~crowded], j[~crowded]]))
        if crowded.any():
            crowds = first_linked(count, np.r_[i[crowded], everyone], np.r_[j[crowded], crowds])
    pairs = np.unique(np.sort(crowds[np.concatenate(kept)]), axis=0)
    return crowds, pairs[pairs[:, 0] != pairs[:, 1]]


def first_linked(count: int, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """For each of `count` things, the first that a chain of these links leads to."""
    links = coo_array((np.ones(len(one), bool), (one, other)), (count, count))
    parts = connected_components(links, directed=False)[1]
    return np.unique(parts, return_index=True)[1][parts]


def near_copy_pairs(thumbnails: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield blocks of index pairs (i, j), i < j, that correlate above the limit when one is turned.

    Data sets are often augmented before they are split, so all eight ways are tried.
    """
    unit = as_unit_vectors(thumbnails)
    # A few pictures are quicker to compare in full than their main components are to find.
    axes = np.zeros((unit.shape[1], 0), np.float32)
    if len(unit) > _BLOCK:
        sample = unit[:: max(1, len(unit) // _SKETCH_SAMPLE)].astype(np.float64)
        main = np.linalg.eigh(sample.T @ sample).eigenvectors[:, -_SKETCH_AXES:]
        axes = main.astype(np.float32)
    sketch, places = _sketch(unit, axes), np.arange(unit.shape[1]).reshape(THUMBNAIL_SIZE, -1)
    turns = [np.rot90(side, times).ravel() for side in (places, places.T) for times in range(4)]
    for start in range(0, len(unit), _BLOCK):
        block = unit[start : start + _BLOCK]
        alike = np.zeros((len(block), len(unit) - start), bool)
        for turned in (block[:, turn] for turn in turns):
            bounds = _sketch(turned, axes) @ sketch[start:].T
            near = np.flatnonzero(bounds.max(axis=0) > MIN_CORRELATION - _ROUNDING)
            alike[:, near] |= turned @ unit[start + near].T > MIN_CORRELATION
        i, j = np.nonzero(np.triu(alike, 1))
        yield i + start, j + start


def _sketch(unit: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Short vectors whose dot products are never below those of `unit`.

    Each holds the main components and the length of the rest, which bounds what the rest can
    add. Most pairs are ruled out at a sixteenth of the cost, and none is missed.
    """
    main = unit @ axes
    rest = np.einsum("ij,ij->i", unit, unit) - np.einsum("ij,ij->i", main, main)
    return np.column_stack([main, np.sqrt(np.maximum(rest, 0))])
