"""What one DICOM file says of itself, read without its pixels."""

import os
import re
import warnings
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from pydicom import Dataset, uid
from pydicom.tag import Tag

from .elements import MEDIA_CLASS, PIXELS, SYNTAX, read_elements, uid_in
from .traits import GE_COMPONENT, KEYWORDS, Traits, read_traits

Numbers = list[float] | None

_DICOM_SUFFIXES = (".dcm", ".ima", ".dicom")
_NO_SCAN = re.compile(r"Segmentation|^RT |Parametric Map")
_NATIVE = ("", uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian)


class Frame(NamedTuple):
    """One slice's geometry and rescaling, and what sets it apart from others of its place."""

    position: Numbers
    orientation: Numbers
    spacing: Numbers
    slope: float
    intercept: float
    echo_time: str = ""
    echo_number: str = ""
    acquisition: str = ""
    acquisition_time: str = ""
    # Only in an enhanced file, whose frames may differ in type.
    image_type: str = ""


class Header(NamedTuple):
    """What conversion needs from one DICOM file's header."""

    # None if the file is too damaged to say.
    traits: Traits | None
    frames: list[Frame]
    # Where the pixels start.
    offset: int
    fault: str


def _tag(keyword: str) -> int:
    """Plain integers compare much faster than pydicom's tags."""
    return int(Tag(keyword))


_SHARED = [*map(_tag, KEYWORDS), GE_COMPONENT]
_AGENTS = _tag("ContrastBolusAgentSequence")
# The fields of a frame that tell apart images of one place, and where an enhanced file has them.
_MARKS = {
    _tag("EchoTime"): ("MREchoSequence", "EffectiveEchoTime"),
    _tag("EchoNumbers"): ("", ""),
    _tag("AcquisitionNumber"): ("FrameContentSequence", "FrameAcquisitionNumber"),
    _tag("AcquisitionTime"): ("", ""),
}
# Each of a frame's values, and the functional group that holds it in an enhanced file.
_PLACING = {
    _tag("ImagePositionPatient"): "PlanePositionSequence",
    _tag("ImageOrientationPatient"): "PlaneOrientationSequence",
    _tag("PixelSpacing"): "PixelMeasuresSequence",
    _tag("RescaleSlope"): "PixelValueTransformationSequence",
    _tag("RescaleIntercept"): "PixelValueTransformationSequence",
}
_PER_FRAME = _tag("PerFrameFunctionalGroupsSequence")
_WANTED = [*_SHARED, *_PLACING, *_MARKS, _PER_FRAME, _tag("SharedFunctionalGroupsSequence"), PIXELS]


def read_headers(paths: list[str]) -> list[Header | None]:
    """A header for each file, or None where it is not DICOM."""
    known: dict[tuple[Any, ...], Traits] = {}
    headers: list[Header | None] = []
    with warnings.catch_warnings():
        # Real exports break many of the standard's rules for values that we do not need.
        warnings.simplefilter("ignore")
        for path in paths:
            try:
                with open(path, "rb") as file:  # noqa: PTH123 (a Path for each file is too slow)
                    headers.append(_read(file, known))
            # A damaged file can fail anywhere in pydicom, with any error.
            except Exception as error:
                headers.append(Header(None, [], 0, f"cannot be read ({error})"))
    return headers


def _read(file: BinaryIO, known: dict[tuple[Any, ...], Traits]) -> Header | None:
    raw = read_elements(file, _WANTED)
    if raw is None:
        claimed = Path(file.name).suffix.lower() in _DICOM_SUFFIXES
        return Header(None, [], 0, "is empty or not DICOM") if claimed else None
    if uid_in(raw, MEDIA_CLASS) == uid.MediaStorageDirectoryStorage:
        return None
    # Parsing values costs more than reading them, so it is done once for equal raw bytes.
    key = tuple([raw[tag].value if tag in raw else None for tag in _SHARED])
    if _PER_FRAME in raw or _AGENTS in raw:
        key = (file.name,)
    if key not in known:
        known[key] = read_traits(_dataset(raw), uid_in(raw, SYNTAX) in _NATIVE)
    traits, pixels = known[key], raw.get(PIXELS)
    if pixels is None:
        is_image = "Image Storage" in traits.kind or not traits.series
        return Header(traits, [], 0, "is cut short: it has no pixels" if is_image else "")
    offset = pixels.value_tell
    if _NO_SCAN.search(traits.kind) or traits.modality in ("SEG", "RTDOSE"):
        return Header(traits, [], 0, "")
    if traits.native and traits.grey:
        needed = traits.rows * traits.columns * traits.frames * traits.bits // 8
        held = min(os.fstat(file.fileno()).st_size - offset, pixels.length)
        if held < needed:
            size = f"{traits.columns} x {traits.rows} x {traits.frames}"
            return Header(traits, [], 0, f"is cut short: {size} needs {needed} bytes, not {held}")
    try:
        return Header(traits, _frames(raw), offset, "")
    except ValueError as error:
        return Header(traits, [], 0, f"has a geometry or rescale tag that is no number ({error})")


def _dataset(raw: dict[int, Any]) -> Dataset:
    return Dataset({element.tag: element for element in raw.values()})


def _frames(raw: dict[int, Any]) -> list[Frame]:
    if _PER_FRAME not in raw:
        return [_frame([raw.get(tag) for tag in _PLACING], [uid_in(raw, tag) for tag in _MARKS])]
    data = _dataset(raw)
    shared = data.get("SharedFunctionalGroupsSequence") or []

    def items(groups: Dataset, name: str) -> list[Dataset]:
        return [item for each in (groups, *shared) for item in each.get(name) or []]

    def element(groups: Dataset, tag: Any) -> Any:
        holders = (*items(groups, _PLACING[tag]), data)
        return next((each.get_item(tag) for each in holders if tag in each), None)

    def mark(groups: Dataset, name: str, keyword: str) -> Any:
        return next((item.get(keyword) for item in items(groups, name)), None) or ""

    def marks(groups: Dataset) -> list[str]:
        kind = "MRImageFrameTypeSequence"
        words = [*mark(groups, kind, "FrameType"), mark(groups, kind, "ComplexImageComponent")]
        found = (str(mark(groups, *place)) or uid_in(raw, tag) for tag, place in _MARKS.items())
        return [*found, " ".join(words).strip()]

    return [
        _frame([element(groups, tag) for tag in _PLACING], marks(groups))
        for groups in data[_PER_FRAME].value
    ]


def _frame(elements: list[Any], marks: list[str]) -> Frame:
    texts = [((element and element.value) or b"").strip(b" \0") for element in elements]
    *placing, slope, intercept = ([*map(float, t.split(b"\\"))] if t else None for t in texts)
    position, orientation, spacing = placing
    rescale = (slope or [1])[0] or 1, (intercept or [0])[0]
    return Frame(position, orientation, spacing, *rescale, *marks)
