"""Each strategy against an example worked by hand."""

import numpy as np
import pytest

from builders import small_plan
from neurofed.errors import NeurofedError
from neurofed.strategies import STRATEGIES, build_strategy, strategy_of
from neurofed.strategies.base import Local


def steps(rounds, name, **settings):
    """Each round is a list of (change, share, loss)."""
    strategy = build_strategy(name, settings)
    state = {name: np.zeros(len(rounds[0][0][0])) for name in strategy.state_names}
    taken = []
    for sites in rounds:
        local = (Local(np.array(c, float), share, len(sites), loss) for c, share, loss in sites)
        vectors, weights = zip(*map(strategy.contribution, local), strict=True)
        taken.append(strategy.step(sum(vectors) / sum(weights), state).copy())
    return np.array(taken)


@pytest.mark.parametrize("name", ["fedavg", "FT-FedAvg", "fedprox"])
def test_averaging_with_momentum(name):
    # In round 2 half the cases answer, and half of (1, -3) carries over.
    rounds = [[((4, 0), 0.25, 0), ((0, -4), 0.75, 0)], [((2, 0), 0.5, 0)]]
    assert steps(rounds, name=name).tolist() == [[1, -3], [2, 0]]
    assert steps(rounds, name=name, momentum=0.5).tolist() == [[1, -3], [2.5, -1.5]]


@pytest.mark.parametrize(
    ("name", "v"),
    [
        ("FedAdam", [[1, 0, 9], [4.75, 0, 7]]),
        # v moves by a quarter of D^2, towards D^2.
        ("FedYogi", [[1, 0, 9], [5, 0, 8.75]]),
        ("FedAdagrad", [[4, 0, 36], [20, 0, 37]]),
    ],
)
def test_the_adaptive_strategies(name, v):
    rounds = [[((8, 0, -24), 0.25, 0), ((0, 0, 0), 0.75, 0)], [((4, 0, 1), 0.5, 0)]]
    m = np.array([[1, 0, -3], [2.5, 0, -1]])
    decay = {} if name == "FedAdagrad" else {"beta2": 0.75}
    found = steps(rounds, name=name, server_lr=2, beta1=0.5, tau=1, **decay)
    np.testing.assert_allclose(found, 2 * m / (np.sqrt(v) + 1))


def test_q_fedavg():
    # L = 2, q = 2. g = (-6, -8) and (2, 0). h = 2*1*100 + 2*1 = 202, and 2*3*4 + 2*9 = 42.
    sites = [((3, 4), 0.9, 1), ((-1, 0), 0.1, 3)]
    expected = [[(6 - 9 * 2) / 244, 8 / 244]]
    np.testing.assert_allclose(steps([sites], name="q-FedAvg", q=2, lipschitz=2), expected)
    assert steps([sites], name="qfedavg", q=0).tolist() == [[1, 2]]


@pytest.mark.parametrize("q", [0.2, 1, 2])
def test_q_fedavg_is_not_moved_or_held_back_by_a_site_with_no_loss(q):
    site = ((3, 4), 0.5, 2)
    both = steps([[site, ((5, 5), 0.5, 0)]], name="q-fedavg", q=q)
    assert both.tolist() == steps([[site]], name="q-fedavg", q=q).tolist()


def test_dp_fedavg_clips_and_weighs_sites_equally():
    sites = [((30, 40), 0.9, 0), ((0, -1), 0.1, 0)]
    found = steps([sites], name="dp-fedavg", clip_norm=5, noise_multiplier=1e-12)
    np.testing.assert_allclose(found, [[1.5, 1.5]])


def test_dp_fedavg_adds_its_noise_at_each_site_and_never_the_same():
    sites = [(np.zeros(200_000), 0.25, 0)] * 4
    first, second = steps([sites, sites], name="dp-fedavg", clip_norm=3, noise_multiplier=2)
    assert first.std() == pytest.approx(6 / np.sqrt(4), rel=0.02)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.02


@pytest.mark.parametrize("name", STRATEGIES)
def test_a_zero_update_moves_nothing(name):
    settings = {"momentum": 0.5, "noise_multiplier": 1e-15}
    settings = {key: settings[key] for key in settings.keys() & STRATEGIES[name].model_fields}
    found = steps([[((0, 0), 1, 0.7)]] * 2, name=name, **settings)
    np.testing.assert_allclose(found, 0, atol=1e-12)


def test_an_unknown_strategy_lists_the_known_ones():
    with pytest.raises(NeurofedError, match="Choose from: fedavg"):
        build_strategy("fedav", {})


def test_another_strategys_setting_is_refused_unless_a_released_plan_holds_it():
    with pytest.raises(NeurofedError, match="fedadam has no setting mu"):
        small_plan(name="fedadam", mu=0.1)
    switched = small_plan(name="fedadam", tau=2)
    assert switched.rules.strategy.model_dump() == {"name": "fedadam", "tau": 2}
    edited = switched.with_settings({"strategy.mu": 0.1})
    with pytest.raises(NeurofedError, match="fedadam has no setting mu"):
        strategy_of(edited)
    assert strategy_of(edited.with_settings({"format": 3})) == strategy_of(switched)


@pytest.mark.parametrize("name", ["q-fedavg", "fedprox"])
def test_privacy_refuses_a_strategy_that_it_cannot_honour(name):
    with pytest.raises(NeurofedError, match="does not go with"):
        strategy_of(small_plan(name=name, epsilon=3))
