"""Commands for a federation across machines."""

import textwrap
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from ..errors import NeurofedError
from .options import FOLDER, NEW_FOLDER

run_argument = click.argument("run", type=FOLDER, required=False)


@click.command()
@click.argument("sites", nargs=-1)
@click.option("--out", type=NEW_FOLDER, default="kits", help="Where SITE.tar goes.")
@click.option("--offline", metavar="PLATFORM", help="Add wheels, as for manylinux_2_28_x86_64.")
@click.option(
    "--python",
    type=click.Choice(["3.14"]),
    expose_value=False,
    help="The offline site's. Only this version is supported.",
)
@click.option("--verify", is_flag=True, help="Site: check the unpacked kit in this folder.")
def kit(sites: tuple[str, ...], out: Path, offline: str | None, verify: bool) -> None:
    """Admin: pack a kit for each of SITES, or for each site in plan/cols.yaml."""
    if verify:
        from ..deployment.manifest import verify_kit

        verify_kit(Path())
        click.echo("Every file is as the admin packed it.")
        return

    from ..deployment.kit import Kits
    from ..deployment.wheels import download_wheels
    from ..outputs import OutputSet
    from ..pki.holders import Holder
    from ..settings.site_lists import listed_sites

    if not (holders := [Holder(site).checked() for site in sites or listed_sites()]):
        raise click.UsageError("Name the sites.")
    paths = {holder: out / f"{holder.name}.tar" for holder in holders}
    for path in paths.values():
        OutputSet(path, "kit").require_replaceable()
    kits = Kits()
    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=out, prefix=".") as scratch:
        wheels = []
        if offline:
            click.echo("Downloading wheels. PyTorch's are some GB.", err=True)
            wheels = download_wheels(offline, Path(scratch))
        for holder, path in paths.items():
            click.echo(f"{kits.write(holder, path, wheels)}  {path}")
    click.echo("Send each site its kit, and read it that SHA-256 by telephone.")


@click.command()
@click.argument("site", required=False)
@click.option(
    "--aggregator", is_flag=True, help="Check the aggregator, even if a site is here too."
)
def doctor(site: str | None, aggregator: bool) -> None:
    """Check that SITE, or the aggregator, is ready to run in this folder."""
    from ..deployment.doctor import AggregatorDoctor, SiteDoctor
    from ..pki.holders import CERT
    from ..settings.site_lists import COLS, data_folders

    if site and aggregator:
        raise click.UsageError("Give either a site's name or --aggregator.")
    if not (site or aggregator or (CERT / "server").exists()):
        keys = (path.stem.removeprefix("col_") for path in CERT.glob("client/col_*"))
        names = sorted({*data_folders(), *keys})
        if len(names) > 1 or not (names or COLS.exists()):
            raise click.UsageError("Name the site, or give --aggregator.")
        site = names[0] if names else None
    click.echo(f"Checking {f'the site {site}' if site else 'the aggregator'}.")
    failed = 0
    for finding in (SiteDoctor(site) if site else AggregatorDoctor()).findings():
        text = textwrap.indent(finding.text, " " * 21).lstrip()
        click.echo(f"{finding.outcome:8} {finding.check:11} {text}")
        failed += finding.outcome == "FAILED"
    if failed:
        raise NeurofedError(f"Checks that failed: {failed}.")


def run_folder(given: Path | None) -> Path:
    if given:
        return given
    from ..tasks.registry import read_plan
    from ..workspace import ACTIVE_PLAN

    return Path(read_plan(ACTIVE_PLAN).rules.run_folder if ACTIVE_PLAN.exists() else "run")


@click.command()
@run_argument
def status(run: Path | None) -> None:
    """Admin: show the round, each site's last contact, and who is being waited for."""
    from ..reporting.status import print_status
    from ..runs.status import read_status

    print_status(read_status(run_folder(run)))


@click.command()
@run_argument
def proceed(run: Path | None) -> None:
    """Admin: have the aggregator stop waiting for sites, as soon as it has its quorum."""
    from ..runs.status import ask_to_proceed, how_to_end_wait, read_status

    now = read_status(folder := run_folder(run))
    if not now["waiting_for"]:
        raise NeurofedError("The aggregator is waiting for no site.")
    if now["stuck"] and now["step"]:
        waiting = ", ".join(now["waiting_for"])
        raise NeurofedError(f"The aggregator is waiting for {waiting}. {how_to_end_wait(True)}")
    ask_to_proceed(folder, now["step"])
    click.echo(
        f"The aggregator will go on once {now['quorum']} sites have answered. So far "
        f"{now['answered']} have, and {', '.join(now['waiting_for'])} can still join later."
    )


@click.command()
@run_argument
def finish(run: Path | None) -> None:
    """Admin: end the run now, with the best model so far."""
    from ..deployment.finishing import finish_run

    click.echo(finish_run(run_folder(run)))
