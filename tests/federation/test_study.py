"""What a study needs from masked sums: verdicts, patients, calibration, each hospital's part."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from in_process import Federation
from neurofed.datasets.exclusions import NO_LABEL
from neurofed.errors import NeurofedError
from neurofed.strategies.closed_form import PENALTIES
from neurofed.tasks.registry import load_model
from numbers_task import cohort, folded, numbers_plan

pytestmark = pytest.mark.usefixtures("numbers")

# Each hospital's patients of the first class and of the second, as in a real cohort of 110.
SMALL = {"a": (8, 8), "b": (7, 37), "c": (0, 1), "d": (2, 12), "e": (6, 29)}


def small_hospitals(shift=0, sizes=SMALL, **drawn):
    """`shift` marks the scans of each hospital by its share of the second class."""
    cohorts = {}
    for site, (first, second) in sizes.items():
        cases = cohort(site, [0] * first + [1] * second, 0, 0, **drawn)
        mark = shift * second / (first + second)
        marked = [replace(c, covariates=(*np.add(c.covariates, mark).tolist(),)) for c in cases]
        cohorts[site] = folded(marked)
    return Federation(numbers_plan(folds=5, rounds_to_train=0), cohorts)


@pytest.mark.parametrize(
    ("drawn", "verdict"),
    [
        ({}, ["yes", "yes", "yes"]),
        ({"signal": 0}, ["no", "no", "no"]),
        ({"signal": 0.7, "older": 45}, ["yes", "yes", "no"]),
        (
            {"signal": 0, "shift": 9, "sizes": {"a": (30, 6), "b": (6, 30), "c": (5, 25)}},
            ["yes", "no", "yes"],
        ),
    ],
    ids=["signal", "shuffled", "age tells as much", "only the hospital"],
)
def test_small_hidden_hospitals_get_all_three_answers(drawn, verdict):
    results = small_hospitals(**drawn).finish().results
    assert not any(site["test"] for site in results["sites"])
    assert list(results["verdict"].values()) == verdict
    assert results["test"]["hospital_alone_is_estimate"]
    expected = 0.83 if "shift" in drawn else 0.67
    assert results["test"]["hospital_alone_auc"] == pytest.approx(expected, abs=0.12)


def test_the_table_of_patients_and_the_subgroups_equal_those_of_the_pooled_rows():
    run = small_hospitals(older=10)
    run.trainers["b"].excluded = run.trainers["e"].excluded = {NO_LABEL: 2}
    results, cases = run.finish().results, [c for held in run.cohorts.values() for c in held]
    ages, female = np.array([case.demographics for case in cases]).T
    labels = np.array([case.label for case in cases])
    assert results["class_counts"] == {"train": [23, 87], "test": [23, 87]}
    assert results["excluded"] == {NO_LABEL: 4}
    for chosen, found in zip(
        (labels == 0, labels == 1, labels < 2), results["demographics"], strict=True
    ):
        assert found["mean_age"] == pytest.approx(ages[chosen].mean(), abs=0.051)
        assert found["age_deviation"] == pytest.approx(ages[chosen].std(ddof=1), abs=0.051)
        assert found["female"] == female[chosen].sum()
    sizes = [each["n"] for each in results["subgroups"].values()]
    assert (sizes[0], sum(sizes[:2]), sum(sizes[2:])) == (female.sum(), 110, 110)
    assert results["age_and_sex"]["auc"] == pytest.approx(roc_auc_score(labels, ages), abs=0.05)


def test_ages_are_not_added_up_by_class_where_one_is_a_handful():
    run = small_hospitals(sizes={"a": (1, 20), "b": (2, 20), "c": (0, 20)}).finish()
    assert "describe" not in {step.phase for step, _, _ in run.received}
    assert run.results["verdict"]["age_and_sex"] == "not checked"


def test_held_out_scores_calibrate_an_unsure_head():
    cohorts = {site: cohort(site, 100, 400, 1000, signal=1) for site in "abc"}
    plain, tuned = (
        Federation(numbers_plan(run_folder=str(p), ridge_penalty=p, rounds_to_train=0), cohorts)
        .finish()
        .results
        for p in (0.05, "auto")
    )
    assert plain["calibration"]["slope"] > 1.5
    assert tuned["calibration"]["slope"] == pytest.approx(1, abs=0.2)
    assert max(each["test"]["calibration_error"] for each in (plain, tuned)) < 0.03
    assert load_model(Path("0.05/model.safetensors")).metadata.calibration.slope > 1.5


def test_validation_chooses_another_penalty_only_for_a_clear_gain():
    def chosen(name, cohorts):
        plan = numbers_plan(run_folder=name, ridge_penalty="auto", rounds_to_train=0)
        return Federation(plan, cohorts).finish(restarting=True).results["ridge_penalty"]

    def hidden(case):
        """The class shows only in a small difference between two features."""
        one, *rest = case.covariates
        return replace(case, covariates=(one, one + 0.05 * rest[0] + 0.1 * case.label, *rest[1:]))

    assert chosen("plain", {site: cohort(site) for site in "abc"}) == PENALTIES[0]
    assert chosen("hard", {s: [*map(hidden, cohort(s, 60, 200, signal=0))] for s in "abc"}) == min(
        PENALTIES
    )


def test_training_ends_when_rounds_no_longer_help():
    plan = numbers_plan(rounds_to_train=30, stop_after=3, keep="significant", lr=1e-9)
    results = Federation(plan, {site: cohort(site) for site in "abc"}).finish().results
    assert (results["best_round"], results["rounds"]) == (0, 3)


def test_each_hospital_with_enough_patients_has_its_own_report_and_sends_none_of_it():
    run = small_hospitals().finish()
    sent = len(run.received)
    for site in run.sites.values():
        site.write_report()
    assert len(run.received) == sent
    assert sorted(path.name[0] for path in Path("reports").glob("*.html")) == list("abde")
    with next(Path("reports").glob("b-*-patients.csv")).open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 44
    assert np.mean([row["True class"] == row["Prediction alone"] for row in rows]) > 0.8
    auc = roc_auc_score([r["True class"] == "yes" for r in rows], [float(r["yes"]) for r in rows])
    page = next(Path("reports").glob("b-*.html")).read_text()
    assert f"The AUC is {auc:.2f}" in page
    assert "this hospital alone, scores" in page
    assert ">b43<" in page
    assert "b43" not in Path("run/results.json").read_text()


def test_several_hospitals_validate_a_model_in_a_federation_that_trains_nothing():
    Federation(numbers_plan(), {site: cohort(site) for site in "abc"}).finish()
    model, plan = (
        load_model(Path("run/model.safetensors")),
        numbers_plan(run_folder="external", external_validation=True),
    )
    cohorts = {site: cohort(site, 0, 0, 30) for site in "def"}
    with pytest.raises(NeurofedError, match="needs a trained model"):
        Federation(plan.with_settings({"run_folder": "untrained"}), cohorts)
    run = Federation(plan, cohorts, initial=model, reporting=True).finish()
    assert {step.phase for step, _, _ in run.received} == {
        "join",
        "census",
        "describe",
        "test",
        "deliver",
    }
    assert (run.results["kind"], run.results["test"]["n"]) == ("external", 90)
    assert set(run.results["verdict"].values()) == {"yes"}
    assert (
        Path("external/model.safetensors").read_bytes()
        == Path("run/model.safetensors").read_bytes()
    )
    assert "External validation" in Path("external/report.html").read_text()
