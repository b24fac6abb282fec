"""What scanners do to geometry and pixels."""

import struct

import gdcm
import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset, dcmread, dcmwrite, uid
from pydicom.encaps import encapsulate, generate_frames

from neurofed.dicom.writing import write_series
from neurofed.imaging.nifti import Volume
from scans import assert_same_volume, converted, datasets, grid, ramp, ramp_volume, world

VOLUME = ramp_volume(grid(angles=(10, 20, 30)), (40, 36, 4))


@pytest.fixture
def through(tmp_path):
    """Write datasets and convert them. Returns the report's row, and the volume's path."""

    def convert(series):
        write_series(tmp_path / "in", series)
        [row] = converted(tmp_path / "in", tmp_path / "out")
        return row, tmp_path / "out" / row["output"]

    return convert


def at_depths(depths, tilt=0.0):
    series = []
    for depth in depths:
        affine = grid(origin=(0, tilt * depth, depth))
        series += datasets(ramp_volume(affine, (12, 20, 1)))
    return series


@given(
    st.tuples(*[st.integers(2, 9)] * 3),
    st.tuples(*[st.floats(0.2, 6)] * 3),
    st.tuples(*[st.sampled_from([0, 90, 180, 270]) | st.floats(-180, 180)] * 3),
    st.booleans(),
    st.sampled_from([np.uint8, np.int16, np.uint16]),
    st.integers(0, 2**32),
)
def test_any_geometry_comes_back(tmp_path_factory, shape, spacing, angles, reverse, dtype, seed):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("round-trip")
    affine = grid(
        np.multiply(spacing, (1, 1, -1 if reverse else 1)), angles, rng.uniform(-200, 200, 3)
    )
    values = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    series = datasets(Volume(values, affine), InstanceNumber=None, SliceThickness="1")
    write_series(folder / "in", [series[index] for index in rng.permutation(len(series))])
    [row] = converted(folder / "in", folder / "out")
    assert (row["status"], row["reason"]) == ("converted", "")
    assert_same_volume(folder / "out/p1/T2w.nii.gz", values, affine)


def test_a_marker_on_the_patients_left_stays_there(through):
    values = np.zeros((4, 3, 2), np.uint16)
    values[3, 0, 1] = 9
    series = datasets(Volume(values, np.eye(4)))
    for index, data in enumerate(series):
        # DICOM's x runs to the patient's left and its y to the back; NIfTI's run the other way.
        data.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
        data.ImagePositionPatient = [10, 20, 30 + 5 * index]
        data.PixelSpacing = [7, 2]
    image = nib.load(through(series)[1])
    marker = nib.affines.apply_affine(image.affine, np.argwhere(image.get_fdata())[0])
    assert marker.tolist() == [-16, -20, 35]


def test_rounded_positions_are_an_even_grid(through):
    row, path = through(at_depths([0, 1.599, 3.201, 4.8]))
    assert (row["reason"], row["step_mm"]) == ("", "1.6")
    assert nib.load(path).get_data_dtype() == np.uint16


@pytest.mark.parametrize(
    ("depths", "tilt", "note", "slices"),
    [
        ([0, 5, 15, 20], 0, "uneven steps of 5 to 10 mm", 5),
        ([0, 2, 4, 6.5, 9.5, 11.5], 0, "uneven steps", 7),
        ([0, 3, 6, 9], 0.25, "tilt of 14.0 degrees", 4),
        ([0, 3, 6, 12], -0.25, "tilt", 5),
    ],
)
def test_an_irregular_stack_is_resampled_to_true_positions(through, depths, tilt, note, slices):
    row, path = through(at_depths(depths, tilt))
    image = nib.load(path)
    assert note in row["reason"]
    assert image.shape[2] == slices
    np.testing.assert_allclose(image.get_qform(), image.get_sform(), atol=1e-4)
    points = world(image.affine, image.shape)
    scanned = (points[..., 1] > 5) & (points[..., 1] < 23)
    np.testing.assert_allclose(image.get_fdata()[scanned], ramp(points)[scanned], atol=0.6)


def test_a_large_gap_fails_with_its_size(through):
    row, _ = through(at_depths([0, 2, 4, 24, 26]))
    assert (row["status"], row["output"]) == ("failed", "")
    assert "gap of 20 mm" in row["reason"]


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEG2000Lossless])
def test_compressed_pixels(through, syntax):
    series = datasets(VOLUME)
    for data in series:
        data.compress(syntax)
    assert_same_volume(through(series)[1], VOLUME.values, VOLUME.affine)


@pytest.mark.parametrize(
    "syntax", [gdcm.TransferSyntax.JPEGLosslessProcess14_1, gdcm.TransferSyntax.JPEGLSLossless]
)
def test_jpeg_lossless(tmp_path, syntax):
    write_series(tmp_path / "in", datasets(VOLUME))
    for path in (tmp_path / "in").iterdir():
        reader, change, writer = (
            gdcm.ImageReader(),
            gdcm.ImageChangeTransferSyntax(),
            gdcm.ImageWriter(),
        )
        reader.SetFileName(str(path))
        assert reader.Read()
        change.SetTransferSyntax(gdcm.TransferSyntax(syntax))
        change.SetInput(reader.GetImage())
        assert change.Change()
        packed = tmp_path / "packed"
        writer.SetFileName(str(packed))
        writer.SetFile(reader.GetFile())
        writer.SetImage(change.GetOutput())
        assert writer.Write()
        data = dcmread(path)
        data.file_meta.TransferSyntaxUID = gdcm.TransferSyntax.GetTSString(syntax)
        data["PixelData"] = dcmread(packed)["PixelData"]
        data.save_as(path)
    converted(tmp_path / "in", tmp_path / "out")
    assert_same_volume(tmp_path / "out/p1/T2w.nii.gz", VOLUME.values, VOLUME.affine)


