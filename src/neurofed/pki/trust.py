"""Whether a certificate will do for its holder, and if not, why.

`cryptography`'s verifier decides, without the web's demands on extensions, which stock fx does not
meet. The checks before it are there to name the usual causes.
"""

from collections.abc import Sequence
from contextlib import suppress

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.x509.verification import (
    Criticality,
    ExtensionPolicy,
    PolicyBuilder,
    Store,
    VerificationError,
)

from ..errors import NeurofedError
from .certificates import common_name, extension, is_authority, now, read_certificates
from .holders import Holder
from .keys import fingerprint, read_key

LONGEST_PATH = 8

Certificates = Sequence[x509.Certificate]


def has_issued(issuer: x509.Certificate, certificate: x509.Certificate) -> bool:
    with suppress(ValueError, TypeError, InvalidSignature):
        certificate.verify_directly_issued_by(issuer)
        return is_authority(issuer)
    return False


def path_to_root(presented: Certificates, trusted: Certificates) -> list[x509.Certificate] | None:
    """From the first certificate presented, through any others, to a trusted root."""
    path = [presented[0]]
    # Of an authority's renewed certificates, the latest is tried first.
    issuers = sorted(trusted, key=lambda each: each.not_valid_after_utc, reverse=True)
    issuers += presented[1:LONGEST_PATH]
    while len(path) <= LONGEST_PATH:
        issuer = next((each for each in issuers if has_issued(each, path[-1])), None)
        if issuer is None:
            return None
        path.append(issuer)
        if issuer in trusted and has_issued(issuer, issuer):
            return path
    return None


def date_fault(certificate: x509.Certificate) -> str | None:
    if now() > (end := certificate.not_valid_after_utc):
        return f"expired on {end:%Y-%m-%d}"
    if now() < (start := certificate.not_valid_before_utc):
        return f"is not valid until {start:%Y-%m-%d %H:%M} UTC, by this machine's clock"
    return None


def verify(holder: Holder, presented: Certificates, trusted: Certificates) -> None:
    certificate, ours = presented[0], f"The certificate of {holder}"
    if not (path := path_to_root(presented, trusted)):
        raise NeurofedError(
            f"{ours} is from a foreign authority: none in {holder.chain} signed it. Have the admin "
            "sign a new request."
        )
    if fault := date_fault(certificate):
        raise NeurofedError(f"{ours} {fault}. The admin renews it with `neurofed certs renew`.")
    for issuer in path[1:]:
        if fault := date_fault(issuer):
            raise NeurofedError(f"The authority of {holder} {fault}. The admin must replace it.")
    _require_valid_chain(ours, presented, trusted)
    names = [common_name(certificate)]
    named = names == [holder.name]
    if holder.is_aggregator and (addresses := extension(certificate, x509.SubjectAlternativeName)):
        names = [str(each.value) for each in addresses]
        wildcard = "*." + holder.name.lower().partition(".")[2]
        named = not {str(holder.address.value), wildcard}.isdisjoint(map(str.lower, names))
    if not named:
        raise NeurofedError(
            f"{ours} has the wrong name: it is for {', '.join(names)}. Use that name, or have the "
            "admin sign a new request."
        )
    uses = extension(certificate, x509.ExtendedKeyUsage)
    if uses and holder.use not in uses:
        role = "a server" if holder.is_aggregator else "a client"
        raise NeurofedError(f"{ours} is not for use by {role}. Have a new request signed.")


def _require_valid_chain(ours: str, presented: Certificates, trusted: Certificates) -> None:
    def may_sign(policy: object, issuer: object, usage: x509.KeyUsage | None) -> None:
        if usage and not usage.key_cert_sign:
            raise ValueError("an issuer's key is not for signing certificates")

    issuers = (
        ExtensionPolicy.permit_all()
        .require_present(x509.BasicConstraints, Criticality.AGNOSTIC, None)
        .may_be_present(x509.KeyUsage, Criticality.AGNOSTIC, may_sign)
    )
    roots = [each for each in trusted if has_issued(each, each)]
    builder = PolicyBuilder().store(Store(roots)).time(now()).max_chain_depth(LONGEST_PATH)
    builder = builder.extension_policies(ca_policy=issuers, ee_policy=ExtensionPolicy.permit_all())
    try:
        builder.build_client_verifier().verify(presented[0], [*trusted, *presented[1:LONGEST_PATH]])
    except (VerificationError, ValueError) as error:
        raise NeurofedError(
            f"{ours} has a chain that is not valid ({error}). Have the admin sign a new request."
        ) from None


def verify_installed(holder: Holder) -> x509.Certificate:
    """The holder's own certificate, if its files are in order."""
    if missing := [
        str(f) for f in (holder.chain, holder.certificate, holder.key) if not f.exists()
    ]:
        raise NeurofedError(
            f"There is no {' or '.join(missing)}. Check the name, or get a certificate for "
            f"{holder} with `neurofed certs request` and `neurofed certs install`."
        )
    presented = read_certificates(holder.certificate)
    if fingerprint(read_key(holder.key)) != fingerprint(presented[0]):
        raise NeurofedError(
            f"{holder.certificate} is not for the key in {holder.key}. Run "
            "`neurofed certs install` again."
        )
    verify(holder, presented, read_certificates(holder.chain))
    return presented[0]
