"""The error that users can act on."""

from collections.abc import Sequence

from click import ClickException

MOST_LISTED = 20


class NeurofedError(ClickException):
    """A cause and its remedy. Both `neurofed` and `fx` print it without a traceback."""


def listing(heading: str, items: Sequence[object]) -> str:
    """A heading with its items below, cut short when there are many."""
    lines = [heading, *(f"  {item}" for item in items[:MOST_LISTED])]
    if len(items) > MOST_LISTED:
        lines.append(f"  and {len(items) - MOST_LISTED} more")
    return "\n".join(lines)
