"""Scoring a finished slices model on labelled images."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ...datasets.cases import Case, LabelledFile, Split, has_no_patient, labels_of
from ...datasets.exclusions import NOT_A_SCAN
from ...datasets.findings import Findings
from ...datasets.seen import ALL_SEEN, Seen
from ...errors import NeurofedError
from ...evaluation.local import local_figures
from ...runs.schema import Evaluation
from ..base import Source
from .classifier import Classifier
from .folders import UNUSED, find_labelled, regroup
from .overlays import write_examples
from .prediction import predict
from .settings import SliceMetadata
from .survey import survey


def evaluate(classifier: Classifier, source: Source, seen: Seen, sheet: Path | None) -> Evaluation:
    """Of the test images. `test` is None if no training images are known."""
    classes = classifier.metadata.classes
    source.display.show("Reading images")
    cases, checked = _cases_to_score(source, seen.folder, classifier.metadata)
    if not (cases := seen.leave_out(cases, source.excluded)):
        raise NeurofedError(ALL_SEEN)

    def refuse(fault: str) -> None:
        raise NeurofedError(fault)

    scored = []
    for each in predict(classifier, [case.path for case in cases], refuse):
        scored.append((each.scores, bool(each.unfamiliar)))
        source.display.show("Scoring", len(scored), len(cases))
    scores, unfamiliar = np.stack([row for row, _ in scored]), sum(odd for _, odd in scored)
    if sheet:
        write_examples(sheet, cases, scores, classes)
    caveats = {
        "Near-copies of training images were not sought. To leave them out, add "
        "--training.": not checked,
        f"{unfamiliar} images are unfamiliar to the model. They count here, but `predict` gives "
        "them no prediction.": unfamiliar,
        "Without patient folders, the intervals count similar images as one patient, and may be "
        "too narrow.": any(map(has_no_patient, cases)),
    }
    content = local_figures(cases, scores, classes, None) | {"task": "slices", "unit": "image"}
    content["caveats"] = [text for text, holds in caveats.items() if holds]
    return Evaluation.model_validate(
        content | ({} if checked else {"near_copies": None, "test": None})
    )


def _cases_to_score(
    source: Source, training: Path | None, metadata: SliceMetadata
) -> tuple[list[Case], bool]:
    """The test cases in the data, and whether there were training images to check them against."""
    data, findings = source.folder, Findings()
    files, unused = find_labelled(data)
    files = regroup(files, metadata)
    findings.notes[UNUSED] += map(str, unused)
    tests = [replace(file, split="test") for file in files if file.split in (None, "test")]
    if not tests:
        raise NeurofedError(f"{data} has no Testing folder. Give the folder of classes to score.")
    seen: list[LabelledFile] = [file for file in files if file.split in ("train", "validation")]
    if training:
        seen += [file for file in find_labelled(training)[0] if file.split != "test"]
    labels_of(tests, metadata.classes)
    found = survey(tests + seen, findings, similar=True)
    findings.show(source.display)
    if not (scored := [file for file in found.files if file.split == "test"]):
        raise NeurofedError(f"Every test image in {data} is blank or a mask.")
    source.excluded[NOT_A_SCAN] += len(tests) - len(scored)
    splits: list[Split] = ["test" if file.split == "test" else "train" for file in found.files]
    paths, labels = [file.path for file in scored], labels_of(scored, metadata.classes)
    cases = map(Case, paths, labels, found.digests, found.groups(), splits, found.leaked(splits))
    return list(cases), bool(seen)
