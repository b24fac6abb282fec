"""Synthetic 3D heads with a tumour, scanned as different hospitals would."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation

from ...datasets.synthetic import mark_synthetic
from ...dicom.writing import series_datasets, write_series
from ...errors import NeurofedError
from ...files import require_empty
from ...imaging.nifti import Volume, write_volume
from ...imaging.sequences import BRAIN_MASK, SEQUENCES, TUMOUR_MASK
from ...settings.endpoint import MGMT, MGMT_CLASSES
from ...sheets import write_sheet
from ...workers import run_jobs

FIELD_OF_VIEW_MM = 220.0
# As a share of the tumour's radius.
LARGEST_CORE = 0.9
# About each axis, and along it.
MOST_TURN_DEGREES, MOST_SHIFT_MM = 4.0, 5.0
AIR, WHITE, GREY, FLUID, OEDEMA, TUMOUR, CORE, BONE, SCALP = range(9)
# Each tissue's brightness, in the order above.
_BRIGHTNESS = {
    "FLAIR": (0, 0.45, 0.55, 0.10, 0.90, 0.75, 0.35, 0.04, 0.70),
    "T1w": (0, 0.70, 0.52, 0.12, 0.42, 0.38, 0.18, 0.04, 0.90),
    "T1wCE": (0, 0.55, 0.44, 0.10, 0.36, 0.95, 0.15, 0.04, 0.85),
    "T2w": (0, 0.35, 0.48, 0.95, 0.75, 0.60, 0.98, 0.04, 0.60),
}
# The world directions of columns, rows and slices for axial, coronal and sagittal scans.
_PLANES = (
    ((-1, 0, 0), (0, -1, 0), (0, 0, 1)),
    ((-1, 0, 0), (0, 0, -1), (0, -1, 0)),
    ((0, -1, 0), (0, 0, -1), (1, 0, 0)),
)


@dataclass(frozen=True)
class Cohort:
    """What to draw as 3D phantoms."""

    cases: int = 24
    sites: int = 3
    # Pixels a side, at the site with the finest scans.
    size: int = 96
    whole_head: bool = False
    # As from a PACS: the head moves between sequences, and only every third site strips its scans.
    raw: bool = False
    seed: int = 0
    # How far the label decides the size of the necrotic core. Chance decides the rest.
    signal: float = 1.0
    # The share of methylated cases at each site in turn.
    prevalence: tuple[float, ...] = (0.5,)
    # What the sheet calls the label and its two classes.
    label: str = MGMT
    classes: tuple[str, str] = MGMT_CLASSES


def scan_case(cohort: Cohort, case: int) -> dict[str, Volume]:
    """A case's sequences and masks. Its label shows only in the tumour: 0 has a necrotic core."""
    site = site_of(cohort, case)
    scanner = np.random.default_rng([cohort.seed, 0, site])
    pixels = round(cohort.size * scanner.uniform(0.8, 1)) if site else cohort.size
    shape = np.array([pixels, pixels, round(pixels / (1.2 + site * 0.37 % 1))])
    affine = np.eye(4)
    affine[:3, :3] = np.transpose(_PLANES[site % 3]) * FIELD_OF_VIEW_MM / shape
    affine[:3, 3] = -affine[:3, :3] @ (shape - 1) / 2
    points = apply_affine(affine, np.indices(tuple(shape), np.float32).T)
    whole_head = site % 3 < 2 if cohort.raw else cohort.whole_head

    rng = np.random.default_rng([cohort.seed, 1, case])
    chance, *movements = np.random.default_rng([cohort.seed, 2, case]).random(
        1 + 6 * len(SEQUENCES)
    )
    core = cohort.signal * (1 - label_of(cohort, case)) + (1 - cohort.signal) * chance
    tissue = _anatomy(points.astype(np.float32), LARGEST_CORE * core, rng).T
    brain = (tissue > AIR) & (tissue < BONE)
    volumes = {TUMOUR_MASK: (tissue >= OEDEMA) & brain} | (
        {BRAIN_MASK: brain} if whole_head else {}
    )
    scans = {name: Volume(mask.astype(np.uint8), affine) for name, mask in volumes.items()}
    for sequence, movement in zip(SEQUENCES, np.reshape(movements, (-1, 2, 3)), strict=True):
        gain, contrast = scanner.uniform(400, 3000), scanner.uniform(0.8, 1.25)
        noise = scanner.uniform(0.01, 0.035) * rng.standard_normal((2, *shape), np.float32)
        signal = (np.array(_BRIGHTNESS[sequence], np.float32) ** contrast)[tissue]
        magnitude = np.hypot(signal + noise[0], noise[1]) * (whole_head | brain)
        # The masks are drawn on the first sequence.
        turn, shift = (2 * movement - 1) * (cohort.raw and whole_head and sequence != SEQUENCES[0])
        rotation = Rotation.from_rotvec(MOST_TURN_DEGREES * turn, degrees=True).as_matrix()
        placed = from_matvec(rotation, MOST_SHIFT_MM * shift) @ affine
        scans[sequence] = Volume(np.rint(gain * magnitude).astype(np.uint16), placed)
    return scans


