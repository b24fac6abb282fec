"""What the files of one series usually share."""

import hashlib
import re
from typing import Any, NamedTuple

from pydicom import Dataset, uid
from pydicom.multival import MultiValue

KEYWORDS = (
    *("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("PatientAge", "StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"),
    *("AccessionNumber", "StudyDate", "StudyTime", "SeriesDate", "SeriesTime", "SeriesNumber"),
    *("SeriesDescription", "ProtocolName", "StudyDescription", "BodyPartExamined", "Modality"),
    *("SOPClassUID", "MediaStorageSOPClassUID", "TransferSyntaxUID", "SpecificCharacterSet"),
    *("ImageType", "ComplexImageComponent", "AcquisitionContrast", "ScanningSequence"),
    *("EchoPulseSequence", "RepetitionTime", "InversionTime", "FlipAngle", "SliceThickness"),
    *("ContrastBolusAgent", "ContrastBolusAgentSequence", "ContrastBolusAgentAdministered"),
    *("ContrastBolusIngredient", "ContrastBolusVolume", "ContrastBolusTotalDose"),
    *("ContrastBolusIngredientConcentration", "ContrastBolusStartTime", "ContrastBolusRoute"),
    *("Rows", "Columns", "NumberOfFrames", "PhotometricInterpretation", "BitsAllocated"),
    *("BitsStored", "PixelRepresentation", "PixelPaddingValue", "PixelPaddingRangeLimit"),
    "Manufacturer",
)
# GE marks phase, real and imaginary images only here.
GE_COMPONENT = 0x0043102F
_GE_COMPONENTS = {1: "PHASE", 2: "REAL", 3: "IMAGINARY"}

# Where an enhanced file keeps what a classic one has at the top: its functional group and keyword.
_ENHANCED = {
    "RepetitionTime": ("MRTimingAndRelatedParametersSequence", "RepetitionTime"),
    "FlipAngle": ("MRTimingAndRelatedParametersSequence", "FlipAngle"),
    "InversionTime": ("MRModifierSequence", "InversionTimes"),
    "ContrastBolusAgentAdministered": (
        "ContrastBolusUsageSequence",
        "ContrastBolusAgentAdministered",
    ),
}
# What anonymisers and radiographers write where there is nothing to say.
_PLACEHOLDER = re.compile(
    r"(anon(ymous|ymi[sz]ed|ym)?|unknown|none|null|no|na|removed|blank|empty|deidentified"
    r"|patient|name|id|dummy|xx+){0,3}"
)
_NO_AGENT = re.compile(r"[\W0]*(ml)?|(no|non|without|ohne|sans|sin|senza)\b.*|none|n/?a|nativ\w*")


class Traits(NamedTuple):
    """What the files of one series usually share."""

    written_id: str = ""
    # Who. Placeholders are blank, and the name and date of birth are kept only as hashes.
    patient: str = ""
    issuer: str = ""
    name: str = ""
    birth: str = ""
    # False for 1 January, which anonymisers put in place of the day.
    exact_birth: bool = False
    sex: str = ""
    age: str = ""
    # When.
    study: str = ""
    series: str = ""
    frame_of_reference: str = ""
    accession: str = ""
    date: str = ""
    study_time: str = ""
    series_time: str = ""
    number: str = ""
    # What.
    description: str = ""
    protocol: str = ""
    study_description: str = ""
    body_part: str = ""
    modality: str = ""
    kind: str = ""
    # Both are words in upper case, with a space between them.
    image_type: str = ""
    scanning: str = ""
    # Milliseconds, degrees and millimetres. 0 if absent.
    repetition: float = 0
    inversion: float = 0
    flip: float = 0
    thickness: float = 0
    # None if the header says nothing of a contrast agent.
    contrast: bool | None = None
    # The pixels.
    rows: int = 0
    columns: int = 0
    frames: int = 1
    grey: bool = True
    # MONOCHROME1: the lowest value is white.
    inverted: bool = False
    # The lowest and highest stored value that stands for no signal.
    padding: tuple[int, int] | None = None
    bits: int = 0
    stored_bits: int = 0
    signed: bool = False
    # The pixels lie in the file as plain little-endian integers.
    native: bool = True


def read_traits(data: Dataset, native: bool) -> Traits:
    def value(keyword: str) -> Any:
        try:
            found = data.get(keyword)
            return (
                _in_groups(data, *_ENHANCED[keyword])
                if keyword in _ENHANCED and not found
                else found
            )
        # No volume depends on a tag that cannot be parsed.
        except (ValueError, TypeError):
            return None

    def text(*keywords: str) -> str:
        values = (v for each in map(value, keywords) if each for v in _listed(each))
        return " ".join(map(str, values)).strip()

    def number(keyword: str) -> float:
        return to_number(text(keyword))

    sop_class = data.get("SOPClassUID") or data.get("MediaStorageSOPClassUID")
    birth, signed = _real_date(text("PatientBirthDate")), bool(data.get("PixelRepresentation"))
    family_and_given = re.findall(
        r"[^\W_]+", " ".join(text("PatientName").split("^")[:2]).casefold()
    )
    image_type = text("ImageType", "ComplexImageComponent", "AcquisitionContrast").upper()
    if text("Manufacturer").startswith("GE") and GE_COMPONENT in data:
        code = data[GE_COMPONENT].value
        image_type += f" {_GE_COMPONENTS.get(code[0] if isinstance(code, bytes) else code, '')}"
    amounts = ("Volume", "TotalDose", "IngredientConcentration", "StartTime")
    agents = (text(f"ContrastBolus{tag}").lower() for tag in ("Agent", "Ingredient"))
    said_none = [bool(_NO_AGENT.fullmatch(agent)) for agent in agents if agent]
    contrast = {"YES": True, "NO": False}.get(text("ContrastBolusAgentAdministered").upper())
    if contrast is None and not (said_none and said_none[0]):
        given = any(number(f"ContrastBolus{tag}") for tag in amounts)
        route = not _NO_AGENT.fullmatch(text("ContrastBolusRoute").lower())
        contrast = bool(said_none or given or route or value("ContrastBolusAgentSequence")) or None
    return Traits(
        written_id=text("PatientID"),
        patient=_unless_placeholder(text("PatientID")),
        issuer=_unless_placeholder(text("IssuerOfPatientID")),
        name=_hashed(_unless_placeholder(" ".join(sorted(family_and_given)))),
        birth=_hashed(birth),
        exact_birth=bool(birth) and not birth.endswith("0101"),
        sex=text("PatientSex").upper().strip("O"),
        age=text("PatientAge").lstrip("0"),
        study=text("StudyInstanceUID"),
        series=text("SeriesInstanceUID"),
        frame_of_reference=text("FrameOfReferenceUID"),
        accession=_hashed(_unless_placeholder(text("AccessionNumber"))),
        date=_real_date(text("StudyDate") or text("SeriesDate")),
        study_time=text("StudyTime"),
        series_time=text("SeriesTime"),
        number=text("SeriesNumber"),
        description=text("SeriesDescription") or text("ProtocolName"),
        protocol=text("ProtocolName"),
        study_description=text("StudyDescription"),
        body_part=text("BodyPartExamined"),
        modality=text("Modality"),
        kind=uid.UID(sop_class or "").name,
        image_type=image_type.strip(),
        scanning=text("ScanningSequence", "EchoPulseSequence").upper(),
        repetition=number("RepetitionTime"),
        inversion=number("InversionTime"),
        flip=number("FlipAngle"),
        thickness=number("SliceThickness"),
        contrast=contrast,
        rows=int(data.get("Rows") or 0),
        columns=int(data.get("Columns") or 0),
        frames=int(data.get("NumberOfFrames") or 1),
        grey=text("PhotometricInterpretation").startswith("MONOCHROME"),
        inverted=text("PhotometricInterpretation") == "MONOCHROME1",
        padding=_padding(data, signed),
        bits=int(data.get("BitsAllocated") or 0),
        stored_bits=int(data.get("BitsStored") or data.get("BitsAllocated") or 0),
        signed=signed,
        native=native,
    )


def to_number(text: str) -> float:
    """The first one in the text, or 0."""
    match = re.match(r"\s*[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d\d?)?", text, re.IGNORECASE)
    return float(match[0]) if match else 0.0


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | MultiValue) else [value]


def _in_groups(data: Dataset, group: str, keyword: str) -> Any:
    shared, each = (
        (data.get(f"{kind}FunctionalGroupsSequence") or [])[:1] for kind in ("Shared", "PerFrame")
    )
    items = (item for groups in (*shared, *each) for item in groups.get(group) or [])
    return next((item.get(keyword) for item in items), None)


def _unless_placeholder(text: str) -> str:
    return "" if _PLACEHOLDER.fullmatch(re.sub(r"[\W_]", "", text.casefold())) else text


def _real_date(text: str) -> str:
    digits = re.sub(r"\D", "", text)[:8]
    return digits if digits > "1902" and digits not in ("19700101", "20000101") else ""


def _hashed(text: str) -> str:
    return text and hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


def _padding(data: Dataset, signed: bool) -> tuple[int, int] | None:
    """Read from the bytes, because files often misstate whether these two tags have a sign."""
    elements: Any = (data.get_item(f"PixelPadding{tag}") for tag in ("Value", "RangeLimit"))
    ends = [
        int.from_bytes(each.value, "little" if each.is_little_endian else "big", signed=signed)
        for each in elements
        if each is not None and each.value
    ]
    # Zero is the background already.
    return (min(ends), max(ends)) if any(ends) else None
