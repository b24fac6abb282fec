"""Cohorts as they are downloaded or exported, matched to their sheets."""

import shutil

import pytest

from neurofed.datasets.findings import Findings
from neurofed.imaging.nifti import write_volume
from neurofed.settings.endpoint import DEFAULT_ENDPOINT
from neurofed.settings.site import SheetSettings
from neurofed.tasks.volumes.ids import match_ids
from neurofed.tasks.volumes.intake import gather_cases
from neurofed.tasks.volumes.matching import match_labels
from scans import converted, head, scan

FOUR = ["FLAIR", "T1w", "T1wCE", "T2w"]


def matched(root, sheet="", *names, sheet_name="labels.csv"):
    for name in names:
        write_volume(root / f"{name}.nii.gz", head())
    if sheet:
        (root / sheet_name).write_text(sheet)
    cases = gather_cases(
        root, root.with_name(f"{root.name}-cache"), lambda *_: None, found := Findings()
    )
    labelled = match_labels(root, cases, SheetSettings(), DEFAULT_ENDPOINT, found)
    return labelled, found


def summary(labelled):
    return {
        each.case.name: (each.label, sorted(each.case.files.keys() & FOUR)) for each in labelled
    }


def test_upenn_gbm(tmp_path):
    ids = ["UPENN-GBM-00001_11", "UPENN-GBM-00001_21", "UPENN-GBM-00002_11"]
    names = [f"images_structural/{i}/{i}_{s}" for i in ids for s in ("T1", "T1GD", "T2", "FLAIR")]
    names += [
        f"images_DTI/{ids[0]}/{ids[0]}_DTI_FA",
        f"automated_segm/{ids[0]}_automated_approx_segm",
    ]
    sheet = f"ID,MGMT\n{ids[0]},Methylated\n{ids[1]},Methylated\n{ids[2]},Not Available"
    labelled, found = matched(tmp_path, sheet, *names)
    assert summary(labelled) == dict.fromkeys(ids[:2], (1, FOUR))
    assert [each.file.patient for each in labelled] == [ids[0].lower()] * 2
    assert not found.listed_faults()


def test_upenn_gbms_dicom_takes_the_baselines_label(tmp_path):
    scan(tmp_path / "a", 1, "FLAIR", patient="UPENN-GBM-00001")
    labelled, found = matched(tmp_path, "ID,MGMT\nUPENN-GBM-00001_21,0\nUPENN-GBM-00001_11,1")
    assert (summary(labelled), found.listed_faults()) == ({"UPENN-GBM-00001": (1, ["FLAIR"])}, [])


def test_ucsf_pdgm(tmp_path):
    kinds = ("T1", "T1c", "T2", "FLAIR", "T1c_bias", "tumor_segmentation")
    names = [
        f"v3/{i}_nifti/{i}_{s}" for i in ("UCSF-PDGM-0004", "UCSF-PDGM-0004_FU007d") for s in kinds
    ]
    (tmp_path / "glossary.csv").write_text("Term,Meaning\nMGMT status,whether methylated")
    labelled, found = matched(
        tmp_path, "ID,MGMT status,BraTS21 ID\nUCSF-PDGM-004,negative,", *names
    )
    assert summary(labelled) == {"UCSF-PDGM-0004": (0, FOUR)}
    assert "seg" in labelled[0].case.files
    assert not found.listed_faults()


def test_brats_2023(tmp_path):
    ids = ("BraTS-GLI-00002-000", "BraTS-GLI-00002-001")
    names = [f"{i}/{i}-{s}" for i in ids for s in ("t1n", "t1c", "t2w", "t2f")]
    labelled, found = matched(tmp_path, "BraTS21ID,MGMT_value\n00002,1", *names)
    assert (summary(labelled), found.listed_faults()) == ({ids[0]: (1, FOUR)}, [])