@pytest.mark.parametrize("form", ["big-endian", "implicit", "deflated", "no preamble"])
def test_other_encodings(tmp_path, form):
    (tmp_path / "in").mkdir()
    for index, data in enumerate(datasets(VOLUME)):
        path = tmp_path / f"in/{index}"
        if form == "no preamble":
            del data.file_meta
            dcmwrite(path, data, implicit_vr=True, little_endian=True)
            continue
        if form == "big-endian":
            data.PixelData = data.pixel_array.byteswap().tobytes()
        data.file_meta.TransferSyntaxUID = {
            "big-endian": uid.ExplicitVRBigEndian,
            "implicit": uid.ImplicitVRLittleEndian,
            "deflated": uid.DeflatedExplicitVRLittleEndian,
        }[form]
        dcmwrite(path, data, enforce_file_format=True)
    converted(tmp_path / "in", tmp_path / "out")
    assert_same_volume(tmp_path / "out/p1/T2w.nii.gz", VOLUME.values, VOLUME.affine)


@pytest.mark.parametrize("slopes", [[2.5] * 4, [0.5, 1, 2, 3]])
def test_rescale_slope(through, slopes):
    series = datasets(VOLUME, RescaleIntercept=-100)
    for data, slope in zip(series, slopes, strict=True):
        data.RescaleSlope = slope
    assert_same_volume(through(series)[1], VOLUME.values * np.array(slopes) - 100, VOLUME.affine)


@pytest.mark.parametrize(("dtype", "expected"), [(np.uint16, [1, 4095]), (np.int16, [1, -1])])
def test_twelve_stored_bits_ignore_the_rest(through, dtype, expected):
    values = np.tile(np.array([0x5001, 0x0FFF], dtype), (2, 2, 1))
    _, path = through(datasets(Volume(values, grid()), BitsStored=12, HighBit=11))
    assert nib.load(path).get_fdata()[0, 0].tolist() == expected


def group(**items):
    holder = Dataset()
    for name, tags in items.items():
        setattr(holder, name, [Dataset()])
        holder[name][0].update(tags)
    return holder


@pytest.mark.parametrize("compressed", [False, True])
def test_enhanced_multi_frame(through, compressed):
    series = datasets(VOLUME)[::-1]
    data = datasets(VOLUME, SOPClassUID=uid.EnhancedMRImageStorage)[0]
    data.set_pixel_data(np.stack([each.pixel_array for each in series]), "MONOCHROME2", 16)
    data.SharedFunctionalGroupsSequence = [
        group(
            PlaneOrientationSequence={"ImageOrientationPatient": data.ImageOrientationPatient},
            PixelMeasuresSequence={"PixelSpacing": data.PixelSpacing},
            PixelValueTransformationSequence={"RescaleSlope": 2, "RescaleIntercept": 0},
        )
    ]
    data.PerFrameFunctionalGroupsSequence = [
        group(PlanePositionSequence={"ImagePositionPatient": each.ImagePositionPatient})
        for each in series
    ]
    del data.ImagePositionPatient, data.ImageOrientationPatient, data.PixelSpacing
    if compressed:
        data.compress(uid.RLELossless)
    assert_same_volume(through([data])[1], 2.0 * VOLUME.values, VOLUME.affine)


@pytest.mark.parametrize(
    ("tag", "value"),
    [
        ("ImagePositionPatient", None),
        ("ImageOrientationPatient", None),
        ("PixelSpacing", None),
        ("PixelSpacing", [0, 0]),
        ("PixelSpacing", [9, 9]),
    ],
)
def test_no_geometry_is_invented(through, tag, value):
    series = datasets()
    setattr(series[2], tag, value)
    row, _ = through(series)
    assert row["status"] == "failed"
    assert "Image-3.dcm" in row["reason"]


def test_a_header_that_claims_an_absurd_size_is_refused(through):
    row, _ = through(datasets(Rows=65535, Columns=65535))
    assert row["status"] == "failed"
    assert "65535 x 65535" in row["reason"]


def test_compressed_images_that_would_expand_past_the_limit_are_refused(through):
    series = datasets()
    for data in series:
        data.compress(uid.RLELossless)
        data.Rows = data.Columns = 8000
    row, _ = through(series)
    assert "over the limit" in row["reason"]


def test_a_codestream_that_claims_an_absurd_size_fails_alone(through):
    series = datasets(VOLUME)
    for data in series:
        data.compress(uid.JPEG2000Lossless)
    stream = bytearray(next(generate_frames(series[1].PixelData)))
    size = stream.index(b"\xff\x51") + 6
    stream[size : size + 8] = stream[size + 16 : size + 24] = struct.pack(">II", 60000, 60000)
    series[1].PixelData = encapsulate([bytes(stream)])
    row, path = through(series)
    assert row["status"] == "failed"
    assert not list(path.rglob("*.nii.gz"))
