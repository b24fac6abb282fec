"""A labelled image or 3D case, and its part in a run."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from ..errors import NeurofedError, listing
from ..files import check_format, write_json
from ..settings.classes import class_key

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
LIST_FORMAT = 2


class Demographics(NamedTuple):
    """What describes a patient in a report, whether or not the model uses it."""

    age: float | None = None
    female: bool | None = None


UNKNOWN = Demographics()


@dataclass(frozen=True)
class Case:
    """An image or a study, with its label and its place in the splits."""

    path: Path
    label: int
    digest: str
    # Shared by the images of one patient and by near-copies.
    group: str
    split: Split
    # A model sees a near-copy, or the same patient, before it is scored on this image.
    leaked: bool
    # A 3D case's volumes, by sequence.
    files: Mapping[str, Path] = field(default_factory=dict, hash=False)
    # Its covariates, as the model's inputs.
    covariates: tuple[float, ...] = ()
    # For cross-validation: the fold that tests it, and whether a near-copy is in another.
    fold: int | None = None
    leaked_in_folds: bool = False
    # In a simulation, a hash of all sites' cases. Noise is drawn from it, whichever site has them.
    pooled: str = ""
    demographics: Demographics = UNKNOWN


def has_no_patient(case: Case) -> bool:
    """Its group is then named after an image. Of every such group, this is true of one member."""
    return case.group == case.digest


def labels_in(cases: Sequence[Case]) -> np.ndarray:
    return np.array([case.label for case in cases], dtype=np.int64)


def by_split(cases: Sequence[Case]) -> dict[Split, list[Case]]:
    return {split: [case for case in cases if case.split == split] for split in SPLITS}


def write_case_list(
    path: Path, cases: Sequence[Case], excluded: Mapping[str, int] | None = None
) -> None:
    rows = [
        vars(case)
        | {
            "path": str(case.path.absolute()),
            "files": {role: str(file.absolute()) for role, file in case.files.items()},
        }
        for case in cases
    ]
    write_json(path, {"format": LIST_FORMAT, "cases": rows, "excluded": excluded or {}})


def read_case_list(path: Path, excluded: Counter[str] | None = None) -> list[Case]:
    """The numbers of cases that were left out are added to `excluded`."""
    content = json.loads(path.read_text())
    check_format(path, content.get("format"), LIST_FORMAT)
    if excluded is not None:
        excluded.update(content.get("excluded", {}))
    cases = []
    for row in content["cases"]:
        files = {role: Path(file) for role, file in row.get("files", {}).items()}
        tuples = {
            "covariates": tuple(row.get("covariates", ())),
            "demographics": Demographics(*row.get("demographics", ())),
        }
        cases.append(Case(**row | {"path": Path(row["path"]), "files": files} | tuples))
    return cases


SPLIT_FOLDERS: dict[str, Split] = {
    "training": "train",
    "train": "train",
    "validation": "validation",
    "valid": "validation",
    "val": "validation",
    "testing": "test",
    "test": "test",
}


@dataclass(frozen=True)
class LabelledFile:
    """An image or a 3D case as it was found, before it is opened or split."""

    path: Path
    class_name: str
    # The split that its folder names, if any.
    split: Split | None
    patient: str | None
    # A 3D case's volumes, by sequence.
    files: Mapping[str, Path] = field(default_factory=dict, hash=False)
    covariates: tuple[float, ...] = ()
    demographics: Demographics = UNKNOWN


def labels_of(files: Sequence[LabelledFile], classes: Sequence[str]) -> list[int]:
    known = {class_key(name): label for label, name in enumerate(classes)}
    keys = {name: class_key(name) for name in {file.class_name for file in files}}
    if unknown := sorted(name for name, key in keys.items() if key not in known):
        heading = f"The classes are {', '.join(classes)}. Rename or move these folders:"
        raise NeurofedError(listing(heading, unknown))
    return [known[keys[file.class_name]] for file in files]