def test_bids(tmp_path):
    kinds = ("run-1_T1w", "run-2_T1w", "ce-gd_T1w", "part-phase_T2w", "T2w", "FLAIR")
    sessions = ("sub-01/ses-preop", "sub-01/ses-postop", "sub-02", "derivatives/x/sub-02")
    names = [f"{s}/anat/{s.replace('/', '_')}_{kind}" for s in sessions for kind in kinds]
    sheet = "participant_id\tMGMT\nsub-01\t1\nsub-02\t0"
    labelled, found = matched(
        tmp_path, sheet, *names, "sub-02/dwi/sub-02_dwi", sheet_name="participants.tsv"
    )
    assert summary(labelled) == {"sub-01_ses-preop": (1, FOUR), "sub-02": (0, FOUR)}
    files = labelled[1].case.files
    assert (files["T1w"].name, files["T2w"].name) == (
        "sub-02_run-2_T1w.nii.gz",
        "sub-02_T2w.nii.gz",
    )
    assert not found.listed_faults()


def test_lumiere(tmp_path):
    weeks = ("Patient-001/week-044", "Patient-001/week-000-1", "Patient-002/week-000")
    names = [f"{w}/{s}" for w in weeks for s in ("CT1", "T1", "T2", "FLAIR", "native/segmentation")]
    labelled, found = matched(tmp_path, "Patient,MGMT\nPatient-001,1\nPatient-002,0", *names)
    assert summary(labelled) == {
        "Patient-001_week-000-1": (1, FOUR),
        "Patient-002_week-000": (0, FOUR),
    }
    assert not found.listed_faults()


@pytest.mark.parametrize(
    ("cases", "listed"),
    [(["a-1", "a-01"], ["a-001"]), (["a-1"], ["a-01", "a-001"]), (["p1_visit1"], ["p1_visit2"])],
)
def test_an_id_that_could_be_anothers_is_not_matched(cases, listed):
    assert match_ids(cases, listed) == {}


@pytest.mark.parametrize("converting", [False, True])
def test_one_person_under_two_ids_is_one_patient(tmp_path, converting):
    person = {"PatientName": "Phantom^One", "PatientBirthDate": "19600203"}
    for patient, tags in (("a", person), ("b", person), ("c", {})):
        scan(tmp_path / "in" / patient, 1, "FLAIR", patient=patient, **tags)
    if converting:
        converted(tmp_path / "in", tmp_path / "out")
    labelled, _ = matched(tmp_path / ("out" if converting else "in"), "id,MGMT\na,1\nb,1\nc,0")
    assert [each.file.patient for each in labelled] == ["a", "a", "c"]


@pytest.mark.parametrize(("place", "used"), [("x/first", True), ("x/again", False), ("x", None)])
def test_a_mask_beside_dicom_follows_its_visit(tmp_path, place, used):
    scan(tmp_path / "x/first/1", 1, "FLAIR")
    scan(tmp_path / "x/again/1", 2, "FLAIR", study="2", StudyDate="20210304")
    [each], found = matched(tmp_path, "id,MGMT\np1,1", f"{place}/brain_mask")
    assert (None if each.case.faults else "brain_mask" in each.case.files) is used
    assert "of 20200304, was chosen from 2" in found.notes["Patients with several visits"][0]


def test_a_question_is_a_fault_until_the_data_folder_answers_it(tmp_path):
    scan(tmp_path / "a", 1, "routine")
    [each], _ = matched(tmp_path, "id,MGMT\np1,1")
    [(series, question)] = each.case.failed.items()
    assert str(tmp_path / "choices.csv") in question
    (tmp_path / "choices.csv").write_text(f"series,use_as\n{series},FLAIR")
    [each], _ = matched(tmp_path)
    assert (list(each.case.files), each.case.failed) == (["FLAIR"], {})


def test_a_zipped_nifti_case_is_named(tmp_path):
    write_volume(tmp_path / "p2/FLAIR.nii.gz", head())
    shutil.make_archive(tmp_path / "p2", "zip", tmp_path / "p2")
    shutil.rmtree(tmp_path / "p2")
    [fault] = matched(tmp_path, "id,MGMT\np1,1", "p1/FLAIR")[1].listed_faults()
    assert "p2.zip is an archive" in fault
