"""The aggregator's service: it admits sites, answers their requests, and drives the run."""

import logging
import shutil
import time
from pathlib import Path

from ..errors import NeurofedError
from ..files import lock, remove_partial_files
from ..models.stored import StoredModel
from ..protocol.messages import PROTOCOL, Reply, Request
from ..runs.audit import AuditLog
from ..runs.files import AUDIT, FINISH, LOCK
from ..settings.plan import FEWEST_MASKED, AnyPlan
from ..workspace import code_digest
from .admission import Admission
from .attendance import Attendance
from .collector import AskedToFinish, Collector
from .exchange import Exchange
from .listening import require_free_port
from .masked_sum import collect_sum
from .run import Run, SaveState
from .status import write_status

FAREWELL_SECONDS = 15.0

logger = logging.getLogger(__name__)


class Service:
    """`answer` is called on gRPC's threads, and `serve` on the main one."""

    def __init__(
        self,
        plan: AnyPlan,
        sites: list[str],
        initial: StoredModel,
        save_state: SaveState,
        reporting: bool = True,
    ) -> None:
        self._folder = Path(plan.rules.run_folder)
        self._initial, self._code = initial.digest(), code_digest()
        self.lock = lock(self._folder / LOCK)
        self._run = Run(plan, sites, initial, save_state, reporting=reporting)
        require_free_port(plan.network.settings.agg_port)
        for folder in (self._folder, Path(plan.rules.best_state_path).parent):
            remove_partial_files(folder)
        self._spool = self._folder / ".uploads"
        shutil.rmtree(self._spool, ignore_errors=True)
        self._spool.mkdir(mode=0o700, exist_ok=True)
        self._audit = AuditLog(self._folder / AUDIT)
        self._admission = Admission(self._audit)
        state, plan = self._run.state, self._run.state.plan
        fewest = FEWEST_MASKED if plan.rules.masking else 1
        self._attendance = Attendance(sites, state.present, plan.rules.patience, fewest=fewest)
        self._exchange = Exchange(sites, self._attendance, self._spool)
        self.collector = Collector(state, self._exchange, self._attendance, self._audit)
        if not plan.rules.masking:
            logger.warning("Masking is off: this aggregator sees each site's own contribution.")

    def answer(self, site: str, request: Request | None, payload: bytes) -> tuple[Reply, bytes]:
        """`request` is None if it could not be read."""
        try:
            return self._answer(site, request, payload)
        except NeurofedError as fault:
            self.collector.refuse(site, fault.message)
            return Reply(status="error", error=fault.message), b""
        except OSError as fault:
            # The main thread ends the run. To the site, that is an outage.
            self.collector.note_disk_fault(fault)
            return Reply(status="outage"), b""

    def serve(self) -> None:
        try:
            self._run_or_stop_sites()
        except OSError as error:
            remedy = "Free some space, or correct the permissions, and start the aggregator again."
            raise NeurofedError(
                f"Cannot write to the disk: {error}. {remedy} The sites are waiting."
            ) from None
        finally:
            shutil.rmtree(self._spool, ignore_errors=True)

    def _run_or_stop_sites(self) -> None:
        try:
            self._run_steps()
        except NeurofedError as error:
            logger.error(error.message)
            self._exchange.end(FAREWELL_SECONDS, f"The run has stopped. {error.message}")
            self._audit.write("stopped", cause=error.message)
            raise
        self._exchange.end(FAREWELL_SECONDS)
        self._run.close()

    def _answer(self, site: str, request: Request | None, payload: bytes) -> tuple[Reply, bytes]:
        if request is None or request.protocol != PROTOCOL:
            raise NeurofedError("It runs another version of neurofed. Ask the admin for a new kit.")
        if request.verb == "hello" and request.challenge == self._admission.challenge:
            token = self._admission.admit(site, request)
            return Reply(status="ok", token=token, code=self._code, initial=self._initial), b""
        if request.verb == "hello" or not self._admission.knows(site, request.token):
            return Reply(status="challenge", challenge=self._admission.challenge), b""
        if request.initial != self._initial:
            raise NeurofedError(
                "Its initial model differs from yours. Ask the admin for a new kit."
            )
        return self._exchange.handle(site, request, payload)

    def _run_steps(self) -> None:
        run, state, exchange = self._run, self._run.state, self._exchange
        started = time.monotonic() - state.seconds
        exchange.bytes_from_sites, exchange.bytes_to_sites = state.bytes_sent, state.bytes_received
        self._audit.write(
            "started", run=state.run, phase=state.phase, round=state.round, sites=state.sites
        )
        while work := run.begin_step():
            self._attendance.finishing = state.finishing
            try:
                step, summed = work.step, collect_sum(self.collector, work)
            except AskedToFinish:
                self._audit.write("asked to finish")
                (self._folder / FINISH).unlink()
                run.finish_early(with_sites=True)
                continue
            if missing := sorted(summed.missing):
                logger.warning("Going on from %s without %s", step.name, ", ".join(missing))
            run.note_costs(
                time.monotonic() - started, exchange.bytes_from_sites, exchange.bytes_to_sites
            )
            run.end_step(summed, self.collector.note_disk_fault)
            self._audit.write("closed", step=step.id, missing=missing, lost=summed.lost)
            # Two sums of a large model must not be in memory at once.
            del work, summed
        self._audit.write("finished", durable=True)
        write_status(self._folder, state, self._attendance, set(), 0)
