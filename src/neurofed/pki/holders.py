"""Who can hold a certificate, and where fx looks for their files."""

import ipaddress
import re
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from ..errors import NeurofedError

CERT = Path("cert")
CHAIN = "cert_chain.crt"
LONGEST_COMMON_NAME = 64


@dataclass(frozen=True)
class Holder:
    """A site by its name, or the aggregator by its address."""

    name: str
    is_aggregator: bool = False
    folder: Path = CERT

    def __str__(self) -> str:
        return f"the aggregator {self.name}" if self.is_aggregator else f"the site {self.name}"

    @property
    def stem(self) -> str:
        return f"agg_{self.name.lower()}" if self.is_aggregator else f"col_{self.name}"

    def _file(self, suffix: str) -> Path:
        return self.folder / ("server" if self.is_aggregator else "client") / (self.stem + suffix)

    @property
    def certificate(self) -> Path:
        return self._file(".crt")

    @property
    def key(self) -> Path:
        return self._file(".key")

    @property
    def pending_key(self) -> Path:
        """A new key waits here for its certificate, so that the one in use goes on working."""
        return self._file(".pending")

    @property
    def chain(self) -> Path:
        return self.folder / CHAIN

    @property
    def use(self) -> x509.ObjectIdentifier:
        uses = ExtendedKeyUsageOID
        return uses.SERVER_AUTH if self.is_aggregator else uses.CLIENT_AUTH

    @property
    def address(self) -> x509.GeneralName:
        try:
            return x509.IPAddress(ipaddress.ip_address(self.name.strip("[]")))
        except ValueError:
            return x509.DNSName(self.name.lower())

    def checked(self) -> "Holder":
        """Itself, if its name is safe in a path, a certificate and plan/data.yaml."""
        if self.is_aggregator:
            if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,200}|\[[0-9a-fA-F:]+\]", self.name):
                raise NeurofedError(
                    f"{self.name} is not a DNS name, an IPv4 address or an IPv6 one in brackets."
                )
        elif not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", self.name):
            raise NeurofedError(
                f"{self.name} cannot name a site. Use up to {LONGEST_COMMON_NAME} of a-z, A-Z, "
                "0-9, dots, hyphens and underscores, starting with a letter or digit."
            )
        return self
