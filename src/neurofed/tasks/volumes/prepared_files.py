"""Writing cases as a model sees them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...datasets.findings import Findings, Progress
from ...imaging.nifti import Volume, write_volume
from ...imaging.sequences import BRAIN_MASK, FOCUS
from ...settings.data import VolumeSettings
from ...workers import read_ahead
from .check import UNSCANNED, note_outcome
from .cohort import CaseFolder, load_prepared, never_scanned
from .views import CaseSummary, summarise_case


def write_prepared(
    cases: Sequence[CaseFolder],
    settings: VolumeSettings,
    cache: Path,
    out: Path,
    progress: Progress,
    found: Findings,
) -> int:
    """Return how many were written. A case that no model would score is not."""

    def write(case: CaseFolder) -> tuple[CaseSummary, bool]:
        summary = summarise_case(case, settings, cache)
        if summary.unusable or not summary.views:
            return summary, False
        prepared = load_prepared(case.files, settings, cache)
        arrays = {name: values.astype(np.float32) for name, values in prepared.volumes.items()}
        for name, mask in ((BRAIN_MASK, prepared.brain), (FOCUS, prepared.focus)):
            if mask is not None:
                arrays[name] = mask.astype(np.uint8)
        for name, values in arrays.items():
            write_volume(out / case.name / f"{name}.nii.gz", Volume(values, prepared.affine))
        return summary, True

    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    written = 0
    found.notes[UNSCANNED] = never_scanned(cases)
    outcomes = zip(cases, read_ahead(write, cases), strict=True)
    for done, (case, (summary, wrote)) in enumerate(outcomes, start=1):
        progress("Preparing cases", done, len(cases))
        note_outcome(case, summary, found)
        written += wrote
    return written
