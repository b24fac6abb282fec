"""Warm starts on images, through real fx processes."""

import json
import shutil
from pathlib import Path

import pytest

import neurofed
from builders import SMALL, free_port, noise, save_image, small_plan, write_plan
from neurofed.datasets.exclusions import TRAINED_ON
from neurofed.errors import NeurofedError
from neurofed.pki.throwaway import issue_certificates
from neurofed.workspace import create_workspace

pytestmark = pytest.mark.usefixtures("in_workspace")


def write_patients(directory, numbers):
    for number in numbers:
        save_image(Path(directory, "ab"[number % 2], f"patient{number}/1.png"), noise(number))


def test_fx_tests_only_new_patients_and_keeps_the_earlier_files(fx, tmp_path):
    create_workspace(workspace := tmp_path / "workspace")
    plan = small_plan(classes=["a", "b"], folds=2, rounds_to_train=0, min_cases_shown=0)
    issue_certificates(workspace / "cert", "localhost", ["north", "south"])

    def run_federation(sites, *options, **changes):
        directories = {site: tmp_path / site for site in sites}
        write_plan(workspace, plan.with_settings({"agg_port": free_port()} | changes), directories)
        fx("plan", "initialize", *options, cwd=workspace).finish()
        processes = [fx("collaborator", "start", "-n", site, cwd=workspace) for site in sites]
        for process in (fx("aggregator", "start", cwd=workspace), *processes):
            process.finish()
        return json.loads((workspace / "run/results.json").read_text())

    write_patients("north", range(12))
    run_federation(["north"])
    (workspace / "run").rename(workspace / "first")
    earlier_files = {path: path.read_bytes() for path in workspace.glob("*/north-*")}
    assert {path.parent.name for path in earlier_files} == {"trained", "reports"}

    # A seen patient is recognised by id, although neither the path nor the pixels are the same.
    Path("north/a/patient0/1.png").unlink()
    save_image(Path("north/a/patient0/2.png"), noise(99))
    write_patients("north", range(12, 16))
    write_patients("south", range(16, 22))
    results = run_federation(["north", "south"], "-i", "first/model.safetensors")
    assert [site["images"]["test"] for site in results["sites"]] == [4, 6]
    assert results["test_as_given"]["n"] == 10
    assert results["warm_start"] == {"model_changed": True, "calibration_inherited": False}
    assert {path: path.read_bytes() for path in earlier_files} == earlier_files

    # A site that has missed the delivery has no record, here in an external validation.
    (workspace / "run").rename(workspace / "second")
    for record in workspace.glob("local_state/*/seen-*.json"):
        record.unlink()
    write_patients("south", range(22, 26))
    results = run_federation(["south"], "-i", "second/model.safetensors", external_validation=True)
    assert (results["test_as_given"]["n"], results["excluded"]) == (4, {TRAINED_ON: 6})


def test_sim_and_evaluate_leave_out_the_patients_of_every_ancestor():
    def simulate(data, out, init=None):
        settings = SMALL | {"rounds_to_train": 0}
        return neurofed.simulate(
            data, out=out, init=init, plan="slices-quick", sites=1, folds=2, settings=settings
        )

    write_patients("early", range(12))
    write_patients("late", range(6, 20))
    simulate("early", "first")
    results = simulate("late", "second", "first/model.safetensors")
    assert (results.test_as_given.n, results.untested_case_count) == (8, 6)

    model = neurofed.load("second/model.safetensors")
    with pytest.raises(NeurofedError, match="trained on all of this data"):
        model.evaluate("early")
    write_patients("early", range(20, 24))
    evaluation = model.evaluate("early")
    assert (evaluation.test_as_given.n, evaluation.excluded) == (4, {TRAINED_ON: 12})

    results = simulate("early", "third", shutil.copy("second/model.safetensors", "copy"))
    assert results.test_as_given.n == 0
    assert any("record of the initial model's" in caveat for caveat in results.caveats)
