"""Contributions as named fixed-point vectors, whose sum does not depend on their order."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from ..errors import NeurofedError

FINEST_STEP = 2.0**-24
# Long vectors are worked on in blocks, so that no step needs a copy of a whole model.
BLOCK = 2**18
_BLOCKS_MAPPED = 64
_HEADER_ALLOWANCE = 2**16
_MOST_LOGGED = 16

Vectors = dict[str, np.ndarray]
# A contribution as it travels.
Packed = bytes | memoryview


class Rejected(NeurofedError):
    """A contribution that cannot be added."""


@dataclass(frozen=True)
class Field:
    """The shape and fixed-point encoding of one vector in a sum."""

    shape: tuple[int, ...]
    bits: int = 64
    signed: bool = False
    # The value of the integer 1.
    step: float = FINEST_STEP
    # Whether a finite value that is too large is cut down to size, and not refused.
    clipped: bool = False

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(f"<i{self.bits // 8}")

    def limit(self, sites: int) -> int:
        """Each site gets an equal part of the range, so that no sum can wrap."""
        # Floats must hold the limit exactly, or a value just over it could pass.
        return min(2 ** (self.bits - 1) - 1, 2**63 - 2**20) // sites

    def check_range(self, name: str, fixed: np.ndarray, limit: int) -> None:
        least, most = fixed.min(initial=0).item(), fixed.max(initial=0).item()
        if not (-limit if self.signed else 0) <= least <= most <= limit:
            raise Rejected(
                f"{name} has values that are not finite, or outside "
                f"{-limit * self.step if self.signed else 0:.3g} to {limit * self.step:.3g}."
            )


Layout = Mapping[str, Field]


def blocks(stop: int, start: int = 0, size: int = BLOCK) -> Iterator[slice]:
    return (slice(first, min(first + size, stop)) for first in range(start, stop, size))


def encode(values: Mapping[str, np.ndarray], layout: Layout, sites: int) -> Vectors:
    encoded = {name: np.empty(field.shape, field.dtype) for name, field in layout.items()}
    for name, field in layout.items():
        limit = field.limit(sites)
        for block in blocks(field.shape[0]):
            fixed = np.rint(values[name][block] * (1 / field.step))
            if field.clipped and np.isfinite(fixed).all():
                np.clip(fixed, -limit, limit, out=fixed)
            field.check_range(name, fixed, limit)
            encoded[name][block] = fixed
    return encoded


def room_for(vectors: Vectors) -> tuple[memoryview, Vectors]:
    """An unfilled safetensors file in memory, and its vectors. `save` would copy each thrice."""
    places, end = {}, 0
    for name in sorted(vectors, key=lambda name: -vectors[name].itemsize):
        fixed = vectors[name]
        kind = {"dtype": f"I{8 * fixed.itemsize}", "shape": fixed.shape}
        places[name] = kind | {"data_offsets": (end, end := end + fixed.nbytes)}
    header = json.dumps(places).encode()
    header += b" " * (-len(header) % 8)
    file = np.empty(8 + len(header) + end, np.uint8).data
    file[: 8 + len(header)] = len(header).to_bytes(8, "little") + header
    body = file[8 + len(header) :]
    return file, {
        name: np.ndarray(fixed.shape, fixed.dtype, body[slice(*places[name]["data_offsets"])])
        for name, fixed in vectors.items()
    }


def largest_size(layout: Layout) -> int:
    return _HEADER_ALLOWANCE + sum(math.prod(f.shape) * f.dtype.itemsize for f in layout.values())


def check_shapes(path: Path, layout: Layout) -> None:
    try:
        with safe_open(path, "numpy") as file:
            if set(file.keys()) != set(layout):
                raise Rejected(f"It should hold exactly these vectors: {', '.join(layout)}.")
            for name, field in layout.items():
                header = file.get_slice(name)
                found = f"{header.get_dtype()} {tuple(header.get_shape())}"
                if found != (expected := f"I{field.bits} {field.shape}"):
                    raise Rejected(f"{name} has type and shape {found}, not {expected}.")
    except SafetensorError as error:
        raise Rejected(f"It cannot be read: {error}") from None


def read_blocks(path: Path, layout: Layout) -> Iterator[tuple[str, slice, np.ndarray]]:
    """A checked file's vectors. It is mapped a stretch at a time, to keep it out of memory."""
    for name, field in layout.items():
        for stretch in blocks(field.shape[0], size=_BLOCKS_MAPPED * BLOCK):
            with safe_open(path, "numpy") as file:
                for block in blocks(stretch.stop, stretch.start):
                    yield name, block, file.get_slice(name)[block]


def decode(vectors: Mapping[str, np.ndarray], prefix: str = "") -> Vectors:
    """The 64-bit vectors whose names start with `prefix`, as floats, named without it."""
    return {
        name.removeprefix(prefix): fixed * FINEST_STEP
        for name, fixed in vectors.items()
        if name.startswith(prefix) and fixed.itemsize == 8
    }


def describe(values: Mapping[str, np.ndarray], layout: Layout) -> dict[str, object]:
    """For the audit log: a short vector's values, and a long one's shape."""
    return {
        name: values[name].tolist() if values[name].size <= _MOST_LOGGED else str(field.shape)
        for name, field in layout.items()
    }
