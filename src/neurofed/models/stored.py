"""A model as plain arrays with their description, and its safetensors file."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from isal import isal_zlib
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from ..errors import NeurofedError
from ..files import replacing
from .metadata import Metadata

FROZEN = "frozen."
METADATA_KEY = "neurofed"
_CHECKSUM = "crc32"
_SOLVED = ("head.mean", "head.scale", "head.solved", "head.offset")
_STATISTICS = (".running_mean", ".running_var")


@dataclass(frozen=True)
class StoredModel:
    """A model's metadata and arrays, whose trained part is also one flat vector."""

    metadata: Metadata
    arrays: Mapping[str, np.ndarray]

    @cached_property
    def places(self) -> dict[str, slice]:
        """Where each array that changes in a run lies in the model's vector."""
        places, end = {}, 0
        for name in sorted(name for name in self.arrays if not name.startswith(FROZEN)):
            places[name] = slice(end, end := end + self.arrays[name].size)
        return places

    @cached_property
    def parts(self) -> dict[str, slice]:
        """Where each separately trained model lies in the vector, by its arrays' prefix."""
        parts = {}
        for prefix in self.metadata.prefixes:
            places = [place for name, place in self.places.items() if name.startswith(prefix)]
            parts[prefix] = slice(places[0].start, places[-1].stop)
        return parts

    @cached_property
    def statistics(self) -> np.ndarray:
        """The positions of BatchNorm's running statistics in the vector."""
        places = [place for name, place in self.places.items() if name.endswith(_STATISTICS)]
        return np.r_[(slice(0, 0), *places)]

    @property
    def size(self) -> int:
        return sum(self.arrays[name].size for name in self.places)

    @property
    def head_shape(self) -> tuple[int, int] | None:
        """The closed-form head's number of classes and of features, if there is one."""
        solved = self.arrays.get(f"{self.metadata.prefixes[0]}head.solved")
        return None if solved is None else (len(solved), solved.shape[1])

    @property
    def starts_trained(self) -> bool:
        """Whether round 0 can be kept: it is an earlier run's, or a head on pretrained layers."""
        is_solvable = bool(self.head_shape) and not self.metadata.needs_rounds
        return is_solvable or self.metadata.round is not None

    def vector(self) -> np.ndarray:
        return np.concatenate([self.arrays[name].ravel() for name in self.places])

    def unpack(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        return {n: vector[place].reshape(self.arrays[n].shape) for n, place in self.places.items()}

    def trained(self, vector: np.ndarray, facts: Mapping[str, Any]) -> "StoredModel":
        """With other weights, and those of `facts` that this kind of model records."""
        kind = type(self.metadata)
        known = {name: value for name, value in facts.items() if name in kind.model_fields}
        metadata = kind.model_validate(self.metadata.model_dump(exclude={"format"}) | known)
        return StoredModel(metadata, {**self.arrays, **self.unpack(vector)})

    def put_head(self, vector: np.ndarray, part: str, head: Mapping[str, Any]) -> None:
        """Write a part's closed-form head into a vector."""
        arrays = self.unpack(vector)
        for name, values in head.items():
            arrays[f"{part}head.{name}"][:] = values

    def units_in(self, vector: np.ndarray, part: str) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the scale by which a part's head standardises its features."""
        mean, scale = (
            vector[self.places[f"{part}head.{name}"]].copy() for name in ("mean", "scale")
        )
        return mean, scale

    def round_zero(self, weights: np.ndarray) -> np.ndarray:
        """This initial model's vector, with the closed-form heads that a run has solved."""
        vector = self.vector()
        for name, place in self.places.items():
            if name.endswith(_SOLVED):
                vector[place] = weights[place]
        return vector

    def hollow(self) -> "StoredModel":
        """With only the shapes of the arrays that change, for a holder of their vector."""
        return self.trained(np.broadcast_to(np.float32(0), self.size), {})

    def digest(self, prefix: str = "") -> str:
        """A hash of the arrays whose names start with `prefix`."""
        digest = hashlib.sha256()
        for name in sorted(name for name in self.arrays if name.startswith(prefix)):
            digest.update(name.encode())
            digest.update(np.ascontiguousarray(self.arrays[name]).data)
        return digest.hexdigest()


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray], description: str) -> None:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    # Safetensors writes several keys in no fixed order, so this goes into the one.
    description = json.dumps(json.loads(description) | {_CHECKSUM: _checksum(contiguous)})
    with replacing(path) as scratch:
        # Safetensors makes its files private, whatever the umask.
        scratch.touch()
        mode = scratch.stat().st_mode
        try:
            save_file(contiguous, scratch, {METADATA_KEY: description})
        except SafetensorError as error:
            raise OSError(f"{path}: {error}") from None
        scratch.chmod(mode)


def read_arrays(path: Path, kind: str) -> tuple[dict[str, np.ndarray], str]:
    try:
        with safe_open(path, "numpy") as file:
            if not (description := (file.metadata() or {}).get(METADATA_KEY)):
                raise NeurofedError(f"{path} is not a neurofed {kind}.")
            names = file.keys()
            arrays, content = (
                {name: file.get_tensor(name) for name in names},
                json.loads(description),
            )
    except (SafetensorError, ValueError) as error:
        raise NeurofedError(f"{path} is damaged, or is not a neurofed {kind}: {error}") from None
    stated = content.pop(_CHECKSUM, None)
    if _is_wiped(arrays) if stated is None else stated != _checksum(arrays):
        raise NeurofedError(f"{path} is damaged: its arrays have changed. Get another copy.")
    return arrays, json.dumps(content)


def _checksum(arrays: Mapping[str, np.ndarray]) -> int:
    """CRC-32 finds damage, and is quick enough for a checkpoint in every round."""
    total = 0
    for name in sorted(arrays):
        total = isal_zlib.crc32(f"{name}{arrays[name].shape}".encode(), total)
        total = isal_zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, total)
    return total


def _is_wiped(arrays: Mapping[str, np.ndarray]) -> bool:
    """Files from before format 4 have no checksum. In a sound one, none of these is all zeros."""
    never_zero = ("head.scale", "running_var")
    return any(
        not (array.any() and np.isfinite(array).all())
        for name, array in arrays.items()
        if name.endswith(never_zero) or name == "weights" or (".weight" in name and array.ndim == 4)
    )


def save_model(path: Path, model: StoredModel) -> None:
    write_arrays(path, model.arrays, model.metadata.model_dump_json())
