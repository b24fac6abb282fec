"""Finding users' files, and writing ours so that a crash or a second process does no damage."""

import fcntl
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from uuid import uuid4

from .errors import NeurofedError

_CLUTTER = frozenset(
    {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "lost+found"}
    | {"system volume information"}
)


def walk(folder: Path | str, _enclosing: tuple[str, ...] = ()) -> Iterator[str]:
    """Every file below `folder`, through links, but not what systems and editors scatter about."""
    real = os.path.realpath(folder)
    if real in _enclosing:
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith((".", "~$")) or entry.name.lower() in _CLUTTER:
                continue
            if entry.is_dir():
                yield from walk(entry.path, (*_enclosing, real))
            # A broken link is kept, so that its reader reports it.
            elif entry.is_file() or entry.is_symlink():
                yield entry.path


def file_digest(path: Path, start: int = 0) -> bytes:
    """SHA-256 of the file's content from byte `start` on."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        file.seek(start)
        while chunk := file.read(2**20):
            digest.update(chunk)
    return digest.digest()


def require_empty(folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()):
        raise NeurofedError(f"{folder} is not empty. Choose a new folder.")


def require_apart(data: Path, out: Path) -> None:
    if out.resolve().is_relative_to(data.resolve()):
        raise NeurofedError(f"{out} is inside the data folder. Choose another place for it.")
    if data.resolve().is_relative_to(out.resolve()):
        raise NeurofedError(f"The data is inside {out}. Choose another place for the output.")


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path, which becomes `path` in one step if the block succeeds.

    A durable file also survives a power cut.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid4().hex}.partial")
    try:
        yield scratch
        if durable:
            _flush_to_disk(scratch)
        scratch.replace(path)
        if durable:
            _flush_to_disk(path.parent)
    finally:
        scratch.unlink(missing_ok=True)


def _flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove_partial_files(folder: Path) -> None:
    """Those that `replacing` or safetensors was writing when its process was killed."""
    for path in [*folder.glob(".*.partial"), *folder.glob(".tmp??????")]:
        path.unlink()


def write_json(path: Path, content: Any, *, durable: bool = True) -> None:
    with replacing(path, durable=durable) as scratch:
        scratch.write_text(json.dumps(content, indent=1, allow_nan=False) + "\n")


def lock(path: Path) -> IO[str]:
    """Claim the folder that holds `path`, until the returned file closes or the process ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    held = path.open("a")
    try:
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        held.close()
        raise NeurofedError(
            f"Another run is using {path.parent}. Stop it first, or choose another folder."
        ) from None
    return held


def check_format(path: Path, found: object, supported: int) -> None:
    if found not in range(1, supported + 1):
        raise NeurofedError(
            f"{path} has format version {found}, and this neurofed reads up to {supported}. "
            "Upgrade neurofed."
        )
