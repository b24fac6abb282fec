import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import confusion_matrix, roc_auc_score, roc_curve

from builders import make_cases
from neurofed.evaluation.counts import count, hospital_histogram
from neurofed.evaluation.metrics import best_threshold, figures, macro_auc
from neurofed.tasks.volumes.fusion import as_log_probabilities, fuse

NAN = np.nan


def of_two(scores):
    return np.stack([1 - np.array(scores), scores], axis=-1)


@pytest.mark.parametrize(
    ("scores", "mean", "paper"),
    [
        ([0.4, 0.5, 0.4, 0.9], 0.55, 0.9),
        ([0.1, 0.5, 0.6, 0.6], 0.45, 0.1),
        ([0.2, NAN, 0.3, 0.7], 0.4, 0.7),
        ([NAN, 0.1, 0.7, NAN], 0.4, 0.4),
        ([NAN, NAN, 0.3, NAN], 0.3, 0.3),
    ],
)
def test_fusion_worked_by_hand(scores, mean, paper):
    fused = [fuse(of_two([scores]), rule)[0, 1] for rule in ("mean", "paper")]
    assert fused == pytest.approx([mean, paper])


@given(st.lists(st.floats(0, 1), min_size=1, max_size=3), st.sampled_from(["mean", "paper"]))
def test_fusion_favours_no_class_and_ignores_what_is_absent(scores, rule):
    scores = np.array([scores]).round(3)
    fused = fuse(of_two(scores), rule)
    assert fuse(of_two(1 - scores), rule) == pytest.approx(1 - fused)
    assert np.array_equal(fuse(of_two(np.append(scores, [[NAN]], axis=1)), rule), fused)


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 19)), min_size=2, max_size=40))
def test_the_threshold_is_youdens_and_decides_the_confusion_matrix(rows):
    labels, scores = np.array(rows).T
    counts = count(make_cases(labels), as_log_probabilities(of_two(scores / 20)))
    threshold = best_threshold(counts["histogram"])
    if len(set(labels)) < 2 or len(set(scores)) < 2:
        assert threshold is None
        return
    ours = figures(counts, "ab", threshold=threshold)
    assert ours["confusion"] == confusion_matrix(labels, scores / 20 >= threshold).tolist()
    false, true, _ = roc_curve(labels, scores, drop_intermediate=False)
    assert 2 * ours["macro_recall"] - 1 == pytest.approx((true - false)[1:-1].max())


def test_the_hospital_alone_on_the_real_labels(real_data):
    table = np.loadtxt(real_data / "rsna/labels_with_sites.csv", str, delimiter=",", skiprows=1)
    labels, testing, sites = table[:, 1].astype(int), table[:, 2] == "Validation", table[:, 3]
    histogram, scores = 0, np.zeros(len(labels))
    for own in (sites == site for site in set(sites)):
        training = np.bincount(labels[own & ~testing], minlength=2)
        histogram += hospital_histogram(training, labels[own & testing])
        scores[own] = labels[own & ~testing].mean()
    assert macro_auc(histogram) == pytest.approx(roc_auc_score(labels[testing], scores[testing]))
    assert macro_auc(histogram) == pytest.approx(0.62, abs=0.01)
