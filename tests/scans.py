"""DICOM series whose right answer is known, and ways to compare volumes in world coordinates."""

import csv

import nibabel as nib
import numpy as np
from scipy.spatial.transform import Rotation

from neurofed.dicom.convert import convert
from neurofed.dicom.rules import read_rules
from neurofed.dicom.writing import series_datasets, write_series
from neurofed.imaging.nifti import Volume, write_volume
from neurofed.imaging.sequences import SEQUENCES
from neurofed.workspace import find_sequence_rules

RULES = read_rules(find_sequence_rules())
TIMINGS = {
    "T1w": {"RepetitionTime": 550, "EchoTime": 12, "ScanningSequence": "SE"},
    "T2w": {"RepetitionTime": 4000, "EchoTime": 100, "ScanningSequence": "SE"},
    "FLAIR": {"RepetitionTime": 9000, "EchoTime": 120, "InversionTime": 2400},
}


def ramp(points):
    """A brightness that tells the position, and that linear interpolation keeps exactly."""
    return 20_000 + points @ [40, 90, 150]


def world(affine, shape):
    return nib.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))


def grid(spacing=(1.0, 1.5, 2.0), angles=(0, 0, 0), origin=(-5, 3, 7)):
    turn = Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
    return nib.affines.from_matvec(turn * spacing, origin)


def ramp_volume(affine=None, shape=(12, 10, 9)):
    affine = grid() if affine is None else affine
    return Volume(np.rint(ramp(world(affine, shape))).astype(np.uint16), affine)


def saved(folder, **volumes):
    for name, volume in volumes.items():
        write_volume(folder / f"{name}.nii.gz", volume)
    return {name: folder / f"{name}.nii.gz" for name in volumes}


def dice(one, other):
    return 2 * np.sum(one & other) / (one.sum() + other.sum())


def datasets(volume=None, patient="p1", description="T2", study="1", **tags):
    return list(series_datasets(volume or ramp_volume(), patient, description, study, **tags))


def put(folder, *arguments, **tags):
    write_series(folder, datasets(*arguments, **tags))
    return folder


def head(mark=0, slices=6, depth_mm=150):
    """As large as a head, in few voxels. Its lowest value is the mark that tells it from others."""
    values = (mark + np.arange(16 * slices).reshape(4, 4, slices) % 7).astype(np.uint16)
    return Volume(values, grid((50, 50, depth_mm / slices)))


def scan(folder, mark, description, number=1, patient="p1", **tags):
    tags = {"SeriesNumber": number, "StudyDate": "20200304"} | tags
    return put(folder, head(mark), patient, description, **tags)


def marks_in(out):
    """The mark of each of the four sequences that was written, by case and sequence."""
    return {
        f"{path.parent.name}/{name}": int(nib.load(path).get_fdata().min())
        for name in SEQUENCES
        for path in out.glob(f"*/{name}.nii.gz")
    }


def questions(rows):
    return [row["reason"] for row in rows if row["status"] == "unclear"]


def answer(out, *rows):
    (out / "choices.csv").write_text("\n".join(["series,use_as,case", *map(",".join, rows)]))


def converted(source, out):
    """Convert, and return the rows of the report."""
    convert(source, out, RULES, 2, lambda *_: None)
    with (out / "conversion.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def assert_same_volume(path, values, affine, atol=1e-3):
    ours = nib.load(path)
    np.testing.assert_allclose(ours.get_qform(), ours.get_sform(), atol=2e-3)
    assert ours.header["qform_code"] == ours.header["sform_code"] == 1
    theirs = nib.Nifti1Image(np.asarray(values, np.float64), affine)
    turn = nib.orientations.io_orientation(np.linalg.inv(ours.affine) @ affine)
    theirs = theirs.as_reoriented(turn)
    np.testing.assert_allclose(
        world(ours.affine, ours.shape), world(theirs.affine, theirs.shape), atol=0.02
    )
    np.testing.assert_allclose(ours.get_fdata(), theirs.get_fdata(), rtol=1e-6, atol=atol)
