"""A DICOM file's wanted elements, as raw bytes.

This drives pydicom's element parser itself: `dcmread` spends three quarters of its time on
building datasets, and a header is read for every slice.
"""

import io
import zlib
from contextlib import suppress
from typing import Any, BinaryIO

from pydicom import uid
from pydicom.filereader import data_element_generator

from ..imaging.nifti import MOST_VOXELS

MEDIA_CLASS, SYNTAX, PIXELS = 0x00020002, 0x00020010, 0x7FE00010

_PREAMBLE = 128
# Files without a preamble begin with a tag of group 0002 or 0008.
_BARE_STARTS = (b"\x02\x00", b"\x08\x00")
_LARGEST_VALUE_READ = 256
_MOST_INFLATED_BYTES = 2 * MOST_VOXELS


def enter(file: BinaryIO) -> bool:
    """Move to the first element. False if the file is not DICOM."""
    start = file.read(_PREAMBLE + 4)
    if start[_PREAMBLE:] == b"DICM":
        return True
    file.seek(0)
    return start.startswith(_BARE_STARTS) and start[3:4] == b"\0"


def read_elements(file: BinaryIO, wanted: list[Any]) -> dict[int, Any] | None:
    """The elements by tag, as far as the file goes; None if it is not DICOM.

    The pixels are only located.
    """
    if not enter(file):
        return None
    meta = data_element_generator(file, False, True, lambda tag, *_: tag >> 16 != 2)
    found: dict[int, Any] = {int(element.tag): element for element in meta}
    syntax = uid_in(found, SYNTAX)
    if syntax == uid.DeflatedExplicitVRLittleEndian:
        file = _inflate(file)
    # Some files misstate whether they name each value's type, so the first element decides.
    first = file.read(6)
    file.seek(-len(first), io.SEEK_CUR)
    implicit = not (first[4:].isalpha() and first[4:].isupper())
    little_endian = syntax != uid.ExplicitVRBigEndian
    elements: Any = data_element_generator(
        file, implicit, little_endian, defer_size=_LARGEST_VALUE_READ, specific_tags=wanted
    )
    with suppress(EOFError):
        for element in elements:
            tag = int(element.tag)
            if element.is_raw and element.value is None and tag != PIXELS:
                file.seek(element.value_tell)
                element = element._replace(value=file.read(element.length))
            found[tag] = element
            if tag == PIXELS:
                break
    return found


def uid_in(elements: dict[int, Any], tag: int) -> str:
    return (elements[tag].value or b"").strip(b" \0").decode("latin-1") if tag in elements else ""


def _inflate(file: BinaryIO) -> BinaryIO:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    content = inflater.decompress(file.read(), _MOST_INFLATED_BYTES)
    if inflater.unconsumed_tail:
        raise ValueError(f"it inflates past the limit of {_MOST_INFLATED_BYTES:,} bytes")
    return io.BytesIO(content)
