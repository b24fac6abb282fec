"""A site's side of a masked sum.

Pairwise masks cancel only in the sum of all who were listed, and their secrets never leave. The
self-mask keeps even that sum hidden until every one of them has given up its seed. A site does
that for one list of sites a step, so no two sums can differ by one site.
"""

import hashlib
import json
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from safetensors.numpy import save

from ..errors import NeurofedError
from ..files import check_format
from ..models.stored import StoredModel
from ..pki.holders import Holder
from ..privacy.masks import SEED_BYTES, Mask, pair_seed
from ..protocol.disclosure import Disclosure, disclosure_of
from ..protocol.fixed_point import Packed, Vectors, blocks, describe, encode, room_for
from ..protocol.messages import FORGOTTEN, Offer, Standing, Step
from ..protocol.phases import layout, phase_of
from ..protocol.secure_aggregation import (
    check_signatures,
    neighbours,
    signed,
    thinly_held,
    unmasking_layout,
)
from ..runs.audit import AUDIT_FORMAT, AuditLog
from ..settings.plan import FEWEST_MASKED

_MASKED_AT_ONCE = 2**16

# What is sent, and its description for the audit log.
Message = tuple[Packed, dict[str, object]]


class Released(NamedTuple):
    """A contribution as it may leave, given the sites that it is added to."""

    vectors: Vectors
    description: dict[str, object]
    # What is said of this site alone, in the open.
    told: Vectors


@dataclass
class _Attempt:
    terms: str
    offer: Offer
    key: X25519PrivateKey
    release: Callable[[Disclosure], Released]
    seed: bytes = field(default_factory=lambda: secrets.token_bytes(SEED_BYTES))
    # Those that we masked with, and what.
    offers: Sequence[Offer] = ()
    released: Released | None = None


class Masker:
    """A site's side of secure aggregation."""

    def __init__(self, site: Holder, model: StoredModel, record: Path) -> None:
        self._site, self._model = site, model
        self._classes = len(model.metadata.classes)
        self._record, self._bound = AuditLog(record), {}
        for line in record.read_text().splitlines():
            # Nothing was sent after a line that is cut short.
            with suppress(ValueError):
                entry = json.loads(line)
                check_format(record, entry["format"], AUDIT_FORMAT)
                self._bound[entry["occasion"]] = entry["sites"]
        self._attempt: _Attempt | None = None

    def offer(
        self,
        step: Step,
        holds: Sequence[str],
        standing: Standing,
        release: Callable[[Disclosure], Released],
    ) -> Message:
        if self._attempt is None or self._attempt.terms != step.terms:
            key = X25519PrivateKey.generate()
            offer = Offer(
                site=self._site.name,
                key=key.public_key().public_bytes_raw().hex(),
                holds=list(holds),
                bound=self._bound.get(step.occasion, []),
                standing=standing,
            )
            self._attempt = _Attempt(step.terms, signed(offer, step, self._site), key, release)
        offer = self._attempt.offer
        facts = offer.model_dump(exclude={"certificate", "signature"})
        return offer.model_dump_json().encode(), {"offer": facts}

    def forget(self) -> None:
        """Drop the last attempt's keys and its contribution."""
        self._attempt = None

    def go_on(self, step: Step) -> Message:
        """Answer the `masked` and `unmask` stages. Our keys are only for the terms we signed."""
        attempt = self._attempt
        if attempt is None or attempt.terms != step.terms:
            return FORGOTTEN, {}
        return self._mask(step, attempt) if step.stage == "masked" else self._unmask(step, attempt)

    def _mask(self, step: Step, attempt: _Attempt) -> Message:
        self._check(step, attempt)
        attempt.offers, this_site = step.offers, self._site.name
        released = attempt.released or attempt.release(disclosure_of(step.offers))
        attempt.released = released
        listed = "\n".join(offer.signature for offer in step.offers)
        context = hashlib.sha256(f"{attempt.terms}\n{listed}".encode()).digest()
        file, masked = room_for(released.vectors)
        masks = [(Mask(attempt.seed), set(masked))]
        fewer = set(layout(step.but(phase=phase_of(step).for_bystanders), self._model))
        for offer in self._partners(step):
            seed = pair_seed(attempt.key, bytes.fromhex(offer.key), context)
            common = fewer if offer.site in step.bystanders else set(masked)
            masks.append((Mask(seed, subtract=offer.site < this_site), common))
        for name in sorted(masked):
            # A block stays in the processor's cache while all of its masks are added.
            for block in blocks(len(masked[name]), size=_MASKED_AT_ONCE):
                masked[name][block] = released.vectors[name][block]
                for mask in (mask for mask, names in masks if name in names):
                    mask.apply(masked[name][block])
        sites = [offer.site for offer in step.offers]
        return file, {"masked_with": sites, "under_the_masks": released.description}

    def _partners(self, step: Step) -> list[Offer]:
        """Those who train have a ring of their own, as only they mask the update."""
        name, sites = self._site.name, {offer.site for offer in step.offers}
        near = neighbours(name, sites)
        if name not in step.bystanders:
            near |= neighbours(name, sites.difference(step.bystanders))
        return [offer for offer in step.offers if offer.site in near]

    def _check(self, step: Step, attempt: _Attempt) -> None:
        sites = [offer.site for offer in step.offers]
        resting = () if self._site.name in step.bystanders else step.bystanders
        faults = {
            "it leaves out or alters our key": attempt.offer not in step.offers,
            "it lists a site twice": len(set(sites)) < len(sites),
            "it is a second list for the same keys": attempt.offers not in ((), step.offers),
            f"it has fewer than {FEWEST_MASKED} sites": len({*sites}.difference(resting))
            < FEWEST_MASKED,
            f"fewer than {FEWEST_MASKED} of its sites have training data": not phase_of(step).first
            and not set(attempt.offer.holds).isdisjoint(thinly_held(step.offers)),
        }
        for fault, found in faults.items():
            if found:
                raise NeurofedError(f"We refused the aggregator's list for {step.name}: {fault}.")
        check_signatures(self._partners(step), step, self._site)

    def _unmask(self, step: Step, attempt: _Attempt) -> Message:
        sites = sorted(offer.site for offer in attempt.offers)
        if not attempt.released or self._bound.get(step.occasion, sites) != sites:
            raise NeurofedError(
                f"We refused to unmask {step.name} with a second set of sites: the two sums would "
                "give away the difference. Tell the admin."
            )
        if step.occasion not in self._bound:
            self._record.write("unmasked", durable=True, occasion=step.occasion, sites=sites)
            self._bound[step.occasion] = sites
        fields = unmasking_layout(self._classes)
        values = {name: np.zeros(each.shape) for name, each in fields.items()}
        values |= attempt.released.told
        values["seed"] = np.frombuffer(attempt.seed, np.uint8)
        return save(encode(values, fields, 1)), describe(values, fields)
