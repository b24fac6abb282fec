"""The aggregator's side of the protocol: hands out the open task and collects uploads.

Requests arrive on gRPC's threads and only move bytes.
"""

import threading
from collections import deque
from collections.abc import Collection, Sequence
from pathlib import Path

from ..protocol.messages import PIECE, Reply, Request, Step
from .attendance import Attendance
from .uploads import Upload

HOLD_SECONDS = 2.0
# OpenFL's server has eight threads, and uploads must always find one free.
MOST_HELD = 4


class Exchange:
    """Where the threads that serve sites meet the one that runs the steps."""

    def __init__(self, sites: Sequence[str], attendance: Attendance, spool: Path) -> None:
        self._attendance = attendance
        self._sites, self._spool = set(sites), spool
        self._changed = threading.Condition()
        self._held: list[str] = []
        self._step: Step | None = None
        self._model: bytes | memoryview = b""
        self._largest = 0
        self._arriving: dict[str, Upload] = {}
        self._complete: set[str] = set()
        self._arrivals: deque[Upload] = deque()
        self._rejections: dict[str, str] = {}
        self._ending: Reply | None = None
        self._left: set[str] = set()
        self.bytes_from_sites = 0
        self.bytes_to_sites = 0

    def open(
        self, step: Step, model: bytes | memoryview, largest: int, sites: Collection[str] = ()
    ) -> None:
        """Offer a task to `sites`, or to all. Take an upload of `largest` bytes at most of each."""
        with self._changed:
            self._step, self._model, self._largest = step, memoryview(model), largest
            self._complete = self._sites.difference(sites or self._sites)
            for upload in (*self._arriving.values(), *self._arrivals):
                upload.discard()
            self._arriving.clear()
            self._arrivals.clear()
            self._attendance.begin()
            # It was we who kept these sites silent.
            for site in self._held:
                self._attendance.heard(site)
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._step, self._model = None, b""

    def next_upload(self, timeout: float) -> Upload | None:
        with self._changed:
            arrived = self._changed.wait_for(lambda: bool(self._arrivals), timeout)
            return self._arrivals.popleft() if arrived else None

    def reject(self, site: str, reason: str) -> None:
        """Tell the site why, and let it try again."""
        with self._changed:
            self._rejections[site] = reason
            self._complete.discard(site)
            self._changed.notify_all()

    def end(self, grace: float, error: str = "") -> None:
        """Tell sites that the run is over, and give those in contact `grace` seconds to hear it."""
        with self._changed:
            self._ending = Reply(status="error" if error else "done", error=error)
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._left >= self._attendance.in_contact(), grace)

    def handle(self, site: str, request: Request, payload: bytes) -> tuple[Reply, bytes]:
        self._attendance.heard(site)
        with self._changed:
            if request.verb == "leave":
                self._attendance.left(site)
                self._left.add(site)
                self._changed.notify_all()
                return Reply(status="ok"), b""
            self._left.discard(site)
            if request.verb == "alive":
                if request.total:
                    self._attendance.preparing(site, request.offset, request.total)
                return self._ending or Reply(status="ok"), b""
            if request.verb == "poll":
                return self._poll(site), b""
            if self._step is None or request.step != self._step.id or site in self._complete:
                if request.verb == "send":
                    self._attendance.answered(site)
                return Reply(status="stale"), b""
            self._attendance.moved(site, request.verb, request.offset)
            if request.verb == "fetch":
                piece = bytes(self._model[request.offset :][:PIECE])
                self.bytes_to_sites += len(piece)
                return Reply(status="ok"), piece
            if fault := self._fault_of(request, payload):
                return Reply(status="error", error=fault), b""
            upload = self._upload_for(site, request)
            self.bytes_from_sites += len(payload)
        # Writing and hashing hold up no other site.
        if upload.add(request.offset, payload):
            self._arrive(upload)
        return Reply(status="ok"), b""

    def _poll(self, site: str) -> Reply:
        def news() -> Reply | None:
            if self._ending:
                return self._ending
            if site in self._rejections:
                return Reply(status="error", error=self._rejections.pop(site))
            if self._step and site not in self._complete:
                return Reply(status="ok", step=self._step)
            return None

        hold = len(self._held) < MOST_HELD
        self._held += [site] * hold
        reply = self._changed.wait_for(news, HOLD_SECONDS if hold else 0) or Reply(status="wait")
        if hold:
            self._held.remove(site)
        self._attendance.heard(site)
        self._attendance.asked(site, reply.step)
        return reply

    def _fault_of(self, request: Request, piece: bytes) -> str:
        if request.total > self._largest:
            return f"The contribution is larger than the {self._largest} bytes expected."
        if request.offset % PIECE or not 0 < len(piece) == min(
            PIECE, request.total - request.offset
        ):
            return "A piece of the contribution has the wrong place or size."
        return ""

    def _upload_for(self, site: str, request: Request) -> Upload:
        """Pieces of two contributions, as from a site that was started twice, must never mix."""
        upload = self._arriving.get(site)
        if upload and (upload.size, upload.digest) == (request.total, request.digest):
            return upload
        if upload:
            upload.discard()
        self._arriving[site] = Upload(site, self._spool, request.total, request.digest)
        return self._arriving[site]

    def _arrive(self, upload: Upload) -> None:
        with self._changed:
            if self._arriving.get(upload.site) is upload:
                self._arrivals.append(self._arriving.pop(upload.site))
                self._complete.add(upload.site)
                self._attendance.answered(upload.site)
                self._changed.notify_all()
