"""A site's connection to the aggregator: small requests, deadlines and clear errors."""

import hashlib
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import grpc
import numpy as np

from ..errors import NeurofedError
from ..pki.handshake import Refused, Unreachable, shake_hands
from ..pki.holders import Holder
from ..protocol.fixed_point import Packed
from ..protocol.key_proof import hello
from ..protocol.messages import PIECE, Reply, Request, Step
from ..runs.audit import AuditLog
from ..settings.plan import AnyPlan
from ..settings.site import SiteSettings

# While pieces are answered this quickly, more are sent at a time, which hides the round trips.
QUICK_SECONDS = 3.0
MOST_IN_FLIGHT = 12
# Enough for one piece at a fifth of a megabit a second.
DEADLINE_SECONDS = 90.0
BRIEF_DEADLINE_SECONDS = 15.0
LONGEST_PAUSE_SECONDS = 2.0
LONGEST_BACK_OFF_SECONDS = 15.0
REMINDER_SECONDS = 60.0
# From all sites together, so that waiting does not slow the aggregator down.
POLLS_A_SECOND = 400
# Once could be an aggregator that was stopped in mid-handshake.
REFUSALS_BELIEVED = 3
# To gRPC, a byte that was damaged on the way looks like a fault in the aggregator.
FAILURES_RETRIED = 8
# A step can list every site's offer, with its certificate.
LARGEST_REPLY = 32 * 2**20

_PASSING = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
)
_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", LARGEST_REPLY),
    # Otherwise a new channel inherits the last one's failure and back-off.
    ("grpc.use_local_subchannel_pool", 1),
    # OpenFL's server punishes pings more frequent than this. Setting it also makes TCP give up on
    # data that is not acknowledged within the timeout.
    ("grpc.keepalive_time_ms", 600_000),
    ("grpc.keepalive_timeout_ms", 20_000),
]

# Waits for the reply to a request that is under way.
Pending = Callable[[], tuple[Reply, bytes]]
# Sends a request and its payload over a channel, with a deadline in seconds. With the last
# argument it starts at once, which costs a thread, and otherwise when it is waited for.
Relay = Callable[[grpc.Channel, Request, bytes, float, bool], Pending]
_Call = Callable[[Request, bytes], tuple[Reply, bytes]]

logger = logging.getLogger(__name__)


class Stale(Exception):
    """The aggregator no longer wants this step from us."""


class Finished(Exception):
    """The run is over."""


def address_of(plan: AnyPlan, settings: SiteSettings) -> tuple[str, int]:
    host, _, port = (settings.aggregator or "").rpartition(":")
    return (
        (host, int(port)) if host else (plan.network.settings.host, plan.network.settings.agg_port)
    )


