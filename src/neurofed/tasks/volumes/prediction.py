"""Using a finished volume model on cases."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

import numpy as np

from ...datasets.cases import Case
from ...datasets.exclusions import NO_TUMOUR
from ...datasets.seen import ALL_SEEN, Seen
from ...errors import NeurofedError, listing
from ...evaluation.counts import Reading
from ...evaluation.local import local_figures
from ...imaging.contrasts import why_mislabelled
from ...imaging.preparation import prepare_case
from ...imaging.prepared import NO_BRAIN, CaseFaults, PreparedCase
from ...imaging.sequences import SEQUENCES
from ...models.calibration import calibrated
from ...models.familiarity import distance
from ...runs.schema import Evaluation
from ...workers import MOST_READERS, read_ahead
from ..base import Source
from .cohort import CaseFolder, case_digest, load_prepared
from .covariates import CovariateTable, covariates_beside
from .explaining import write_explanation
from .fusion import as_log_probabilities, fuse
from .matching import LabelledCase, find_labelled_cases
from .scorer import CaseScorer, with_covariates
from .settings import VolumeMetadata
from .views import details_of

# The farthest that a case may lie from the training cases.
FARTHEST = 4.0


@dataclass(frozen=True)
class CaseScore:
    """One case's probabilities, or why it has none."""

    case: CaseFolder
    # Calibrated class probabilities. None if no sequence could be scored.
    fused: np.ndarray | None
    by_sequence: dict[str, np.ndarray]
    # The sequences and covariates that were left out though nothing is wrong with the files.
    absent: list[str]
    faults: list[str]
    # What shows whether another case has the same scan.
    details: dict[str, np.ndarray] = field(default_factory=dict)
    # Why `predict` holds the score back, and each sequence's features as the head sees them.
    unfamiliar: str = ""
    standardised: dict[str, np.ndarray] = field(default_factory=dict)
    # Why preparation found nothing to score. It is among the faults too.
    unusable: str = ""

    def call(self, metadata: VolumeMetadata) -> int:
        assert self.fused is not None
        return int(Reading(None, metadata.threshold).calls(self.fused))

    def scored(self, metadata: VolumeMetadata) -> int:
        """The class whose probability is the case's score."""
        return 1 if len(metadata.classes) == 2 else self.call(metadata)


def predict_cases(
    scorer: CaseScorer,
    cases: Sequence[CaseFolder],
    covariates: CovariateTable,
    cache: Path,
    pictures: Path | None = None,
) -> Iterator[CaseScore]:
    """Only preparation that finds the tumour is slow enough to be cached."""
    volumes = scorer.metadata.volumes

    def prepare(case: CaseFolder) -> PreparedCase | list[str]:
        try:
            if volumes.finds_tumour and not case.faults:
                return load_prepared(case.files, volumes, cache, pass_over_unreadable=True)
            return case.faults or prepare_case(case.files, volumes, pass_over_unreadable=True)
        except CaseFaults as error:
            return error.faults

    def score(ready: tuple[CaseFolder, PreparedCase | list[str]]) -> CaseScore:
        case, prepared = ready
        if isinstance(prepared, PreparedCase):
            return _score(scorer, case, prepared, covariates, pictures)
        return CaseScore(case, None, {}, [], [*prepared, *case.failed.values()])

    max_workers = min(len(cases), MOST_READERS)
    prepared_cases = read_ahead(scorer.device.limit_threads(prepare, max_workers), cases)
    return scorer.device.each(score, zip(cases, prepared_cases, strict=True), max_workers)


