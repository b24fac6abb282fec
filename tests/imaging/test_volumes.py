import gzip
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest

from neurofed.errors import NeurofedError
from neurofed.imaging.grids import resample
from neurofed.imaging.head import find_head
from neurofed.imaging.nifti import Volume, read_volume
from neurofed.imaging.preparation import prepare_case
from neurofed.imaging.sequences import SEQUENCES
from neurofed.settings.data import VolumeSettings
from neurofed.tasks.volumes.cohort import load_prepared
from neurofed.tasks.volumes.layouts import find_cases
from neurofed.tasks.volumes.phantoms import Cohort, scan_case
from scans import converted, grid, put, saved

SMALL = VolumeSettings(volume_size=(48, 48, 24))
STRIPPED = scan_case(Cohort(size=64), 0)
WHOLE = scan_case(Cohort(size=64, whole_head=True), 0)


def turned(volume, axes):
    image = nib.Nifti1Image(volume.values, volume.affine)
    change = nib.orientations.ornt_transform(
        nib.io_orientation(volume.affine), nib.orientations.axcodes2ornt(axes)
    )
    image = image.as_reoriented(change)
    return Volume(np.asarray(image.dataobj), image.affine)


def correlation(one, other):
    return np.corrcoef(one.ravel(), other.ravel())[0, 1]


@pytest.mark.parametrize("form", ["turned", "trailing axis", "nan", "scaled", "nifti-2"])
def test_every_form_of_a_volume_prepares_the_same(tmp_path, form):
    volume = turned(STRIPPED["T2w"], "SPL") if form == "turned" else STRIPPED["T2w"]
    values = volume.values.astype(np.float32)
    if form == "nan":
        values[values == 0] = np.nan
    kind = nib.Nifti2Image if form == "nifti-2" else nib.Nifti1Image
    image = kind(values[..., None] if form == "trailing axis" else values, volume.affine)
    if form == "scaled":
        image = kind(values / 7, volume.affine, dtype=np.int16)
    image.to_filename(tmp_path / "form.nii")
    expected = prepare_case(saved(tmp_path, T2w=STRIPPED["T2w"]), SMALL).volumes["T2w"]
    found = prepare_case({"T2w": tmp_path / "form.nii"}, SMALL).volumes["T2w"]
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_sequences_in_different_planes_meet_on_one_cropped_grid(tmp_path):
    scan = STRIPPED["FLAIR"]
    affine = grid((2, 2.5, 3), (100, 10, 5), (0, 0, 0))
    affine[:3, 3] = -affine[:3, :3] @ [55, 44, 37]
    oblique = Volume(
        resample(replace(scan, values=scan.values / 2), affine, (110, 88, 74), 0), affine
    )
    case = prepare_case(saved(tmp_path, FLAIR=scan, T2w=oblique), SMALL)
    assert correlation(*case.volumes.values()) > 0.98
    for values in case.volumes.values():
        assert (values.shape, values.min()) == ((48, 48, 24), 0)
        assert 0.9 < values.max() <= 1
        assert (np.ptp(np.argwhere(values > 0.2), axis=0) > 0.85 * np.array(values.shape)).all()
    tumour = resample(
        replace(STRIPPED["seg"], values=STRIPPED["seg"].values / 1), case.affine, (48, 48, 24), 0
    )
    assert case.volumes["FLAIR"][tumour > 0.9].mean() > 1.3 * np.median(
        case.volumes["FLAIR"][16:32, 16:32, 8:16]
    )


def test_a_few_bright_voxels_do_not_darken_the_rest(tmp_path):
    spiked = STRIPPED["T1w"].values.copy()
    spiked[30:32, 30:32, 15] = 65000
    plain, other = (
        prepare_case(saved(tmp_path, T1w=replace(STRIPPED["T1w"], values=values)), SMALL).volumes[
            "T1w"
        ]
        for values in (STRIPPED["T1w"].values, spiked)
    )
    assert np.mean(abs(plain - other) > 0.02) < 0.01


def test_the_papers_variant(tmp_path):
    settings = VolumeSettings(scaling="min_max", crop_to_head=False)
    case = prepare_case(saved(tmp_path, T1w=STRIPPED["T1w"]), settings)
    values = case.volumes["T1w"]
    assert (values.shape, values.min(), values.max()) == ((128, 128, 64), -1, 1)
    np.testing.assert_allclose(case.affine.diagonal()[:3] * values.shape, 220, rtol=1e-5)


