"""`check`, `slice` and the recipes, run as a site's engineer would."""

import csv
import os
import shutil
import stat
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from builders import BIN, ROOT, noise, run, save_image
from neurofed.imaging.grids import grid_of
from neurofed.imaging.nifti import Volume, read_volume, write_volume
from neurofed.tasks.slices.folders import find_labelled
from neurofed.tasks.volumes.layouts import find_cases
from neurofed.tasks.volumes.phantoms import Cohort, scan_case
from scans import dice, put


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort") / "cases"
    run("neurofed", "phantom", folder, "--format=nifti", "--cases=8", "--size=48")
    return folder


def findings(folder, level):
    with (folder / "check/findings.csv").open(newline="") as file:
        return [
            f"{row['finding']}: {row['item']}"
            for row in csv.DictReader(file)
            if row["level"] == level
        ]


def assert_found(found, *expected):
    assert [sum(text in line for line in found) for text in expected] == [1] * len(found), found


def recipe(name, *arguments, cwd):
    path = {"PATH": f"{BIN}:{os.environ['PATH']}"}
    return run(ROOT / "data_prep" / name, *arguments, cwd=cwd, env=path)


def test_check_lists_every_fault_of_a_cohort_at_once(cohort, tmp_path):
    data = shutil.copytree(cohort, tmp_path / "data")
    os.truncate(data / "00000/T1w.nii.gz", 900)
    (data / "00001/T2w.nii.gz").unlink()
    flair = read_volume(data / "00002/FLAIR.nii.gz")
    write_volume(data / "00002/FLAIR.nii.gz", replace(flair, values=0 * flair.values))
    shutil.copytree(data / "00003", data / "00009")
    (data / "labels.csv").write_text("id;mgmt\n0;1\n1;0\n2;1\n3;0\n4;1\n4;0\n5;\n6;1\n7;0\n12;1\n")
    output = run("neurofed", "check", data, cwd=tmp_path, succeeds=False)
    assert_found(
        findings(tmp_path, "fault"),
        *("4 is unmethylated in row 7", "Labels without scans: 12", "Scans without labels: 00009"),
        *("00000/T1w.nii.gz: damaged", "00003 and 00009"),
    )
    assert_found(
        findings(tmp_path, "note"),
        "5 (row 8): empty",
        "00001: T2w is missing",
        "00002: FLAIR is blank",
    )
    assert [line.split() for line in output.splitlines() if "methylated  " in line] == [
        ["unmethylated", "3"],
        ["methylated", "2"],
    ]
    assert Image.open(tmp_path / "check/contact-001.png").height > 9 * 96
    assert stat.S_IMODE((tmp_path / "check").stat().st_mode) == 0o700


def test_prepare_and_check_show_what_becomes_of_raw_cases(tmp_path):
    run(
        "neurofed",
        "phantom",
        tmp_path / "dicom",
        "--format=dicom",
        "--raw",
        "--cases=3",
        "--size=48",
    )
    for name in ("00000/T1wCE", "00000/T2w", "00001/FLAIR", "00001/T2w", "00001/T1wCE"):
        shutil.rmtree(tmp_path / "dicom" / name)
    output = run("neurofed", "prepare", "dicom", "out", cwd=tmp_path, succeeds=False)
    assert "00001: it has no FLAIR" in output
    assert sorted(path.name for path in (tmp_path / "out").glob("0*")) == ["00000", "00002"]
    written = {path.name: read_volume(path) for path in (tmp_path / "out/00000").iterdir()}
    assert set(written) == {f"{name}.nii.gz" for name in ("FLAIR", "T1w", "brain_mask", "focus")}
    assert len({(own.values.shape, own.affine.tobytes()) for own in written.values()}) == 1
    outline = scan_case(Cohort(size=48, raw=True), 0)["seg"]
    assert (
        dice(grid_of(outline).sample_mask(written["focus.nii.gz"]).values, outline.values > 0) > 0.7
    )

    run("neurofed", "convert", "dicom", "cases", cwd=tmp_path)
    run("neurofed", "check", "cases", "--labels=dicom/labels.csv", cwd=tmp_path, succeeds=False)
    assert_found(findings(tmp_path, "fault"), "00001: it has no FLAIR")
    colours = {
        colour for _, colour in Image.open(tmp_path / "check/contact-001.png").getcolors(999)
    }
    assert {(0, 170, 255), (255, 210, 0)} < colours


def test_check_lists_every_fault_of_class_folders_at_once(tmp_path):
    images = {"Training/glioma/a": 0, "Training/No Tumor/b": 1, "Training/gloima/c": 2}
    images |= {"Testing/glioma/again": 0, "Training/pituitary/twin": 1}
    for name, seed in images.items():
        save_image(tmp_path / f"data/{name}.png", noise(seed))
    save_image(tmp_path / "data/Testing/glioma/black.png", 0 * noise(0))
    (tmp_path / "data/Testing/glioma/empty.jpg").touch()
    run("neurofed", "check", "data", cwd=tmp_path, succeeds=False)
    assert_found(findings(tmp_path, "fault"), "gloima", "empty.jpg", "black.png", "twin.png")
    assert any("again.png" in note for note in findings(tmp_path, "note"))


