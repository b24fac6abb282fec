"""Membership tests against the sums of a cross-validated run.

The attacker has each candidate's features and label, and the sums of every fold apart, which the
aggregator can get by subtracting one fit's from another's. It also has the out-of-fold histograms.
"""

import numpy as np
from scipy.special import logsumexp, softmax
from sklearn.metrics import roc_auc_score

from neurofed.evaluation.counts import levels_for
from neurofed.strategies import discriminant, ridge

SIMULATED = 20_000


def contributions(features, labels):
    """What each patient adds to the sums. `features` is [patient, sequence, feature], or NaN."""
    rows, columns = np.tril_indices(features.shape[2])
    present = ~np.isnan(features[..., :1])
    x = np.nan_to_num(features)
    by_class = [np.dstack([x, present]) * (labels == c)[:, None, None] for c in (0, 1)]
    return np.dstack([*by_class, x[..., rows] * x[..., columns]]).reshape(len(x), -1)


class Attacker:
    """Likelihood ratios, with the sums taken as Gaussian.

    A `population` attacker knows the mean and covariance of patients like these. A `pool` attacker
    has the scan and label of everyone who could have taken part, and asks only who did.
    """

    def __init__(self, features, labels, noise, knows):
        rng = np.random.default_rng(0)
        self.features, self.labels = features - np.nanmean(features, axis=0), labels
        self.noise = noise
        drawn = rng.integers(len(labels), size=SIMULATED)
        people = self.features[drawn]
        if knows == "population":
            mixing = rng.normal(size=(SIMULATED, len(labels))) / np.sqrt(len(labels))
            people = 0 * people + np.tensordot(mixing, np.nan_to_num(self.features), 1)
        simulated = self.noised(people, labels[drawn], rng)
        self.usual = simulated.mean(axis=0)
        # The noise adds its variance to every square.
        unit = np.eye(features.shape[2])[:, None, None] * noise
        squares = sum(contributions(0 * self.features + each, 2 + labels) for each in unit)
        expected = contributions(self.features, labels) + squares - self.usual
        covariance = np.cov(simulated.T)
        self.weights = np.linalg.solve(covariance + 1e-6 * np.eye(len(covariance)), expected.T).T
        self.own = (self.weights * expected).sum(axis=1)

    def noised(self, features, labels, rng):
        return contributions(features + self.noise * rng.normal(size=features.shape), labels)

    def auc(self, members, folds, rng):
        """Draw a cohort from the candidates, sum it as the sites would, and look for each.

        It gives the AUC without the histograms, and with them.
        """
        noisy = self.features + self.noise * rng.normal(size=self.features.shape)
        sent = contributions(noisy, self.labels) - self.usual
        inside = rng.permutation(len(sent))[:members]
        parts = np.array_split(inside, folds)
        ratios = np.array([(self.weights @ sent[p].sum(0) - self.own / 2) / len(p) for p in parts])
        scores = np.array([self.scores(noisy, np.setdiff1d(inside, part)) for part in parts])
        with_histograms = ratios + self.histogram_ratios(scores, parts)
        truth = np.isin(np.arange(len(sent)), inside)
        return [roc_auc_score(truth, logsumexp(each, axis=0)) for each in (ratios, with_histograms)]

    def scores(self, noisy, training):
        """One fit's, as [patient, sequence], with the whole model's last."""
        each = []
        for clean, own in zip(self.features.swapaxes(0, 1), noisy.swapaxes(0, 1), strict=True):
            rows = training[~np.isnan(own[training, 0])]
            sums = ridge.moments([own[rows, None]], self.labels[rows], 2, own.shape[1])
            head = discriminant.solve(sums, 0)
            each.append(softmax((clean - head.mean) @ head.weight.T + head.offset, axis=1)[:, 1])
        return np.column_stack([*each, np.nanmean(each, axis=0)])

    def histogram_ratios(self, scores, parts):
        """[fold, patient]: how much fuller than usual the bins are that a patient would fill."""
        members, ratios = sum(map(len, parts)), np.zeros(scores.shape[:2])
        for index, own in enumerate(np.moveaxis(scores, 2, 0)):
            levels = levels_for(members, whole=index == scores.shape[2] - 1)
            bins = 2 * np.nan_to_num(own * levels, nan=levels).astype(int) + self.labels
            tested = np.concatenate([bins[fold, part] for fold, part in enumerate(parts)])
            seen = np.bincount(tested, minlength=bins.max() + 1)
            usual = np.bincount(bins.ravel()) * members / bins.size
            ratios += np.log((seen[bins] + 1e-9) / usual[bins])
        return ratios
