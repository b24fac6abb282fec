"""The admin's certificate authority: creating it, signing requests, renewing and revoking."""

from pathlib import Path
from typing import Any
from uuid import uuid4

from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from ..errors import NeurofedError
from .certificates import (
    common_name,
    extension,
    issue,
    now,
    read_certificates,
    read_pem,
    self_signed,
    write_certificates,
)
from .holders import CERT, CHAIN, Holder
from .keys import (
    as_fingerprint,
    fingerprint,
    is_strong,
    is_weakly_encrypted,
    new_key,
    read_key,
    write_key,
)
from .roster import Roster

SHORTEST_PASSPHRASE = 12
KEY = CERT / "authority/authority.key"
CERTIFICATE = CERT / "authority/authority.crt"


def require_no_authority() -> None:
    if found := next((path for path in (KEY, CERT / CHAIN) if path.exists()), None):
        raise NeurofedError(
            f"{found} exists, and an authority is never replaced: every certificate depends on it. "
            f"To start again, move {CERT}/ away."
        )


def create_authority(passphrase: str, days: int) -> x509.Certificate:
    require_no_authority()
    if len(passphrase) < SHORTEST_PASSPHRASE:
        raise NeurofedError(f"The passphrase needs at least {SHORTEST_PASSPHRASE} characters.")
    key = new_key()
    certificate = self_signed(f"neurofed authority {uuid4().hex[:8]}", key, days)
    KEY.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_certificates(CERTIFICATE, [certificate])
    write_key(KEY, key, passphrase)
    write_certificates(CERT / CHAIN, [certificate])
    return certificate


def require_authority() -> None:
    if not KEY.exists():
        raise NeurofedError(
            f"There is no {KEY}. Run `neurofed certs create-ca`, or if another authority signs for "
            "this federation, give it the request."
        )


def confirmed_key(request: Path, confirmed: str) -> Any:
    """A request's public key, if it is the one whose fingerprint was confirmed."""
    try:
        parsed = x509.load_pem_x509_csr(read_pem(request))
    except ValueError:
        raise NeurofedError(f"{request} is not a request from `neurofed certs request`.") from None
    if not (parsed.is_signature_valid and is_strong(parsed.public_key())):
        raise NeurofedError(f"{request} is damaged, or its key is weak. Ask for a new request.")
    # The right one is not shown: it could then be pasted in without asking anyone.
    if as_fingerprint(confirmed) != fingerprint(parsed):
        raise NeurofedError(
            f"That is not the fingerprint of {request}. Have its maker read it out again. If it "
            "still differs, the file is not theirs."
        )
    return parsed.public_key()


def is_for_aggregator(certificate: x509.Certificate) -> bool:
    """Stock fx states no use, and an institution's authority may allow both."""
    uses = extension(certificate, x509.ExtendedKeyUsage)
    if uses is None:
        return (CERT / f"server/agg_{common_name(certificate)}.crt").exists()
    return ExtendedKeyUsageOID.CLIENT_AUTH not in uses


def sign_key(holder: Holder, public_key: Any, passphrase: str, days: int) -> list[x509.Certificate]:
    """The new certificate, and the authority's after it."""
    [authority], roster = read_certificates(CERTIFICATE), Roster()
    if (left := (authority.not_valid_after_utc - now()).days) < 1:
        raise NeurofedError(f"The authority has run out. Move {CERT}/ away, and create a new one.")
    key = read_key(KEY, passphrase)
    if is_weakly_encrypted(KEY):
        write_key(KEY, key, passphrase)
    certificate = issue(holder.checked(), public_key, authority, key, min(days, left))
    digest = fingerprint(certificate)
    if roster.is_revoked(digest):
        raise NeurofedError(
            "That key is revoked. Run `neurofed certs request` there for a new one."
        )
    for known in (each for each in roster.certificates() if fingerprint(each) == digest):
        if common_name(known) != common_name(certificate):
            raise NeurofedError(f"That key belongs to {common_name(known)}. Each needs its own.")
    roster.record(certificate)
    return [certificate, authority]


def keys_in_use(name: str) -> list[x509.Certificate]:
    """The certificates of the unrevoked keys with this name or fingerprint, the newest last."""
    roster = Roster()
    found = [
        each
        for each in roster.certificates()
        if (name == common_name(each) or as_fingerprint(name) == fingerprint(each))
        and not roster.is_revoked(fingerprint(each))
    ]
    if not found:
        raise NeurofedError(
            f"No key of {name} is in use: see `neurofed certs list`. To revoke a key that this "
            "machine has never seen, give its certificate file."
        )
    return sorted(found, key=lambda each: each.not_valid_before_utc)
