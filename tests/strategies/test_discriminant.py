"""The head for small cohorts, on Gaussian features with the spread of real ones."""

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import roc_auc_score

from membership import Attacker
from neurofed.privacy.feature_noise import cohort_key, deviation_for, patient_noise
from neurofed.strategies import discriminant, ridge

SPREADS = np.geomspace(1.5, 0.3, 16)
LABELS = (np.arange(110) >= 18).astype(int)


def fit(features, labels, classes=2, covariates=0):
    sums = ridge.moments([features[:, None]], labels, classes, features.shape[1])
    head = discriminant.solve(sums, covariates)
    return lambda rows: (rows - head.mean) @ head.weight.T + head.offset


def auc(labels, logits):
    return roc_auc_score(labels, logits[:, 1] - logits[:, 0])


def test_with_many_patients_it_agrees_with_scikit_learn_at_equal_priors():
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 3000, p=[0.7, 0.2, 0.1])
    features = 5 + rng.normal(size=(3000, 5)) * [1, 1, 1, 1, 0.1] + np.eye(5)[labels] * 2
    theirs = LinearDiscriminantAnalysis(priors=[1 / 3] * 3).fit(features, labels)
    assert np.mean(fit(features, labels, 3)(features).argmax(1) == theirs.predict(features)) > 0.98


def test_it_does_not_return_the_random_labels_of_its_own_patients():
    rng = np.random.default_rng(0)
    cohorts = rng.normal(size=(40, 110, 16)) * SPREADS
    assert np.mean([auc(LABELS, fit(own, LABELS)(own)) for own in cohorts]) < 0.68


@pytest.mark.parametrize(("shift", "covariates"), [(1.5, 0), (0.4, 1)])
def test_a_clear_signal_in_the_quietest_feature_is_found(shift, covariates):
    rng = np.random.default_rng(0)
    training, test = rng.normal(size=(2, 110, 16)) * SPREADS + np.outer(
        LABELS, np.eye(16)[-1] * shift
    )
    assert auc(LABELS, fit(training, LABELS, covariates=covariates)(test)) > 0.72


@pytest.mark.parametrize("labels", [[0], [0, 0], [0, 2], [0, 0, 2]])
def test_a_class_without_patients_is_never_called(labels):
    features = np.random.default_rng(0).normal(size=(len(labels), 16))
    logits = fit(features, np.array(labels), 3)(features)
    assert np.isfinite(logits).all()
    assert set(logits.argmax(axis=1)) <= set(labels)


@pytest.mark.parametrize(("noise", "exposed"), [(0.001, True), (deviation_for(0.8, 88), False)])
def test_only_the_noise_keeps_the_sums_from_showing_who_took_part(noise, exposed):
    rng = np.random.default_rng(0)
    attacker = Attacker(rng.normal(size=(110, 2, 16)) * SPREADS, LABELS, noise, "pool")
    strongest = np.mean([attacker.auc(88, 5, rng) for _ in range(10)], axis=0).max()
    assert strongest > 0.99 if exposed else strongest < 0.85


def test_a_patients_noise_depends_on_the_whole_cohort_but_not_on_its_order():
    cohorts = (["a", "b"], ["b", "a"], ["a"])
    first, reordered, smaller = (patient_noise(cohort_key(c), "a", (4000,)) for c in cohorts)
    assert np.array_equal(first, reordered)
    assert abs(np.corrcoef(first, smaller)[0, 1]) < 0.05
    assert (first.mean(), first.std()) == pytest.approx((0, 1), abs=0.05)
