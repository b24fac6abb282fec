"""Tying each request to a key, so that a key can be revoked.

OpenFL shows us only the name in a site's certificate. So a site signs our challenge with its key,
and gets a token, which its requests then carry.
"""

import hmac
import secrets
from base64 import b64decode

from cryptography import x509

from ..errors import NeurofedError
from ..pki.certificates import read_certificates
from ..pki.holders import Holder
from ..pki.keys import fingerprint, is_signed_by
from ..pki.roster import Roster
from ..pki.trust import date_fault, verify
from ..protocol.key_proof import proof_text
from ..protocol.messages import Request
from ..runs.audit import AuditLog


class Admission:
    """Decides which sites may take part, by their certificates and keys."""

    def __init__(self, audit: AuditLog) -> None:
        self.challenge = secrets.token_hex(16)
        self._secret = secrets.token_bytes(32)
        self._admitted: dict[str, tuple[str, str, x509.Certificate]] = {}
        self._audit, self._roster = audit, Roster()

    def admit(self, site: str, request: Request) -> str:
        """The site's token, if it holds the key of a good certificate."""
        try:
            presented = x509.load_pem_x509_certificates(request.certificate.encode())
            signature, certificate = b64decode(request.signature), presented[0]
        except ValueError:
            raise NeurofedError(f"The certificate of {site} cannot be read.") from None
        holder = Holder(site)
        verify(holder, presented, read_certificates(holder.chain))
        if not is_signed_by(certificate.public_key(), proof_text(site, self.challenge), signature):
            raise NeurofedError(f"{site} does not hold the key of its certificate.")
        key = fingerprint(certificate)
        self._require_in_force(site, key, certificate)
        self._roster.record(certificate)
        token = hmac.new(self._secret, f"{site}\n{key}".encode(), "sha256").hexdigest()
        self._admitted[token] = site, key, certificate
        self._audit.write("admitted", site=site, key=key, serial=f"{certificate.serial_number:x}")
        return token

    def knows(self, site: str, token: str) -> bool:
        """False if the site must answer the challenge first."""
        admitted = self._admitted.get(token)
        if admitted is None or admitted[0] != site:
            return False
        self._require_in_force(*admitted)
        return True

    def _require_in_force(self, site: str, key: str, certificate: x509.Certificate) -> None:
        if self._roster.is_revoked(key):
            raise NeurofedError(
                f"The key of {site} is revoked. To take part again, send the admin a new request."
            )
        if fault := date_fault(certificate):
            raise NeurofedError(f"The certificate of {site} {fault}. Ask the admin to renew it.")
