"""Predictions for a folder of images, as sheets and overlays."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ...datasets.cases import SPLIT_FOLDERS
from ...datasets.findings import Display
from ...errors import NeurofedError, listing
from ...grouping import grouped
from ...imaging.images import read_grey
from ...models.familiarity import FAR_BATCH, UNCHECKED, Batch
from ...settings.classes import class_key
from ...sheets import as_text, write_sheet
from ..base import Prediction, Predictions, Source, explanations_folder
from .classifier import Classifier
from .explaining import evidence
from .folders import NO_PATIENT, find_images
from .overlays import write_overlay
from .prediction import predict
from .settings import SliceMetadata


def predict_images(
    classifier: Classifier, data: Source, out: Path | None, explain: bool
) -> Predictions:
    source, display, metadata = data.folder, data.display, classifier.metadata
    overlays = explanations_folder(out) if explain else None
    images, others = find_images(source) if source.is_dir() else ([source], [])
    if not images:
        raise NeurofedError(f"{source} has no JPEG, PNG, TIFF, BMP, WebP or GIF files.")
    if others:
        display.note(listing("Not images, so not used:", others))
    root, classes = source if source.is_dir() else source.parent, metadata.classes
    rows, faults, batch = Predictions(), list[str](), Batch()
    for path, scores, unfamiliar, standardised in predict(classifier, images, faults.append):
        display.show("Predicting", len(rows), len(images))
        name = str(path.relative_to(root))
        if unfamiliar:
            rows.append(Prediction(name, None, {}, True, [unfamiliar]))
            faults.append(f"{path}: {unfamiliar}")
            continue
        probabilities = dict(zip(classes, np.exp(scores).tolist(), strict=True))
        rows.append(Prediction(name, classes[scores.argmax()], probabilities))
        if standardised is not None:
            batch.add(standardised.mean(axis=0))
    patients = _by_patient(rows, metadata)
    if not metadata.knows_its_data:
        display.note(UNCHECKED)
    elif batch.lies_far(len(patients) or batch.inputs):
        display.note(FAR_BATCH)
    if faults:
        rows.fault = listing(
            "These are unfamiliar or could not be read, and have no prediction:", faults
        )
    if out:
        write_predictions(out, classes, rows)
        rows.summary = f"Wrote {sum(not row.unfamiliar for row in rows)} predictions to {out}"
        if patients:
            write_predictions(
                by_patient := out.with_name(f"{out.stem}-patients.csv"),
                classes,
                patients,
                "patient",
            )
            rows.summary += f", one for each patient to {by_patient}"
        if overlays:
            _explain(classifier, root, [row for row in rows if row.prediction], overlays, display)
        rows.summary += f", and their overlays to {overlays}" * explain + "."
    return rows


def _by_patient(rows: Sequence[Prediction], metadata: SliceMetadata) -> list[Prediction]:
    """The mean over each patient's familiar images. A patient's folder is not named for a class."""
    merged = (folder for folders in metadata.merge.values() for folder in folders)
    known = (*metadata.classes, *metadata.leave_out, *merged, *SPLIT_FOLDERS, *NO_PATIENT)
    others, found = set(map(class_key, known)), []

    def patient(row: Prediction) -> str:
        return "/".join(part for part in Path(row.name).parts[:-1] if class_key(part) not in others)

    for name, images in grouped(rows, patient).items():
        scored = [list(row.probabilities.values()) for row in images if row.prediction]
        if name and scored:
            mean = np.mean(scored, axis=0)
            probabilities = dict(zip(metadata.classes, mean.tolist(), strict=True))
            found.append(Prediction(name, metadata.classes[mean.argmax()], probabilities))
        elif name:
            found.append(Prediction(name, None, {}, True))
    return found


def _explain(
    classifier: Classifier, root: Path, rows: Sequence[Prediction], out: Path, display: Display
) -> None:
    for start in range(0, len(rows), classifier.images_at_once):
        display.show("Explaining", start, len(rows))
        some = rows[start : start + classifier.images_at_once]
        greys = [read_grey(root / row.name) for row in some]
        labels = [classifier.metadata.classes.index(str(row.prediction)) for row in some]
        for row, grey, heat in zip(some, greys, evidence(classifier, greys, labels), strict=True):
            write_overlay(out / f"{row.name}.png", grey, heat)


def write_predictions(
    path: Path, classes: Sequence[str], rows: Iterable[Prediction], named: str = "path"
) -> None:
    cells = (
        [
            # This guard leaves it a valid path.
            as_text(row.name, "./"),
            row.prediction or "",
            *(f"{row.probabilities[name]:.6f}" if row.probabilities else "" for name in classes),
            "yes" if row.unfamiliar else "no",
        ]
        for row in rows
    )
    write_sheet(path, [named, "prediction", *classes, "unfamiliar"], cells)
