"""What kind of data a folder holds."""

from pathlib import Path

from ..dicom.elements import enter
from ..files import walk
from ..imaging import images
from ..imaging.nifti import nifti_stem


def is_dicom(path: Path) -> bool:
    if path.suffix.lower() == ".dcm" or not path.is_file():
        return path.is_file()
    with path.open("rb") as file:
        return enter(file)


def holds_only_images(folder: Path) -> bool:
    """Whether it has pictures and no scans. A DICOM export may bring its viewer's pictures."""
    pictures = False
    for path in map(Path, walk(folder)):
        if path.suffix.lower() in images.SUFFIXES:
            pictures = True
        elif nifti_stem(path) or is_dicom(path):
            return False
    return pictures
