"""Reading, writing and issuing certificates."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.x509.oid import NameOID

from ..errors import NeurofedError
from ..files import replacing
from .holders import LONGEST_COMMON_NAME, Holder
from .keys import PrivateKey

MOST_BYTES = 2**20
_CLOCK_SKEW = timedelta(hours=1)
_KEY_USES = (
    *("digital_signature", "content_commitment", "key_encipherment", "data_encipherment"),
    *("key_agreement", "key_cert_sign", "crl_sign", "encipher_only", "decipher_only"),
)


def now() -> datetime:
    return datetime.now(UTC)


def read_pem(path: Path) -> bytes:
    if path.stat().st_size > MOST_BYTES:
        raise NeurofedError(f"{path} is too large to be a certificate or a request.")
    return path.read_bytes()


def read_certificates(path: Path) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(read_pem(path))
    except ValueError:
        raise NeurofedError(
            f"{path} holds no certificate in PEM form. For a DER file, run: openssl x509 -inform "
            "der -in FILE -out FILE.crt"
        ) from None


def as_pem(certificates: Sequence[x509.Certificate]) -> bytes:
    return b"".join(each.public_bytes(serialization.Encoding.PEM) for each in certificates)


def write_certificates(path: Path, certificates: Sequence[x509.Certificate]) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(as_pem(certificates))


def common_name(certificate: x509.Certificate) -> str:
    names = certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
    return str(names[0].value) if names else ""


def extension[E: x509.ExtensionType](certificate: x509.Certificate, kind: type[E]) -> E | None:
    return next((e.value for e in certificate.extensions if isinstance(e.value, kind)), None)


def is_authority(certificate: x509.Certificate) -> bool:
    constraints = extension(certificate, x509.BasicConstraints)
    return bool(constraints and constraints.ca)


def subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name[:LONGEST_COMMON_NAME])])


def holder_extensions(holder: Holder) -> list[tuple[x509.ExtensionType, bool]]:
    """A site may only be a client. Only the aggregator is a server, and has an address."""
    extensions: list[tuple[x509.ExtensionType, bool]] = [
        (x509.BasicConstraints(False, None), True),
        (_key_usage("digital_signature"), True),
        (x509.ExtendedKeyUsage([holder.use]), False),
    ]
    if holder.is_aggregator:
        extensions.append((x509.SubjectAlternativeName([holder.address]), False))
    return extensions


def self_signed(name: str, key: PrivateKey, days: float) -> x509.Certificate:
    extensions = [(x509.BasicConstraints(True, 0), True), (_key_usage("key_cert_sign"), True)]
    return _build(subject(name), key.public_key(), subject(name), key, days, extensions)


def issue(
    holder: Holder, public_key: Any, authority: x509.Certificate, key: PrivateKey, days: float
) -> x509.Certificate:
    """Everything but the public key is the signer's choice."""
    extensions = holder_extensions(holder)
    return _build(subject(holder.name), public_key, authority.subject, key, days, extensions)


def _key_usage(only: str) -> x509.KeyUsage:
    return x509.KeyUsage(**{use: use == only for use in _KEY_USES})


def _build(
    name: x509.Name,
    public_key: Any,
    issuer: x509.Name,
    key: PrivateKey,
    days: float,
    extensions: Sequence[tuple[x509.ExtensionType, bool]],
) -> x509.Certificate:
    end = now() + timedelta(days=days)
    builder = x509.CertificateBuilder(
        issuer, name, public_key, x509.random_serial_number(), min(now(), end) - _CLOCK_SKEW, end
    )
    identifiers = (
        (x509.SubjectKeyIdentifier.from_public_key(public_key), False),
        (x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key()), False),
    )
    for value, critical in (*extensions, *identifiers):
        builder = builder.add_extension(value, critical)
    return builder.sign(key, hashes.SHA256())
