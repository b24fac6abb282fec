"""The folder and the summary that `check` leaves."""

from collections.abc import Callable
from pathlib import Path

from ..datasets.findings import Findings
from ..datasets.synthetic import is_synthetic
from ..errors import listing
from ..files import require_apart
from ..outputs import OutputSet, require_unused_directory
from ..sheets import write_sheet
from .contact_sheet import ContactSheet
from .terminal import print_table, say

FINDINGS = "findings.csv"
_CONTACT_SHEETS = [f"contact-{'[0-9]' * digit_count}.png" for digit_count in (3, 4)]


def write_check_report(
    directory: Path, data: Path, run_check: Callable[[Path], Findings]
) -> Findings:
    """Call `run_check` with a directory for contact sheets, and write its findings.

    An earlier report stays until the new one is complete. `directory` shows scans, so it is
    created with mode 0700.
    """
    require_apart(data, directory)
    outputs = OutputSet(directory / FINDINGS, "findings", _CONTACT_SHEETS)
    if not (outputs.path.exists() or outputs.record_path.exists()):
        require_unused_directory(directory)
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with outputs.replace() as staging_directory:
        findings = run_check(staging_directory)
        _write(staging_directory, findings)
    return findings


def report_findings(found: Findings, folder: Path) -> int:
    """Return the number of faults."""
    if found.counts:
        splits = next(iter(found.counts.values()))
        rows = ([name, *count.values()] for name, count in found.counts.items())
        print_table(["Class", *map(str.capitalize, splits)], rows)
    print_findings(found)
    say(f"\nThe full list and the contact sheets are in {folder}")
    return sum(map(len, found.faults.values()))


def print_findings(found: Findings) -> None:
    for level, groups in (("Note", found.notes), ("Fault", found.faults)):
        for heading, items in groups.items():
            if items:
                say("\n" + listing(f"{level}: {heading} ({len(items)}):", items))


def _write(folder: Path, found: Findings) -> None:
    rows = (
        (level, heading, item)
        for level, groups in (("fault", found.faults), ("note", found.notes))
        for heading, items in groups.items()
        for item in items
    )
    write_sheet(folder / FINDINGS, ("level", "finding", "item"), rows)


def contact_sheet_for(data: Path, out: Path, legend: str = "") -> ContactSheet:
    return ContactSheet(
        out, f"{'Synthetic phantoms. ' * is_synthetic(data)}Red: absent or faulty. {legend}"
    )
