import csv
import json
import shutil
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
from sklearn.linear_model import Ridge

from builders import SMALL_OPTIONS, invoke, noise, run, save_image, wait_until
from neurofed.datasets.cases import labels_in, read_case_list
from neurofed.settings.site import SiteSettings
from neurofed.strategies.closed_form import RIDGE_GAIN
from neurofed.tasks.registry import open_model, read_plan
from neurofed.tasks.slices.site_data import SliceData


def results_in(folder):
    return json.loads((folder / "results.json").read_text())


def test_a_run_with_an_empty_site_leaves_results_and_no_keys(finished_run):
    out, _, printed = finished_run
    results = results_in(out)
    assert results["test"]["accuracy"] > 0.6
    assert [site["test"]["n"] > 0 for site in results["sites"]] == [True, False, True]
    assert sum(site["test"]["n"] for site in results["sites"]) == results["test"]["n"]
    assert "nothing to train on at site2" in printed
    assert "Masking is turned off" in printed
    lines = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    assert [line["round"] for line in lines] == [0, 1, 2]
    assert all(each["synthetic"] for each in [results, *lines])
    assert "Synthetic" in printed
    assert not list(out.rglob("*.key"))
    at_sites = {path.read_bytes() for path in (out / "workspace/trained").iterdir()}
    assert at_sites == {(out / "model.safetensors").read_bytes()}


def test_the_head_solved_through_fx_equals_the_pooled_one(finished_run, tmp_path):
    out = finished_run[0]
    classifier = open_model(out / "model.safetensors", SiteSettings(device="cpu"))
    cases = [c for file in out.glob("workspace/data/*") for c in read_case_list(file)]
    training = [case for case in cases if case.split == "train"]
    data = SliceData(classifier, read_plan(out / "plan.yaml").runner.training, training, tmp_path)
    data.load({"train": training}, lambda _: None)
    rows = np.concatenate([*data.noisy_features("", len(training), "")])
    rows, labels = np.concatenate(rows), labels_in(training)
    standard = (rows - rows.mean(0)) / np.sqrt(rows.var(0) + 0.01 * rows.var(0).mean())
    pooled = Ridge(alpha=0.05 * 2 * rows.shape[1]).fit(standard, np.eye(4)[labels.repeat(2)])
    solved = classifier.stored.arrays["head.solved"] / RIDGE_GAIN
    np.testing.assert_allclose(solved, pooled.coef_, atol=0.01 * abs(pooled.coef_).max())


def test_a_finished_run_is_replaced_only_when_asked_and_then_repeats_exactly(
    finished_run, tmp_path
):
    first, command, _ = finished_run
    out = shutil.copytree(first, tmp_path / "out")
    (out / "notes.txt").write_text("mine")
    assert "holds a finished run" in run(*command, "--out", out, succeeds=False)
    run(*command, "--out", out, "--overwrite", "--set=taps=[nope]", succeeds=False)
    assert results_in(out) == results_in(first)
    run(*command, "--out", out, "--overwrite", env={"XDG_CACHE_HOME": str(tmp_path / "cold")})
    assert results_in(out)["seconds"] != results_in(first)["seconds"]
    assert results_in(out)["test"] == results_in(first)["test"]
    assert (out / "model.safetensors").read_bytes() == (first / "model.safetensors").read_bytes()
    assert (out / "notes.txt").exists()


def test_two_oddly_named_classes_with_a_test_folder(phantoms, tmp_path):
    for kind, name in (("glioma", "yes"), ("notumor", "[b]no")):
        for index, image in enumerate(sorted((phantoms / kind).iterdir())):
            # Image 49 is in both.
            for split in ["Training"] * (index < 50) + ["Testing"] * (index >= 49):
                (tmp_path / "my data" / split / name).mkdir(parents=True, exist_ok=True)
                shutil.copy(image, tmp_path / "my data" / split / name)
    printed = invoke("sim", "--data=my data", "--sites=1", *SMALL_OPTIONS, cwd=tmp_path)
    results = results_in(next((tmp_path / "runs").iterdir()))
    assert results["classes"] == ["[b]no", "yes"]
    assert (results["test"]["n"], results["test_as_given"]["n"]) == (20, 22)
    assert results["test"]["auc"] > 0.9
    assert any(line.startswith("[b]no") for line in printed.splitlines())


@pytest.mark.parametrize("victim", ["interrupt sim", "kill sim", "kill a site", "kill launcher"])
def test_no_process_is_left_behind(phantoms, tmp_path, start, victim):
    options = ["--data", phantoms, "--sites=1", *SMALL_OPTIONS, "--rounds=100000", "--out=out"]
    sim = start("neurofed", "sim", *options, cwd=tmp_path)
    wait_until((tmp_path / "out/metrics.jsonl").exists)
    launcher, *parties = children = psutil.Process(sim.process.pid).children(recursive=True)
    by_log = {Path(f"/proc/{party.pid}/fd/1").resolve().stem: party for party in parties}
    assert sorted(by_log) == ["aggregator", "site1"]
    if victim in ("kill a site", "kill launcher"):
        (by_log["site1"] if victim == "kill a site" else launcher).kill()
    else:
        sim.process.send_signal(signal.SIGKILL if victim == "kill sim" else signal.SIGINT)
    output = sim.finish(succeeds=False)
    assert "Traceback" not in output
    assert ("site1 was ended by SIGKILL" in output) == (victim == "kill a site")
    wait_until(lambda: not any(map(is_alive, children)), seconds=10)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_the_cause_is_shown_when_a_child_fails(phantoms, tmp_path):
    options = ["--data", phantoms, *SMALL_OPTIONS, "--set", "taps=[nowhere]"]
    output = run("neurofed", "sim", *options, cwd=tmp_path, succeeds=False)
    assert "initialize failed: The backbone has no layer called nowhere" in output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--plan", "slice"], "one of: idh, mgmt, paper-cnn"),
        (["--set", "rounds=3"], "rounds_to_train"),
        (["--data", "data", "--split", "column:x"], "no label sheet"),
        (["--data", "data", "--plan", "mgmt"], "should hold one label sheet"),
        (["--data", "data"], "one class folder"),
        (["--data", "data", "--out", "data/run"], "inside the data folder"),
        (["--out", "data"], "holds other files"),
    ],
)
def test_a_mistake_gets_its_cause(tmp_path, options, message):
    save_image(tmp_path / "data/a/1.png", noise(0))
    output = run("neurofed", "sim", *options, cwd=tmp_path, succeeds=False)
    assert message in output
    assert "Traceback" not in output


def test_accuracy_on_new_patients(real_data, tmp_path):
    """A seventh of figshare's slices, with its first two folds as the test."""
    with (real_data / "figshare/patients.csv").open() as file:
        tested = {row["patient"] for row in csv.DictReader(file) if row["fold"] in "12"}
    for image in sorted(real_data.glob("figshare/images/*/*/*.jpg"))[::7]:
        split = "Testing" if image.parent.name in tested else "Training"
        (link := tmp_path.joinpath("data", split, *image.parts[-3:])).parent.mkdir(
            parents=True, exist_ok=True
        )
        link.symlink_to(image)
    (tmp_path / "site.yaml").write_text("report: false")
    invoke("sim", "--data=data", "--out=out", cwd=tmp_path)
    results = results_in(tmp_path / "out")
    assert (results["masking"], results["by_patient"], results["caveats"]) == (True, True, [])
    assert results["test"]["accuracy"] >= 0.88
