"""Commands that test a site's data, prepare it, and cut it into slices."""

from functools import partial
from pathlib import Path

import click

from ..errors import NeurofedError, listing
from ..files import require_apart
from ..outputs import create_output_directory
from .options import FILE, FOLDER, NEW_FOLDER, jobs_option, labels_option, plan_option


@click.command()
@click.argument("data", type=FOLDER)
@plan_option
@labels_option
@click.option("--out", type=NEW_FOLDER, default="check", help="For findings and contact sheets.")
@jobs_option
def check(
    data: Path, plan_name: str | None, labels: Path | None, out: Path, jobs: int | None
) -> None:
    """Test cases or class folders against the plan, and list every fault."""
    from ..api.plans import plan_for
    from ..reporting.check_report import report_findings, write_check_report
    from ..reporting.progress import ProgressDisplay
    from ..settings.site import read_site_settings
    from ..tasks.base import Source
    from ..tasks.registry import task_of

    task, site = (
        task_of(plan_for(plan_name, data, ProgressDisplay())),
        read_site_settings(sheet=labels),
    )
    with ProgressDisplay() as display:
        source = Source(data, site, display)
        found = write_check_report(out, data, lambda staging: task.check(source, staging, jobs))
    if faults := report_findings(found, out):
        raise NeurofedError(f"Faults to correct: {faults}.")
    click.echo("No faults found.")


@click.command()
@click.argument("data", type=FOLDER)
@click.argument("out", type=NEW_FOLDER)
@plan_option
def prepare(data: Path, out: Path, plan_name: str | None) -> None:
    """Write DICOM or NIfTI cases as the model sees them, with their brain and tumour masks."""
    from ..api.plans import plan_for
    from ..datasets.synthetic import is_synthetic, mark_synthetic
    from ..reporting.check_report import print_findings
    from ..reporting.progress import ProgressDisplay
    from ..settings.site import read_site_settings
    from ..tasks.base import Source
    from ..tasks.registry import task_of

    task = task_of(plan_for(plan_name, data, ProgressDisplay()))
    require_apart(data, out)
    with create_output_directory(out, 0o700) as staging_directory, ProgressDisplay() as display:
        source = Source(data, read_site_settings(), display)
        written, found = task.prepare(source, staging_directory)
        if is_synthetic(data):
            mark_synthetic(staging_directory)
    print_findings(found)
    click.echo(f"Wrote {written} cases to {out}.")
    if faults := sum(map(len, found.faults.values())):
        raise NeurofedError(f"Faults to correct: {faults}.")


@click.command("slice")
@click.argument("data", type=FOLDER)
@click.argument("out_dir", type=NEW_FOLDER)
@click.option("--plane", type=click.Choice(["axial", "coronal", "sagittal"]), default="axial")
@click.option("--sequence", "sequences", multiple=True, help="Repeatable.  [default: all four]")
@click.option("--sheet", type=FILE, help="Labels by slice.  [default: each case's tumour mask]")
@click.option("--first-slice", type=click.IntRange(0, 1), default=0, help="Count from 0 or 1.")
@jobs_option
def slice_(
    data: Path,
    out_dir: Path,
    plane: str,
    sequences: tuple[str, ...],
    sheet: Path | None,
    first_slice: int,
    jobs: int | None,
) -> None:
    """Cut NIfTI cases into OUT_DIR/tumor/CASE and OUT_DIR/notumor/CASE."""
    from ..imaging.sequences import SEQUENCES, role_of
    from ..reporting.progress import ProgressDisplay
    from ..tasks.volumes.slicing import CLASSES, Cut, slice_cohort

    names = [*dict.fromkeys(role_of(name) or name for name in sequences or SEQUENCES)]
    require_apart(data, out_dir)
    with create_output_directory(out_dir) as staging_directory, ProgressDisplay() as display:
        progress = partial(display.show, "Slicing cases")
        counts, faults = slice_cohort(
            data, Cut(staging_directory, plane, names, first_slice), sheet, jobs, progress
        )
    click.echo(f"Wrote {counts[1]} {CLASSES[1]} and {counts[0]} {CLASSES[0]} slices to {out_dir}.")
    if faults:
        raise NeurofedError(listing("These cases were not sliced:", faults))
