import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax
from sklearn import metrics

from builders import make_cases
from neurofed.errors import NeurofedError
from neurofed.evaluation.counts import count
from neurofed.evaluation.intervals import auc_interval
from neurofed.evaluation.metrics import figures


def added(*counts):
    return {name: sum(each[name] for each in counts) for name in counts[0]}


@given(st.integers(0, 2**32), st.integers(2, 5), st.floats(0, 4))
def test_figures_from_summed_counts_equal_scikit_learn_on_pooled_rows(seed, classes, skill):
    rng = np.random.default_rng(seed)
    labels = np.concatenate([np.arange(classes), rng.integers(classes, size=200)])
    scores = log_softmax(
        skill * np.eye(classes)[labels] + rng.normal(size=(len(labels), classes)), 1
    )
    cases, cut = make_cases(labels), rng.integers(len(labels))
    counts = added(count(cases[:cut], scores[:cut]), count(cases[cut:], scores[cut:]))
    ours = figures(counts, "abcde"[:classes], curves=True)

    called = scores.argmax(axis=1)
    macro = metrics.precision_recall_fscore_support(
        labels, called, average="macro", zero_division=0
    )
    assert [ours[f"macro_{n}"] for n in ("precision", "recall", "f1")] == pytest.approx(macro[:3])
    assert ours["accuracy"] == pytest.approx(metrics.accuracy_score(labels, called))
    assert ours["loss"] == pytest.approx(metrics.log_loss(labels, np.exp(scores)))
    assert ours["confusion"] == metrics.confusion_matrix(labels, called).tolist()
    for label, each in enumerate(ours["per_class"].values()):
        truth, said = labels == label, called == label
        assert each["dice"] == pytest.approx(metrics.f1_score(truth, said))
        assert each["sensitivity"] == pytest.approx(metrics.recall_score(truth, said))
        assert each["specificity"] == pytest.approx(metrics.recall_score(~truth, ~said))
        assert each["auc"] == pytest.approx(
            metrics.roc_auc_score(truth, scores[:, label]), abs=2e-3
        )
        assert each["brier"] == pytest.approx(
            metrics.brier_score_loss(truth, np.exp(scores[:, label]))
        )
        acted = np.exp(scores[:, label]) >= 0.2
        benefit = ((acted & truth).sum() - (acted & ~truth).sum() / 4) / len(labels)
        assert each["net_benefit"][3] == pytest.approx(benefit, abs=0.01)
        assert metrics.auc(*each["roc"].values()) == pytest.approx(each["auc"])
        assert each["auc_interval"][0] <= each["auc"] <= each["auc_interval"][1]


def test_a_model_that_only_knows_the_hospital_has_no_within_site_auc():
    rare = count(make_cases([0] * 8 + [1] * 2), np.log([[0.8, 0.2]] * 10))
    common = count(make_cases([0] * 2 + [1] * 8), np.log([[0.2, 0.8]] * 10))
    pooled = figures(added(rare, common), "ab")
    assert (pooled["auc"], pooled["within_site_auc"]) == (0.8, 0.5)


def test_slices_of_one_patient_do_not_narrow_the_interval():
    labels = [0] * 50 + [1] * 50
    scores = np.log(np.array([[0.9, 0.1], [0.1, 0.9]])[labels])
    ours = figures(count(make_cases(labels, groups=np.arange(100) // 25), scores), "ab")
    assert ours["auc_interval"] == pytest.approx(auc_interval(1, 2, 2))
    assert ours["auc_interval"][0] < 0.5


@pytest.mark.parametrize("labels", [[], [1, 1]])
def test_undefined_figures_are_none(labels):
    ours = figures(
        count(make_cases(labels), np.log(np.full((len(labels), 2), 0.5))), "ab", curves=True
    )
    assert json.loads(json.dumps(ours, allow_nan=False))["auc"] is None


def test_scores_that_are_not_finite_are_refused():
    with pytest.raises(NeurofedError, match="not finite"):
        count(make_cases([0]), np.array([[np.nan, 0]]))
