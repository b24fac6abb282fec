"""The `certs` commands."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..errors import NeurofedError
from ..outputs import replace_output
from .options import FILE

if TYPE_CHECKING:
    from ..pki.holders import Holder

PASSPHRASE = "NEUROFED_CA_PASSPHRASE"

_days_option = click.option("--days", type=click.IntRange(1, 36500), default=365)
_aggregator_option = click.option(
    "--aggregator", is_flag=True, help="For the aggregator at the plan's agg_addr, not a site."
)
_fingerprint_option = click.option(
    "--fingerprint",
    "confirmed",
    prompt="The fingerprint, as its owner read it out to you",
    help="As its owner read it out to you.  [default: ask]",
)


@click.group()
def certs() -> None:
    """Make, sign, install, renew and revoke certificates. Run these in a workspace."""


def _passphrase(new: bool = False) -> str:
    return os.environ.get(PASSPHRASE) or click.prompt(
        "The authority's passphrase", hide_input=True, confirmation_prompt=new
    )


def _holder(site: str | None, aggregator: bool) -> "Holder":
    from ..pki.holders import Holder
    from ..tasks.registry import read_plan
    from ..workspace import ACTIVE_PLAN

    if bool(site) == aggregator:
        raise click.UsageError("Give either a site's name or --aggregator.")
    return Holder(site or read_plan(ACTIVE_PLAN).network.settings.host, aggregator).checked()


def _sign(holder: "Holder", public_key: Any, days: int) -> None:
    from ..pki.authority import sign_key
    from ..pki.certificates import write_certificates

    with replace_output(path := Path(f"{holder.stem}.crt"), "certificate") as staged_path:
        signed = sign_key(holder, public_key, _passphrase(), days)
        write_certificates(staged_path, signed)
    click.echo(
        f"Signed {path} for {holder}, until {signed[0].not_valid_after_utc:%Y-%m-%d}. "
        f"It is no secret. There, run: neurofed certs install {path}"
    )


@certs.command("create-ca")
@click.option("--days", type=click.IntRange(2, 36500), default=3650)
def create_ca(days: int) -> None:
    """Admin: create the federation's authority, under a passphrase."""
    from ..pki import authority
    from ..pki.keys import fingerprint

    authority.require_no_authority()
    certificate = authority.create_authority(_passphrase(new=True), days)
    click.echo(f"Created {authority.KEY}. Back it up, and keep the passphrase apart from it.")
    click.echo(f"Fingerprint: {fingerprint(certificate)}")


@certs.command()
@click.argument("site", required=False)
@_aggregator_option
def request(site: str | None, aggregator: bool) -> None:
    """Make a key that stays here, and a request to have it signed."""
    from ..pki.enrolment import write_request

    holder = _holder(site, aggregator)
    with replace_output(path := Path(f"{holder.stem}.csr"), "certificate") as staged_path:
        made = write_request(holder, staged_path)
    click.echo(f"Send {path} to the admin, and read them this by telephone.\nFingerprint: {made}")


@certs.command()
@click.argument("request_file", metavar="REQUEST", type=FILE)
@click.argument("site", required=False)
@_aggregator_option
@_fingerprint_option
@_days_option
def sign(request_file: Path, site: str | None, aggregator: bool, confirmed: str, days: int) -> None:
    """Admin: certify a request's key as SITE, and list SITE in plan/cols.yaml."""
    from ..pki import authority
    from ..pki.keys import fingerprint
    from ..settings.site_lists import list_site

    authority.require_authority()
    holder = _holder(site, aggregator)
    _sign(holder, authority.confirmed_key(request_file, confirmed), days)
    if site:
        list_site(site)
        if len(keys := authority.keys_in_use(site)) > 1:
            click.echo(
                f"These keys of {site} work until revoked: {', '.join(map(fingerprint, keys))}"
            )


@certs.command()
@click.argument("certificate", type=FILE)
def install(certificate: Path) -> None:
    """Check a signed certificate, and put it beside its key."""
    from ..pki import enrolment

    click.echo(f"Installed the certificate of {enrolment.install(certificate)}.")


@certs.command()
@click.argument("chain", type=FILE)
@_fingerprint_option
def trust(chain: Path, confirmed: str) -> None:
    """Trust an authority that did not come in a kit, such as your institution's."""
    from ..pki.enrolment import trust_authority

    trust_authority(chain, confirmed)
    click.echo("That authority is now trusted here.")


@certs.command("list")
@click.argument("file", type=FILE, required=False)
def list_(file: Path | None) -> None:
    """Show the certificates known here, or those in FILE."""
    from ..pki.authority import is_for_aggregator
    from ..pki.certificates import common_name, is_authority, read_certificates
    from ..pki.holders import CERT, CHAIN
    from ..pki.keys import fingerprint
    from ..pki.roster import Roster
    from ..pki.trust import date_fault

    roster, chain = Roster(), file or CERT / CHAIN
    found = read_certificates(chain) if chain.exists() else []
    found += [] if file else roster.certificates()
    if not found:
        raise NeurofedError(f"There are no certificates under {CERT}/.")
    for each in found:
        role = "aggregator" if is_for_aggregator(each) else "site"
        state = date_fault(each) or f"until {each.not_valid_after_utc:%Y-%m-%d}"
        key, role = fingerprint(each), "authority" if is_authority(each) else role
        state = "revoked" if roster.is_revoked(key) else state
        click.echo(f"{key}  {role:10}  {state:21}  {common_name(each)}")


@certs.command()
@click.argument("site", required=False)
@_aggregator_option
@_days_option
def renew(site: str | None, aggregator: bool, days: int) -> None:
    """Admin: certify a site's newest key again, with new dates."""
    from ..pki import authority
    from ..pki.certificates import common_name

    authority.require_authority()
    holder = _holder(site, aggregator)
    latest = authority.keys_in_use(holder.name)[-1]
    if authority.is_for_aggregator(latest) != aggregator or common_name(latest) != holder.name:
        raise NeurofedError(f"That is not a key of {holder}. Sign a new request instead.")
    _sign(holder, latest.public_key(), days)


@certs.command()
@click.argument("what", metavar="SITE|FINGERPRINT|FILE")
def revoke(what: str) -> None:
    """Admin: refuse a site's keys, or one key, from now on. A running aggregator obeys at once."""
    from ..pki.authority import is_for_aggregator, keys_in_use
    from ..pki.certificates import common_name, is_authority, read_certificates
    from ..pki.keys import fingerprint
    from ..pki.roster import Roster

    found = read_certificates(Path(what))[:1] if Path(what).is_file() else keys_in_use(what)
    for certificate in found:
        if is_authority(certificate) or is_for_aggregator(certificate):
            raise NeurofedError(
                "Sites check no revocations, so revoking this key would protect nothing. Create a "
                "new authority, and send new kits."
            )
        Roster().revoke(certificate)
        click.echo(f"Revoked the key {fingerprint(certificate)} of {common_name(certificate)}.")
