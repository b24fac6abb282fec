"""Deciding which cases train, which choose the model, and which test it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import NeurofedError
from ..files import check_format, write_json
from ..settings.data import DataSettings
from .cases import SPLITS, Case, LabelledFile, Split, labels_of
from .survey import Survey

RECORD_FORMAT = 1


def split_survey(
    seen: Survey, settings: DataSettings, seed: int, earlier: Mapping[str, Split] | None = None
) -> list[Case]:
    """Split whole groups by a hash of their name, so that other cases have no say in it.

    Split folders are obeyed. `earlier` holds the splits that images were given before:
    those stand, and a new member of their group follows them.
    """
    files = [replace(f, split=None) for f in seen.files] if settings.always_folded else seen.files
    labels = labels_of(files, settings.classes)
    units = [file.patient or digest for file, digest in zip(files, seen.digests, strict=True)]
    groups = seen.groups() if settings.group_near_copies else units
    given = {file.split for file in files}
    test_share = 0 if "test" in given else settings.test_share
    validation_share = 0 if "validation" in given else settings.validation_share
    # A split that has its own folder takes nothing more.
    kept = {
        name: split
        for name, split in (earlier or {}).items()
        if split == "train" or split not in given
    }
    followed: dict[str, Split] = {}
    names = list(map(_name, files, seen.digests))
    for name, group in zip(names, groups, strict=True):
        if name in kept:
            followed[group] = min(kept[name], followed.get(group, "test"), key=SPLITS.index)

    def choose(file: LabelledFile, name: str, group: str) -> Split:
        if file.split in ("validation", "test"):
            return file.split
        if known := kept.get(name) or followed.get(group):
            return known
        drawn = draw(seed, group)
        if drawn < validation_share:
            return "validation"
        return "test" if drawn >= 1 - test_share else "train"

    splits = list(map(choose, files, names, groups))
    rows = zip(files, labels, seen.digests, groups, splits, seen.leaked(splits), strict=True)
    cases = (
        Case(
            *(file.path, label, digest, group, split, leaked, file.files, file.covariates),
            demographics=file.demographics,
        )
        for file, label, digest, group, split, leaked in rows
    )
    # Listing order and images' names must not reach the result. Nor must a 3D case's digest, which
    # changes with how its files are compressed.
    return sorted(
        cases, key=lambda c: (c.group if c.files else c.digest, c.split, c.label, c.group)
    )


def split_and_record(seen: Survey, settings: DataSettings, seed: int, folder: Path) -> list[Case]:
    """Split as in earlier runs with the same seed and shares, whose record `folder` keeps."""
    record = folder / f"splits-{seed}-{settings.validation_share}-{settings.test_share}.json"
    earlier = read_record(record, "splits")
    cases = split_survey(seen, settings, seed, earlier)
    drawn = {file.path: file for file in seen.files if file.split in (None, "train")}
    splits = {_name(drawn[c.path], c.digest): c.split for c in cases if c.path in drawn}
    write_json(record, {"format": RECORD_FORMAT, "splits": earlier | splits})
    return cases


def read_record(path: Path, key: str) -> dict[str, Any]:
    if not path.exists():
        return {}
    try:
        content = json.loads(path.read_text())
        check_format(path, content["format"], RECORD_FORMAT)
        return dict(content[key])
    except (ValueError, KeyError, TypeError):
        raise NeurofedError(
            f"{path} is damaged. Restore it, or delete it to have the {key} drawn again."
        ) from None


def _name(file: LabelledFile, digest: str) -> str:
    """Two patients can have the same picture, such as a blank one."""
    return f"{file.patient}/{digest}" if file.patient else digest


def draw(seed: int, group: str) -> float:
    name = f"{seed}:{group}".encode(errors="surrogateescape")
    return int.from_bytes(hashlib.sha256(name).digest()[:6], "big") / 2**48
