"""Runs that go wrong and still end with their model, in one process."""

import json
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from in_process import Drop, Federation, Waiting
from neurofed.errors import NeurofedError
from neurofed.models.stored import read_arrays
from neurofed.privacy.allocation import whole_budget
from neurofed.site.standard_trainer import StandardTrainer
from neurofed.site.trainer import LONGEST_UPDATE
from neurofed.tasks.registry import load_model
from neurofed.training.loop import Fit
from numbers_task import PARTS, cohort, folded, numbers_plan

pytestmark = pytest.mark.usefixtures("numbers")


def federation(sites="abc", *drops, trainer=None, cohorts=None, **changes):
    cohorts = {site: cohort(site) for site in sites} | (cohorts or {})
    return Federation(numbers_plan(**changes), cohorts, trainer, list(drops))


def caveats(run):
    return " ".join(run.results["caveats"])


def test_three_sites_of_which_one_leaves_for_good_end_with_the_best_model_so_far():
    run = federation("abc", Drop("c", "train", round=2), rounds_to_train=9, best_metric="loss")
    with pytest.raises(Waiting, match="c"):
        run.finish()
    best = run.checkpoint.best
    run.finish_early()
    assert "ended the run early, after 2 of 9 rounds" in caveats(run)
    for path in (Path("run/model.safetensors"), run.sites["a"].delivered):
        np.testing.assert_array_equal(load_model(path).vector(), best)


def test_a_run_that_is_ended_with_its_sites_present_is_tested():
    run = federation(rounds_to_train=9).until("train", 3).finish_early()
    assert (run.results["test"]["n"], run.results["rounds"]) == (36, 3)


def test_a_run_that_has_learned_nothing_has_no_model_to_end_with():
    with pytest.raises(NeurofedError, match="before anything was trained"):
        federation().until("moments").finish_early()


@pytest.mark.parametrize("phase", ["moments", "train"])
def test_a_test_only_site_does_not_stand_in_for_a_silent_hospital(phase):
    run = federation("abc", Drop("c", phase), cohorts={"d": cohort("d", 0, 0)})
    with pytest.raises(Waiting, match="c"):
        run.finish()
    with pytest.raises(Waiting, match="c"):
        run.proceed().finish()
    assert run.run.state.round == 0
    del run.silent["c"]
    assert run.finish().results["rounds"] == 2


@pytest.mark.parametrize("phase", ["join", "census", "describe", "moments", "train"])
def test_a_site_that_goes_between_its_upload_and_its_seed_costs_one_step(phase):
    calm = federation("abc", run_folder="calm").finish()
    run = federation("abcd", Drop("d", phase, "unmask")).proceed().finish()
    assert (run.run.state.steps, run.results["rounds"]) == (calm.run.state.steps + 1, 2)
    assert run.results["test"]["auc"] > 0.9
    assert ("d is not part of the final model" in caveats(run)) == (phase != "train")


def test_a_lost_test_sum_is_waited_for_until_the_admin_says_to_proceed():
    run = federation("abcd", Drop("d", "test", "unmask", 2), keep="last")
    with pytest.raises(Waiting, match="d"):
        run.finish()
    assert "no test figures" in caveats(run.proceed().finish())
    assert run.sites["a"].delivered.exists()


@pytest.mark.parametrize(
    ("keep", "said"), [("last", "only through the rounds"), ("significant", "not part")]
)
def test_the_results_say_how_far_a_late_site_is_in_the_model(keep, said):
    run = federation(keep=keep, lr=1e-9).until("train", 1)
    run.add("d", cohort("d"))
    run.restart_aggregator()
    assert said in caveats(run.finish())


