"""Four models in one federation."""

import json
from dataclasses import replace

import numpy as np
import pytest

from builders import small_mgmt_plan
from in_process import federate
from neurofed.datasets.cases import Case
from neurofed.errors import NeurofedError
from neurofed.models.stored import read_arrays
from neurofed.privacy.accounting import epsilon_of
from neurofed.site.private_trainer import PrivateTrainer
from neurofed.site.standard_trainer import StandardTrainer
from neurofed.tasks.registry import load_model
from neurofed.tasks.volumes.cohort import case_digest
from neurofed.tasks.volumes.layouts import find_cases
from neurofed.tasks.volumes.phantoms import Cohort, write_cohort
from neurofed.training.loop import Fit

PAPER = {"head": "paper", "train_from": "all", "pooling": "mean", "taps": ["blocks.0"]}


def digest_of(files):
    return case_digest(files, small_mgmt_plan().data.volumes)


pytestmark = pytest.mark.usefixtures("in_workspace")


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    write_cohort(folder, Cohort(cases=16, sites=1, size=40), False, lambda *_: None)
    splits = ["train"] * 4 + ["validation", "validation", "test", "test"]
    return [
        Case(case.folder, i % 2, digest_of(case.files), str(i), splits[i % 8], False, case.files)
        for i, case in enumerate(find_cases(folder))
    ]


def without(cases, *sequences):
    files = [{name: f for name, f in c.files.items() if name not in sequences} for c in cases]
    return [replace(c, files=f, digest=digest_of(f)) for c, f in zip(cases, files, strict=True)]


def test_a_site_that_lacks_a_sequence_does_not_dilute_its_model(cases, tmp_path):
    model, alone = federate(tmp_path / "alone", {"a": cases[:8]})
    _, joined = federate(tmp_path / "joined", {"a": cases[:8], "b": without(cases[8:], "T1wCE")})
    for part, place in model.parts.items():
        assert np.array_equal(alone.weights[place], joined.weights[place]) == (part == "T1wCE.")
    results = json.loads((tmp_path / "joined/results.json").read_text())
    assert (results["test"]["n"], results["sequences"]["T1wCE"]["test"]["n"]) == (4, 2)


def test_a_sequence_that_no_site_trains_on_never_scores(cases, tmp_path):
    federate(tmp_path / "run", {"a": without(cases[:4], "T2w") + cases[4:8]}, feature_noise=0)
    federate(tmp_path / "none", {"a": without(cases[:8], "T2w")}, feature_noise=0)
    assert load_model(tmp_path / "run/model.safetensors").metadata.sequences == [
        "FLAIR",
        "T1w",
        "T1wCE",
    ]
    some, none = (json.loads((tmp_path / f / "results.json").read_text()) for f in ("run", "none"))
    assert some["test"] == none["test"]


def test_fedadams_state_survives_a_restart_after_every_step(cases, tmp_path):
    _, calm = federate(tmp_path / "calm", {"a": cases}, rounds_to_train=3)
    _, restarted = federate(tmp_path / "run", {"a": cases}, restarting=True, rounds_to_train=3)
    assert calm.strategy["v"].any()
    np.testing.assert_equal(
        [restarted.weights, restarted.best, restarted.strategy],
        [calm.weights, calm.best, calm.strategy],
    )


def test_each_sequence_keeps_its_own_best_round(cases, tmp_path):
    class Scripted(StandardTrainer):
        """Makes FLAIR's model surer of what it knows, and T1w's sure of one class."""

        def train(self, part, step):
            self.model.network.FLAIR.head.solved.mul_(1.5 if part == "FLAIR." else 1)
            self.model.network.T1w.head.offset[1] += 5 * (part == "T1w.")
            return Fit()

    seen = cases[:4] + [replace(case, split="validation") for case in cases[:4]]
    model, end = federate(
        tmp_path / "run",
        {"a": seen},
        trainer=Scripted,
        name="fedavg",
        keep="best",
        head="ridge_lstm",
    )
    assert [end.state.best[part].round for part in ("FLAIR.", "T1w.")] == [2, 0]
    for part, kept_last in (("FLAIR.", True), ("T1w.", False)):
        place = model.parts[part]
        assert np.array_equal(end.best[place], end.weights[place]) == kept_last


def test_fedadam_cannot_push_a_variance_below_zero(cases, tmp_path):
    class Scripted(StandardTrainer):
        def train(self, part, step):
            norm = self.model.network.get_submodule(f"{part}head.norm")
            norm.running_var[:2] = norm.running_var.new_tensor([0.9, 5000]) * len(self.site)
            norm.bias.data -= 0.1
            return Fit()

    sites = {"a": cases[:4] + cases[8:10], "bb": cases[10:]}
    model, end = federate(
        tmp_path / "run", sites, trainer=Scripted, server_lr=3, tau=1e-9, rounds_to_train=1, **PAPER
    )
    arrays = model.unpack(end.weights)
    assert arrays["T2w.head.norm.bias"][0] == pytest.approx(-3, abs=1e-3)
    assert arrays["T2w.head.norm.running_var"][:3] == pytest.approx([1.125, 6250, 1])


def test_q_fedavg_weighs_a_site_by_its_loss_before_training(cases, tmp_path):
    class Scripted(StandardTrainer):
        def train(self, part, step):
            cases, scores = self.data.score("train", [part])[part]
            losses[self.site] = -np.mean(
                [row[c.label] for c, row in zip(cases, scores, strict=True)]
            )
            self.model.network.get_submodule(f"{part}head.output").bias.data[0] += len(self.site)
            return Fit()

    losses, sites = {}, {"a": cases[:8], "bb": cases[8:]}
    changes = {"name": "q-FedAvg", "q": 1, "lipschitz": 0.5, "rounds_to_train": 1}
    model, end = federate(tmp_path / "run", sites, trainer=Scripted, **changes)
    expected = (losses["a"] + 2 * losses["bb"]) / (sum(losses.values()) + 0.5 * (1 + 4))
    assert model.unpack(end.weights)["T2w.head.output.bias"][0] == pytest.approx(expected, rel=1e-3)


def test_under_privacy_all_four_sequences_share_the_budget(cases, tmp_path):
    class Watched(PrivateTrainer):
        def contribute(self, step, weights):
            values = super().contribute(step, weights)
            assert (self.measured is None) == (step.phase != "test")
            assert values.keys().isdisjoint({"train_loss", "present"})
            return values

    federate(tmp_path / "run", {"a": cases}, trainer=Watched, epsilon=2, local_epochs=3)
    spent = json.loads(read_arrays(tmp_path / "local_state/a/budget.safetensors", "budget")[1])
    assert epsilon_of(sum(spent["runs"].values()), 1e-5) == pytest.approx(2)
    results = json.loads((tmp_path / "run/results.json").read_text())
    assert (results["privacy"]["epsilon"], results["privacy"]["unit"]) == (
        pytest.approx(2),
        "patient",
    )
    assert (results["best_round"], results["threshold"], results["test"]["n"]) == (2, None, 4)


def test_a_private_site_cannot_send_a_field_that_has_no_noise(cases, tmp_path):
    class Careless(PrivateTrainer):
        def update(self, step, weights):
            return super().update(step, weights) | {"train_loss": np.ones(4)}

    with pytest.raises(NeurofedError, match="refused to send train_loss without noise"):
        federate(tmp_path / "run", {"a": cases}, trainer=Careless, epsilon=2)
