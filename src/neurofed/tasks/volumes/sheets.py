"""Predictions for a folder of cases, as sheets."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import unquote

from ...datasets.findings import Findings
from ...errors import NeurofedError, listing
from ...imaging.sequences import SEQUENCES
from ...models.familiarity import FAR_BATCH, UNCHECKED, Batch
from ...sheets import write_sheet
from ..base import Prediction, Predictions, Source, explanations_folder
from .check import same_scans
from .covariates import LACKING_COVARIATES, covariates_beside
from .intake import LAYOUT, gather_cases, match_to_sheet
from .prediction import CaseScore, predict_cases
from .scorer import CaseScorer
from .settings import VolumeMetadata


def companion_of(path: Path) -> Path:
    return path.with_name(f"{path.stem}-details.csv")


def _problems(score: CaseScore) -> list[str]:
    return [*dict.fromkeys(filter(None, (*score.faults, score.unfamiliar)))]


def _as_prediction(score: CaseScore, metadata: VolumeMetadata) -> Prediction:
    name = unquote(score.case.name)
    if score.unfamiliar or score.fused is None:
        return Prediction(name, None, {}, bool(score.unfamiliar), _problems(score))
    probabilities = dict(zip(metadata.classes, score.fused.tolist(), strict=True))
    predicted_class = metadata.classes[score.call(metadata)]
    threshold = metadata.decision_threshold
    return Prediction(name, predicted_class, probabilities, False, score.faults, threshold)


def write_case_predictions(
    path: Path, metadata: VolumeMetadata, scores: Sequence[CaseScore]
) -> None:
    """A sheet of the scored cases, which for MGMT is the competition's, and one for people."""
    model = _model_columns(metadata)
    threshold_column = {"threshold": model["threshold"]} if model["threshold"] else {}
    submitted, details = [], []
    for score in scores:
        name = unquote(score.case.name)
        fused, called, scored, each = "", "not scored", "", [""] * len(SEQUENCES)
        if score.unfamiliar:
            called = ""
        elif score.fused is not None:
            label, shown = score.call(metadata), score.scored(metadata)
            fused, called, scored = (
                f"{score.fused[shown]:.6f}",
                metadata.classes[label],
                metadata.classes[shown],
            )
            cells = {sequence: f"{p[shown]:.6f}" for sequence, p in score.by_sequence.items()}
            each = [cells.get(sequence, "") for sequence in SEQUENCES]
            every = map("{:.6f}".format, score.fused)
            submitted.append(
                (name.removeprefix("BraTS2021_"), fused)
                if metadata.is_mgmt
                else (name, called, *every, *threshold_column.values())
            )
        problems = ("; ".join(score.absent), "; ".join(_problems(score)))
        case = score.case
        series = (f"{s}: {case.series.get(s) or case.files[s].name}" for s in score.by_sequence)
        source = (case.date, case.study, "; ".join(series))
        about = (
            *model.values(),
            metadata.label,
            scored,
            *source,
            "yes" if score.unfamiliar else "no",
        )
        details.append((name, fused, called, *each, *problems, *about))
    header = ("case", "score", "prediction", *SEQUENCES, "missing", "failed", *model)
    about = ("label", "score_of", "study_date", "study", "series", "unfamiliar")
    write_sheet(companion_of(path), (*header, *about), details)
    columns = (
        ("BraTS21ID", "MGMT_value")
        if metadata.is_mgmt
        else ("case", metadata.label, *metadata.classes, *threshold_column)
    )
    write_sheet(path, columns, submitted)


def _model_columns(metadata: VolumeMetadata) -> dict[str, str]:
    test = metadata.test.model_dump() if metadata.test else {}
    two, interval = len(metadata.classes) == 2, test.get("auc_interval")
    cautions = [
        "Research use only.",
        "Trained on synthetic phantoms." * metadata.synthetic,
        "The threshold was not chosen on validation." * (two and metadata.threshold is None),
        "The score is not a calibrated probability." * (metadata.calibration is None),
    ]
    return {
        "threshold": _number(metadata.decision_threshold, 6),
        "model_test_auc": _number(test.get("auc"), 3),
        "model_test_auc_95": "{:.3f} to {:.3f}".format(*interval) if interval else "",
        "model_within_site_auc": _number(test.get("within_site_auc"), 3),
        "hospital_alone_auc": _number(test.get("hospital_alone_auc"), 3),
        "model_test_cases": _number(test.get("n"), 0),
        "caution": " ".join(filter(None, cautions)),
    }


def _number(value: float | None, places: int) -> str:
    return "" if value is None else f"{value:.{places}f}"


def predict_folder(
    scorer: CaseScorer, data: Source, out: Path | None, explain: bool
) -> Predictions:
    source, site, display = data.folder, data.site, data.display
    if not source.is_dir():
        raise NeurofedError(f"A volume model takes a case's folder, or a folder of cases. {LAYOUT}")
    pictures = explanations_folder(out) if explain else None
    scores, covariates = [], covariates_beside(source, site.labels, scorer.metadata)
    with TemporaryDirectory() as converted:
        cases = gather_cases(source, Path(converted), display.show, found := Findings())
        match_to_sheet(cases, covariates.listed, found)
        found.notes[LACKING_COVARIATES] += covariates.lacking(cases)
        for score in predict_cases(scorer, cases, covariates, site.cache, pictures):
            scores.append(score)
            display.show("Predicting", len(scores), len(cases))
    found.notes["The same scan under two ids"] += same_scans(cases, [s.details for s in scores])
    Findings(notes=found.notes).show(display)
    if not scorer.metadata.knows_its_data:
        display.note(UNCHECKED)
    elif _lie_far(scores):
        display.note(FAR_BATCH)
    rows = Predictions(_as_prediction(score, scorer.metadata) for score in scores)
    faults = found.listed_faults() + [
        f"{row.name}{' (no score)' * (row.prediction is None)}: {problem}"
        for row in rows
        for problem in row.problems
    ]
    rows.fault = listing("These scans could not be used:", faults) if faults else None
    if out:
        write_case_predictions(out, scorer.metadata, scores)
        scored, drawn = (
            sum(bool(row.prediction) for row in rows),
            f" Pictures are in {pictures}." * explain,
        )
        rows.summary = (
            f"Wrote {scored} predictions to {out}, and their details to {companion_of(out)}. They "
            f"are for research, not for diagnosis.{drawn}"
        )
    return rows


def _lie_far(scores: Sequence[CaseScore]) -> bool:
    batches = {sequence: Batch() for sequence in SEQUENCES}
    for score in (score for score in scores if not score.unfamiliar):
        for sequence, values in score.standardised.items():
            batches[sequence].add(values)
    return any(batch.lies_far(batch.inputs) for batch in batches.values())
