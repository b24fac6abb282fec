"""Streaming a stack's pixels into a NIfTI file, a slice at a time."""

import resource
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
from pydicom import Dataset, dcmread
from pydicom.pixels import pixel_array

from ..errors import NeurofedError
from ..imaging.nifti import write_slices
from .geometry import Grid
from .slices import Slice
from .stacking import Stack
from .traits import Traits

MOST_DECODER_BYTES = 3 * 2**30


def write_stack(stack: Stack, path: Path) -> None:
    """Meant for a process of its own, whose memory it may limit."""
    slices, grid = stack.slices, stack.grid
    if not all(each.traits.native for each in slices):
        _limit_memory()
    forms = {(_dtype(each.traits), each.frame.slope, each.frame.intercept) for each in slices}
    plain = not (slices[0].traits.inverted or slices[0].traits.padding)
    if len(forms) == 1 and grid.places is None and plain:
        # Stored integers under one scale are exact, and half the size of floats.
        dtype, slope, intercept = forms.pop()
        write_slices(path, map(_stored, slices), grid.shape, dtype, grid.affine, (slope, intercept))
        return
    values = map(_rescaled, slices) if plain else _as_displayed(slices)
    if grid.places is not None:
        values = _resampled(values, grid.places, grid)
    write_slices(path, values, grid.shape, np.dtype(np.float32), grid.affine)


def _rescaled(image: Slice) -> np.ndarray:
    """With NaN for padding."""
    stored, padding = _stored(image), image.traits.padding
    values = stored * float(image.frame.slope) + image.frame.intercept
    if padding:
        values[(padding[0] <= stored) & (stored <= padding[1])] = np.nan
    return values


def _as_displayed(slices: Sequence[Slice]) -> Iterable[np.ndarray]:
    """Signal is bright, and padding is as dark as the background. Each slice is read twice."""
    lowest, highest = 0.0, 0.0
    for values in map(_rescaled, slices):
        lowest, highest = np.nanmin(values, initial=lowest), np.nanmax(values, initial=highest)
    for values in map(_rescaled, slices):
        if slices[0].traits.inverted:
            yield np.nan_to_num(highest - values)
        else:
            yield np.nan_to_num(values, nan=lowest)


def _dtype(traits: Traits) -> np.dtype:
    return np.dtype(f"<{'i' if traits.signed else 'u'}{traits.bits // 8}")


def _stored(image: Slice) -> np.ndarray:
    traits = image.traits
    shape = (traits.rows, traits.columns)
    try:
        if not traits.native:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return pixel_array(_dataset(image.path), index=image.number).reshape(shape)
        pixels = np.empty(shape, _dtype(traits))
        with open(image.path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path is too slow)
            file.seek(image.offset + image.number * pixels.nbytes)
            if file.readinto(pixels.data) != pixels.nbytes:
                raise EOFError("it is cut short")
    # Each decoder has its own errors.
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        if "JPEG Extended" in cause:
            cause = "12-bit lossy JPEG is not read. Export it uncompressed"
        raise NeurofedError(f"{image.path} cannot be decoded: {cause}") from None
    # The bits above those stored may hold anything.
    if (unused := traits.bits - traits.stored_bits) > 0:
        pixels <<= unused
        pixels >>= unused
    return pixels


@lru_cache(maxsize=1)
def _dataset(path: str) -> Dataset:
    return dcmread(path, force=True)


def _limit_memory() -> None:
    """A compressed frame states its own size, and decoders believe it."""
    import psutil

    limit = psutil.Process().memory_info().vms + MOST_DECODER_BYTES
    # Refused where the limit is lower already.
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


def _resampled(
    slices: Iterable[np.ndarray], places: np.ndarray, grid: Grid
) -> Iterator[np.ndarray]:
    """Slide each slice to its true place in the plane, then interpolate between neighbours."""
    from scipy.ndimage import affine_transform

    def placed() -> Iterator[tuple[float, np.ndarray]]:
        for pixels, (column, row, depth) in zip(slices, places, strict=True):
            shape = grid.shape[1::-1]
            if pixels.shape != shape:
                padding = {"mode": "grid-constant", "cval": pixels.min()}
                pixels = affine_transform(
                    pixels, np.eye(2), (-row, -column), shape, order=1, **padding
                )
            yield depth, pixels

    source = placed()
    below, above = next(source), next(source)
    for depth in range(grid.shape[2]):
        while above[0] < depth:
            below, above = above, next(source)
        weight = (depth - below[0]) / (above[0] - below[0])
        yield (1 - weight) * below[1] + weight * above[1]