@pytest.fixture
def marked(tmp_path):
    """A case stored from the top down, with a bright tumour at its left front, in slice 1."""
    values, affine = np.full((8, 6, 4), 50, np.uint8), np.diag([1.0, 2.0, -3.0, 1.0])
    values[7, 0] = 0
    values[0:2, 5, 1] = 250
    values[..., 3] = 0
    write_volume(tmp_path / "data/007/007_flair.nii.gz", Volume(values, affine))
    write_volume(
        tmp_path / "data/007/007_seg.nii.gz", Volume((values == 250).astype(np.uint8), affine)
    )
    return tmp_path / "data"


def sliced(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*.png"))


@pytest.mark.parametrize(
    ("plane", "tumour", "size", "brightest"),
    [
        ("axial", [1], (8, 12), (0, 6)),
        ("coronal", [5], (8, 12), (4, 6)),
        ("sagittal", [0, 1], (6, 6), (2, 0)),
    ],
)
def test_slices_are_labelled_by_the_mask_and_turned_for_viewing(
    marked, tmp_path, plane, tumour, size, brightest
):
    run("neurofed", "slice", marked, tmp_path / "out", "--plane", plane)
    names = sliced(tmp_path / "out/tumor")
    assert names == [f"007/FLAIR_{plane}_{number:03}.png" for number in tumour]
    picture = Image.open(tmp_path / "out/tumor" / names[0])
    assert picture.size == size
    assert np.asarray(picture)[brightest] == np.max(picture)
    assert {file.patient for file in find_labelled(tmp_path / "out")[0]} == {"007"}


def test_slices_are_labelled_by_a_sheet_in_the_files_own_numbering(marked, tmp_path):
    (tmp_path / "s.csv").write_text("Patient;Slice;Label\n7;1;no tumor\n7;2;Tumour\n7;3;\n7;4;0")
    options = ["--sheet", tmp_path / "s.csv"]
    assert "--first-slice" in run(
        "neurofed", "slice", marked, tmp_path / "out", *options, succeeds=False
    )
    run("neurofed", "slice", marked, tmp_path / "out", *options, "--first-slice=1")
    assert sliced(tmp_path / "out") == [
        "notumor/007/FLAIR_axial_001.png",
        "tumor/007/FLAIR_axial_002.png",
    ]
    assert np.max(Image.open(tmp_path / "out/tumor/007/FLAIR_axial_002.png")) == 255


def test_the_competition_recipe_on_dicom_phantoms(cohort, tmp_path):
    run(
        "neurofed", "phantom", tmp_path / "kaggle/train", "--format=dicom", "--cases=3", "--size=48"
    )
    (tmp_path / "kaggle/train/labels.csv").rename(tmp_path / "kaggle/train_labels.csv")
    assert "No faults found" in recipe("rsna_miccai.sh", "kaggle", "my cases", cwd=tmp_path)
    assert (tmp_path / "my cases/SYNTHETIC.txt").exists()
    scans = [read_volume(tmp_path / f"my cases/0000{case}/T1wCE.nii.gz") for case in range(3)]
    assert len({abs(scan.affine[:3, 2]).argmax() for scan in scans}) == 3
    assert len({round(scan.spacing[2], 2) for scan in scans}) == 3
    direct = read_volume(cohort / "00001/T1wCE.nii.gz")
    assert np.array_equal(scans[1].canonical().values, direct.canonical().values)


def test_the_pacs_recipe(cohort, tmp_path):
    scan = read_volume(cohort / "00000/FLAIR.nii.gz")
    put(
        tmp_path / "export/1",
        replace(scan, values=scan.values.astype(np.uint16)),
        "AB/12",
        "T2 FLAIR",
    )
    (tmp_path / "sheet.csv").write_text("Patient ID,MGMT status\nab/12,Methylated\n")
    assert "No faults found" in recipe(
        "pacs_export.sh", "export", "sheet.csv", "cases", cwd=tmp_path
    )


def test_the_brats_recipe(cohort, tmp_path):
    recipe("brats_nifti.sh", cohort, "slices", "t1ce", cwd=tmp_path)
    files, _ = find_labelled(tmp_path / "slices")
    assert len({(file.patient, file.class_name) for file in files}) == 16


def test_the_tcga_lgg_recipe(tmp_path):
    name = "TCGA_XX_0001_19990101"
    for number in range(1, 12):
        colours = np.stack([noise(0), noise(number), noise(number)], axis=2)
        save_image(tmp_path / f"in/{name}/{name}_{number}.tif", colours)
        save_image(tmp_path / f"in/{name}/{name}_{number}_mask.tif", 0 * noise(0))
    (tmp_path / "in/data.csv").write_text("Patient,gender\nTCGA_XX_0001,1\n")
    recipe("tcga_lgg_slices.py", "in", "out", cwd=tmp_path)
    [case] = find_cases(tmp_path / "out")
    assert (case.name, sorted(case.files)) == ("TCGA_XX_0001", ["FLAIR", "T1w", "seg"])
    assert np.array_equal(read_volume(case.files["FLAIR"]).values[..., 9], noise(10).T)


def test_the_kaggle_recipes(phantoms, tmp_path):
    assert "No faults found" in recipe("kaggle_four_class.sh", phantoms, cwd=tmp_path)
    for seed, name in enumerate(("yes", "no", "pred")):
        save_image(tmp_path / f"br35h/{name}/{name}.jpg", noise(seed))
    recipe("kaggle_br35h.sh", "br35h", "out", cwd=tmp_path)
    files, _ = find_labelled(tmp_path / "out")
    assert [(file.class_name, file.path.stem) for file in files] == [
        ("notumor", "no"),
        ("tumor", "yes"),
    ]
