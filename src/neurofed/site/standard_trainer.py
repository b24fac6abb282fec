"""A site's work when the plan sets no epsilon."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from ..datasets.cases import Split, labels_in
from ..evaluation.counts import Reading, count
from ..privacy.noise import gaussian
from ..protocol.fixed_point import Vectors
from ..protocol.messages import Step
from ..protocol.phases import phase_of
from ..tasks.base import Scores
from ..training.loop import Fit, rate_factor, round_seed, train
from .measured import Features, Patients, Scored, Tempered, without_leaks
from .self_check import unlike_the_others
from .trainer import Trainer


class StandardTrainer(Trainer):
    """Leaves hiding its sums to the masks, and to the rule for what is released."""

    _baseline: tuple[object, Mapping[str, Scores]] | None = None

    def _work(self, step: Step, weights: np.ndarray) -> Vectors:
        return phase_of(step).work(self, step, weights)

    def count(self) -> Vectors:
        present = np.isin(range(len(self.plan.data.classes)), labels_in(self.cases["train"]))
        return super().count() | {"present": present * np.exp(3 * abs(gaussian(present.shape)))}

    def census(self, step: Step, by_demographics: bool) -> Vectors:
        cases = [c for c in self.cases["test" if step.external else "train"] if not c.leaked]
        rarest = step.rarest if by_demographics else None
        self.measured = Patients({"": cases}, len(self.plan.data.classes), rarest)
        return {}

    def compare(self, step: Step, candidates: np.ndarray) -> Vectors:
        models = []
        for weights in candidates.reshape(-1, self.model.stored.size):
            self.model.set_weights(weights)
            models.append(without_leaks(self.data.score("validation", list(step.training)))[""])
        self.measured = Tempered(models, ())
        return {}

    def temper(self, step: Step, weights: np.ndarray) -> Vectors:
        scores = without_leaks(self._test_scores(step, weights))[""]
        self.measured = Tempered([scores], step.calibration.offsets if step.calibration else ())
        return {}

    def spreads(self, step: Step) -> Vectors:
        self.measured = replace(self._features(step, None), spreads_only=True)
        return {}

    def statistics(self, step: Step, weights: np.ndarray) -> Vectors:
        self.measured = self._features(step, weights if step.product_bits else None)
        return {}

    def _features(self, step: Step, standardising: np.ndarray | None) -> Features:
        stored, parts = self.model.stored, self.holds(step)
        assert stored.head_shape

        def batches(part: str, draw: str) -> Iterator[np.ndarray]:
            # The network may hold another site's weights, or an abandoned run's.
            self.model.set_weights(stored.vector())
            features = self.data.noisy_features(part, step.training[part], draw)
            if standardising is None:
                return features
            mean, scale = stored.units_in(standardising, part)
            return ((batch - mean) / scale for batch in features)

        cases = {part: self.data.cases("train", part) for part in parts}
        parts = [part for part in parts if cases[part]]
        return Features({"": self.cases["train"]} | cases, batches, parts, stored.head_shape)

    def validate(self, step: Step, weights: np.ndarray) -> Vectors:
        if not step.scored:
            return {}
        papers_way = self.plan.data.validate_on_test
        split: Split = "test" if papers_way else "validation"
        counted: Callable[[Mapping[str, Scores]], dict[str, Scores]]
        counted = dict if papers_way else without_leaks
        before = counted(self._closed_form_scores(split, step, weights) if step.gain else {})
        self.model.set_weights(weights)
        scores = counted(self.data.score(split, list(step.training)))
        asked = {part: each for part, each in scores.items() if part not in step.unscored}
        reading = Reading(softening=step.softening)
        offsets = step.calibration.offsets if step.calibration else None
        self.measured = Scored(asked, [*self.parts], reading, before, offsets=offsets)
        if not step.checking:
            return {}
        return self._doubt(step, self._held_out(step, scores[""]), self._unlike(step, weights))

    def _unlike(self, step: Step, weights: np.ndarray) -> list[str]:
        """Only a ridge head that this run has solved knows the spread of all sites' features."""
        stored, found = self.model.stored, []
        if self.plan.runner.model.head.startswith("ridge") and stored.metadata.round is None:
            for part in (part for part in step.training if self.data.cases("train", part)):
                mean, scale = stored.units_in(weights, part)
                batches = self.data.features(part, step.training[part])
                found += unlike_the_others(
                    ((b - mean) / scale for b in batches), step.training[part]
                )
        return found[:1]

    def _closed_form_scores(
        self, split: Split, step: Step, weights: np.ndarray
    ) -> Mapping[str, Scores]:
        """Those of round 0, which a site that joined later can work out too."""
        start = self.model.stored.round_zero(weights)
        name = self._fit, hashlib.sha256(start.data).digest()
        if self._baseline is None or self._baseline[0] != name:
            self.model.set_weights(start)
            self._baseline = name, self.data.score(split, list(step.training))
        return self._baseline[1]

    def update(self, step: Step, weights: np.ndarray) -> Vectors:
        self.model.set_weights(weights)
        before = self.data.score("train", list(step.training)) if self._strategy.needs_loss else {}
        losses = {part: count(*s)["loss"].item() / len(s[0]) for part, s in before.items() if s[0]}
        fits = [self.train(p, step) if p in self.holds(step) else Fit() for p in self.parts]
        values, (loss, accuracy) = self._change_from(weights, step, losses), np.transpose(fits)
        totals = {
            "train_loss": loss * values["trained"],
            "train_correct": accuracy * values["trained"],
        }
        return values | totals | {"synthetic": self._synthetic}

    def train(self, part: str, step: Step) -> Fit:
        """Train one part in place."""
        settings, number = self.plan.runner.training, step.round + 1
        seed = round_seed(self.plan.runner.seed, part + self.site + "+" * step.retries, number)
        factor = rate_factor(settings, number, self.plan.rules.rounds_to_train)
        batches = self.data.batches(part, step.training[part], seed)
        return train(batches, self.model.device, settings, factor, seed, self._strategy.proximal)

    def test(self, step: Step, weights: np.ndarray) -> Vectors:
        known = self.cases["test" if step.external else "train"]
        mix = np.bincount(labels_in(known), minlength=len(self.plan.data.classes))
        # A hospital that is left out has given the model no labels to know it by.
        return self._test(step, weights, mix * (self.plan.data.folds != "hospital"))
