"""What a report is made of, so that a page and the exported files hold the same."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..sheets import write_sheet
from .charts import Chart

# Text, a count, a figure, an interval, or None for what is undefined or withheld.
Cell = str | int | float | list[float] | None


def as_shown(cell: Cell, places: int = 3) -> str:
    if isinstance(cell, list | tuple):
        return " to ".join(as_shown(each, places) for each in cell)
    if isinstance(cell, int | float):
        return f"{cell:,}" if isinstance(cell, int) else f"{cell:.{places}f}"
    return "\N{EN DASH}" if cell is None else cell


@dataclass(frozen=True)
class Table:
    """`name` is that of its CSV file."""

    name: str
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""

    def write_csv(self, path: Path) -> None:
        """An interval becomes two columns."""
        wide = [
            any(isinstance(row[i], list) for row in self.rows) for i in range(len(self.headings))
        ]

        def spread(cell: Cell, interval: bool) -> Sequence[object]:
            return (
                cell if isinstance(cell, list) else ["" if cell is None else cell] * (1 + interval)
            )

        ends = (
            [f"{h} low", f"{h} high"] if w else [h]
            for h, w in zip(self.headings, wide, strict=True)
        )
        rows = (
            [each for pair in zip(row, wide, strict=True) for each in spread(*pair)]
            for row in self.rows
        )
        write_sheet(path, [heading for pair in ends for heading in pair], rows)


@dataclass(frozen=True)
class Section:
    """A heading, with its text, tables and charts. Those that are empty are not shown."""

    title: str
    text: Sequence[str] = ()
    tables: Sequence[Table] = ()
    charts: Sequence[Chart] = field(default_factory=list)

    def filled(self) -> "Section | None":
        text, tables = [*filter(None, self.text)], [table for table in self.tables if table.rows]
        charts = [chart for chart in self.charts if chart.series]
        return Section(self.title, text, tables, charts) if text or tables or charts else None