@pytest.mark.parametrize("site", range(3))
@pytest.mark.parametrize("sequence", SEQUENCES)
def test_whole_heads_are_told_from_stripped_ones_even_with_silent_air(site, sequence):
    scans = scan_case(Cohort(whole_head=True, size=80), site)
    whole = replace(scans[sequence], values=scans[sequence].values.astype(np.float32))
    silent = replace(whole, values=whole.values * (whole.values > 0.12 * whole.values.max()))
    stripped = replace(whole, values=whole.values * scans["brain_mask"].values)
    verdicts = [find_head(volume).is_skull_stripped() for volume in (whole, silent, stripped)]
    assert verdicts == [False, False, True]


def test_a_skull_mismatch_is_caught_and_a_brain_mask_mends_it(tmp_path):
    stripped = saved(tmp_path / "stripped", T1w=STRIPPED["T1w"])
    with pytest.raises(NeurofedError, match="whole heads are expected"):
        prepare_case(stripped, VolumeSettings(skull_stripped=False))
    whole = saved(tmp_path, T1w=WHOLE["T1w"])
    with pytest.raises(NeurofedError, match=r"shows the whole head.*brain_mask"):
        prepare_case(whole, SMALL)
    masked = prepare_case(
        whole | saved(tmp_path, brain_mask=turned(WHOLE["brain_mask"], "IRA")), SMALL
    )
    np.testing.assert_allclose(
        masked.volumes["T1w"], prepare_case(stripped, SMALL).volumes["T1w"], atol=2e-3
    )


def test_sequences_from_different_frames_of_reference_are_refused(tmp_path):
    moved = replace(
        STRIPPED["T2w"], affine=grid((1, 1, 1), origin=(0, 90, 0)) @ STRIPPED["T2w"].affine
    )
    with pytest.raises(NeurofedError, match="mm apart"):
        prepare_case(saved(tmp_path, T1w=STRIPPED["T1w"], T2w=moved), SMALL)


def test_a_blank_sequence_is_left_out_and_the_cache_follows_the_content(tmp_path):
    blank = replace(STRIPPED["T1w"], values=0 * STRIPPED["T1w"].values)
    files = saved(tmp_path, T1w=blank, T2w=STRIPPED["T2w"])
    first, again = (load_prepared(files, SMALL, tmp_path / "cache") for _ in range(2))
    assert [*first.volumes] == ["T2w"]
    np.testing.assert_equal(vars(again), vars(first))
    saved(tmp_path, T1w=STRIPPED["T1w"])
    assert [*load_prepared(files, SMALL, tmp_path / "cache").volumes] == ["T1w", "T2w"]


def test_brats_names(tmp_path):
    for name in (
        "a/a_t1ce.nii",
        "a/a_flair.NII.GZ",
        "b/b-t1c.nii.gz",
        "b/b-t2f.nii",
        "b/dwi_t2.nii",
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [sorted(case.files) for case in find_cases(tmp_path)] == [
        ["FLAIR", "T1wCE"],
        ["FLAIR", "T1wCE", "dwi_t2"],
    ]
    (tmp_path / "a/T1wCE.nii.gz").touch()
    assert "are its T1wCE" in find_cases(tmp_path)[0].faults[0]


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("dim", [3, 30000, 30000, 30000, 1, 1, 1, 1], "over the limit"),
        ("dim", [4, 4, 4, 2, 2, 1, 1, 1], "not one 3D volume"),
        ("dim", [3, 40, 40, 40, 1, 1, 1, 1], "damaged"),
        ("sform_code", 0, "left and right are unknown"),
    ],
)
def test_a_faulty_header_is_named(tmp_path, field, value, message):
    content = nib.Nifti1Image(np.ones((4, 4, 4), np.int16), np.eye(4)).to_bytes()
    header = nib.Nifti1Header(content[:348])
    header[field] = value
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + content[348:]))
    with pytest.raises(NeurofedError, match=f"a.nii.gz: .*{message}"):
        read_volume(tmp_path / "a.nii.gz")


def test_real_patients_prepare_the_same_from_dicom_in_another_plane(real_data, tmp_path):
    cases = find_cases(real_data / "brats")
    assert len(cases) == 2
    for case in cases:
        for sequence, axes in zip(SEQUENCES, ("PIL", "LIP", "RAS", "SAL"), strict=True):
            scan = turned(read_volume(case.files[sequence]), axes)
            put(
                tmp_path / "in" / case.name / sequence,
                replace(scan, values=scan.values.astype(np.int16)),
            )
    converted(tmp_path / "in", tmp_path / "out")
    for case, other in zip(cases, find_cases(tmp_path / "out"), strict=True):
        direct, through = (prepare_case(each.files, VolumeSettings()) for each in (case, other))
        for sequence in SEQUENCES:
            np.testing.assert_allclose(
                through.volumes[sequence], direct.volumes[sequence], atol=1e-3
            )
