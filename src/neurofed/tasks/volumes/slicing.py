"""Cutting volumes into labelled 2D slices."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
from PIL import Image

from ...datasets.findings import Findings
from ...datasets.synthetic import is_synthetic, mark_synthetic
from ...dicom.conversion import same_patients
from ...errors import NeurofedError, listing
from ...files import require_apart, require_empty
from ...imaging.grids import grid_of
from ...imaging.nifti import Volume, read_volume
from ...imaging.planes import PLANES, as_viewed
from ...imaging.preparation import ROBUST_PERCENTILES
from ...imaging.sequences import TUMOUR_MASK
from ...settings.site import read_site_settings
from ...sheets import plain, read_sheet
from ...workers import run_jobs
from .cohort import CaseFolder
from .ids import case_key
from .intake import link_visits, match_to_sheet
from .labels import ID_COLUMNS, read_label, read_patient_ids
from .layouts import find_cases
from .missing_values import find_ambiguous_markers
from .patients import AMBIGUOUS_SUFFIXES, assign_patients

CLASSES = ("notumor", "tumor")
_WORDS = {"tumor": 1, "tumour": 1, "notumor": 0, "notumour": 0}


@dataclass(frozen=True)
class Cut:
    """Which slices to take from a volume, and where they go."""

    out: Path
    plane: str
    sequences: Sequence[str]
    # The number of a file's first slice: viewers differ.
    first_slice: int


def read_slice_labels(path: Path, encoding: str | None = None) -> dict[str, dict[int, int]]:
    """For each `case_key`, the label of each listed slice."""
    columns = {
        "id": ID_COLUMNS,
        "slice": ("slice", "slice number"),
        "label": ("label", "tumor", "tumour"),
    }
    labels: dict[str, dict[int, int]] = {}
    faults = []
    rows = read_sheet(path, columns, encoding=encoding)
    for number, row in rows:
        index, word = row["slice"].removesuffix(".0"), plain(row["label"])
        try:
            if not (row["id"] and index.isdecimal()):
                raise ValueError("it needs an id and a whole slice number")
            label = _WORDS[word] if word in _WORDS else read_label(row["label"])
            known = labels.setdefault(case_key(row["id"]), {})
            if label is not None and known.setdefault(int(index), label) != label:
                raise ValueError("an earlier row gives this slice the other label")
        except ValueError as fault:
            faults.append(f"row {number}: {fault}")
    classes = {label for by_slice in labels.values() for label in by_slice.values()}
    markers = find_ambiguous_markers([row["label"] for _, row in rows], len(classes) > 1)
    faults += [f'"{m}" could mean 0 or missing. Write 0, or leave the cell empty' for m in markers]
    if faults:
        raise NeurofedError(listing(f"Correct {path}:", faults))
    return labels


def slice_cohort(
    data: Path, cut: Cut, sheet: Path | None, jobs: int | None, progress: Callable[[int, int], None]
) -> tuple[list[int], list[str]]:
    """Return the number of slices in each class, and the cases that could not be cut."""
    require_apart(data, cut.out)
    require_empty(cut.out)
    settings = read_site_settings().labels
    link_visits(cases := find_cases(data), same_patients(data))
    if not cases:
        raise NeurofedError(f"{data} has no NIfTI files. For DICOM, run `neurofed convert` first.")
    names = {case.id: case.name for case in cases}
    listed = read_slice_labels(sheet, settings.encoding) if sheet else None
    faults = []
    if listed is not None:
        match_to_sheet(cases, listed, Findings())
        keys = {case.key for case in cases}
        faults += [f"{key}: is in the sheet, but has no scans" for key in listed.keys() - keys]
        faults += [f"{c.name}: is not in the sheet" for c in cases if c.key not in listed]
        cases = [case for case in cases if case.key in listed]
    patient_ids = read_patient_ids(sheet, settings) if sheet else {}
    if ambiguous := assign_patients(cases, settings.id_suffix, patient_ids)[1]:
        raise NeurofedError(listing(f"{AMBIGUOUS_SUFFIXES}:", ambiguous))
    if is_synthetic(data):
        mark_synthetic(cut.out)
    work = (
        (c.name, partial(_slice_case, c, names[c.patient], cut, listed[c.key] if listed else None))
        for c in cases
    )
    counts = np.zeros(len(CLASSES), int)
    for done, (name, result) in enumerate(run_jobs(work, jobs), start=1):
        if isinstance(result, NeurofedError):
            faults.append(f"{name}: {result.message}")
        else:
            counts += result
        progress(done, len(cases))
    return counts.tolist(), sorted(faults)


def _slice_case(
    case: CaseFolder, patient: str, cut: Cut, listed: Mapping[int, int] | None
) -> list[int]:
    """Write a case's slices, labelled by `listed` or else its mask. Return the class counts."""
    sequences = [name for name in cut.sequences if name in case.files]
    if case.faults:
        raise NeurofedError("; ".join(case.faults))
    if not sequences:
        raise NeurofedError(f"has none of {', '.join(cut.sequences)}, but {', '.join(case.files)}")
    if listed is None and TUMOUR_MASK not in case.files:
        raise NeurofedError(f"has no {TUMOUR_MASK}.nii.gz. Add its tumour mask, or use --sheet")
    mask = read_volume(case.files[TUMOUR_MASK]).canonical() if listed is None else None
    axis = PLANES.index(cut.plane)
    pictures: list[tuple[int, str, Image.Image]] = []
    stored_before = None
    for sequence in sequences:
        stored = read_volume(case.files[sequence])
        volume = stored.canonical()
        flipped = dict(nib.orientations.io_orientation(stored.affine).tolist())[axis] < 0
        numbers = range(cut.first_slice, cut.first_slice + volume.values.shape[axis])[
            :: -1 if flipped else 1
        ]
        if mask:
            _require_same_grid(volume, mask, f"{sequence} and its mask lie on different grids")
            tumour = np.moveaxis(mask.values > 0, axis, 0).any(axis=(1, 2))
            labels: Mapping[int, int] = dict(zip(numbers, tumour.astype(int).tolist(), strict=True))
        else:
            labels, stored_before = listed or {}, stored_before or stored
            _require_same_grid(
                stored,
                stored_before,
                "its sequences number their slices differently. Give one --sequence",
            )
            if beyond := sorted(set(labels) - set(numbers)):
                raise NeurofedError(
                    f"{sequence} has {cut.plane} slices {min(numbers)} to {max(numbers)}, but the "
                    f"sheet lists {beyond[0]}. Check --plane and --first-slice"
                )
        pictures += [
            (labels[numbers[index]], f"{sequence}_{cut.plane}_{numbers[index]:03}.png", picture)
            for index, picture in _pictures(volume, axis).items()
            if numbers[index] in labels
        ]
    # Nothing is written until all of the case has passed.
    for label, name, picture in pictures:
        # A patient's visits share a folder, and so a split.
        folder = cut.out / CLASSES[label] / patient / (case.name if patient != case.name else "")
        folder.mkdir(parents=True, exist_ok=True)
        picture.save(folder / name, compress_level=1)
    return [sum(label == wanted for label, _, _ in pictures) for wanted in (0, 1)]


def _require_same_grid(one: Volume, other: Volume, fault: str) -> None:
    if not grid_of(one).matches(grid_of(other)):
        raise NeurofedError(fault)


def _pictures(volume: Volume, axis: int) -> dict[int, Image.Image]:
    """The slices that are not blank, on one grey scale and with square pixels."""
    low = float(volume.values.min())
    tissue = volume.values[volume.values > low]
    if not tissue.size:
        return {}
    high = np.percentile(tissue, ROBUST_PERCENTILES[1])
    pixel = np.delete(volume.spacing, axis)
    extent = np.delete(volume.values.shape, axis) * pixel
    width, height = np.rint(extent / pixel.min()).astype(int).tolist()
    pictures = {}
    for index in range(volume.values.shape[axis]):
        values = as_viewed(volume.values, axis, index)
        if values.max() > values.min():
            grey = np.rint(255 * np.clip((values - low) / (high - low), 0, 1)).astype(np.uint8)
            pictures[index] = Image.fromarray(grey).resize(
                (width, height), Image.Resampling.BILINEAR
            )
    return pictures
