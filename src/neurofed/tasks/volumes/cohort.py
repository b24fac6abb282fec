"""Cases as folders of NIfTI volumes, and their prepared form."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from ...datasets.cache import ArrayCache
from ...files import file_digest
from ...imaging.preparation import PREPARATION_VERSION, prepare_case
from ...imaging.prepared import PreparedCase
from ...imaging.sequences import BRAIN_MASK, SEQUENCES, TUMOUR_MASK
from ...settings.data import VolumeSettings
from .ids import case_key

_CACHED = (*SEQUENCES, "brain", "focus")


@dataclass
class CaseFolder:
    """One study's files, and any faults in finding them."""

    # Where its scans were found.
    folder: Path
    name: str
    # Sequences and masks by their standard names, and other volumes by their own.
    files: dict[str, Path] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    # Why each sequence that is not among `files` could not be converted from DICOM.
    failed: dict[str, str] = field(default_factory=dict)
    # Which of several files was chosen, and which are not used.
    notes: list[str] = field(default_factory=list)
    # For DICOM: its study's date and UID, and the series of each sequence.
    date: str = ""
    study: str = ""
    series: dict[str, str] = field(default_factory=dict)
    # The key of the first of its patient's cases, and its id in the label sheet, where they differ.
    first_visit: str = ""
    listed_as: str = ""

    def absent(self, prepared: PreparedCase) -> dict[str, str]:
        """What is wrong with each sequence that the prepared case goes without."""
        return {
            s: prepared.rejected.get(s, f"{s} is {'blank' if s in self.files else 'missing'}")
            for s in SEQUENCES
            if s not in prepared.volumes
        }

    @property
    def has_scans(self) -> bool:
        return any(name in self.files for name in SEQUENCES)

    @property
    def id(self) -> str:
        """`convert` escapes ids that are unsafe as names."""
        return case_key(unquote(self.name))

    @property
    def key(self) -> str:
        """What the label sheet knows it by."""
        return self.listed_as or self.id

    @property
    def patient(self) -> str:
        return self.first_visit or self.id


def never_scanned(cases: Sequence[CaseFolder]) -> list[str]:
    """The sequences that no case has. They are named once, and not for every case."""
    return [name for name in SEQUENCES if not any(name in case.files for case in cases)]


def case_digest(files: Mapping[str, Path], settings: VolumeSettings) -> str:
    """A hash of the files that a model's input is made from."""
    digest, masks = hashlib.sha256(), [BRAIN_MASK, *[TUMOUR_MASK] * settings.finds_tumour]
    for role in (name for name in (*SEQUENCES, *masks) if name in files):
        digest.update(role.encode() + file_digest(files[role]))
    return digest.hexdigest()


def load_prepared(
    files: Mapping[str, Path],
    settings: VolumeSettings,
    cache_root: Path,
    *,
    pass_over_unreadable: bool = False,
) -> PreparedCase:
    """Prepare a case, or read it from the cache if its files and the settings are unchanged."""
    cache = ArrayCache(cache_root, "volumes", (PREPARATION_VERSION, settings.model_dump_json()))
    try:
        digest = case_digest(files, settings)
    except OSError:
        # Preparation names the file that cannot be opened.
        return prepare_case(files, settings, pass_over_unreadable=pass_over_unreadable)
    if entry := cache.get(digest):
        text, affine, *arrays = entry
        named = {name: array for name, array in zip(_CACHED, arrays, strict=True) if array.size}
        brain, focus = named.pop("brain", None), named.pop("focus", None)
        return PreparedCase(named, affine, brain=brain, focus=focus, **json.loads(text.tobytes()))
    case = prepare_case(files, settings, pass_over_unreadable=pass_over_unreadable)
    if not case.unreadable:
        said = {name: getattr(case, name) for name in ("rejected", "unusable", "fingerprint")}
        held = map({**case.volumes, "brain": case.brain, "focus": case.focus}.get, _CACHED)
        arrays = [np.empty(0) if array is None else array for array in held]
        cache.put(digest, [np.frombuffer(json.dumps(said).encode(), "u1"), case.affine, *arrays])
    return case
