"""Which of a site's patients the initial model has seen, and so must not be scored."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..datasets.cases import Case, Split
from ..datasets.seen import (
    RecordSource,
    Seen,
    SeenRecord,
    create_record,
    find_records,
    get_record_path,
    merge_records,
    read_seen_record,
    write_seen_record,
)
from ..datasets.splits import read_record
from ..models.metadata import Metadata
from ..runs.files import LOCAL_STATE

_ASSUMPTIONS: dict[RecordSource, str] = {
    "earlier_runs": "Every patient that this site has used before is treated as seen",
    "all_cases": "The model may have been trained here, so every patient is treated as seen",
    "no_history": "It has no record of any earlier run either, so every patient is treated as new",
}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SeenGroups:
    """Patients, or groups of near-copies, by how the initial model or an ancestor used them."""

    trained: frozenset[str] = frozenset()
    # These selected or calibrated a model. They may do so again, but may not test it.
    validated: frozenset[str] = frozenset()
    source: RecordSource = "recorded"

    def get_excluded(self, split: str) -> frozenset[str]:
        """Return the groups that must not be scored in `split`."""
        if split == "test":
            return self.trained | self.validated
        return self.trained if split == "validation" else frozenset()

    def filter_cases(self, cases: Sequence[Case], split: Split) -> list[Case]:
        """Return the members of `cases` that may be used in `split`."""
        excluded_groups = self.get_excluded(split)
        return [case for case in cases if case.group not in excluded_groups]


def ensure_seen_record(site: str, metadata: Metadata, model_digest: str) -> None:
    """Write a conservative record for a trained initial model, if `site` has no complete one.

    Call it before the cohort is split, which adds the new patients to the site's history.
    """
    directory, lineage = LOCAL_STATE / site, metadata.get_lineage()
    path = get_record_path(directory, model_digest)
    if path.exists() and (read_seen_record(path).source or not metadata.has_unknown_ancestor):
        return
    source: RecordSource
    if lineage.complete and not lineage.includes_site(site):
        history, source = [], "recorded"
    elif history := _read_history(directory):
        source = "earlier_runs"
    else:
        source = "all_cases" if lineage.includes_site(site) else "no_history"
    write_seen_record(directory, model_digest, merge_records(history, source))


def _read_history(directory: Path) -> list[SeenRecord]:
    """Return records that cover every case with which the site may have trained any model."""
    history = [read_seen_record(path) for path in sorted(directory.glob("seen-*.json"))]
    digests = [digest for _, digest, split in _read_splits(directory) if split != "test"]
    # With folds, every patient trains the delivered model.
    groups = [name for path in directory.glob("folds-*") for name in read_record(path, "folds")]
    history.append(SeenRecord(cases={digest: digest for digest in digests}, patients=groups))
    return [record for record in history if record.cases or record.patients]


def _read_splits(directory: Path) -> list[tuple[str, str, str]]:
    """Return (patient id or "", digest, split) for each case that the site has ever split."""
    return [
        (name.rpartition("/")[0], name.rpartition("/")[2], split)
        for path in directory.glob("splits-*.json")
        for name, split in read_record(path, "splits").items()
    ]


def find_seen_groups(
    site: str, metadata: Metadata, model_digest: str, cohort: Sequence[Case]
) -> SeenGroups:
    """Match `cohort` against the records, by digest, by path and by patient id."""
    directory = LOCAL_STATE / site
    path = get_record_path(directory, model_digest)
    source = read_seen_record(path).source or "recorded"
    if source != "recorded":
        logger.warning(
            "This site has no complete record of the initial model's training cases. %s. If "
            "there is a backup of %s from the earlier run, restore it and ask for a new run.",
            _ASSUMPTIONS[source],
            directory,
        )
    if source == "all_cases":
        return SeenGroups(frozenset(case.group for case in cohort), source=source)
    record = merge_records(find_records([model_digest, *metadata.get_lineage().ancestors]))
    splits = _read_splits(directory)

    def match_groups(digests: set[str]) -> frozenset[str]:
        seen = Seen({path: digest for path, digest in record.cases.items() if digest in digests})
        # A scan that was converted again and moved keeps only its patient's id.
        patients = {patient for patient, digest, _ in splits if patient and digest in digests}
        return frozenset(patients.union(case.group for case in seen.match_cases(cohort)))

    groups = frozenset(case.group for case in cohort)
    trained = match_groups(record.trained_digests).union(record.patients) & groups
    return SeenGroups(trained, match_groups({*record.validation_only}) & groups - trained, source)


def record_delivered_model(
    site: str,
    model_digest: str,
    initial_digest: str,
    cohort: Sequence[Case],
    seen: SeenGroups,
    cross_validated: bool,
) -> None:
    """Record this run's training and validation cases, and those of the initial model."""
    directory = LOCAL_STATE / site
    trained = [
        c for c in cohort if cross_validated or c.split == "train" or c.group in seen.trained
    ]
    validated = [c for c in cohort if c.split == "validation" or c.group in seen.validated]
    paths = (get_record_path(directory, digest) for digest in (initial_digest, model_digest))
    earlier_records = [read_seen_record(path) for path in paths if path.exists()]
    record = merge_records([*earlier_records, create_record(trained, validated)])
    write_seen_record(directory, model_digest, record)
