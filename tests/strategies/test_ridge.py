import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from in_process import Federation
from neurofed.strategies import ridge
from neurofed.strategies.closed_form import USUAL_SLOPE
from numbers_task import cohort, numbers_plan


@given(st.integers(0, 2**32), st.integers(1, 6), st.integers(1, 2), st.integers(1, 40))
def test_the_federated_head_equals_the_pooled_one_however_data_is_split(seed, sites, views, width):
    rng = np.random.default_rng(seed)
    features = rng.gamma(2, 1, (30, views, width)) * (rng.random(width) < 0.9)
    labels = np.sort(rng.integers(3, size=30))
    # Sorted labels make the split as skewed as it can be, and some sites get nothing.
    parts = np.split(np.arange(30), np.sort(rng.integers(31, size=sites - 1)))
    batches = [[features[batch] for batch in np.array_split(p, 2) if len(batch)] for p in parts]
    sent = [ridge.moments(b, labels[p], 3, width) for b, p in zip(batches, parts, strict=True)]
    [head] = ridge.solve({name: sum(each[name] for each in sent) for name in sent[0]}, 0.05)

    rows = features.reshape(-1, width)
    variance = rows.var(axis=0)
    standard = (rows - rows.mean(axis=0)) / np.sqrt(variance + (0.01 * variance.mean() or 1))
    pooled = Ridge(alpha=0.05 * width * views).fit(standard, np.eye(3)[labels.repeat(views)])
    scores = (rows - head.mean) / head.scale @ head.weight.T + head.offset
    np.testing.assert_allclose(scores, pooled.predict(standard), atol=1e-9)


def test_products_in_16_bits_give_the_head_that_exact_ones_give(numbers, monkeypatch):
    def solved(bits):
        monkeypatch.setattr(ridge, "product_bits", lambda *_: bits)
        plan = numbers_plan(
            run_folder=str(bits), ridge_penalty="auto" if bits else 0.3, rounds_to_train=0
        )
        run = Federation(plan, {site: cohort(site, 40, 0) for site in "abc"}).finish()
        return run.initial.unpack(run.checkpoint.best)

    exact, narrow = solved(None), solved(16)
    for name, gain in (("mean", 1), ("scale", 1), ("solved", USUAL_SLOPE)):
        name = f"FLAIR.head.{name}"
        np.testing.assert_allclose(narrow[name], gain * exact[name], rtol=0.005)


def test_many_sites_or_many_cases_get_more_bits():
    bits = [ridge.product_bits(6144, *size, 0.03) for size in ((2500, 3), (2500, 20), (10**5, 3))]
    assert bits == [16, 32, 32]
