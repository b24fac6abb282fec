"""Progress with time remaining: a live bar on a terminal, and plain lines in a log."""

import math
import sys
import time
from datetime import timedelta

import click

LOG_LINE_SECONDS = 10.0


class _Bar:
    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        self.live = progress.Progress(
            progress.SpinnerColumn(),
            progress.BarColumn(bar_width=20),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=Console(stderr=True, markup=False, highlight=False, emoji=False),
            transient=True,
        )
        self.task = self.live.add_task("", total=None)
        self.live.start()

    def restart(self, total: int | None) -> None:
        self.live.remove_task(self.task)
        self.task = self.live.add_task("", total=total)


class ProgressDisplay:
    """Progress and notes on the terminal."""

    _bar: _Bar | None = None

    def __enter__(self) -> "ProgressDisplay":
        self._bar = _Bar() if sys.stderr.isatty() else None
        self._stage = ""
        self._first = self._latest = (0.0, 0)
        self._logged = -math.inf
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.live.stop()

    def note(self, text: str) -> None:
        if self._bar:
            self._bar.live.console.print(text, soft_wrap=True)
        else:
            click.echo(text, err=True)

    def show(self, stage: str, done: int = 0, total: int | None = None) -> None:
        now = time.monotonic()
        if stage != self._stage:
            self._stage, self._logged = stage, -math.inf
            self._first = self._latest = (now, done)
            if self._bar:
                self._bar.restart(total)
        elif done != self._latest[1]:
            self._latest = (now, done)
        text = stage if total is None else f"{stage}: {done} of {total}"
        (start, done_at_start), (latest, _) = self._first, self._latest
        if total and done > done_at_start:
            left = (total - done) * (latest - start) / (done - done_at_start)
            text += f", {timedelta(seconds=math.ceil(left))} remaining"
        if self._bar:
            self._bar.live.update(self._bar.task, completed=done, description=text)
        elif now - self._logged >= LOG_LINE_SECONDS:
            self._logged = now if total else math.inf
            self.note(text)
