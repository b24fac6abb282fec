import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter
from sklearn.datasets import load_sample_images

import neurofed
from builders import invoke, noise, run, save_image
from neurofed.datasets.cases import read_case_list
from neurofed.datasets.exclusions import TRAINED_ON
from neurofed.tasks.base import Prediction
from neurofed.tasks.slices.sheets import write_predictions


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.fixture
def held_out(finished_run, tmp_path):
    """The run's model alone, its test images in class folders, and its results."""
    out = finished_run[0]
    for file in out.glob("workspace/data/*"):
        for case in read_case_list(file):
            if case.split == "test":
                (tmp_path / "data" / case.path.parent.name).mkdir(parents=True, exist_ok=True)
                shutil.copy(case.path, tmp_path / "data" / case.path.parent.name)
    model = shutil.copy(out / "model.safetensors", tmp_path)
    return model, tmp_path / "data", json.loads((out / "results.json").read_text())


def test_predict_agrees_with_the_sites_and_goes_on_past_a_bad_file(held_out, tmp_path):
    model, data, results = held_out
    (data / "broken.png").write_text("not an image")
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    options = [model, data, "--out", tmp_path / "p.csv"]
    output = run("neurofed", "predict", *options, env=offline, succeeds=False)
    assert "broken.png: not an image" in output
    assert "synthetic" in output
    header, *rows = rows_of(tmp_path / "p.csv")
    assert header == ["path", "prediction", *results["classes"], "unfamiliar"]
    right = [Path(row[0]).parent.name == row[1] for row in rows]
    assert (len(rows), np.mean(right)) == (results["test"]["n"], results["test"]["accuracy"])
    assert all(sum(map(float, row[2:-1])) == pytest.approx(1, abs=1e-5) for row in rows)


def test_evaluate_agrees_with_the_sites_and_leaves_out_training_images(held_out, tmp_path):
    model, data, results = held_out
    shutil.copytree(data / "glioma", tmp_path / "seen/glioma")
    options = ["--training", tmp_path / "seen", "--out", tmp_path / "e.json"]
    invoke("evaluate", model, data, *options)
    scored = json.loads((tmp_path / "e.json").read_text())
    assert scored["test_as_given"]["confusion"] == results["test"]["confusion"]
    assert scored["test_as_given"]["loss"] == pytest.approx(results["test"]["loss"], abs=0.005)
    assert scored["near_copies"] == results["test"]["per_class"]["glioma"]["n"]
    assert scored["test"]["per_class"]["glioma"]["n"] == 0


def test_evaluate_at_a_hospital_that_trained_tests_only_what_the_model_has_not_met(
    finished_run, phantoms, tmp_path
):
    out = finished_run[0]
    found = neurofed.load(out / "model.safetensors").evaluate(phantoms, report=tmp_path / "e.html")
    sites = json.loads((out / "results.json").read_text())["sites"]
    met = sum(site["images"]["train"] + site["images"]["validation"] for site in sites)
    assert (found.excluded[TRAINED_ON], found.headline.n) == (met, 240 - met)
    assert "External validation" in (tmp_path / "e.html").read_text()


def test_predict_holds_back_what_is_no_scan_and_gives_a_row_a_patient(held_out, tmp_path):
    model, data, _ = held_out
    page = Image.new("L", (200, 200), 255)
    ImageDraw.Draw(page).multiline_text((5, 5), "A letter of referral\n" * 12, fill=0)
    odd = {
        "noise": noise(0, 64),
        "text": np.array(page),
        "mask": np.pad(np.full((9, 9), 255, np.uint8), 20),
        "blank": np.zeros((64, 64), np.uint8),
        "photograph": load_sample_images().images[0],
    }
    for name, pixels in odd.items():
        save_image(tmp_path / f"new/odd/{name}.png", pixels)
    shutil.copytree(data / "glioma", tmp_path / "new/glioma/patient 7")
    output = invoke("predict", model, "new", "--out=p.csv", cwd=tmp_path, succeeds=False)
    rows = rows_of(tmp_path / "p.csv")[1:]
    held_back = {Path(row[0]).stem for row in rows if row[-1] == "yes" and not any(row[1:-1])}
    assert held_back == set(odd) == {name for name in odd if f"{name}.png: it is" in output}
    patients = {row[0]: row for row in rows_of(tmp_path / "p-patients.csv")[1:]}
    assert (patients["patient 7"][1], patients["odd"][-1]) == ("glioma", "yes")
    mean = np.mean([float(row[2]) for row in rows if row[-1] == "no"])
    assert float(patients["patient 7"][2]) == pytest.approx(mean, abs=1e-5)


def test_a_batch_from_another_scanner_gets_a_warning(held_out, capsys):
    model, data, _ = held_out
    opened = neurofed.load(model)
    opened.predict(data)
    assert "Taken together" not in capsys.readouterr().err
    for path in data.rglob("*.png"):
        Image.open(path).filter(ImageFilter.GaussianBlur(0.9)).save(path)
    opened.predict(data)
    assert "Taken together" in capsys.readouterr().err


def test_predict_does_not_write_over_the_model(held_out):
    model, data, _ = held_out
    assert "would replace" in invoke("predict", model, data, "--out", model, succeeds=False)


def test_names_stay_text_in_the_sheet(tmp_path):
    write_predictions(
        tmp_path / "p.csv",
        ["=1+1", "b"],
        [Prediction("@a,b.png", "=1+1", {"=1+1": 0.75, "b": 0.25})],
    )
    assert rows_of(tmp_path / "p.csv") == [
        ["path", "prediction", "'=1+1", "b", "unfamiliar"],
        ["./@a,b.png", "'=1+1", "0.750000", "0.250000", "no"],
    ]


def test_phantom_repeats_with_its_seed_and_keeps_what_exists(tmp_path):
    def drawn(name, seed):
        run("neurofed", "phantom", tmp_path / name, "--per-class=2", f"--seed={seed}")
        return [path.read_bytes() for path in sorted((tmp_path / name).rglob("*.png"))]

    assert drawn("a", 1) == drawn("b", 1) != drawn("c", 2)
    for command in ("phantom", "new"):
        assert "not empty" in run("neurofed", command, tmp_path / "a", succeeds=False)


def test_help_and_the_simulator_do_not_import_torch():
    imports = "import sys, neurofed.cli, neurofed.simulation.run, neurofed.reporting.tables"
    assert run("python", "-c", f"{imports}; print('torch' in sys.modules)").strip() == "False"
