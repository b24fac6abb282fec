import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from opacus.accountants import PRVAccountant
from scipy import stats

from builders import noise, save_image, small_plan, split_cases
from neurofed.errors import NeurofedError
from neurofed.models.stored import write_arrays
from neurofed.privacy.accounting import affordable_cost, epsilon_of
from neurofed.privacy.allocation import allocate, whole_budget
from neurofed.privacy.guarantee import restated
from neurofed.privacy.noise import gaussian
from neurofed.protocol.messages import Step
from neurofed.server.caveats import privacy_spent
from neurofed.server.state import RunState
from neurofed.settings.site import Policy
from neurofed.site.budget import Budget
from neurofed.site.policy import require_policy
from neurofed.strategies import scaling, strategy_of
from neurofed.tasks.slices.ensembles import join
from neurofed.tasks.slices.folders import find_labelled
from neurofed.tasks.slices.network import RidgeMlpHead
from neurofed.tasks.slices.settings import SliceModelSettings
from neurofed.training import private


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("epsilon", [1, 3, 8])
def test_a_plans_noise_spends_its_epsilon_by_an_independent_accountant(epsilon):
    each = allocate(small_plan(epsilon=epsilon, rounds_to_train=10, local_epochs=2), 1, True)
    accountant = PRVAccountant()
    accountant.history = [(each.scaling**-0.5, 1.0, 1), (each.step**-0.5, 1.0, 20)]
    # It gives an upper bound, within its error.
    assert accountant.get_epsilon(1e-5, eps_error=0.01) == pytest.approx(epsilon + 0.01, abs=0.01)


@given(st.floats(0.01, 1000), st.floats(1e-12, 0.1))
def test_cost_and_epsilon_are_inverses(epsilon, delta):
    assert epsilon_of(affordable_cost(epsilon, delta), delta) == pytest.approx(epsilon, rel=1e-6)


def test_noise_is_normal_and_ignores_every_seed():
    draws = []
    for _ in range(2):
        np.random.seed(0)
        torch.manual_seed(0)
        draws.append(gaussian((100_000,)))
    assert stats.kstest(draws[0], "norm").statistic < 0.015
    assert abs(np.corrcoef(*draws)[0, 1]) < 0.03


def gradient(features, labels, patients, noise=0.0, clip=0.5):
    """The noisy sum that one step has used, worked back from the head's weights."""
    torch.manual_seed(0)
    width = features.shape[1]
    head = RidgeMlpHead(width, 3, SliceModelSettings(hidden_units=1))
    options = {"steps": 1, "rate": clip * len(labels), "clip": clip, "noise": noise}
    private.train_privately(head, features, np.array(labels), np.array(patients), **options)
    return -torch.cat([head.solved * width**0.5, head.offset[:, None] / 0.2], dim=1).numpy()


@pytest.mark.parametrize("at_once", [1, 100, 2**21])
def test_a_patient_moves_the_sum_by_the_clipping_norm_however_many_images(monkeypatch, at_once):
    monkeypatch.setattr(private, "_GRADIENT_VALUES_AT_ONCE", at_once)
    rng = np.random.default_rng(0)
    features, labels = 100 * rng.normal(size=(30, 10)), rng.integers(3, size=30)
    patients = np.array([0, 1, 2, 3, 3] * 6)
    others = patients < 3
    difference = gradient(features, labels, patients) - gradient(
        features[others], labels[others], patients[others]
    )
    assert np.linalg.norm(difference) == pytest.approx(0.5, rel=1e-4)


def test_a_small_gradient_is_left_as_it_is():
    expected = np.outer([1 / 3, -2 / 3, 1 / 3], [0.1, 0, 0, 0, 0.2])
    np.testing.assert_allclose(gradient(np.array([[0.2, 0, 0, 0]]), [1], [0]), expected, atol=1e-6)


def test_a_step_adds_its_noise_once_with_the_stated_deviation(monkeypatch):
    monkeypatch.setattr(private, "_GRADIENT_VALUES_AT_ONCE", 1)
    data = np.ones((3, 8000)), [0, 1, 2], [0, 1, 2]
    first, second = (gradient(*data, noise=4) - gradient(*data) for _ in range(2))
    assert first.std() == pytest.approx(4 * 0.5, rel=0.03)
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.05


@given(st.floats(-30, 30), st.integers(1, 9))
def test_replacing_a_patient_moves_the_scaling_sum_by_its_sensitivity_at_most(log_size, images):
    features = np.random.default_rng(images).random((images, 6))
    one, other = (
        scaling.noisy_sum(each, np.zeros(images, int), cost=1e30)["noisy_sum"]
        for each in (np.exp(log_size) * features, -np.exp(-log_size) * features)
    )
    assert np.linalg.norm(one - other) <= scaling.SENSITIVITY + 1e-9


def test_the_scaling_has_its_noise_and_finds_the_mean():
    mean = np.random.default_rng(0).uniform(1, 3, 20_000)
    features, patients = np.tile(mean, (5, 1)), np.arange(5)
    exact, noisy = (scaling.noisy_sum(features, patients, cost) for cost in (1e30, 0.25))
    added = noisy["noisy_sum"] - exact["noisy_sum"]
    assert added.std() == pytest.approx(2 * scaling.SENSITIVITY, rel=0.03)
    np.testing.assert_allclose(scaling.solve(exact)[0], mean)


