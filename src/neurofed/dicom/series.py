"""A series, and what becomes of it."""

from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Literal

from .traits import Traits

SMALLEST_HEAD_MM = 100.0

# Headings for what every command that reads DICOM shows.
INFERRED = "Named from timings, order or pixels"
RIVALS = "Sequences with several candidates"
VISITS = "Patients with several visits"
UNNAMED = "Series that could not be named"
RULED_OUT = "Series that cannot stand for a sequence that their case lacks"
ANONYMOUS = "Cases with no patient id"
SAME_PATIENT = "Cases that seem to be one patient, and so share a split"
MASKS = "Masks of another visit"


@dataclass
class Series:
    """A DICOM series, with what decides its sequence and whether it is chosen."""

    id: str
    fingerprint: str = ""
    # The folder of its first file, below the source.
    folder: str = ""
    shares_folder: bool = False
    traits: Traits = field(default_factory=Traits)
    images: int = 0
    step_mm: float = 0
    # Its slices' longest side, and where the first and the last lie along their normal.
    width_mm: float = 0
    span_mm: tuple[float, float] = (0, 0)
    echo_time: float = 0
    # The time of day of its first image.
    time: str = ""
    case: str = ""
    # Whether its case is named by a folder of the RSNA-MICCAI layout.
    laid_out: bool = False
    # The rest is decided anew in each run.
    # Whether it is remembered from an earlier export, and is not in this one.
    earlier: bool = False
    # The first of the cases that seem to be the same person, if there are several.
    person: str = ""
    # T1w stands for any T1. See `role`.
    sequence: str | None = None
    # Whether it was scanned after contrast, where its name or the site says.
    contrast: bool | None = None
    described: bool = False
    # Whether choices.csv sets its sequence, and its case.
    pinned: bool = False
    placed: bool = False
    other_visit: bool = False
    # Why it has no sequence though it might be one, and whether that is its body part.
    doubt: str = ""
    elsewhere: bool = False
    # The sequence that it looks like, but cannot stand for.
    unfit_for: str | None = None
    # "converted" from the start, for as long as nothing speaks against it.
    status: Literal["converted", "skipped", "failed", "unclear"] = "converted"
    reasons: list[str] = field(default_factory=list)
    shown: dict[str, str] = field(default_factory=dict)
    # The path below the output folder.
    output: str = ""

    def __str__(self) -> str:
        said = " ".join(filter(None, (self.traits.number, self.traits.description)))
        return f"series {said} ({self.id})" if said else f"{self.folder} ({self.id})"

    @property
    def depth_mm(self) -> float:
        return self.span_mm[1] - self.span_mm[0] + self.step_mm

    @property
    def head_sized(self) -> bool:
        return self.width_mm >= SMALLEST_HEAD_MM

    @property
    def original(self) -> bool:
        return "ORIGINAL" in self.traits.image_type

    @property
    def parts(self) -> tuple[str, ...]:
        return PurePath(self.folder).parts

    @property
    def role(self) -> str | None:
        """Its sequence, with contrast told apart."""
        return "T1wCE" if self.sequence == "T1w" and self.contrast else self.sequence

    def name_as(self, sequence: str) -> None:
        """On the site's word."""
        self.sequence, self.described, self.doubt = sequence.removesuffix("CE"), True, ""
        self.contrast = sequence == "T1wCE" if self.sequence == "T1w" else None

    def rule_out(self, sequence: str | None, cause: str) -> None:
        self.unfit_for, self.doubt = sequence, ""
        if sequence:
            self.reasons.append(f"not used as {sequence}: {cause}")

    def state(self, heading: str, reason: str) -> None:
        self.reasons.append(reason)
        self.shown[heading] = reason

    def skip(self, reason: str) -> None:
        self.status, self.reasons = "skipped", [reason, *self.reasons]
        self.shown.pop(INFERRED, None)

    def pass_over(self, reason: str) -> None:
        """A failure stays one: its damaged file may belong to the series that was chosen."""
        if self.status != "failed":
            self.skip(reason)

    def fail(self, reason: str) -> None:
        self.status, self.reasons, self.output = "failed", [reason], ""

    def ask(self, question: str) -> None:
        if self.status == "converted":
            self.status, self.reasons = "unclear", [question]
            self.shown.pop(INFERRED, None)
