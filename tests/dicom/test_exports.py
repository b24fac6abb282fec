"""What a PACS does to folders, and what a rerun does."""

import gzip
import os
import shutil
from functools import partial

import numpy as np
import pytest
from pydicom import uid
from pydicom.fileset import FileSet

from builders import run
from neurofed.dicom.writing import write_series
from neurofed.errors import NeurofedError
from neurofed.workers import run_jobs
from scans import assert_same_volume, converted, datasets, grid, put, ramp_volume

VOLUME = ramp_volume()


def volumes_in(out):
    return sorted(str(path.relative_to(out)) for path in out.glob("*/*.nii.gz"))


def files_in(folder):
    return {p: (p.stat().st_mtime_ns, p.read_bytes()) for p in folder.rglob("*") if p.is_file()}


def test_a_jumbled_export_gives_each_series_once(source, out):
    series = [*datasets(), *datasets(None, "p2"), *datasets(None, "p2", "DWI b0"), *datasets()[:3]]
    for number, index in enumerate(np.random.default_rng(0).permutation(len(series))):
        (source / f"a/{number % 2}").mkdir(parents=True, exist_ok=True)
        series[index].save_as(source / f"a/{number % 2}/{number}", enforce_file_format=True)
    disc = FileSet()
    for data in datasets(None, "p3", StudyDate="20200101", StudyTime="1200", StudyID="1"):
        disc.add(data)
    disc.write(source / "disc")
    for stray in ("README.txt", "a/viewer.exe", "a/0/._1.dcm"):
        (source / stray).write_bytes(b"MZ" * 200)
    before = files_in(source)
    rows = converted(source, out)
    assert [row["status"] for row in rows] == ["converted"] * 4
    assert volumes_in(out) == [
        "p1/T2w.nii.gz",
        "p2/DWI b0.nii.gz",
        "p2/T2w.nii.gz",
        "p3/T2w.nii.gz",
    ]
    for name in volumes_in(out):
        assert_same_volume(out / name, VOLUME.values, VOLUME.affine)
    assert files_in(source) == before


def test_the_competitions_layout_is_named_by_its_folders(source, out):
    for sequence in ("FLAIR", "T1wCE"):
        put(source / "train/00007" / sequence, None, "anonymous", "x", study=sequence)
    converted(source, out)
    assert volumes_in(out) == ["00007/FLAIR.nii.gz", "00007/T1wCE.nii.gz"]


def test_what_is_no_volume_is_skipped_with_the_reason(source, out):
    report = datasets(None, "p", "report", SOPClassUID=uid.BasicTextSRStorage)[:1]
    del report[0].PixelData
    capture = datasets(
        None,
        "p",
        "capture",
        SOPClassUID=uid.SecondaryCaptureImageStorage,
        ImagePositionPatient=None,
    )
    later = VOLUME.__class__(VOLUME.values + 1, VOLUME.affine)
    turned = ramp_volume(grid(angles=(90, 0, 0)))
    kinds = {
        "localiser": datasets(None, "p", "AAHead_Scout"),
        "2 different planes": datasets(None, "p", "a") + datasets(turned, "p", "a"),
        "mosaic": datasets(None, "p", "b", ImageType=["ORIGINAL", "PRIMARY", "MOSAIC"]),
        "4D: 18 images at 9 positions": datasets(None, "p", "c") + datasets(later, "p", "c"),
        "single slice": datasets(None, "p", "d")[:1],
        "Basic Text SR": report,
        "screenshot": capture,
    }
    for reason, series in kinds.items():
        write_series(source / reason, series)
    rows = converted(source, out)
    assert {row["source"] for row in rows if row["source"] in row["reason"]} == set(kinds)
    assert {row["status"] for row in rows} == {"skipped"}
    assert not volumes_in(out)


def test_a_planning_image_inside_a_series_is_left_out(source, out):
    write_series(source, datasets() + datasets(ramp_volume(grid(angles=(90, 0, 0))))[:1])
    assert "left out 1" in converted(source, out)[0]["reason"]
    assert_same_volume(out / "p1/T2w.nii.gz", VOLUME.values, VOLUME.affine)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("kept", [0, 100, 140, 300, 420, 600, 700, -20])
def test_a_truncated_file_fails_its_series_alone(source, out, kept, compressed):
    put(source / "good", None, "p2")
    series = datasets()
    for data in series * compressed:
        data.compress(uid.RLELossless)
    write_series(source / "bad", series)
    # The last slice, whose loss would leave no gap to notice.
    os.truncate(source / "bad/Image-9.dcm", kept % (source / "bad/Image-9.dcm").stat().st_size)
    bad, good = converted(source, out)
    assert (bad["case"], bad["status"], good["status"]) == ("p1", "failed", "converted")
    assert "Image-9.dcm" in bad["reason"]
    assert volumes_in(out) == ["p2/T2w.nii.gz"]


