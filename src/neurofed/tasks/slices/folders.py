"""Finding labelled images in class folders."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...datasets.cases import SPLIT_FOLDERS, LabelledFile
from ...datasets.synthetic import MARKER
from ...errors import NeurofedError, listing
from ...files import walk
from ...imaging.images import SUFFIXES
from ...settings.classes import class_key
from .settings import FolderSettings

LAYOUT = "Put images in CLASS/, or in Training/CLASS/ and Testing/CLASS/."
UNUSED = "Not used, being masks, or not images in a class folder"

_MASK_FILE = re.compile(r"(^|[\W_\d])(masks?|seg|segmentation|gt)[\W_\d]*$", re.IGNORECASE)
_MASK_FOLDER = re.compile(
    r"(.*[\W_])?(masks?|segs?|segmentations?|annotations?|labels)", re.IGNORECASE
)
# Public sets bring these beside their classes.
_STRAY = re.compile(r"pred(ictions?)?|unlabell?ed|thumbnails?|.*mask-rcnn", re.IGNORECASE)
NO_PATIENT = ("images", "image", "img", "imgs")


def named_as_mask(path: Path) -> bool:
    return any(map(_MASK_FOLDER.fullmatch, path.parts[:-1])) or bool(_MASK_FILE.search(path.stem))


def find_images(root: Path) -> tuple[list[Path], list[Path]]:
    """The images under `root`, and the other files."""
    files = sorted(path for path in map(Path, walk(root)) if path.name != MARKER)
    images = [path for path in files if path.suffix.lower() in SUFFIXES]
    return images, [path for path in files if path.suffix.lower() not in SUFFIXES]


def find_labelled(root: Path) -> tuple[list[LabelledFile], list[Path]]:
    """The images in class folders, and the files that are not used."""
    images, unused = find_images(root)
    parents = {}
    for path in images:
        parts = path.relative_to(root).parts[:-1]
        if named_as_mask(path.relative_to(root)) or any(map(_STRAY.fullmatch, parts[:1])):
            unused.append(path)
        else:
            parents[path] = (*parts[:1], *(p for p in parts[1:] if p.lower() not in NO_PATIENT))
    tops = {parts[0] for parts in parents.values() if parts}
    strays = sorted(top for top in tops if top.lower() not in SPLIT_FOLDERS)
    has_splits = len(strays) < len(tops)
    if has_splits and strays:
        heading = f"{root} has split folders, and images in folders beside them. {LAYOUT}"
        raise NeurofedError(listing(heading, strays))
    found = []
    for path, parts in parents.items():
        inside = parts[has_splits:]
        if inside:
            split = SPLIT_FOLDERS[parts[0].lower()] if has_splits else None
            found.append(LabelledFile(path, inside[0], split, inside[1] if inside[1:] else None))
        else:
            unused.append(path)
    if not found:
        raise NeurofedError(
            f"{root} has no images in class folders. {LAYOUT} For DICOM, start with `neurofed "
            "convert`. NIfTI cases go with the mgmt plan, or `neurofed slice` makes images of them."
        )
    return found, unused


def regroup(files: Sequence[LabelledFile], settings: FolderSettings) -> list[LabelledFile]:
    """Without the folders that are left out, and with merged ones under their new name."""
    renamed = {class_key(old): new for new, folders in settings.merge.items() for old in folders}
    left_out = set(map(class_key, settings.leave_out))
    kept = [
        replace(file, class_name=renamed.get(key, file.class_name))
        for file in files
        if (key := class_key(file.class_name)) not in left_out
    ]
    if not kept:
        raise NeurofedError(f"Every class folder is left out: {', '.join(settings.leave_out)}.")
    return kept


def class_names(files: Sequence[LabelledFile]) -> list[str]:
    """One name a class, as the training folders spell it, in an order that spelling leaves."""
    ordered = sorted(files, key=lambda file: file.split == "train")
    names = {class_key(file.class_name): file.class_name for file in ordered}
    return [names[key] for key in sorted(names)]
