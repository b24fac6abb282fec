"""Endpoints other than MGMT, and covariates, from sheets as hospitals write them."""

import pytest

from builders import ROOT
from neurofed.errors import NeurofedError
from neurofed.settings.endpoint import Endpoint
from neurofed.settings.site import SheetSettings
from neurofed.tasks.registry import read_plan
from neurofed.tasks.volumes.covariates import read_covariates
from neurofed.tasks.volumes.endpoints import endpoint_settings
from neurofed.tasks.volumes.labels import read_labels

IDH = read_plan(ROOT / "plan/plans/idh/plan.yaml").data
AGE_AND_SEX = Endpoint(
    covariates={"age": {"usual": 50, "spread": 10}, "sex": {"values": ["f", "m"]}}
)


def sheet(folder, heading, *cells):
    rows = (f"{number};{cell}" for number, cell in enumerate(cells))
    (folder / "labels.csv").write_text("\n".join([f"id;{heading}", *rows]))
    return folder / "labels.csv"


def inferred(path, label=None, covariates=None, **site):
    return endpoint_settings(path, SheetSettings(**site), Endpoint(), label, covariates)


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (["Mutant", "WT", "wt", "WT", "mutant", "Mutant", "NA", ""], ["WT", "Mutant"]),
        (["10", "2", "2.0", "10,0"], ["2", "10"]),
        (["+", "-", "+", "-"], ["-", "+"]),
        (["Yes", "No", "-", "Yes", "No"], ["No", "Yes"]),
    ],
)
def test_a_simulation_takes_its_classes_from_the_column(tmp_path, cells, classes):
    path = sheet(tmp_path, "Finding", *cells)
    endpoint = Endpoint(**inferred(path, "finding"))
    labels = read_labels(path, SheetSettings(), endpoint)
    assert (endpoint.classes, labels.faults) == (classes, [])
    assert len(labels.values) == sum(cell not in ("NA", "") for cell in cells) - ("Yes" in cells)


@pytest.mark.parametrize(
    ("cells", "message"), [("aabbc", "only once"), ("aaa", "needs 2 to 100 different")]
)
def test_a_column_that_gives_no_classes_is_refused(tmp_path, cells, message):
    with pytest.raises(NeurofedError, match=message):
        inferred(sheet(tmp_path, "x", *cells), "x")


def test_a_site_maps_its_own_column_and_words_and_no_word_is_guessed(tmp_path):
    cells = ["R132H;1", "Wild type;0", "NOS;1", "IDH-mutant;1", "maybe;0"]
    path = sheet(tmp_path, "IDH1 Befund;Promoter", *cells)
    words = {"idh": {"Mutant": ["r132h"], "unknown": ["NOS"]}}
    site = SheetSettings(columns={"idh": "IDH1 Befund"}, words=words, label_column="Promoter")
    labels = read_labels(path, site, IDH)
    assert (labels.values, len(labels.left_out)) == ({"0": 1, "1": 0, "3": 1}, 1)
    assert ["labels.words.IDH" in fault for fault in labels.faults] == [True]
    # The column that is set for MGMT must never be read as another endpoint.
    with pytest.raises(NeurofedError, match="no header row"):
        read_labels(path, SheetSettings(label_column="Promoter"), IDH)


def test_covariates_as_sheets_write_them(tmp_path):
    cells = ["65;M", "42,5;f", ";", ">89;unknown", "067Y;w", "110;m"]
    site = SheetSettings(words={"sex": {"f": ["w"]}})
    table = read_covariates(sheet(tmp_path, "Age;Sex", *cells), site, AGE_AND_SEX)
    expected = [(1.5, 1), (-0.75, -1), (0, 0), (3.9, 0), (1.7, -1), (5, 1)]
    assert [table.inputs(str(case)) for case in range(6)] == expected
    assert (table.faults, table.missing("3"), table.missing("9")) == ([], ["sex"], ["age", "sex"])


def test_sex_may_be_abbreviated_whatever_the_plan_calls_it(tmp_path):
    endpoint = Endpoint(covariates={"sex": {"values": ["Female", "Male"]}})
    table = read_covariates(sheet(tmp_path, "sex", "F", "m", "female"), SheetSettings(), endpoint)
    assert ([table.inputs(str(case)) for case in range(3)], table.faults) == (
        [(-1,), (1,), (-1,)],
        [],
    )


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("999;m", "too far"),
        ("old;m", "not a number"),
        ("1,234;m", "thousands"),
        ("50;x", "none of"),
    ],
)
def test_a_doubtful_covariate_is_a_fault(tmp_path, cells, message):
    [fault] = read_covariates(
        sheet(tmp_path, "age;sex", cells), SheetSettings(), AGE_AND_SEX
    ).faults
    assert message in fault


def test_a_simulation_rounds_a_covariates_scale_so_that_it_describes_nobody(tmp_path):
    path = sheet(tmp_path, "age;side", "31;left", "47;right", "58;both", "999;left", "44;")
    assert inferred(path, covariates=["age", "side"])["covariates"] == {
        "age": {"usual": 46, "spread": 7},
        "side": {"values": ["both", "left", "right"]},
    }