def test_a_site_that_leaves_between_two_folds_does_not_stop_them():
    cohorts = {site: folded(cohort(site, 40, 0, 0), 2) for site in "abcd"}
    run = federation("", cohorts=cohorts, folds=2, rounds_to_train=0)
    while not run.run.state.fold_rounds:
        run.step()
    run.silent["d"] = None
    results = run.finish().results
    assert results["untested_sites"] == ["d"]
    assert results["test"]["n"] == pytest.approx(120, abs=12)
    assert "d is not part of the final model" in caveats(run)


def test_a_private_part_that_sits_out_and_a_restart_after_scaling_cost_nothing():
    thin = {site: cohort(site, parts=PARTS[:1]) for site in "de"}
    run = federation("abc", Drop("c", "train", round=1), cohorts=thin, epsilon=3, rounds_to_train=3)
    run.until("train", 0).restart_aggregator()
    run.sites["a"] = run.start("a")
    run.until("train", 2).silent.clear()
    assert run.finish().results["privacy"]["epsilon"] == pytest.approx(3)
    kept = read_arrays(Path("local_state/a/budget.safetensors"), "budget")[1]
    [spent] = json.loads(kept)["runs"].values()
    # One of two parts sat out one of three rounds, which have nine tenths of the budget.
    assert spent == pytest.approx(whole_budget(run.plan) * (1 - 0.9 / 6))


@pytest.mark.parametrize("change", ["a case fewer", "another label"])
def test_a_site_whose_data_has_changed_stops_and_says_so(change):
    run, cases = federation().until("train", 1), cohort("a")
    run.add("a", cases[1:] + [replace(cases[0], label=1)] * (change == "another label"))
    with pytest.raises(NeurofedError, match="data has changed since it joined"):
        run.finish()
    run.add("a", cases)
    assert run.finish().results["rounds"] == 2


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (lambda case: case, ""),
        (lambda case: replace(case, label=1 - case.label), "no and yes seem to be swapped"),
        (
            lambda case: replace(
                case, covariates=tuple(np.add(case.covariates, [6, -6, 6, -6]).tolist())
            ),
            "another modality",
        ),
    ],
)
def test_a_site_and_the_admin_hear_of_its_mistake_and_its_figures_stay_hidden(
    caplog, mistake, said
):
    with caplog.at_level(logging.WARNING):
        run = federation("abc", cohorts={"d": [*map(mistake, cohort("d"))]}).finish()
    assert ("The data at d should be checked" in caveats(run)) == bool(said)
    assert said in caplog.text
    assert not run.told("test")["d"]["scored.confusion"].any()


def test_one_sites_update_has_a_bounded_effect():
    class Wild(StandardTrainer):
        def train(self, part, step):
            far = (self.site, step.round) == ("c", 1)
            self.model.network.get_submodule(f"{part}head.output").bias.data[0] += (
                30 if far else 0.1
            )
            return Fit()

    run = federation(trainer=Wild, momentum=0).finish()
    moved = run.initial.unpack(run.checkpoint.weights)["FLAIR.head.output.bias"][0]
    assert moved == pytest.approx(0.1 + 0.1 * (2 + LONGEST_UPDATE) / 3, rel=1e-3)


def test_delivery_needs_neither_the_metrics_nor_the_report(monkeypatch):
    run = Federation(numbers_plan(), {site: cohort(site) for site in "abc"}, reporting=True)
    run.until("train", 1)
    Path("run/metrics.jsonl").unlink()
    monkeypatch.setattr("neurofed.reporting.pages._TEMPLATES", Path("gone"))
    run.finish()
    assert not Path("run/report.html").exists()
    assert all(site.delivered.exists() for site in run.sites.values())


@pytest.mark.parametrize("name", ["model.safetensors", "checkpoint.safetensors"])
def test_a_file_whose_arrays_are_damaged_is_refused(name):
    path = federation().finish().run.folder / name
    content = path.read_bytes()
    path.write_bytes(content[:-40] + bytes(byte ^ 1 for byte in content[-40:]))
    with pytest.raises(NeurofedError, match="is damaged"):
        read_arrays(path, "model")
