"""What a series' pixels mean, and which of them make its volume."""

import os
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from neurofed.dicom.writing import write_series
from scans import assert_same_volume, converted, datasets, grid, head, marks_in, put, scan

HEAD = head(0, slices=20, depth_mm=140)


def shifted(mark, mm):
    return replace(head(mark, 20, 140), affine=grid((50, 50, 7), origin=(-5, 3, 7 + mm)))


def test_monochrome1_is_inverted_back(source, out):
    put(source, replace(HEAD, values=4095 - HEAD.values), PhotometricInterpretation="MONOCHROME1")
    assert "inverted" in converted(source, out)[0]["reason"]
    assert_same_volume(out / "p1/T2w.nii.gz", HEAD.values, HEAD.affine)


@pytest.mark.parametrize(("dtype", "padding", "kind"), [("i2", -32768, "SS"), ("u2", 65535, "US")])
def test_padding_becomes_background(source, out, dtype, padding, kind):
    series = datasets(
        replace(HEAD, values=np.where(HEAD.values, HEAD.values.astype(int), padding).astype(dtype))
    )
    for data in series:
        data.add_new("PixelPaddingValue", kind, padding)
    write_series(source, series)
    converted(source, out)
    assert_same_volume(out / "p1/T2w.nii.gz", HEAD.values, HEAD.affine)


@pytest.mark.parametrize(("numbers", "mm"), [((1, 2), 2), ((1, 2), 3.5), ((None, None), 2)])
def test_overlapping_acquisitions_are_not_shuffled_together(source, out, numbers, mm):
    volumes = HEAD, shifted(50, mm)
    write_series(
        source,
        [
            d
            for v, n in zip(volumes, numbers, strict=True)
            for d in datasets(v, AcquisitionNumber=n)
        ],
    )
    assert "overlapping" in converted(source, out)[0]["reason"]
    kept = volumes[bool(marks_in(out)["p1/T2w"])]
    assert_same_volume(out / "p1/T2w.nii.gz", kept.values, kept.affine)


def test_interleaved_acquisitions_are_one_volume(source, out):
    series = datasets(HEAD)
    for index, data in enumerate(series):
        data.AcquisitionNumber = 1 + index % 2
    write_series(source, series)
    converted(source, out)
    assert_same_volume(out / "p1/T2w.nii.gz", HEAD.values, HEAD.affine)


@pytest.mark.parametrize("description", ["Ax T2 dual echo", "AXIAL FSE"])
def test_the_long_echo_of_two_is_t2w(source, out, description):
    echoes = (
        datasets(head(ms), "p1", description, EchoTime=ms, RepetitionTime=3000) for ms in (12, 100)
    )
    write_series(source, [data for echo in echoes for data in echo])
    converted(source, out)
    assert marks_in(out) == {"p1/T2w": 100}


@pytest.mark.parametrize("kind", [uid.SegmentationStorage, uid.RTDoseStorage])
def test_segmentations_and_doses_are_skipped(source, out, kind):
    write_series(
        source, datasets(None, "p1", "T1", SOPClassUID=kind, BitsAllocated=1, NumberOfFrames=9)[:1]
    )
    [row] = converted(source, out)
    assert (row["status"], row["reason"]) == ("skipped", f"not a scan, but {kind.name}")


def test_twelve_bit_lossy_jpeg_says_what_to_do(source, out):
    series = datasets(None, BitsStored=12, HighBit=11, PixelData=encapsulate([b"\xff\xd8\xff\xd9"]))
    for data in series:
        data.file_meta.TransferSyntaxUID = uid.JPEGExtended12Bit
    write_series(source, series)
    assert "Export it uncompressed" in converted(source, out)[0]["reason"]


def test_a_folder_of_release_0_3_keeps_its_volumes_and_redoes_only_the_faulty(source, out):
    scan(source / "fine", 1, "T2", patient="fine")
    scan(source / "gone", 2, "T2", patient="gone")
    scan(source / "negative", 3, "T2", patient="negative")
    converted(source, out)
    shutil.rmtree(source / "gone")
    # The tag changes but the files' sizes and times do not, as if it had been overlooked.
    for path in (source / "negative").iterdir():
        status = path.stat()
        path.write_bytes(path.read_bytes().replace(b"MONOCHROME2", b"MONOCHROME1"))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with closing(sqlite3.connect(out / ".index.sqlite")) as index:
        index.executescript(
            """DROP TABLE headers; DROP TABLE remembered; DROP TABLE enhancement;
            CREATE TABLE files (path, folder, stamp, seen, series, traits, rest);
            PRAGMA user_version = 1"""
        )
    written = (out / "fine/T2w.nii.gz").stat().st_mtime_ns
    assert [row["status"] for row in converted(source, out)] == ["converted"] * 3
    assert marks_in(out) == {"fine/T2w": 1, "gone/T2w": 2, "negative/T2w": 0}
    assert (out / "fine/T2w.nii.gz").stat().st_mtime_ns == written
