"""The admin's record of every key that was signed or seen, and of those that are revoked.

Each is a file named by its fingerprint, so a running aggregator sees a revocation at once.
"""

from pathlib import Path

from cryptography import x509

from ..files import write_json
from .certificates import common_name, now, read_certificates, write_certificates
from .holders import CERT
from .keys import fingerprint

REVOCATION_FORMAT = 1


class Roster:
    """The certificates that an authority has issued, and those that it has revoked."""

    def __init__(self, folder: Path = CERT) -> None:
        self._folder = folder

    def record(self, certificate: x509.Certificate) -> None:
        """Keep the longest-lived certificate of each key."""
        path = self._folder / f"known/{fingerprint(certificate)}.crt"
        end = certificate.not_valid_after_utc
        if not path.exists() or read_certificates(path)[0].not_valid_after_utc < end:
            write_certificates(path, [certificate])

    def certificates(self) -> list[x509.Certificate]:
        """The latest for each name and key, with those that stock fx left and our own."""
        files = (
            f for kind in ("known", "client", "server") for f in self._folder.glob(f"{kind}/*.crt")
        )
        found = sorted(
            (read_certificates(f)[0] for f in files), key=lambda c: c.not_valid_after_utc
        )
        latest = {(common_name(each), fingerprint(each)): each for each in found}
        return [latest[name] for name in sorted(latest)]

    def revoke(self, certificate: x509.Certificate) -> None:
        self.record(certificate)
        entry = {"format": REVOCATION_FORMAT, "name": common_name(certificate), "time": str(now())}
        write_json(self._revocation(fingerprint(certificate)), entry)

    def is_revoked(self, key: str) -> bool:
        return self._revocation(key).exists()

    def _revocation(self, key: str) -> Path:
        return self._folder / f"revoked/{key}.json"