@pytest.mark.parametrize("kept", range(0, 900, 75))
def test_a_truncated_file_among_several_series_is_still_named(source, out, kept):
    write_series(source, datasets(None, "p1", "FLAIR") + datasets())
    os.truncate(source / "Image-18.dcm", kept)
    rows = converted(source, out)
    assert ["Image-18.dcm" in row["reason"] for row in rows if row["status"] == "failed"] == [True]
    assert "p1/FLAIR.nii.gz" in volumes_in(out)


def test_a_crash_costs_only_its_own_job():
    results = dict(run_jobs([("crash", partial(os._exit, 3)), ("fine", partial(abs, -1))], 1))
    assert (results["fine"], results["crash"].message) == (1, "its process crashed, with status 3")


def test_no_tag_reaches_a_header_or_steers_a_path(source, out, tmp_path):
    tags = {"PatientName": "Doe^Jane", "PatientBirthDate": "19700101"}
    for number, patient in enumerate(["../up", "..", "/abs", "=1+1"]):
        put(source / str(number), None, patient, "../../name", **tags)
    rows = converted(source, out)
    assert len(volumes_in(out)) == 4
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]
    for name in volumes_in(out):
        packed = (out / name).read_bytes()
        assert not any(
            text in packed + gzip.decompress(packed) for text in (b"Doe", b"1970", b"name")
        )
    assert not any(cell.startswith("=") for row in rows for cell in row.values())


def test_an_unknown_series_is_never_taken_for_a_sequence(source, out):
    put(source, None, "p1", "T1", Modality="CT")
    [row] = converted(source, out)
    assert volumes_in(out) == [f"p1/T1 {row['series']}.nii.gz"]


def test_choices_are_stated_and_can_be_overridden_without_mixing_studies(source, out):
    small = ramp_volume(shape=(12, 10, 4))
    put(source / "a", None, "p1", "T2 thin", StudyDate="20200101")
    put(source / "b", small, "p1", "T2 thick", StudyDate="20200101")
    put(source / "c", None, "p1", "FLAIR", StudyDate="20200101")
    put(source / "d", None, "p1", "T1", study="2", StudyDate="20190101")
    rows = {row["source"]: row for row in converted(source, out)}
    assert volumes_in(out) == ["p1/FLAIR.nii.gz", "p1/T2w.nii.gz"]
    assert "chosen from 2 candidates" in rows["a"]["reason"]
    assert f"another candidate for T2w; used {rows['a']['series']}" in rows["b"]["reason"]
    assert "another study; used the one of 20200101" in rows["d"]["reason"]

    def choose(**uses):
        lines = [f"{rows[name]['series']};{use}" for name, use in uses.items()]
        (out / "choices.csv").write_text("\n".join(["series;use_as", *lines]))
        converted(source, out)

    choose(b="t2w", c="skip")
    assert volumes_in(out) == ["p1/T2w.nii.gz"]
    assert_same_volume(out / "p1/T2w.nii.gz", small.values, small.affine)
    choose(d="T1wCE")
    assert volumes_in(out) == ["p1/T1wCE.nii.gz"]
    assert len(list(out.glob("p1/.replaced/*"))) == 3
    with pytest.raises(NeurofedError, match="two studies"):
        choose(a="T2w", d="T1w")


def test_a_rerun_does_only_what_is_new_changed_or_missing(source, out):
    for patient in ("same", "changed", "deleted", "archived"):
        put(source / patient, None, patient)
    converted(source, out)
    untouched = files_in(out / "same") | files_in(out / "archived")
    longer = ramp_volume(shape=(12, 10, 11))
    put(source / "changed", longer, "changed")
    put(source / "new", None, "new")
    (out / "deleted/T2w.nii.gz").unlink()
    shutil.rmtree(source / "archived")
    assert [row["status"] for row in converted(source, out)] == ["converted"] * 5
    assert len(volumes_in(out)) == 5
    assert files_in(out / "same") | files_in(out / "archived") == untouched
    assert_same_volume(out / "changed/T2w.nii.gz", longer.values, longer.affine)


def test_workers_end_when_their_parent_is_killed():
    # `run` returns only once every process has let go of its output.
    script = """
import os
from neurofed.workers import run_jobs

def job(parent=os.getpid()):
    os.kill(parent, 9)
    print("sending", flush=True)
    return bytes(10**6)

list(run_jobs([(0, job)]))
"""
    assert run("python", "-c", script, succeeds=False) == "sending\n"


def test_the_exit_status_shows_a_failure(source, out):
    put(source / "a")
    assert "1 series converted (0 were" in run("neurofed", "convert", source, out)
    put(source / "b", None, "p2", PixelSpacing=None)
    output = run("neurofed", "convert", source, out, "--jobs=1", succeeds=False)
    assert "1 series converted (1 were up to date), 0 skipped, 1 failed" in output
    assert "no valid PixelSpacing" in output
    assert "inside the data" in run("neurofed", "convert", source, source / "x", succeeds=False)
