"""Which sites the aggregator waits for, and when it goes on without them."""

import math
import threading
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..protocol.messages import Step
from ..protocol.phases import phase_of
from ..settings.plan import Patience

# With no deadline in the plan, a working site gets this many times what it has ever needed.
SLACK = 3
SHORTEST_DEADLINE_SECONDS = 600.0
FIRST_DEADLINE_SECONDS = 12 * 3600.0


@dataclass
class _Site:
    # Whether it has its cache and takes tasks, as far as we know.
    ready: bool
    # When it was last heard from, if at all since the aggregator started.
    heard: float | None = None
    preparing: tuple[int, int] | None = None
    # The task that it is working on, and since when.
    step: Step | None = None
    began: float = 0.0
    # How far into a transfer it has got in that task, and when.
    moved: tuple[str, int] = ("", -1)
    moved_at: float = 0.0
    # The longest that it has taken over each phase.
    took: dict[str, float] = field(default_factory=dict)


class Attendance:
    """Which sites are in contact, and which are still worth waiting for."""

    def __init__(
        self,
        sites: Sequence[str],
        ready: Collection[str],
        patience: Patience,
        clock: Callable[[], float] = time.monotonic,
        fewest: int = 1,
    ) -> None:
        """`ready` took part in the last step before a restart, and are given time to return."""
        self._sites = {name: _Site(name in ready) for name in sites}
        self._patience, self._clock = patience, clock
        self._started = self._opened = clock()
        self._lock = threading.Lock()
        # Once the admin has ended the run, no step needs its quorum.
        self.finishing = False
        self.quorum = max(fewest, math.ceil(round(patience.quorum * len(sites), 6)))

    # What gRPC's threads report.

    def heard(self, site: str) -> None:
        self._sites[site].heard = self._clock()

    def preparing(self, site: str, done: int, total: int) -> None:
        self._sites[site].preparing = done, total

    def asked(self, site: str, given: Step | None) -> None:
        """It asked for work. Taking the same task again does not restart its clock."""
        with self._lock:
            record = self._sites[site]
            record.ready, record.preparing = True, None
            if given and given != record.step:
                record.step, record.began, record.moved = given, self._clock(), ("", -1)

    def moved(self, site: str, verb: str, offset: int) -> None:
        """A transfer that goes on is never too slow. One that starts again is no progress."""
        with self._lock:
            record = self._sites[site]
            if (verb, offset) > record.moved:
                record.moved, record.moved_at = (verb, offset), self._clock()

    def answered(self, site: str) -> None:
        """Even a late answer shows how long the site needs."""
        with self._lock:
            record = self._sites[site]
            if record.step:
                seconds = self._clock() - record.began
                record.took[record.step.phase] = max(seconds, record.took.get(record.step.phase, 0))
            record.step = None

    def left(self, site: str) -> None:
        with self._lock:
            record = self._sites[site]
            record.ready, record.preparing, record.step = False, None, None

    # What the main thread asks.

    def begin(self) -> None:
        self._opened = self._clock()

    def awaited(self, step: Step, missing: Collection[str], hurry: bool) -> set[str]:
        """Who holds the step up. With `hurry`, the admin has said to go on."""
        with self._lock:
            # A site that has joined and then died must not be counted on.
            opening = phase_of(step).first and step.opening
            absent = {*missing, *(self._gone() if opening else ())}
            if (
                not (phase_of(step).last or self.finishing)
                and len(self._sites) - len(absent) < self.quorum
            ):
                return absent
            if hurry:
                return set()
            if opening:
                return absent
            return {site for site in absent if self._worth_waiting_for(self._sites[site], step)}

    def dropped(self, step: Step, missing: Collection[str]) -> set[str]:
        with self._lock:
            return {s for s in missing if not self._worth_waiting_for(self._sites[s], step)}

    def gave_up_on(self, sites: Collection[str]) -> None:
        """They are not waited for again until they ask for work."""
        with self._lock:
            for site in sites:
                self._sites[site].ready = False

    def in_contact(self) -> set[str]:
        return set(self._sites) - self._gone()

    def describe(self) -> dict[str, dict[str, Any]]:
        now, gone = self._clock(), self._gone()

        def state(name: str, record: _Site) -> str:
            if record.heard is None:
                return "not heard from"
            if name in gone:
                return "silent"
            if record.preparing:
                return "preparing"
            if record.step:
                return "working" if record.ready else "late"
            return "ready" if record.ready else "stopped"

        with self._lock:
            return {
                name: {
                    "state": state(name, record),
                    "silent_seconds": None
                    if record.heard is None
                    else round(now - record.heard, 1),
                    "preparing": record.preparing,
                }
                for name, record in self._sites.items()
            }

    def _gone(self) -> set[str]:
        return {
            name
            for name, record in self._sites.items()
            if record.heard is None or self._silent(record)
        }

    def _silent(self, record: _Site) -> bool:
        heard = self._started if record.heard is None else record.heard
        return self._clock() - heard > self._patience.silence_seconds / (3 if self.finishing else 1)

    def _worth_waiting_for(self, record: _Site, step: Step) -> bool:
        if self._silent(record):
            return False
        # A site that is late with other work should still get the model.
        if not (record.ready or (phase_of(step).last and record.step)):
            return False
        # A fixed deadline that a slow link cannot meet would have masked sums start over for ever.
        deadline = self._patience.deadline_seconds if step.stage in ("plain", "offer") else None
        began = record.began if record.step == step else self._opened
        if deadline is None and step.phase in record.took:
            deadline = max(SHORTEST_DEADLINE_SECONDS, SLACK * record.took[step.phase])
            began = max(began, record.moved_at)
        return self._clock() - began < (deadline or FIRST_DEADLINE_SECONDS)
