"""A site's answers to the aggregator's steps, whatever carries them."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import save

from ..errors import NeurofedError
from ..pki.holders import Holder
from ..protocol.disclosure import Disclosure, without_masks
from ..protocol.fixed_point import Layout, Rejected, Vectors, decode, describe, encode
from ..protocol.messages import Step
from ..protocol.phases import Test, for_site, layout, phase_of
from ..runs.files import LEDGER, LOCAL_STATE, UNMASKED
from .ledger import Ledger
from .local_report import write_local_report
from .masking import Masker, Message, Released
from .release import Release, require_no_counts
from .shared_model import SharedModel
from .trainer import Trainer
from .warm_start import record_delivered_model

logger = logging.getLogger(__name__)


class _Work(NamedTuple):
    name: str
    # The fields that the trainer has given, in fixed point.
    vectors: Vectors
    description: dict[str, object]
    release: Release


class Participant:
    """Has its trainer work out each contribution, and masks it if the site's own plan says so."""

    def __init__(self, trainer: Trainer, shared: SharedModel) -> None:
        self._trainer, self._shared, self._site = trainer, shared, trainer.site
        plan, folder = trainer.plan, LOCAL_STATE / self._site
        self._minimum = max(plan.rules.min_cases_shown, trainer.settings.policy.min_cases_shown)
        self._masker = Masker(Holder(self._site), shared.initial, folder / UNMASKED)
        self._ledger = Ledger(folder / LEDGER, ", ".join(plan.data.classes), trainer.cohort)
        self._last: _Work | None = None
        # Where the finished model is, once it has come.
        self.delivered: Path | None = None
        self._tested: Step | None = None

    def write_report(self) -> None:
        if not self._tested:
            logger.warning("There is no report: this site missed the test, or has restarted since.")
            return
        try:
            write_local_report(self._trainer, self._tested)
        # Whatever is wrong with the report, the site has its model.
        except Exception as error:
            logger.warning("This hospital's report was not written: %s", error)

    def answer(self, step: Step, fetch_weights: Callable[[Step], np.ndarray]) -> Message:
        if step.stage in ("masked", "unmask"):
            return self._masker.go_on(step)
        phase = phase_of(step)
        if step.stage == "plain" and not (phase.last or self._may_go_unmasked(step)):
            raise NeurofedError(f"We refused to send {step.name} unmasked. Tell the admin.")
        if not (phase.first or phase.last):
            self._ledger.require_same_cases(step.run)
        # After a restart or a drop-out, we are asked again for what we have already worked out.
        name = step.but(attempt="").terms
        if self._last is None or self._last.name != name:
            # Two large updates must not be in memory at once.
            self._last = None
            self._masker.forget()
            self._last = self._work_out(for_site(step, self._site), name, fetch_weights(step))
        work = self._last
        if step.stage == "plain":
            # Many sites in one process cannot all keep a large update.
            self._last = work if self._shared.sites == 1 else None
            released = self._release(work, without_masks(step, [*self._trainer.parts]))
            return save(released.vectors), released.description
        holds, standing = self._trainer.holds(work.release.step), work.release.standing()
        return self._masker.offer(step, holds, standing, partial(self._release, work))

    def _may_go_unmasked(self, step: Step) -> bool:
        """Our own plan decides this, and not the aggregator."""
        rules, policy = self._trainer.plan.rules, self._trainer.settings.policy
        insisting = policy.require_masking or policy.min_cases_shown or phase_of(step).first
        return not rules.masking or (rules.was_unmasked and not insisting)

    def _work_out(self, step: Step, name: str, weights: np.ndarray) -> _Work:
        trainer, fields = self._trainer, layout(step, self._shared.initial)
        require_no_counts(values := trainer.contribute(step, weights))
        values |= {"sites": np.ones(1)}
        given = {name: field for name, field in fields.items() if name in values}
        classes = len(trainer.plan.data.classes)
        release = Release(
            self._site,
            step,
            trainer.measured,
            trainer.cohort,
            classes,
            self._minimum,
            self._ledger,
            trainer.seen if trainer.is_warm_start else None,
        )
        if phase_of(step).last:
            model = self._shared.initial.trained(weights, step.facts)
            if not step.external:
                digests = model.digest(), self._shared.digest
                # A run that is ended within its folds delivers a fold's model, with `folds` 0.
                folded = bool(step.folds or step.facts.get("from_fold"))
                record_delivered_model(self._site, *digests, trainer.cohort, trainer.seen, folded)
            self.delivered = self._shared.keep_model(self._site, model, step.run)
        elif isinstance(phase_of(step), Test):
            self._tested = step
        return _Work(name, _encoded(values, given, step), describe(values, given), release)

    def _release(self, work: _Work, disclosure: Disclosure) -> Released:
        step = work.release.step
        fields = layout(step, self._shared.initial)
        rest = {name: field for name, field in fields.items() if name not in work.vectors}
        sums, told = work.release.sums(disclosure)
        values = {name: sums.get(name, np.zeros(field.shape)) for name, field in rest.items()}
        vectors = work.vectors | _encoded(values, rest, step)
        told |= decode({name: vectors[name] for name in ("sizes", "doubt") if name in vectors})
        self._trainer.sending(step)
        return Released(vectors, work.description | describe(values, rest), told)


def _encoded(values: Vectors, fields: Layout, step: Step) -> Vectors:
    try:
        return encode(values, fields, step.sites)
    except Rejected as fault:
        raise NeurofedError(
            f"Training diverged, so nothing was sent: {fault.message} "
            "Ask the admin to lower the plan's learning rates."
        ) from None
