"""Markdown for the part of a kit's guide that a task writes. It must read well as plain text."""

import textwrap
from collections.abc import Iterable

WIDTH = 100


def paragraph(*sentences: str) -> str:
    """Empty sentences are left out."""
    return _filled(" ".join(filter(None, sentences)), "", "")


def bullets(items: Iterable[str]) -> str:
    return "\n".join(_filled(item, "- ", "  ") for item in items if item)


def block(lines: Iterable[str]) -> str:
    return "\n".join(f"    {line}" for line in lines)


def named(names: Iterable[str], last: str = "or") -> str:
    """As in `a`, `b` or `c`."""
    *others, final = (f"`{name}`" for name in names)
    return f"{', '.join(others)} {last} {final}" if others else final


def joined(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def _filled(text: str, first: str, later: str) -> str:
    return textwrap.fill(
        text,
        WIDTH,
        initial_indent=first,
        subsequent_indent=later,
        break_long_words=False,
        break_on_hyphens=False,
    )
