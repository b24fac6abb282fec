"""What was computed from each image or case, kept on the site's disk."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from ..files import replacing

CACHE_FORMAT = 1


class ArrayCache:
    """One file an input, so that any run, split or site that has the input can reuse it."""

    def __init__(self, root: Path, kind: str, recipe: tuple[object, ...]) -> None:
        """`recipe` is all that the arrays depend on, apart from the input."""
        digest = hashlib.sha256(repr(recipe).encode()).hexdigest()[:32]
        self._folder = root / f"{kind}-v{CACHE_FORMAT}" / digest
        for folder in (root, self._folder.parent, self._folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def get(self, digest: str) -> list[np.ndarray] | None:
        try:
            arrays = load((self._folder / digest).read_bytes())
        # Entries are not flushed to disk, so a power cut can leave one incomplete.
        except (FileNotFoundError, SafetensorError):
            return None
        return [arrays[str(index)] for index in range(len(arrays))]

    def put(self, digest: str, arrays: Sequence[np.ndarray]) -> None:
        named = {str(index): np.ascontiguousarray(array) for index, array in enumerate(arrays)}
        with replacing(self._folder / digest, durable=False) as scratch:
            scratch.write_bytes(save(named))
