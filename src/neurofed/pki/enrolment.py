"""What a site or the aggregator does to get a certificate. Its key never leaves the machine."""

from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from ..errors import NeurofedError
from ..files import replacing
from .certificates import (
    holder_extensions,
    is_authority,
    read_certificates,
    subject,
    write_certificates,
)
from .holders import CERT, CHAIN, Holder
from .keys import as_fingerprint, fingerprint, new_key, read_key, write_key
from .trust import has_issued, verify


def write_request(holder: Holder, path: Path) -> str:
    """Return the key's fingerprint. Asking twice gives the same key until one is installed."""
    if not holder.checked().pending_key.exists():
        write_key(holder.pending_key, new_key())
    key = read_key(holder.pending_key)
    # Our authority ignores the name and extensions. An institution's own may copy them.
    builder = x509.CertificateSigningRequestBuilder(subject(holder.name))
    for value, critical in holder_extensions(holder):
        builder = builder.add_extension(value, critical)
    with replacing(path) as scratch:
        scratch.write_bytes(
            builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
        )
    return fingerprint(key)


def roots_of(certificates: list[x509.Certificate]) -> list[x509.Certificate]:
    return [each for each in certificates if has_issued(each, each)]


def trust_authority(path: Path, confirmed: str) -> None:
    """Start to trust the root in a file, and the intermediates that come with it."""
    authorities = list(filter(is_authority, read_certificates(path)))
    if [fingerprint(root) for root in roots_of(authorities)] != [as_fingerprint(confirmed)]:
        raise NeurofedError(
            f"{path} should hold one root certificate, with that fingerprint, and does not. Have "
            "the admin read it out again."
        )
    if (CERT / CHAIN).exists() and read_certificates(CERT / CHAIN) != authorities:
        raise NeurofedError(
            f"{CERT / CHAIN} holds another authority. To change, move it away first."
        )
    write_certificates(CERT / CHAIN, authorities)


def install(path: Path) -> Holder:
    """Put a signed certificate where fx looks, beside the key that it is for."""
    if not (CERT / CHAIN).exists():
        raise NeurofedError(f"There is no {CERT / CHAIN}. Run `neurofed certs trust` first.")
    given = sorted(read_certificates(path), key=is_authority)
    for prefix, is_aggregator in (("client/col_", False), ("server/agg_", True)):
        for file in (f for kind in ("pending", "key") for f in CERT.glob(f"{prefix}*.{kind}")):
            if fingerprint(read_key(file)) == fingerprint(given[0]):
                holder = Holder(file.stem.partition("_")[2], is_aggregator)
                verify(holder, given, read_certificates(holder.chain))
                roots = roots_of(given)
                write_certificates(
                    holder.certificate, [each for each in given if each not in roots]
                )
                file.replace(holder.key)
                return holder
    raise NeurofedError(f"{path} is not for any key here. Install it where its request was made.")
