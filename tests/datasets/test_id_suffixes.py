"""Ids that differ only in a suffix: visits of one patient, or different patients."""

from pathlib import Path

import pytest

from builders import small_mgmt_plan
from neurofed.errors import NeurofedError
from neurofed.grouping import grouped
from neurofed.imaging.nifti import write_volume
from neurofed.reporting.progress import ProgressDisplay
from neurofed.settings.site import SiteSettings
from neurofed.sheets import read_sheet, write_sheet
from neurofed.tasks.base import Source
from neurofed.tasks.volumes.cohort import CaseFolder
from neurofed.tasks.volumes.intake import link_visits
from neurofed.tasks.volumes.matching import find_labelled_cases
from neurofed.tasks.volumes.patients import assign_patients
from neurofed.tasks.volumes.slicing import Cut, slice_cohort
from scans import head


def group_ids(case_ids, id_suffix=None, patient_ids=None):
    """Return the ids of each patient, and the ambiguous groups."""
    link_visits(cases := [CaseFolder(Path(), case_id) for case_id in case_ids], {})
    _, ambiguous = assign_patients(cases, id_suffix, patient_ids or {})
    groups = grouped(cases, lambda case: case.patient).values()
    return [[case.name for case in group] for group in groups], ambiguous


@pytest.mark.parametrize("prefix", ["COHORT-000{}", "{}", "P0{}", "SITE1_00{}", "H2-P{}"])
@pytest.mark.parametrize(
    "suffixes",
    [
        ("_01", "_02"),
        ("-1", "-2"),
        (".1", ".2"),
        ("_000", "_001"),
        ("", "_2"),
        ("", " (2)"),
        ("_v1", "_v2"),
        ("_MR1", "_MR2"),
        ("_scan_1", "_scan_2"),
        ("_pre", "_post"),
        ("a", "b"),
        ("_20190304", "_20200110"),
        ("_baseline", "_2"),
    ],
)
def test_a_possible_visit_suffix_is_a_question_with_two_answers(prefix, suffixes):
    visits = [[prefix.format(number) + suffix for suffix in suffixes] for number in (1, 2)]
    expected = [*visits, [prefix.format(3)], [prefix.format(4)]]
    case_ids = [case_id for group in expected for case_id in group]
    assert group_ids(case_ids)[1] == [", ".join(group) for group in visits]
    assert group_ids(case_ids, "visit") == (expected, [])
    assert group_ids(case_ids, "patient") == ([[case_id] for case_id in case_ids], [])


@pytest.mark.parametrize(
    "case_ids",
    [
        ["BraTS2021_00002", "BraTS2021_00003", "BraTS2021_00005"],
        ["BraTS20_Training_001", "BraTS20_Training_002", "Brats18_2013_2_1", "Brats18_2013_3_1"],
        ["TCGA_CS_4941_19960909", "TCGA_CS_4942_19970222", "TCGA_HT_A61A", "TCGA_HT_A61B"],
        ["TCGA-02-2010", "TCGA-02-2011", "TCGA-06-0119"],
        ["SITE1_001", "SITE1_002", "SITE2_001"],
        ["H1_P01", "H1_P02", "H2_P01"],
        ["UCSF-PDGM-0004", "UCSF-PDGM-0005", "Patient-01", "Patient-02", "sub-01", "sub-02"],
        [*(f"H1_{number:03}" for number in range(30)), "H2_001", "H2_002"],
        [f"{grade}_{number}" for grade in ("gbm", "lgg") for number in range(6)],
    ],
)
def test_different_patients_are_neither_merged_nor_questioned(case_ids):
    assert group_ids(case_ids) == ([[case_id] for case_id in case_ids], [])


def test_two_studies_of_a_tcga_patient_need_no_setting():
    case_ids = ["TCGA_CS_4941_19960909", "TCGA_CS_4941_19970101"]
    assert group_ids(case_ids) == ([case_ids], [])


def test_real_cohorts_raise_no_question(real_data):
    for name in ("lgg/labels.csv", "gbm/labels.csv"):
        case_ids = [row["id"] for _, row in read_sheet(real_data / name, {"id": ["id"]})]
        assert group_ids(case_ids) == ([[case_id] for case_id in case_ids], [])


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"id_suffix": "visit"}, ["a1_01", "a1_01", "a2_01", "a2_01", "x"]),
        ({"patient_column": "patient"}, ["a1_01", "a1_01", "a2_01", "a2_02", "a2_02"]),
    ],
)
def test_training_stops_until_site_yaml_answers(tmp_path, settings, expected):
    rows = [("A1_01", 1, 7), ("A1_02", 1, 7), ("A2_01", 0, 8), ("A2_02", 0, 9), ("X", 0, "009")]
    for case_id, *_ in rows:
        write_volume(tmp_path / case_id / "FLAIR.nii.gz", head())

    def find_patients(**labels):
        source = Source(tmp_path, SiteSettings(labels=labels), ProgressDisplay())
        return [each.file.patient for each in find_labelled_cases(source, small_mgmt_plan().data)]

    write_sheet(tmp_path / "labels.csv", ("id", "MGMT", "other"), rows)
    with pytest.raises(NeurofedError, match=r"(?s)labels\.id_suffix.*A1_01, A1_02"):
        find_patients()
    heading = settings.get("patient_column", "other")
    write_sheet(tmp_path / "labels.csv", ("id", "MGMT", heading), rows)
    assert find_patients(**settings) == expected


def test_slice_puts_the_visits_of_a_patient_in_one_directory(tmp_path, in_workspace):
    case_ids = ["A1_01", "A1_02", "A2_01"]
    for case_id in case_ids:
        write_volume(tmp_path / "data" / case_id / "FLAIR.nii.gz", head(10))
    write_sheet(path := Path("slices.csv"), ("id", "slice", "label"), [(i, 2, 1) for i in case_ids])
    arguments = (tmp_path / "data", Cut(tmp_path / "out", "axial", ["FLAIR"], 0), path, 1, print)
    with pytest.raises(NeurofedError, match=r"labels\.id_suffix"):
        slice_cohort(*arguments)
    Path("site.yaml").write_text("labels: {id_suffix: visit}")
    assert slice_cohort(*arguments) == ([0, 3], [])
    assert sorted(path.name for path in Path("out/tumor").iterdir()) == ["A1_01", "A2_01"]
