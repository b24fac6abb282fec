"""Commands that make something to start from."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from ..outputs import create_output_directory
from .options import NEW_FOLDER, SHARE


@click.command()
@click.argument("folder", type=NEW_FOLDER)
@click.option("--plan", "plan_name", metavar="NAME", help="The active plan.  [default: mgmt]")
def new(folder: Path, plan_name: str | None) -> None:
    """Make an OpenFL workspace in FOLDER."""
    from ..workspace import create_workspace

    with create_output_directory(folder) as staging_directory:
        create_workspace(staging_directory, plan_name)
    click.echo(f"Made the workspace {folder}. Its README.md has the next steps.")


def _shares(
    _: click.Context, option: click.Parameter, text: str | None
) -> tuple[float, ...] | None:
    return tuple(SHARE.convert(each, option, None) for each in text.split(",")) if text else None


@click.command()
@click.argument("folder", type=NEW_FOLDER)
@click.option(
    "--format",
    "form",
    type=click.Choice(["png", "nifti", "dicom"]),
    default="png",
    help="2D slices in class folders, or 3D cases with a label sheet.",
)
@click.option("--per-class", type=click.IntRange(1, 100_000), help="2D images.  [default: 150]")
@click.option("--cases", type=click.IntRange(1, 100_000), help="3D cases.  [default: 24]")
@click.option("--sites", type=click.IntRange(1), help="Hospitals that scan them.  [default: 3]")
@click.option("--whole-head", is_flag=True, default=None, help="Keep the skull on 3D cases.")
@click.option(
    "--raw", is_flag=True, default=None, help="Mostly whole heads, which move between scans."
)
@click.option(
    "--signal",
    type=SHARE,
    help="How far the label decides a 3D tumour's look.  [default: 1]",
)
@click.option(
    "--prevalence",
    callback=_shares,
    metavar="P,P,...",
    help="Each site's share of methylated cases.  [default: 0.5]",
)
@click.option("--size", type=click.IntRange(32, 512), help="Pixels a side.  [default: 128; 3D: 96]")
@click.option("--seed", type=click.IntRange(0), default=0, help="Another seed draws other heads.")
def phantom(folder: Path, form: str, **options: Any) -> None:
    """Draw synthetic brain MRI into FOLDER."""
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if misplaced := given.keys() & (
        {"cases", "sites", "whole_head", "raw", "signal", "prevalence"}
        if form == "png"
        else {"per_class"}
    ):
        option = min(misplaced).replace("_", "-")
        raise click.UsageError(f"--{option} does not go with --format {form}.")
    if form == "png":
        from ..tasks.slices.phantoms import write_slices

        with create_output_directory(folder) as staging_directory:
            write_slices(staging_directory, **given)
    else:
        from ..reporting.progress import ProgressDisplay
        from ..tasks.volumes.phantoms import Cohort, write_cohort

        with create_output_directory(folder) as staging_directory, ProgressDisplay() as display:
            progress = partial(display.show, "Drawing cases")
            write_cohort(staging_directory, Cohort(**given), form == "dicom", progress)
    click.echo(f"Wrote synthetic phantoms to {folder}.")
