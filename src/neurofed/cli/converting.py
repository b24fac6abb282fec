"""The `convert` command."""

from collections import Counter
from pathlib import Path

import click

from ..errors import NeurofedError, listing
from .options import FILE, FOLDER, NEW_FOLDER, jobs_option


@click.command()
@click.argument("dicom_dir", type=FOLDER)
@click.argument("out_dir", type=NEW_FOLDER)
@click.option("--rules", type=FILE, help="Naming rules.  [default: data_prep/sequences.yaml]")
@jobs_option
def convert(dicom_dir: Path, out_dir: Path, rules: Path | None, jobs: int | None) -> None:
    """Convert every DICOM series under a folder to OUT_DIR/CASE/SEQUENCE.nii.gz."""
    from ..datasets.synthetic import is_synthetic, mark_synthetic
    from ..dicom import convert as converter
    from ..dicom.rules import read_rules
    from ..dicom.run_files import CHOICES, REPORT
    from ..reporting.progress import ProgressDisplay
    from ..workspace import find_sequence_rules

    naming = read_rules(rules or find_sequence_rules())
    with ProgressDisplay() as display:
        result = converter.convert(dicom_dir, out_dir, naming, jobs, display.show)
    if is_synthetic(dicom_dir):
        mark_synthetic(out_dir)
    for heading, items in result.choices().items():
        click.echo(listing(f"{heading}:", items))
    counts: Counter[str] = Counter(series.status for series in result.series)
    report = out_dir / REPORT
    current = counts["converted"] - result.written
    click.echo(
        f"{counts['converted']} series converted ({current} were up to date), "
        f"{counts['skipped']} skipped, {counts['failed']} failed, {counts['unclear']} unclear. "
        f"Each is in {report}."
    )
    remedies = {
        "failed": f"Export these series again, or set them to skip in {CHOICES}:",
        "unclear": f"Answer these questions in {out_dir / CHOICES}, and run this again:",
    }
    if faults := [
        listing(remedy, [f"{s.case} {s}: {s.reasons[0]}".strip() for s in result.having(status)])
        for status, remedy in remedies.items()
        if counts[status]
    ]:
        raise NeurofedError("\n".join(faults))
    if not counts["converted"]:
        raise NeurofedError(f"No series is a 3D volume. {report} has the reasons.")