def site_of(cohort: Cohort, case: int) -> int:
    return case % cohort.sites


def label_of(cohort: Cohort, case: int) -> int:
    """Spread evenly through each site's cases, so that few cases still have its prevalence."""
    site = site_of(cohort, case)
    place, share = case // cohort.sites + site, cohort.prevalence[site % len(cohort.prevalence)]
    return int((place + 1) * share) - int(place * share)


def _anatomy(points: np.ndarray, core: float, rng: np.random.Generator) -> np.ndarray:
    def ripples(wavelength_mm: float) -> np.ndarray:
        waves = rng.normal(0, 4 / wavelength_mm, (3, 8)).astype(np.float32)
        return np.sin(points @ waves + rng.uniform(0, 7, 8).astype(np.float32)).sum(axis=-1) / 2

    def distance(centre: np.ndarray | tuple[float, ...], radii: np.ndarray | float) -> np.ndarray:
        return np.linalg.norm((points - middle - centre) / radii, axis=-1)

    middle, radii = rng.uniform(-6, 6, 3), np.array([66, 82, 58]) * rng.uniform(0.92, 1.08, 3)
    depth = distance((0, 0, 0), radii)
    tissue = np.where(depth + 0.08 * ripples(20) > 0.84, GREY, WHITE)
    for side in (-10, 10):
        tissue[distance((side, 0, 5), np.array([rng.uniform(4, 7), 24, 10])) < 1] = FLUID
    direction = rng.normal(size=3)
    lesion = distance(0.5 * radii * direction / np.linalg.norm(direction), rng.uniform(14, 21))
    lesion += 0.08 * ripples(25)
    for kind, reach in ((OEDEMA, 1.35), (TUMOUR, 1), (CORE, core)):
        tissue[(lesion < reach) & (reach > 0)] = kind
    for kind, beyond in ((BONE, 1), (SCALP, 1.11), (AIR, 1.2)):
        tissue[depth > beyond] = kind
    return tissue


def write_cohort(
    folder: Path, cohort: Cohort, dicom: bool, progress: Callable[[int, int], None]
) -> None:
    """Write the cases in the RSNA-MICCAI layout, beside their label sheet."""
    require_empty(folder)
    mark_synthetic(folder)
    names = [f"{case:05}" for case in range(cohort.cases)]
    jobs = ((n, partial(_write_case, folder / n, cohort, int(n), dicom)) for n in names)
    for done, (_, fault) in enumerate(run_jobs(jobs), start=1):
        if isinstance(fault, NeurofedError):
            raise fault
        progress(done, cohort.cases)
    mgmt = cohort.label == MGMT
    classes = ("0", "1") if mgmt else cohort.classes
    rows = (
        (n, classes[label_of(cohort, int(n))], f"site{site_of(cohort, int(n)) + 1}") for n in names
    )
    header = ("BraTS21ID", "MGMT_value") if mgmt else ("id", cohort.label)
    write_sheet(folder / "labels.csv", (*header, "site"), rows)


def _write_case(folder: Path, cohort: Cohort, case: int, dicom: bool) -> None:
    for name, volume in scan_case(cohort, case).items():
        if not dicom:
            write_volume(folder / f"{name}.nii.gz", volume)
        elif name in SEQUENCES:
            number = SEQUENCES.index(name) + 1
            write_series(
                folder / name, series_datasets(volume, folder.name, name, SeriesNumber=number)
            )
