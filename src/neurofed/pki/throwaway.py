"""Certificates for one simulated run, from an authority whose key is never stored."""

from collections.abc import Sequence
from pathlib import Path

from .certificates import issue, self_signed, write_certificates
from .holders import CHAIN, Holder
from .keys import new_key, write_key

DAYS = 30


def issue_certificates(folder: Path, host: str, sites: Sequence[str]) -> None:
    """Fill `folder` with the files that fx looks for under cert/."""
    signer = new_key()
    authority = self_signed("neurofed simulation", signer, DAYS)
    write_certificates(folder / CHAIN, [authority])
    for holder in (Holder(host, True, folder), *(Holder(site, False, folder) for site in sites)):
        key = new_key()
        write_key(holder.key, key)
        certificate = issue(holder, key.public_key(), authority, signer, DAYS)
        write_certificates(holder.certificate, [certificate])