def _score(
    scorer: CaseScorer,
    case: CaseFolder,
    prepared: PreparedCase,
    covariates: CovariateTable,
    pictures: Path | None,
) -> CaseScore:
    failed = case.failed | prepared.unreadable | prepared.rejected
    faults = list(failed.values())
    if prepared.unusable:
        cause = prepared.unusable
        no_brain = cause * cause.startswith(NO_BRAIN)
        return CaseScore(case, None, {}, [], [*faults, cause], unfamiliar=no_brain, unusable=cause)
    metadata, stacks, absent = scorer.metadata, {}, []
    for sequence in (name for name in SEQUENCES if name not in failed):
        if sequence not in case.files:
            absent.append(f"{sequence} is missing")
        elif sequence not in scorer.metadata.sequences:
            absent.append(f"the model was not trained on {sequence}")
        elif sequence in prepared.volumes and (
            stack := scorer.activate(prepared.volumes[sequence], prepared.focus)
        ):
            stacks[sequence] = with_covariates(stack, covariates.inputs(case.key))
        else:
            absent.append(f"{sequence} is blank")
    absent += [f"{name} is missing" for name in covariates.missing(case.key)]
    if not stacks:
        return CaseScore(case, None, {}, absent, [*faults, "it has no usable sequence"])
    scores = {name: scorer.probabilities(name, [stack])[0] for name, stack in stacks.items()}
    [fused] = as_log_probabilities(fuse(np.array([[*scores.values()]]), metadata.model.fusion))
    known = stacks.items() if metadata.knows_its_data else ()
    standard = {name: scorer.standardised(name, stack) for name, stack in known}
    far = bool(standard) and distance(np.array([*standard.values()])) > FARTHEST
    unfamiliar = why_mislabelled(prepared) or "it is unlike the model's training cases" * far
    probabilities, details = (
        np.exp(calibrated(fused, metadata.calibration)),
        details_of(prepared, metadata.volumes),
    )
    score = CaseScore(case, probabilities, scores, absent, faults, details, unfamiliar, standard)
    if pictures and not unfamiliar:
        label, called = score.scored(metadata), metadata.classes[score.call(metadata)]
        heading = f"{case.name}: {called}. "
        heading += f"The score for {metadata.classes[label]} is {probabilities[label]:.2f}."
        if (threshold := metadata.decision_threshold) is not None:
            heading += f" The threshold is {threshold:.2f}."
        write_explanation(
            pictures / f"{quote(case.name, safe='%')}.png", heading, scorer, prepared, stacks, label
        )
    return score


def evaluate_cases(scorer: CaseScorer, source: Source, seen: Seen) -> Evaluation:
    """At the model's threshold. `test` is None, as near-copies of training cases are not sought."""
    metadata, scores = scorer.metadata, []
    covariates = covariates_beside(source.folder, source.site.labels, metadata)
    with TemporaryDirectory() as converted:
        labelled = find_labelled_cases(replace(source, converted=Path(converted)), metadata)
        labelled = [each for each in labelled if each.file.split == "test"] or labelled
        folders = {_as_case(each, metadata): each.case for each in labelled}
        if not (cases := seen.leave_out(list(folders), source.excluded)):
            raise NeurofedError(ALL_SEEN)
        for score in predict_cases(
            scorer, [folders[c] for c in cases], covariates, source.site.cache
        ):
            scores.append(score)
            source.display.show("Scoring", len(scores), len(cases))
    if faults := [
        f"{s.case.name}: {fault}" for s in scores if not s.unusable for fault in s.faults
    ]:
        raise NeurofedError(listing("Correct or remove these cases:", faults))
    # As in training, a case without a brain or a tumour is left out.
    if unusable := [f"{score.case.name}: {score.unusable}" for score in scores if score.unusable]:
        source.display.note(listing("Left out, for lack of a brain or a tumour:", unusable))
        source.excluded[NO_TUMOUR] += len(unusable)
    if not (
        kept := {c: score for c, score in zip(cases, scores, strict=True) if not score.unusable}
    ):
        raise NeurofedError("No labelled case can be used. `neurofed check` shows why.")
    rows = as_log_probabilities(np.array([score.fused for score in kept.values()]))
    caveats = ["These figures hold only if the model was not trained on these cases elsewhere."]
    if odd := sum(bool(score.unfamiliar) for score in kept.values()):
        caveats.append(
            f"{odd} cases are unfamiliar. They count here, but `predict` gives them no prediction."
        )
    return Evaluation.model_validate(
        local_figures(list(kept), rows, metadata.classes, metadata.threshold)
        | metadata.model_dump(include={"task", "label"})
        | {"unit": "case", "caveats": caveats, "near_copies": None, "test": None}
    )


def _as_case(labelled: LabelledCase, metadata: VolumeMetadata) -> Case:
    case, who = labelled.case, labelled.file.demographics
    digest = "" if case.faults else case_digest(case.files, metadata.volumes)
    return Case(
        case.folder,
        labelled.label,
        digest,
        case.patient,
        "test",
        False,
        case.files,
        demographics=who,
    )
