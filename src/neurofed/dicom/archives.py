"""Finding archives that hold scans, so that nobody in them is passed over in silence."""

import gzip
import tarfile
import zipfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

from ..imaging.nifti import nifti_stem
from .elements import enter

_SUFFIXES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".7z", ".rar", ".iso")
_MEMBERS_TRIED = 500

REMEDY = "is an archive that may hold scans. Unpack it, or move it away"


def packed_scans(paths: Iterable[str]) -> Iterator[Path]:
    """Those that hold scans or cannot be opened, unless they have been unpacked where they lie."""
    for path in (Path(p) for p in paths if p.lower().endswith(_SUFFIXES)):
        if not nifti_stem(path) and _may_hold_scans(path):
            yield path


def _may_hold_scans(path: Path) -> bool:
    places = (path.parent, path.parent / path.stem.removesuffix(".tar"))
    try:
        for name, content in islice(_members(path), _MEMBERS_TRIED):
            inner = Path(name.lstrip("/"))
            scan = inner.suffix.lower() in _SUFFIXES or nifti_stem(inner) or enter(content)
            if scan and "__MACOSX" not in name and not any((p / inner).exists() for p in places):
                return True
    # Each format has its own errors, for damage and for passwords.
    except Exception:
        return not places[1].is_dir()
    return False


def _members(path: Path) -> Iterator[tuple[str, Any]]:
    content: IO[bytes] | gzip.GzipFile | None
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as zipped:
            for name in zipped.namelist():
                with zipped.open(name) as content:
                    yield name, content
    elif tarfile.is_tarfile(path):
        with tarfile.open(path) as tarred:
            yield from ((m.name, tarred.extractfile(m)) for m in tarred if m.isfile())
    else:
        with gzip.open(path) as content:
            yield path.stem, content
