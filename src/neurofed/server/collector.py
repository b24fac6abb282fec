"""The aggregator's main thread, while it waits for a step's uploads."""

import logging
import time
from collections.abc import Callable, Collection
from pathlib import Path

from ..protocol.fixed_point import Rejected
from ..protocol.messages import FORGOTTEN, Step
from ..protocol.phases import phase_of
from ..runs.audit import AuditLog
from ..runs.status import asked_to_finish, asked_to_proceed, how_to_end_wait
from .attendance import Attendance
from .exchange import Exchange
from .masked_sum import Take
from .state import RunState
from .status import write_status
from .uploads import Upload

STATUS_SECONDS = 0.5
REMINDER_SECONDS = 60.0

logger = logging.getLogger(__name__)


class AskedToFinish(Exception):
    """The admin has run `neurofed finish`."""


class Collector:
    """Waits for a step's uploads, and checks each as it arrives."""

    def __init__(
        self, state: RunState, exchange: Exchange, attendance: Attendance, audit: AuditLog
    ) -> None:
        self._state, self._exchange = state, exchange
        self._attendance, self._audit = attendance, audit
        self._folder = Path(state.plan.rules.run_folder)
        self.quorum = attendance.quorum
        self._disk_fault: OSError | None = None

    def note_disk_fault(self, fault: OSError) -> None:
        """Another thread could not write. The main one then ends the run."""
        self._disk_fault = fault

    def gather(
        self,
        step: Step,
        model: bytes | memoryview,
        take: Take,
        largest: int,
        needed: Callable[[bool], Collection[str]] = lambda _: (),
    ) -> None:
        def awaited(missing: set[str]) -> set[str]:
            hurry = asked_to_proceed(self._folder, self._state.steps)
            waiting = self._attendance.awaited(step, missing, hurry)
            return waiting if self._state.finishing else waiting.union(needed(hurry))

        def stuck() -> bool:
            """Whether `proceed` could not end the wait, even if all that are in contact answer."""
            here = self._attendance.in_contact()
            if phase_of(step).last or self._state.finishing:
                return False
            return len(here) < self.quorum or not here.issuperset(needed(True))

        self._exchange.open(step, model, largest)
        self._attendance.gave_up_on(self._collect(step, self._state.sites, take, awaited, stuck))

    def gather_all(self, step: Step, sites: Collection[str], take: Take, largest: int) -> bool:
        forgetful = []

        def take_unless_forgotten(site: str, upload: Path) -> None:
            if upload.stat().st_size == len(FORGOTTEN) and upload.read_bytes() == FORGOTTEN:
                forgetful.append(site)
            else:
                take(site, upload)

        def awaited(missing: set[str]) -> set[str]:
            dropped = self._attendance.dropped(step, missing)
            self._attendance.gave_up_on(dropped)
            return set() if dropped or forgetful else missing

        self._exchange.open(step, b"", largest, sites)
        # A masked upload cannot be done without, so only a site's silence ends this wait.
        missing = self._collect(step, sites, take_unless_forgotten, awaited, lambda: True)
        return not (missing or forgetful)

    def refuse(self, site: str, cause: str) -> None:
        logger.warning("Refused %r. %s", site, cause)
        try:
            self._audit.write("refused", site=site, cause=cause)
        except OSError as fault:
            self.note_disk_fault(fault)

    def _collect(
        self,
        step: Step,
        sites: Collection[str],
        take: Take,
        awaited: Callable[[set[str]], set[str]],
        stuck: Callable[[], bool],
    ) -> set[str]:
        """Return the sites that are still missing when none is `awaited`."""
        missing, reminded, written, pause = set(sites), time.monotonic(), 0.0, 0.0
        while True:
            # What has arrived counts before anyone is given up on.
            while upload := self._exchange.next_upload(pause):
                pause = 0
                if self._take(upload, step, take):
                    missing.remove(upload.site)
            if self._disk_fault:
                raise self._disk_fault
            asked = not (self._state.finishing or phase_of(step).last)
            if asked and asked_to_finish(self._folder, self._state.run):
                self._exchange.close()
                raise AskedToFinish
            if not (waiting := awaited(missing)):
                self._exchange.close()
                return missing
            if time.monotonic() - written >= STATUS_SECONDS:
                answered = len(sites) - len(missing)
                write_status(
                    self._folder, self._state, self._attendance, waiting, answered, stuck()
                )
                written = time.monotonic()
            if written - reminded > REMINDER_SECONDS:
                names = ", ".join(sorted(waiting))
                logger.info("Waiting for %s in %s. %s", names, step.name, how_to_end_wait(stuck()))
                reminded = written
            pause = STATUS_SECONDS

    def _take(self, upload: Upload, step: Step, take: Take) -> bool:
        site, size = upload.site, upload.size
        try:
            if not upload.is_intact:
                raise Rejected("It does not match its checksum.")
            take(site, upload.path)
        except Rejected as fault:
            self.refuse(site, f"Its contribution to {step.name} was not used. {fault.message}")
            self._exchange.reject(site, f"It refused our contribution. {fault.message}")
            return False
        finally:
            upload.discard()
        self._audit.write("received", site=site, step=step.id, bytes=size, sha256=upload.digest)
        return True
