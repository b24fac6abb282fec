"""What a check of a site's data has found."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from ..errors import listing

# Takes a caption, and 8-bit pixels or None for a scan that is absent.
AddTile = Callable[[str, np.ndarray | None], None]
Progress = Callable[[str, int, int], None]


@dataclass
class Findings:
    """What a check of the data found: counts, faults and notes."""

    # Usable cases in each class, by split.
    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    # Items under headings. A fault must be corrected; training deals with a note by itself.
    faults: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    notes: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def show(self, display: "Display") -> None:
        """For commands that go on without what is faulty."""
        for heading, items in (*self.faults.items(), *self.notes.items()):
            if items:
                display.note(listing(f"{heading}:", items))

    def listed_faults(self) -> list[str]:
        return [item for items in self.faults.values() for item in items]


class Display(Protocol):
    """Where notes and progress go: a terminal, or a log."""

    def note(self, text: str) -> None: ...

    def show(self, stage: str, done: int = 0, total: int | None = None) -> None: ...
