"""The aggregator's side of a step's sum: who is listed, and what a drop-out costs.

Until a site has unmasked, a drop-out costs only another attempt with fresh masks. After that the
sum can be had only from the same sites, so it is lost unless they come back in time.
"""

import logging
import secrets
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Protocol

from pydantic import ValidationError

from ..errors import NeurofedError
from ..pki.holders import Holder
from ..protocol.disclosure import disclosure_of
from ..protocol.fixed_point import Rejected, largest_size
from ..protocol.messages import Offer, Step
from ..protocol.phases import phase_of
from ..protocol.secure_aggregation import check_signatures, thinly_held, unmasking_layout
from ..settings.plan import FEWEST_MASKED
from .running_sum import RunningSum
from .steps import OpenStep

LARGEST_OFFER = 2**16
_ADD_OR_FINISH = "Add a site and restart, or end the run with `neurofed finish`."

logger = logging.getLogger(__name__)

Take = Callable[[str, Path], None]


class Collecting(Protocol):
    """How uploads reach the aggregator."""

    quorum: int

    def gather(
        self,
        step: Step,
        model: bytes | memoryview,
        take: Take,
        largest: int,
        needed: Callable[[bool], Collection[str]] = ...,
    ) -> None:
        """Take uploads until nobody is waited for. `needed` is told if the admin is in a hurry."""

    def gather_all(self, step: Step, sites: Collection[str], take: Take, largest: int) -> bool:
        """False as soon as one of them has dropped out."""


def collect_sum(collector: Collecting, work: OpenStep) -> RunningSum:
    """The finished sum of a step, or one that is marked as lost."""
    step = work.step
    if step.stage == "plain":
        summed = work.empty_sum()

        def needed(_: bool) -> Collection[str]:
            return (
                summed.missing
                if _must_train(step) and not (summed.has_training or step.bystanders)
                else ()
            )

        collector.gather(step, work.weights, summed.add, largest_size(summed.layout), needed)
        if _must_train(step) and not (summed.has_training or step.bystanders):
            raise NeurofedError(f"No listed site has training data. {_ADD_OR_FINISH}")
        return summed
    while True:
        step = step.but(attempt=secrets.token_hex(8))
        offers = _Offers(step, work, collector.quorum)
        collector.gather(step, work.weights, offers.take, LARGEST_OFFER, offers.needed)
        listed, summed = [offers.by_site[site] for site in offers.roster()], work.empty_sum()
        if not listed:
            logger.warning("A site dropped out, so the sum of %s is lost.", step.name)
            summed.lost, summed.missing = True, summed.missing.difference(offers.by_site)
            return summed
        thin = thinly_held(listed)
        if phase_of(step).first:
            summed.idle, summed.without_data = thin, [o.site for o in listed if not o.holds]
            if not _can_train(listed):
                raise NeurofedError(
                    f"Masking needs {FEWEST_MASKED} sites that have training data. Add sites, or "
                    "set `masking: false` in the plan."
                )
        elif _must_train(step) and not _can_train(listed):
            # With bystanders, the round is tried again with every site.
            if not step.bystanders:
                raise NeurofedError(
                    f"Masking needs {FEWEST_MASKED} sites that have training data. {_ADD_OR_FINISH}"
                )
            summed.missing.difference_update(offers.by_site)
            return summed
        elif thin:
            logger.warning("Too few sites have data for %r in %s.", thin, step.name)
            step = step.but(idle=sorted({*step.idle, *thin}))
            continue
        sites, masked = [offer.site for offer in listed], step.but(stage="masked", offers=listed)
        seeds = largest_size(unmasking_layout(len(work.classes)))
        if collector.gather_all(
            masked, sites, summed.add_masked, largest_size(summed.layout)
        ) and collector.gather_all(step.but(stage="unmask"), sites, summed.unmask, seeds):
            rule = disclosure_of(listed)
            summed.blurred, summed.idle = rule.changed, summed.idle or step.idle
            return _checked(summed, step)
        logger.warning("A site dropped out of %s. Trying again with new masks.", step.name)
        del summed


def _must_train(step: Step) -> bool:
    return phase_of(step).draws_on_training and not phase_of(step).first


def _can_train(offers: Sequence[Offer]) -> bool:
    thin = thinly_held(offers)
    return any(set(offer.holds).difference(thin) for offer in offers)


class _Offers:
    """Those of one attempt."""

    def __init__(self, step: Step, work: OpenStep, quorum: int) -> None:
        self._step, self._quorum = step, quorum
        self._sites, self._required = set(work.sites), sorted(work.required)
        self.by_site: dict[str, Offer] = {}

    def take(self, site: str, upload: Path) -> None:
        try:
            offer = Offer.model_validate_json(upload.read_bytes())
            check_signatures([offer], self._step, Holder(site))
        except ValidationError:
            raise Rejected("It is not an offer of a masking key.") from None
        except NeurofedError as fault:
            raise Rejected(fault.message) from None
        if offer.site != site:
            raise Rejected("Its offer is for another site.")
        self.by_site[site] = offer

    def needed(self, hurry: bool) -> set[str]:
        step, offers = self._step, self.by_site
        if roster := self.roster():
            stuck = phase_of(step).draws_on_training and not _can_train(
                [offers[site] for site in roster]
            )
            return self._sites.difference(offers) if stuck and not step.bystanders else set()
        bound = {site for offer in offers.values() for site in offer.bound} & self._sites
        return bound.difference(offers) if phase_of(step).awaited and not hurry else set()

    def roster(self) -> list[str]:
        """Sites that are all here, and that will all unmask with each other."""
        offers = self.by_site
        choices = [offer.bound for offer in offers.values() if offer.bound]
        free = sorted(site for site, offer in offers.items() if not offer.bound)
        if len(free) >= self._quorum:
            choices.append(free)
        for sites in [self._required] if self._required else choices:
            if all(site in offers and offers[site].bound in ([], sites) for site in sites):
                return sites
        return []


def _checked(summed: RunningSum, step: Step) -> RunningSum:
    try:
        summed.check_sum()
    except Rejected as fault:
        raise NeurofedError(
            f"The sum of {step.name} is faulty, and was not used. {fault.message} Masks hide "
            "which site is the cause: have each one run `neurofed doctor`."
        ) from None
    return summed
