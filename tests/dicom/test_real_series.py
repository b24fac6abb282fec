"""Series from real scanners, against other converters' results."""

import re

import nibabel as nib
import numpy as np
import pytest
from pydicom import dcmread
from scipy.ndimage import map_coordinates

from scans import assert_same_volume, converted

WITH_REFERENCE = [
    *(
        f"d2n_{maker}_anatomical_001"
        for maker in ("ge", "generic", "philips", "philips_enhanced", "siemens")
    ),
    *(f"d2n_generic_compressed_{codec}_001" for codec in ("j2k", "jpeg", "jpegls", "rle")),
    *("d2n_generic_anatomical_002_non_isotropic", "qa_canon_oblique_b0", "qa_siemens_sag_5slices"),
]
NO_VOLUMES = {
    "d2n_failing_notavolume_001": "4D: 4 images at 1 position",
    "d2n_failing_sliceorientation_001": "2 different planes",
    "d2n_ge_anatomical_001_single_slice": "single slice",
    "qa_ge_localizer": "localiser",
    "qa_philips_4d_rescale": "4D: 27 images at 9 positions",
    "qa_siemens_mosaic_ax": "mosaic",
}
RESAMPLED = {
    "d2n_failing_gantrytilting_001": "tilt of 14.0",
    "d2n_failing_sliceincrement_001": "uneven",
}


def test_every_series_has_an_expectation(real_data):
    folders = {path.parent.name for path in real_data.glob("dicom/*/in")}
    assert folders == {*WITH_REFERENCE, *NO_VOLUMES, *RESAMPLED}


@pytest.mark.parametrize("name", WITH_REFERENCE)
def test_a_volume_matches_its_reference(real_data, tmp_path, name):
    [row] = converted(real_data / "dicom" / name / "in", tmp_path)
    assert row["status"] == "converted"
    # Most are cut down to a few slices, and are known only by their timings.
    assert re.fullmatch(r"(not used as (T1w|FLAIR): it covers only \d+ mm)?", row["reason"])
    reference = nib.squeeze_image(nib.load(next(real_data.glob(f"dicom/{name}/ref/*.nii.gz"))))
    assert_same_volume(tmp_path / row["output"], reference.get_fdata(), reference.affine)


@pytest.mark.parametrize("name", NO_VOLUMES)
def test_the_others_are_skipped(real_data, tmp_path, name):
    [row] = converted(real_data / "dicom" / name / "in", tmp_path)
    assert row["status"] == "skipped"
    assert NO_VOLUMES[name] in row["reason"]


@pytest.mark.parametrize("name", RESAMPLED)
def test_resampled_slices_lie_where_their_headers_say(real_data, tmp_path, name):
    [row] = converted(real_data / "dicom" / name / "in", tmp_path)
    assert RESAMPLED[name] in row["reason"]
    image = nib.load(tmp_path / row["output"])
    for data in map(dcmread, real_data.glob(f"dicom/{name}/in/*")):
        along, down = (
            np.reshape(data.ImageOrientationPatient, (2, 3)) * np.c_[data.PixelSpacing[::-1]]
        )
        rows, columns = np.mgrid[10:500, 10:500]
        points = data.ImagePositionPatient + rows[..., None] * down + columns[..., None] * along
        voxels = nib.affines.apply_affine(np.linalg.inv(image.affine), points * [-1, -1, 1])
        ours = map_coordinates(
            image.get_fdata(), np.moveaxis(voxels, -1, 0), order=1, mode="nearest"
        )
        theirs = data.pixel_array[10:500, 10:500] * float(data.RescaleSlope) + float(
            data.RescaleIntercept
        )
        # The pixels are noise, so one pixel's error in position would leave little correlation.
        assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.85
        assert ours.mean() == pytest.approx(theirs.mean(), abs=0.01 * theirs.std())


def test_the_competitions_step_is_half_what_its_tags_say(real_data, tmp_path):
    rows = {row["case"]: row for row in converted(real_data / "rsna", tmp_path / "all")}
    assert "gap of 82 mm, where the step is 0.5 mm" in rows["00002"]["reason"]
    (tmp_path / "in").mkdir()
    for path in real_data.glob("rsna/train/00002/T2w/Image-5[678].dcm"):
        (tmp_path / "in" / path.name).symlink_to(path)
    converted(tmp_path / "in", tmp_path / "out")
    assert nib.load(tmp_path / "out/00002/T2w.nii.gz").header.get_zooms() == (0.5, 0.5, 0.5)
