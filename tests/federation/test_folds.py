"""Cross-validation, the rule that keeps a round, and what the sums and the model give away."""

import json

import numpy as np
import pytest

from builders import small_mgmt_plan
from in_process import federate
from neurofed.datasets.cases import Case
from neurofed.site.standard_trainer import StandardTrainer
from neurofed.tasks.registry import load_model
from neurofed.tasks.volumes.cohort import case_digest
from neurofed.tasks.volumes.examples import Stacks
from neurofed.tasks.volumes.layouts import find_cases
from neurofed.tasks.volumes.phantoms import Cohort, write_cohort
from neurofed.training.loop import Fit
from numbers_task import folded

AUTOMATIC = {"folds": "auto", "rounds_need_patients": 200}
pytestmark = pytest.mark.usefixtures("in_workspace")


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder, volumes = tmp_path_factory.mktemp("cases"), small_mgmt_plan().data.volumes
    write_cohort(folder, Cohort(cases=30, sites=1, size=32), False, lambda *_: None)
    found = [{n: case.files[n] for n in ("T1wCE", "seg")} for case in find_cases(folder)]
    splits = ["train", "train", "validation", "validation", "test"]
    return [
        Case(own["seg"].parent, i % 2, case_digest(own, volumes), str(i), splits[i % 5], False, own)
        for i, own in enumerate(found)
    ]


def two_sites(cases, folds=5):
    return {"a": folded(cases[:12], folds), "b": folded(cases[12:], folds)}


def results_in(folder):
    return json.loads((folder / "results.json").read_text())


def test_each_patient_is_scored_once_by_a_model_that_never_saw_them(cases, tmp_path):
    solved, scored = {}, []

    class Watched(StandardTrainer):
        def contribute(self, step, weights):
            values = super().contribute(step, weights)
            if step.phase in ("moments", "train", "validate"):
                used = self.cases["train"] + self.cases["validation"]
                solved.setdefault(step.fold, set()).update(case.group for case in used)
            return values

        def test(self, step, weights):
            def score(split, trained):
                scored.extend((case.group, self.model.weights()) for case in self.cases[split])
                return unwatched(split, trained)

            unwatched, self.data.score = self.data.score, score
            return super().test(step, weights)

    _, end = federate(tmp_path / "run", two_sites(cases, 3), trainer=Watched, folds=3)
    everyone = {case.group for case in cases}
    assert sorted(name for name, _ in scored) == sorted(everyone) == sorted(solved[None])
    for name, weights in scored:
        [fold] = [f for f, own in enumerate(end.folds) if np.array_equal(own, weights)]
        assert name not in solved[fold]
    results = results_in(tmp_path / "run")
    assert (results["test"]["n"], results["sequences"]["T1wCE"]["training_cases"]) == (30, 30)
    assert results["test"]["auc"] > 0.8


def test_a_restart_after_every_step_changes_no_fold(cases, tmp_path):
    _, calm = federate(tmp_path / "calm", two_sites(cases, 2), folds=2)
    _, restarted = federate(tmp_path / "run", two_sites(cases, 2), restarting=True, folds=2)
    np.testing.assert_equal([restarted.folds, restarted.best], [calm.folds, calm.best])
    assert results_in(tmp_path / "run")["test"] == results_in(tmp_path / "calm")["test"]


def test_a_small_cohort_gets_folds_and_no_rounds_unless_its_folders_fix_the_splits(cases, tmp_path):
    federate(tmp_path / "free", two_sites(cases), **AUTOMATIC)
    federate(tmp_path / "fixed", two_sites(cases) | {"a": cases[:12]}, **AUTOMATIC)
    free, fixed = (results_in(tmp_path / name) for name in ("free", "fixed"))
    assert [(own["folds"], own["test"]["n"]) for own in (free, fixed)] == [(5, 30), (None, 6)]
    assert (free["rounds"], free["caveats"][0][:20]) == (0, "No round was trained")
    # Thirty patients' scores share four values, so no score can be found among them.
    assert len(free["test"]["per_class"]["methylated"]["roc"]["true_positive_rate"]) <= 5


@pytest.mark.parametrize(("folds", "real", "kept"), [(0, True, 2), (0, False, 0), (2, True, 2)])
def test_a_later_round_is_kept_only_for_a_gain_beyond_chance(cases, tmp_path, folds, real, kept):
    class Scripted(StandardTrainer):
        """The closed form says nothing. A round then helps everyone, or one patient greatly."""

        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.data.score = self.score

        def train(self, part, step):
            self.model.network.T1wCE.head.output.bias.data[0] += 1
            return Fit()

        def score(self, split, trained):
            rounds = self.model.network.T1wCE.head.output.bias[0].item()
            own = self.cases[split]
            gains = [0.1 if real else 2 if case.group == "2" else -0.01 for case in own]
            right = 1 / (1 + np.exp(-rounds * np.array(gains)))
            truth = np.eye(2, dtype=bool)[[case.label for case in own]]
            scores = np.log(np.where(truth, right[:, None], 1 - right[:, None]))
            return dict.fromkeys(("", *self.model.stored.parts), (own, scores))

    federate(tmp_path / "run", two_sites(cases, 2), trainer=Scripted, name="fedavg", folds=folds)
    lines = (tmp_path / "run/metrics.jsonl").read_text().splitlines()
    first, _, last = (json.loads(line)["validation"]["loss"] for line in lines[:3])
    assert last < first
    model = load_model(tmp_path / "run/model.safetensors")
    assert model.metadata.round == kept == round(model.arrays["T1wCE.head.output.bias"][0])


@pytest.mark.parametrize(("noise", "recovered"), [(0, True), (0.8, False)])
def test_two_models_that_differ_by_one_patient_do_not_give_that_patient(
    cases, tmp_path, noise, recovered
):
    exact = {}

    class Watched(StandardTrainer):
        def statistics(self, step, weights):
            stacks = Stacks(self.model, self.settings.cache)
            for case in self.cohort:
                [exact[case.group]] = self.model.summaries("T1wCE", [stacks.get(case, "T1wCE")])
            return super().statistics(step, weights)

    def summed(name, patients):
        changes = {"feature_noise": noise, "rounds_to_train": 0, "folds": 2}
        federate(tmp_path / name, two_sites(patients, 2), trainer=Watched, **changes)
        arrays = load_model(tmp_path / name / "model.safetensors").arrays
        return len(patients) * arrays["T1wCE.head.mean"].astype(float)

    whole = summed("all", cases)
    assert np.array_equal(whole, summed("again", cases))
    guess = whole - summed("withdrawn", cases[:-1])
    spread = np.linalg.norm(np.std(list(exact.values()), axis=0))
    error = np.linalg.norm(guess - exact[cases[-1].group])
    assert error < 0.01 * spread if recovered else error > 3 * spread
