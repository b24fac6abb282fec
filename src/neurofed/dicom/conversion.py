"""What a conversion has done, as a sheet and as lists for the terminal."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from ..sheets import read_sheet, write_sheet
from .run_files import REPORT
from .series import RULED_OUT, Series

_COLUMNS = (
    *("case", "sequence", "status", "reason", "output", "series", "description"),
    *("series_number", "study_date", "images", "step_mm", "source", "same_patient_as"),
)


@dataclass(frozen=True)
class Conversion:
    """Every series that `convert` knows of, and how many it wrote."""

    series: list[Series]
    written: int

    def having(self, status: str) -> list[Series]:
        return [series for series in self.series if series.status == status]

    def choices(self) -> dict[str, list[str]]:
        """All that was decided without being plain from a name, under headings."""
        listed = defaultdict(list)
        written = {(series.case, series.role) for series in self.series if series.output}
        for series in self.series:
            missed = series.role and (series.case, series.role) not in written
            if missed and series.status == "skipped" and not series.other_visit:
                listed[RULED_OUT].append(f"{series.case}, {series}: {series.reasons[0]}")
            for heading, text in series.shown.items():
                listed[heading].append(f"{series.case}, {series}: {text}")
        return listed

    def write_report(self, out: Path) -> None:
        write_sheet(out / REPORT, _COLUMNS, map(_row, self.series))


def same_patients(out: Path) -> dict[str, str]:
    """For each case of a converted folder that seems to be another's patient, that other."""
    columns = {name: [name] for name in ("series", "case", "same_patient_as")}
    if not (out / REPORT).exists():
        return {}
    # `write_sheet` stores the bytes of source paths unchanged, and those need not be UTF-8.
    rows = read_sheet(out / REPORT, columns, optional=columns, errors="surrogateescape")
    return {row["case"]: row["same_patient_as"] for _, row in rows if row["same_patient_as"]}


def _row(series: Series) -> tuple[object, ...]:
    traits, reasons = series.traits, series.reasons + ["from an earlier export"] * series.earlier
    return (
        *(series.case, series.role or "", series.status, "; ".join(dict.fromkeys(reasons))),
        *(series.output, series.id, traits.description, traits.number, traits.date),
        *(series.images or "", f"{series.step_mm:.4g}" if series.step_mm else ""),
        *(series.folder, series.person),
    )
