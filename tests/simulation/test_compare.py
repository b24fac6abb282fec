"""One small comparison, and what is made from its runs."""

import json
import os
import shutil
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
from scipy import stats

from builders import BIN, SMALL_OPTIONS, invoke, run, small_plan
from neurofed.datasets.cases import read_case_list
from neurofed.errors import NeurofedError
from neurofed.evaluation.comparison import holm, summarise
from neurofed.settings.site import SiteSettings
from neurofed.simulation import comparing
from neurofed.simulation.placement import place_sites
from neurofed.simulation.run import Partition, Simulation
from neurofed.tasks.registry import load_model
from neurofed.workspace import code_digest

GB = 10**9


def read(path):
    return json.loads(path.read_text())


def test_a_comparison_resumes_and_its_best_make_an_ensemble(phantoms, tmp_path):
    options = ["--data", phantoms, "--split=sizes:120,1", *SMALL_OPTIONS, "--rounds=1", "--seeds=1"]
    command = ["compare", *options, "--out=out", "--strategy=fedavg"]
    assert invoke(*command, "--no-baselines", cwd=tmp_path).count("Running") == 1
    printed = invoke(*command, "--strategy=FedProx", cwd=tmp_path)
    assert printed.count("Running") == 4
    assert "Too few seeds" in printed
    rows = {row["name"]: row for row in read(tmp_path / "out/comparison.json")["rows"]}
    assert [name.split(",")[0] for name in rows] == [
        "fedavg",
        "FedProx",
        "pooled",
        "site1 alone",
        "site2 alone",
    ]
    federated, _, pooled, _, alone = rows.values()
    runs = [read(path) for path in tmp_path.glob("out/runs/*/results.json")]
    assert len({each["test"]["n"] for each in runs}) == 1
    assert alone["mean"] < min(federated["mean"], pooled["mean"])
    assert "site2 alone" in (tmp_path / "out/report.html").read_text()

    printed = invoke("ensemble", "out", "--combine=vote", "--out=both", cwd=tmp_path)
    assert printed.count("yes") == 2
    invoke("evaluate", "both", phantoms, "--out=both.json", cwd=tmp_path)
    assert read(tmp_path / "both.json")["test_as_given"]["accuracy"] > 0.6


def test_an_edited_strategy_is_run_again(monkeypatch, tmp_path):
    sim = Simulation(small_plan(), None, None, SiteSettings(), tmp_path)
    monkeypatch.setattr(comparing, "run_partition", lambda *_: None)
    folders = set()
    for edited in (False, False, True):
        monkeypatch.setattr(comparing, "code_digest", partial(code_digest, tmp_path))
        (tmp_path / "fedavg.py").write_text(f"momentum = {edited}")
        folders.add(comparing._run("", sim, Partition(sim.plan, {}, {}), Mock()))
    assert len(folders) == 2


def test_paper_cnn_starts_from_the_servers_model_with_sites_that_share_processes(
    phantoms, tmp_path
):
    small = ["--set=image_size=32", "--set=local_epochs=1", "--set=masking=true", "--rounds=2"]
    small.append("--strategy=dp-fedavg")
    options = ["--plan=paper-cnn", "--data", phantoms, "--sites=7", *small, "--out=out"]
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    command = [shutil.which("taskset"), "-c", cores, BIN / "neurofed", "sim", *options]
    assert "as in the paper" in run(*command, cwd=tmp_path)
    out = tmp_path / "out"
    assert len(list(out.glob("logs/*-more.log"))) in (1, 2)
    admitted = map(json.loads, (out / "audit.jsonl").read_text().splitlines())
    assert len({entry["key"] for entry in admitted if entry["event"] == "admitted"}) == 8
    first = read_case_list(out / "server/workspace/data/server.json")
    later = [case for path in out.glob("workspace/data/*") for case in read_case_list(path)]
    assert len({case.path for case in first + later}) == len(first + later) == 240
    assert "trained without privacy" in read(out / "results.json")["privacy"]["not_covered"][-1]
    server = read(out / "results.json")["sites"][0]
    assert (server["name"], server["images"]["train"]) == ("server", 0)
    assert server["test"]["n"] > 0
    lines = list(map(json.loads, (out / "metrics.jsonl").read_text().splitlines()))
    assert [(line["round"], line["train_accuracy"] is None) for line in lines] == [
        (0, True),
        (1, False),
        (2, False),
    ]
    learned = load_model(out / "server/model.safetensors").arrays["head.1.weight"]
    assert learned.tobytes() in (out / "workspace/save/init.pbuf").read_bytes()


def test_the_statistics_worked_by_hand():
    first = np.array([0.5, 0.6, 0.7, 0.5, 0.6, 0.7, 0.6])
    scores = {
        "a": first,
        "b": first + np.arange(1, 8) / 100,
        "c": first - [0.1, -0.2, 0, 0, 0, 0, 0],
    }
    summary = summarise(scores, higher_is_better=True)
    a, b, c = summary["rows"]
    assert a["interval"] == pytest.approx(stats.ttest_1samp(first, 0).confidence_interval())
    # Seven of seven signs agree, and Holm doubles the smaller of two p-values.
    assert (a["wilcoxon_p"], b["wilcoxon_p"], c["wilcoxon_p"]) == (None, 2 * 2 / 2**7, 1)
    assert [row["rank"] for row in (a, b, c)] == pytest.approx([17.5 / 7, 8 / 7, 16.5 / 7])
    assert summary["friedman_p"] < 0.05
    assert summary["verdict"] == "Against a, at p < 0.05: b is better."
    fewer = summarise({name: own[:6] for name, own in scores.items()}, True)
    assert "Too few seeds" in fewer["verdict"]
    assert holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])


def test_equal_rows_and_a_single_row_conclude_nothing():
    same = summarise(dict.fromkeys("abc", [1.0] * 8), True)
    assert (same["friedman_p"], same["verdict"][-15:]) == (None, "no row differs.")
    assert summarise({"a": [0.7, 1.0]}, True)["rows"][0]["interval"] == [0, 1]
    assert summarise({"a": [0.5]}, True)["rows"][0]["interval"] is None


def test_sites_share_processes_when_cores_or_memory_are_short():
    cases = {f"s{index:02}": index for index in range(50)}
    assert list(map(len, place_sites(cases, small_plan(), 10**6, 2, 64 * GB))) == [25, 25]
    assert len(place_sites(cases, small_plan(), 10**6, 32, 64 * GB)) == 50
    assert place_sites(cases, small_plan(), GB, 32, 20 * GB) == [list(cases)]
    assert len(place_sites(cases, small_plan(), 10**6, 32, 64 * GB, gpu_memory=4 * GB)) < 8
    with pytest.raises(NeurofedError, match="needs about 14 GB"):
        place_sites(cases, small_plan(), GB, 2, 8 * GB)