class Connection:
    """In place of the stock client, which has no deadlines and retries any fault forever."""

    def __init__(
        self,
        site: str,
        plan: AnyPlan,
        relay: Relay,
        initial: str,
        audit: AuditLog,
        settings: SiteSettings,
    ) -> None:
        self._site, self._network = Holder(site), plan.network.settings
        self._relay = relay
        self._initial, self._audit = initial, audit
        self._longest_outage = 3600 * settings.longest_outage_hours
        self._address = address_of(plan, settings)
        # Several attempts must fit into the silence that the aggregator allows.
        self.interval = min(LONGEST_BACK_OFF_SECONDS, plan.rules.patience.silence_seconds / 8)
        self._calling = threading.RLock()
        self._token, self._refusals, self._garbled = "", 0, 0
        self._in_flight = self._sites = 1
        self._logged: dict[str, Any] = {}
        self._connect()

    def _connect(self) -> None:
        # The files are read each time, so that a renewed certificate needs no restart.
        files = (self._site.chain, self._site.key, self._site.certificate)
        credentials = grpc.ssl_channel_credentials(*(file.read_bytes() for file in files))
        # Whichever address we dial, the certificate must be that of the plan's.
        name = "grpc.ssl_target_name_override", self._network.host.strip("[]")
        address = "{}:{}".format(*self._address)
        self._channel = grpc.secure_channel(address, credentials, [*_CHANNEL_OPTIONS, name])

    def greet(self) -> Reply:
        """Prove our key. The reply says which code and initial model the aggregator has."""
        reply, _ = self._exchange(Request(verb="hello"))
        while reply.status == "challenge":
            reply, _ = self._exchange(hello(self._site, reply.challenge))
        self._token = reply.token
        return reply

    def greet_if_reachable(self) -> None:
        """Learn of a refusal before any long work. An outage can wait."""
        for _ in range(REFUSALS_BELIEVED):
            with suppress(Unreachable):
                self.greet()
            if not self._refusals:
                return

    def report_alive(self, ready: int, total: int) -> None:
        """With a `total`, we are still preparing. A call in progress says enough by itself."""
        if self._calling.acquire(blocking=False):
            try:
                self._call(Request(verb="alive", offset=ready, total=total))
            finally:
                self._calling.release()

    def next_step(self) -> Step:
        longest = min(self.interval, LONGEST_PAUSE_SECONDS)
        pauses = _pauses(longest, min(self._sites / POLLS_A_SECOND, longest))
        while True:
            asked = time.monotonic()
            if step := self._persist(Request(verb="poll"))[0].step:
                self._sites = step.sites
                return step
            time.sleep(max(0, asked + next(pauses) - time.monotonic()))

    def fetch_model(self, step: Step) -> np.ndarray:
        model, request = np.empty(step.model_bytes, np.uint8), Request(verb="fetch", step=step.id)
        for offset, piece in self._transfer(request, len(model), b"", self._persist):
            model.data[offset : offset + PIECE] = piece
        return model.view("<f4")

    def send(
        self, step: Step, contribution: Packed, contents: dict[str, Any], persist: bool = True
    ) -> None:
        """`contents` describes it in the log, which is written before any of it leaves."""
        digest, size = hashlib.sha256(contribution).hexdigest(), len(contribution)
        facts = {"step": step.id, "bytes": size, "sha256": digest, "vectors": contents}
        self._audit.write("contribution", durable=True, **facts)
        request = Request(verb="send", step=step.id, total=size, digest=digest)
        list(self._transfer(request, size, contribution, self._persist if persist else self._call))

    def _transfer(
        self, request: Request, size: int, payload: Packed, careful: _Call
    ) -> Iterator[tuple[int, bytes]]:
        """Yield each piece's offset and answer. After any trouble, pieces go one at a time."""

        def piece(offset: int) -> tuple[Request, bytes]:
            part = bytes(payload[offset : offset + PIECE])
            return request.model_copy(update={"offset": offset}), part

        offsets = deque(range(0, size, PIECE))
        while offsets:
            if self._in_flight > 1 and len(offsets) > 1:
                with self._calling, suppress(Unreachable):
                    yield from self._pipelined(offsets, piece)
            if offsets:
                began = time.monotonic()
                yield offsets[0], careful(*piece(offsets[0]))[1]
                offsets.popleft()
                # A short last piece says nothing of the link.
                self._in_flight = self._paced(1, began) if offsets else self._in_flight

    def _pipelined(
        self, offsets: deque[int], piece: Callable[[int], tuple[Request, bytes]]
    ) -> Iterator[tuple[int, bytes]]:
        """Take offsets off the queue as they are answered, until one is not."""
        flying: deque[tuple[float, Pending]] = deque()
        allowed, self._in_flight = self._in_flight, 1
        while offsets:
            while len(flying) < min(allowed, len(offsets)):
                flying.append((time.monotonic(), self._begin(*piece(offsets[len(flying)]), True)))
            began, pending = flying.popleft()
            reply, content = self._finish(pending)
            if reply.status != "ok":
                return
            allowed = self._paced(allowed, began)
            yield offsets.popleft(), content
        self._in_flight = allowed

    @staticmethod
    def _paced(in_flight: int, began: float) -> int:
        quick = time.monotonic() - began < QUICK_SECONDS
        return min(in_flight + 1, MOST_IN_FLIGHT) if quick else max(1, in_flight // 2)

    def leave(self) -> None:
        # The aggregator may exit before its answer arrives.
        with self._calling, suppress(NeurofedError, OSError):
            if self._token:
                self._exchange(Request(verb="leave"))

    def _persist(self, request: Request, payload: bytes = b"") -> tuple[Reply, bytes]:
        pauses, began, reminded = _pauses(self.interval), time.monotonic(), -REMINDER_SECONDS
        while True:
            try:
                return self._call(request, payload)
            except Unreachable as fault:
                if time.monotonic() - began > self._longest_outage:
                    raise NeurofedError(
                        f"{fault.message} This has lasted longer than longest_outage_hours. If the "
                        "run has ended, ask the admin for the model."
                    ) from None
                if time.monotonic() - reminded >= REMINDER_SECONDS:
                    logger.warning("%s Trying again.", fault.message)
                    reminded = time.monotonic()
                time.sleep(next(pauses))

    def _call(self, request: Request, payload: bytes = b"") -> tuple[Reply, bytes]:
        with self._calling:
            if not self._token:
                self.greet()
            reply, content = self._exchange(request, payload)
            while reply.status == "challenge":
                self.greet()
                reply, content = self._exchange(request, payload)
        if reply.status == "stale":
            raise Stale
        if reply.status == "done":
            raise Finished
        return reply, content

    def _exchange(self, request: Request, payload: bytes = b"") -> tuple[Reply, bytes]:
        return self._finish(self._begin(request, payload, False))

    def _begin(self, request: Request, payload: bytes, at_once: bool) -> Pending:
        request.initial, request.token = self._initial, self._token
        self._log(request)
        deadline = DEADLINE_SECONDS if request.step else BRIEF_DEADLINE_SECONDS
        return self._relay(self._channel, request, payload, deadline, at_once)

    def _finish(self, pending: Pending) -> tuple[Reply, bytes]:
        try:
            reply, content = pending()
        except grpc.RpcError as error:
            # A failed channel refuses calls at once, yet only reads its socket during a call, so
            # its own attempts to reconnect can starve forever. A new one waits for its handshake.
            self._channel.close()
            self._connect()
            raise self._explain(error.code(), error.details() or "") from None
        self._refusals = self._garbled = 0
        if reply.status == "error":
            raise NeurofedError(f"From the aggregator: {reply.error}")
        if reply.status == "outage":
            raise Unreachable("The aggregator cannot write to its disk.")
        return reply, content

    def _log(self, request: Request) -> None:
        """Each request, but not its repeats, nor each piece of a transfer."""
        left_out = {"token", "signature", *(["offset"] if request.step else [])}
        facts = request.model_dump(exclude=left_out, exclude_defaults=True)
        if self._logged.get(request.verb) != facts:
            self._audit.write("request", **facts)
            self._logged[request.verb] = facts

    def _explain(self, code: grpc.StatusCode, details: str) -> NeurofedError:
        if code == grpc.StatusCode.UNAUTHENTICATED or "is not authorized" in details:
            return NeurofedError(
                f"The aggregator does not accept {self._site.name}, which is unlisted. The admin "
                "adds it to plan/cols.yaml, and restarts the aggregator."
            )
        if "UUID" in details:
            return NeurofedError(
                "This site's plan differs from the aggregator's. Use the admin's plan unchanged, "
                "and keep local settings, such as another address to dial, in site.yaml."
            )
        self._garbled += code not in _PASSING
        if self._garbled > FAILURES_RETRIED:
            return NeurofedError(
                f"The aggregator failed. Ask the admin to read its log. ({details})"
            )
        try:
            shake_hands(self._site, self._network.host, self._address)
        except Refused as fault:
            self._refusals += 1
            return fault if self._refusals >= REFUSALS_BELIEVED else Unreachable(fault.message)
        except NeurofedError as fault:
            self._refusals = 0
            return fault
        return Unreachable(f"The aggregator did not answer in time. ({details})")


def _pauses(longest: float, first: float = 0.0) -> Iterator[float]:
    pause = max(first, 0.02)
    while True:
        yield pause
        pause = min(1.3 * pause, longest)
