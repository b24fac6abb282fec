"""Signing and checking offers, and what every party concludes from a list of them."""

from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from cryptography import x509

from ..datasets.cases import SPLITS
from ..errors import NeurofedError
from ..pki.certificates import as_pem, read_certificates
from ..pki.holders import Holder
from ..pki.keys import is_signed_by, read_key, sign
from ..pki.trust import date_fault, verify
from ..privacy.masks import SEED_BYTES
from ..settings.plan import FEWEST_MASKED, MOST_SITES
from .fixed_point import Field, Layout
from .messages import Offer, Step, prefixed
from .phases import count_fields

# With up to one site more than this, every pair shares a mask.
NEIGHBOURS = 16


def _signed_text(offer: Offer, terms: str) -> bytes:
    said = offer.model_dump_json(exclude={"certificate", "signature"})
    return f"neurofed masking offer\n{terms}\n{said}".encode()


def signed(offer: Offer, step: Step, site: Holder) -> Offer:
    signature = sign(read_key(site.key), _signed_text(offer, step.terms))
    pem = as_pem(read_certificates(site.certificate))
    proof = {"certificate": pem.decode(), "signature": b64encode(signature).decode()}
    return offer.model_copy(update=proof)


@lru_cache(maxsize=2 * MOST_SITES)
def _certificate(site: str, pem: str, trusted: bytes) -> x509.Certificate:
    presented = x509.load_pem_x509_certificates(pem.encode())
    verify(Holder(site), presented, x509.load_pem_x509_certificates(trusted))
    return presented[0]


def check_signatures(offers: Sequence[Offer], step: Step, checker: Holder) -> None:
    trusted, terms = checker.chain.read_bytes(), step.terms
    for offer in offers:
        try:
            certificate = _certificate(offer.site, offer.certificate, trusted)
            text, signature = _signed_text(offer, terms), b64decode(offer.signature)
        except ValueError:
            raise NeurofedError(f"The certificate of {offer.site} cannot be read.") from None
        if fault := date_fault(certificate):
            raise NeurofedError(f"The certificate of {offer.site} {fault}.")
        if not is_signed_by(certificate.public_key(), text, signature):
            raise NeurofedError(f"The masking key of {offer.site} does not bear its signature.")


def neighbours(site: str, sites: Iterable[str]) -> set[str]:
    """Those that a site shares masks with: the nearest on a ring, as in Bell et al. 2020.

    The ring is connected, so nothing but the whole sum can be had without them.
    """
    ring = sorted(sites)
    place, reach = ring.index(site), NEIGHBOURS // 2
    return {ring[(place + away) % len(ring)] for away in range(-reach, reach + 1)} - {site}


def thinly_held(offers: Sequence[Offer]) -> list[str]:
    """The parts whose sum would hide nobody, because the other sites add only zeros to it."""
    holders = Counter(part for offer in offers for part in set(offer.holds))
    return sorted(part for part, sites in holders.items() if sites < FEWEST_MASKED)


def unmasking_layout(classes: int) -> Layout:
    """What a site sends in the open: its self-mask's seed, and what it lets be shown of itself."""
    told = {"seed": Field((SEED_BYTES,)), "sizes": Field((len(SPLITS),))}
    told |= dict.fromkeys(("shown", "doubt"), Field((1,)))
    return told | prefixed("scored.", count_fields(classes))
