import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_1samp

from builders import make_cases
from neurofed.evaluation.gain import gain_sums, is_significant


@given(st.integers(2, 40), st.floats(-0.5, 1.5), st.integers(1, 30), st.integers(0, 99))
def test_sums_from_two_sites_give_scipys_verdict_by_patient(patients, shift, rounds, seed):
    gains = np.random.default_rng(seed).normal(shift, 1, (patients, 3))
    cases = make_cases([1] * gains.size, groups=np.repeat(range(patients), 3))
    after = np.column_stack([-gains.ravel(), gains.ravel()])
    sums = sum(gain_sums(cases[own], 0 * after[own], after[own]) for own in np.s_[:3, 3:])
    chance = ttest_1samp(gains.mean(axis=1), 0, alternative="greater").pvalue
    assert is_significant(sums, rounds) == (chance < 0.05 / rounds)
