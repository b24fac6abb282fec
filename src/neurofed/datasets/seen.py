"""The cases that a model was trained on at this site, so that it is never tested on them."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from ..errors import NeurofedError
from ..files import check_format, write_json
from .cases import Case, has_no_patient
from .exclusions import TRAINED_ON
from .splits import RECORD_FORMAT

_LOCAL_STATE = "local_state"
ALL_SEEN = (
    "The model was trained on all of this data, so it would be tested on what it has learned. Give "
    "other cases, or read this hospital's own report in reports/."
)

# `recorded`: the cases are known. The other values replace a missing record. `earlier_runs`: every
# case that the site used before. `all_cases`: every case. `no_history`: no case.
RecordSource = Literal["recorded", "earlier_runs", "all_cases", "no_history"]


class SeenRecord(BaseModel):
    """The content of `seen-DIGEST.json`: one site's cases behind a model and its ancestors."""

    format: int = RECORD_FORMAT
    # Case digests by path. A digest whose path is unknown or reused is its own key.
    cases: dict[str, str]
    # The digests that selected or calibrated a model, and trained none.
    validation_only: list[str] = []
    # Ids of further patients, whose digests are unknown.
    patients: list[str] = []
    # None in a record from release 0.4, which omits the cases of the model's ancestors.
    source: RecordSource | None = None

    @property
    def trained_digests(self) -> set[str]:
        return set(self.cases.values()).difference(self.validation_only)


def create_record(trained: Sequence[Case], validated: Sequence[Case]) -> SeenRecord:
    return SeenRecord(
        cases={str(case.path.resolve()): case.digest for case in (*trained, *validated)},
        validation_only=sorted({c.digest for c in validated} - {c.digest for c in trained}),
    )


def merge_records(records: Sequence[SeenRecord], source: RecordSource = "recorded") -> SeenRecord:
    """Return the union of `records`. A case that trained in any of them counts as trained."""
    cases = {path: digest for record in records for path, digest in record.cases.items()}
    digests = {digest for record in records for digest in record.cases.values()}
    trained_digests = {digest for record in records for digest in record.trained_digests}
    return SeenRecord(
        cases=cases | {digest: digest for digest in sorted(digests.difference(cases.values()))},
        validation_only=sorted(digests - trained_digests),
        patients=sorted({patient for record in records for patient in record.patients}),
        source=source,
    )


def get_record_path(directory: Path, model_digest: str) -> Path:
    return directory / f"seen-{model_digest[:16]}.json"


def read_seen_record(path: Path) -> SeenRecord:
    try:
        content = json.loads(path.read_text())
        check_format(path, content["format"], RECORD_FORMAT)
        return SeenRecord.model_validate(content)
    except (ValueError, KeyError, TypeError):
        raise NeurofedError(
            f"{path} is damaged. It lists the cases that a model was trained on. Restore it from "
            "a backup."
        ) from None


def write_seen_record(directory: Path, model_digest: str, record: SeenRecord) -> None:
    write_json(get_record_path(directory, model_digest), record.model_dump())


def find_records(model_digests: Iterable[str], model_file: Path | None = None) -> list[SeenRecord]:
    """Search this workspace, the one that `model_file` was delivered to, and its simulation."""
    workspaces = [Path()]
    if model_file:
        workspaces += [model_file.resolve().parent.parent, model_file.parent / "workspace"]
    return [
        read_seen_record(path)
        for digest in model_digests
        for workspace in workspaces
        for path in sorted(workspace.glob(str(get_record_path(Path(_LOCAL_STATE, "*"), digest))))
    ]


@dataclass(frozen=True)
class Seen:
    """What is known of a model's training data."""

    # By path.
    digests: Mapping[str, str] = field(default_factory=dict)
    # A folder of training images, whose near-copies are not scored either.
    folder: Path | None = None

    def match_cases(self, cases: Sequence[Case]) -> set[Case]:
        """Return the members of `cases` that have a recorded digest or a recorded path."""
        digests = set(self.digests.values())
        return {c for c in cases if c.digest in digests or str(c.path.resolve()) in self.digests}

    def leave_out(self, cases: Sequence[Case], excluded: Counter[str]) -> list[Case]:
        """All but the patients of whom the model has met any scan, wherever that lies now."""
        met = self.match_cases(cases)
        # Look-alikes without a patient's folder need not be the same person.
        patients = {c.group for c in met} - {c.group for c in cases if has_no_patient(c)}
        unseen = [case for case in cases if case not in met and case.group not in patients]
        excluded[TRAINED_ON] += len(cases) - len(unseen)
        return unseen


def find_seen(
    model_digest: str,
    model_file: Path | None = None,
    folder: Path | None = None,
    ancestors: Sequence[str] = (),
) -> Seen:
    """Return the recorded cases of the model and of the models with the digests `ancestors`."""
    return Seen(merge_records(find_records([model_digest, *ancestors], model_file)).cases, folder)
