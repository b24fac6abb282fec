"""How often each kind of 95% interval holds the truth, for scores as sites really send them."""

from collections import defaultdict

import numpy as np
import pytest
from scipy.special import log_expit, ndtr

from builders import make_cases
from neurofed.evaluation.baselines import count_baseline, hospital_auc_from_spread, versus
from neurofed.evaluation.counts import AS_SCORED, count, hospital_histogram, levels_for
from neurofed.evaluation.metrics import figures, macro_auc

STUDIES, SITES = 250, 3
# How far apart the classes' scores lie, in standard deviations, and the baseline's.
APART, BASELINE_APART = 1.4, 0.7


def study(rng, patients, unequal):
    """A patient's slices share nine tenths of their variance, and the baseline half of its own."""
    slices = (
        np.ceil(rng.lognormal(1, 1, patients)).astype(int) if unequal else np.ones(patients, int)
    )
    owners = np.repeat(np.arange(patients), slices)
    labels = (rng.permutation(patients) < 0.35 * patients)[owners]
    shared, other = rng.normal(size=(2, patients))[:, owners]
    model = 0.9**0.5 * shared + 0.1**0.5 * rng.normal(size=len(owners)) + APART * (labels - 0.5)
    baseline = 0.5**0.5 * (shared + other) + BASELINE_APART * (labels - 0.5)
    model, baseline = (log_expit(np.outer(each, [-1, 1])) for each in (model, baseline))
    levels = levels_for(patients, whole=True), levels_for(patients, whole=False)
    sums = [defaultdict(int), defaultdict(int)]
    for held in (owners % SITES == site for site in range(SITES)):
        cases = make_cases(labels[held], groups=owners[held])
        sent = count(cases, model[held], levels[0])
        against = count_baseline(cases, model[held], baseline[held], levels, AS_SCORED)
        for total, counts in zip(sums, (sent, against), strict=True):
            for name, values in counts.items():
                total[name] += values
    return figures(sums[0], "ab"), versus(*sums)


@pytest.mark.parametrize("unequal", [False, True], ids=["a scan each", "unequal slices"])
@pytest.mark.parametrize("patients", [20, 100, 500])
def test_every_interval_covers_the_truth(patients, unequal):
    rng, covered = np.random.default_rng(patients), defaultdict(list)
    auc, baseline_auc, rate = ndtr([APART / 2**0.5, BASELINE_APART / 2**0.5, APART / 2])
    for _ in range(STUDIES):
        found, against = study(rng, patients, unequal)
        for name, interval, truth in (
            ("accuracy", found["accuracy_interval"], rate),
            ("sensitivity", found["per_class"]["b"]["sensitivity_interval"], rate),
            ("specificity", found["per_class"]["b"]["specificity_interval"], rate),
            ("AUC", found["auc_interval"], auc),
            ("AUC within sites", found["within_site_auc_interval"], auc),
            ("difference", against["difference_interval"], auc - baseline_auc),
        ):
            covered[name].append(interval[0] <= truth <= interval[1])
    shares = {name: np.mean(hits).round(3).item() for name, hits in covered.items()}
    print(patients, unequal, shares)
    assert min(shares.values()) >= 0.93, shares
    # One that always held the truth would say nothing.
    assert patients == 20 or min(shares.values()) < 0.995


@pytest.mark.parametrize("spread", [0.05, 0.1, 0.2])
def test_the_estimate_of_what_the_hospital_tells_is_near_the_exact_figure(spread):
    shares = (0.4 + spread * np.linspace(-1.5, 1.5, 6)).clip(0.02, 0.98)
    mixes = np.rint(100 * np.stack([1 - shares, shares], axis=1)).astype(int)
    exact = macro_auc(sum(hospital_histogram(mix, np.repeat([0, 1], mix)) for mix in mixes))
    pooled = mixes.sum(axis=0) / 600
    between = ((mixes - 100 * pooled) ** 2).sum(axis=0) / 100
    assert hospital_auc_from_spread(between, pooled, 600) == pytest.approx(exact, abs=0.02)
