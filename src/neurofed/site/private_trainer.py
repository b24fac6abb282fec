"""A site's work under differential privacy."""

import math
from collections.abc import Callable
from functools import partial
from typing import cast

import numpy as np

from ..datasets.cases import has_no_patient, labels_in
from ..errors import NeurofedError
from ..models.layers import SolvedHead
from ..privacy.accounting import REPLACED
from ..privacy.allocation import Allocation, allocate
from ..protocol.fixed_point import Vectors
from ..protocol.messages import SEEN_FIELDS, Step
from ..protocol.phases import phase_of
from ..runs.files import BUDGET, LOCAL_STATE
from ..strategies import scaling
from .budget import Budget
from .trainer import Trainer

# With the test cases' counts, these are the only fields that go out as they are. The results name
# them as not covered by epsilon.
_OPEN = (
    "sizes",
    "patients",
    "training",
    "synthetic",
    "unfolded",
    "unnamed",
    "near_copies",
    "doubt",
    "excluded",
    *SEEN_FIELDS,
)


class PrivateTrainer(Trainer):
    """Sends what its budget has paid for, and the open fields. Any other field is zeros."""

    @property
    def _budget(self) -> Budget:
        return Budget(LOCAL_STATE / self.site / BUDGET, self.plan, self.settings.policy)

    def _work(self, step: Step, weights: np.ndarray) -> Vectors:
        self._cleared: Vectors = {}
        self._cost = 0.0
        if self._held["train"]:
            self._budget.require_room(step.run)
        values = phase_of(step).work(self, step, weights)
        for name, value in values.items():
            if name not in _OPEN and self._cleared.get(name) is not value:
                raise NeurofedError(f"We refused to send {name} without noise. Tell the admin.")
        return values

    def sending(self, step: Step) -> None:
        if self._cost and (parts := self.holds(step)):
            self._budget.charge(step, dict.fromkeys(parts, self._cost))

    def _noised(self, step: Step, cost: float, release: Callable[[Step], Vectors]) -> Vectors:
        """`cost` is for each part that is sent. Without any cases, there is nothing to hide.

        Noise is drawn once for all parts, so a part that sits out costs the others nothing more.
        """
        self._cost, whole = cost, step.but(idle=[])
        draw = partial(release, whole)
        self._cleared = values = self._budget.release(step, draw) if self.holds(whole) else draw()
        for index, (part, place) in enumerate(self.parts.items()):
            if part in step.idle and "update" in values:
                values["update"][place] = values["weight"][index] = values["trained"][index] = 0
                values["reach"] = abs(values["update"]).max(keepdims=True)
            elif part in step.idle:
                for name in (name for name in values if name.startswith(part)):
                    values[name] = 0 * values[name]
        return values

    def statistics(self, step: Step, weights: np.ndarray) -> Vectors:
        if not (cost := self._allocation(step).scaling):
            raise NeurofedError("The aggregator asked for statistics that this run does not need.")

        def release(step: Step) -> Vectors:
            # A site that outlives an abandoned run may hold that run's weights.
            self.model.set_weights(self.model.stored.vector())
            sums = ((part, scaling.noisy_sum(*self._rows(part, step), cost)) for part in self.parts)
            return {part + name: value for part, named in sums for name, value in named.items()}

        return self._noised(step, cost, release)

    def validate(self, step: Step, weights: np.ndarray) -> Vectors:
        return {}

    compare = temper = validate

    def spreads(self, step: Step) -> Vectors:
        return {}

    def census(self, step: Step, by_demographics: bool) -> Vectors:
        return {}

    def update(self, step: Step, weights: np.ndarray) -> Vectors:
        # Opacus takes seconds to import, which other plans are spared.
        from ..training.private import rate_for, train_privately

        plan, allocation = self.plan, self._allocation(step)
        noise = REPLACED / math.sqrt(allocation.step)
        steps = allocation.steps_a_round * plan.rules.rounds_to_train
        momentum = getattr(self._strategy, "momentum", 0.0)

        def release(step: Step) -> Vectors:
            self.model.set_weights(weights)
            for part in self.holds(step):
                features, patients = self._rows(part, step)
                rate = rate_for(noise, steps, step.sites, step.training[part], momentum)
                train_privately(
                    cast(SolvedHead, self.model.network.get_submodule(f"{part}head")),
                    features,
                    labels_in(self.data.cases("train", part)),
                    patients,
                    steps=allocation.steps_a_round,
                    rate=rate * plan.runner.privacy.step_size,
                    clip=plan.runner.privacy.gradient_norm,
                    noise=noise,
                )
            return self._change_from(weights, step, {})

        unnamed = np.array([any(map(has_no_patient, self.cases["train"]))])
        flags = {"synthetic": self._synthetic, "unnamed": unnamed}
        return self._noised(step, allocation.round, release) | flags

    def test(self, step: Step, weights: np.ndarray) -> Vectors:
        return self._test(step, weights, None)

    def _allocation(self, step: Step) -> Allocation:
        return allocate(
            self.plan,
            len(step.training),
            not all(map(self.model.metadata.has_learned, step.training)),
        )

    def _rows(self, part: str, step: Step) -> tuple[np.ndarray, np.ndarray]:
        """Each case's features, and the number of its patient or, without an id, of its image."""
        assert self.model.stored.head_shape
        cases = self.data.cases("train", part) if part in self.holds(step) else []
        batches = self.data.features(part, step.training[part]) if cases else ()
        none = np.empty((0, self.model.stored.head_shape[1]), np.float32)
        # The head is linear, so the mean of an image's views stands for them all.
        features = np.concatenate([none, *(batch.mean(axis=1) for batch in batches)])
        return features, np.unique([case.group for case in cases], return_inverse=True)[1]
