"""Printing to the terminal, where users' text is never read as markup."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table


def print_table(headings: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    table = Table(headings[0], box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings[1:]:
        table.add_column(heading, justify="right")
    for row in rows:
        table.add_row(
            *(f"{v:.3f}" if isinstance(v, float) else "-" if v is None else str(v) for v in row)
        )
    say("")
    Console(markup=False, emoji=False).print(table)


def say(text: str) -> None:
    Console(markup=False, emoji=False, highlight=False, soft_wrap=True).print(text)
