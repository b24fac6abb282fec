"""The ids and thresholds in a volume model's predictions, and the sheets that it replaces."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest

import neurofed
from builders import WHOLE_HEAD, make_cases, small_mgmt_plan
from neurofed.evaluation.counts import Reading
from neurofed.models.stored import save_model
from neurofed.reporting.patient_rows import patient_rows
from neurofed.tasks.registry import pretrained_model
from neurofed.tasks.volumes.phantoms import Cohort, write_cohort

pytestmark = pytest.mark.usefixtures("in_workspace")
CASE_ID = "BraTS2021_00002"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")
    write_cohort(directory, Cohort(cases=1, sites=1, size=48), False, lambda *_: None)
    (directory / "00000").rename(directory / CASE_ID)
    return directory


def load_model(threshold=None, **settings):
    """Its head is all zeros, so it gives both classes the probability 0.5."""
    model = pretrained_model(small_mgmt_plan(**WHOLE_HEAD, **settings))
    facts = {"sequences": ["FLAIR"], "threshold": threshold, "round": 1}
    save_model(Path("model.safetensors"), model.trained(model.vector(), facts))
    return neurofed.load("model.safetensors", "cpu")


def read_rows(name):
    with Path(name).open(newline="") as file:
        return list(csv.DictReader(file))


def test_an_idh_row_has_the_id_as_given_and_the_threshold(data):
    model = load_model(0.25, label="IDH", classes=["wildtype", "mutant"])
    [prediction] = model.predict(data, out="p.csv")
    assert (prediction.name, prediction.prediction) == (CASE_ID, "mutant")
    assert prediction.threshold == 0.25
    [row] = read_rows("p.csv")
    assert list(row) == ["case", "IDH", "wildtype", "mutant", "threshold"]
    assert list(row.values()) == [CASE_ID, "mutant", "0.500000", "0.500000", "0.250000"]
    assert read_rows("p-details.csv")[0]["case"] == CASE_ID


def test_only_the_competitions_sheet_shortens_the_id(data):
    [prediction] = load_model().predict(data, out="p.csv")
    assert (prediction.name, prediction.threshold) == (CASE_ID, 0.5)
    assert read_rows("p.csv") == [{"BraTS21ID": "00002", "MGMT_value": "0.500000"}]
    assert read_rows("p-details.csv")[0]["case"] == CASE_ID


def test_a_hospitals_patient_row_has_the_threshold():
    scores = np.log([[0.24, 0.76]])
    table = patient_rows(make_cases([1]), scores, None, ["wildtype", "mutant"], Reading(None, 0.8))
    row = dict(zip(table.headings, *table.rows, strict=True))
    assert (row["Prediction"], row["mutant"], row["Threshold"]) == ("wildtype", 0.76, 0.8)


@pytest.mark.parametrize("has_record", [True, False])
def test_labels_with_the_competitions_header_are_not_taken_for_predictions(data, has_record):
    model, labels = load_model(), b"BraTS21ID,MGMT_value\r\n00002,1\r\n"
    model.predict(data, out="p.csv")
    if not has_record:
        Path(".p.csv.neurofed").unlink()
    model.predict(data, out="p.csv")
    if not has_record:
        Path(".p.csv.neurofed").unlink()
    Path("p.csv").write_bytes(labels)
    shutil.copy("p.csv", "q-details.csv")
    for options in ({"out": "p.csv"}, {"out": "p.csv", "labels": "p.csv"}, {"out": "q.csv"}):
        with pytest.raises(neurofed.NeurofedError, match="would replace"):
            model.predict(data, **options)
    assert Path("p.csv").read_bytes() == Path("q-details.csv").read_bytes() == labels