def task(number, run="first"):
    return Step(
        phase="train", round=number, run=run, serial="", sites=3, training={}, model_bytes=0
    )


def spend(asked, epsilon=3, sent=True, **policy):
    budget = Budget(
        Path("local_state/a/budget.safetensors"), small_plan(epsilon=epsilon), Policy(**policy)
    )
    budget.require_room(asked.run)
    release = budget.release(asked, lambda: {"x": gaussian((3,))})["x"]
    if sent:
        budget.charge(asked, {"": whole_budget(small_plan(epsilon=epsilon)) / 2})
    return release


def test_the_budget_is_charged_once_for_what_is_sent_and_holds_across_runs(in_workspace):
    spend(task(0, "abandoned"), sent=False)
    first = spend(task(0))
    assert np.array_equal(spend(task(0).but(retries=1, idle=["T2w."])), first)
    # Half is left, which cannot pay for a whole run.
    with pytest.raises(NeurofedError, match="takes no part in this run"):
        spend(task(0, "second"), sent=False)
    assert not np.array_equal(spend(task(1)), first)
    with pytest.raises(NeurofedError, match="more than the plan's epsilon"):
        spend(task(2), most_epsilon=9)
    with pytest.raises(NeurofedError, match=r"has spent epsilon 3 .* to 4\.5 "):
        spend(task(0, "second"))
    assert spend(task(0, "second"), most_epsilon=4.5).any()


def test_only_the_site_can_raise_its_cap(in_workspace):
    spend(task(0))
    with pytest.raises(NeurofedError, match="budget has run out"):
        spend(task(0, "second"), epsilon=500)
    with pytest.raises(NeurofedError, match="allow_without_epsilon"):
        require_policy(small_plan(), Policy(), "a")
    require_policy(small_plan(), Policy(allow_without_epsilon=True), "a")


def test_what_release_0_3_spent_and_stated_counts_for_a_replaced_patient(in_workspace):
    half = affordable_cost(3, 1e-5) / 2
    kept = {"format": 1, "runs": {"first": half}, "release": [task(0).place]}
    write_arrays(Path("local_state/a/budget.safetensors"), {"x": np.ones(3)}, json.dumps(kept))
    assert spend(task(0)).tolist() == [1, 1, 1]
    spend(task(1))
    with pytest.raises(NeurofedError, match=r"has spent epsilon 5\.\d"):
        spend(task(0, "second"), most_epsilon=5)
    stated = {"epsilon": 3, "delta": 1e-5, "unit": "patient", "not_covered": []}
    assert restated(restated(stated))["epsilon"] == pytest.approx(6.7, abs=0.1)


def test_an_ensemble_and_a_continued_run_state_what_all_their_parts_spent(initial_model):
    stated = {
        "epsilon": 3,
        "delta": 1e-5,
        "unit": "patient",
        "neighbour": "replaced",
        "not_covered": [],
    }
    exact, noised = (
        initial_model.trained(
            initial_model.vector(), {"round": 1, "privacy": each, "caveats": ["x"]}
        )
        for each in (None, stated)
    )
    both = epsilon_of(2 * affordable_cost(3, 1e-5), 1e-5)
    assert join([noised, noised], "average").metadata.privacy["epsilon"] == pytest.approx(both)
    mixed = join([noised, exact], "average").metadata
    assert (mixed.privacy, mixed.caveats[0], "no guarantee" in mixed.caveats[1]) == (
        None,
        "x",
        True,
    )
    state = RunState(plan=small_plan(epsilon=3), sites=["a"], initial="", training={"": 9}, round=2)
    assert privacy_spent(state, noised)["epsilon"] == pytest.approx(both)
    assert "trained without privacy" in privacy_spent(state, exact)["not_covered"][-1]


def test_dp_fedavg_is_refused_beside_a_closed_form_head():
    with pytest.raises(NeurofedError, match="solved with no noise"):
        strategy_of(small_plan(name="dp-fedavg"))


@pytest.mark.parametrize(
    ("policy", "good", "bad"),
    [
        ({"require_masking": True}, {"masking": True}, {}),
        ({"min_cases_shown": 20}, {"masking": True, "min_cases_shown": 0}, {}),
        ({"most_epsilon": 3}, {"epsilon": 3}, {"name": "dp-fedavg"}),
        ({"most_epsilon": 3}, {"epsilon": 1, "delta": 1e-3}, {"epsilon": 3, "delta": 1e-3}),
    ],
)
def test_no_plan_overrides_a_sites_policy(policy, good, bad):
    require_policy(small_plan(**good), Policy(**policy), "a")
    with pytest.raises(NeurofedError, match=next(iter(policy))):
        require_policy(small_plan(**bad), Policy(**policy), "a")


def test_under_privacy_an_images_split_does_not_depend_on_its_near_copies(tmp_path):
    for index in range(20):
        pixels = noise(0)
        pixels[5, index] ^= 1
        save_image(tmp_path / f"glioma/{index}.png", pixels)
    files = find_labelled(tmp_path)[0]
    usual, alone = (
        {case.split for case in split_cases(files, small_plan(test_share=0.5, **more).data, 0)}
        for more in ({}, {"epsilon": 3})
    )
    assert (len(usual), alone) == (1, {"train", "test"})
