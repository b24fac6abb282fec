"""A real connection and exchange, over a link that reorders pieces, loses them, or is slow."""

from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from builders import small_plan
from neurofed.pki.handshake import Unreachable
from neurofed.pki.throwaway import issue_certificates
from neurofed.protocol.messages import Reply, Step
from neurofed.runs.audit import AuditLog
from neurofed.server import exchange, uploads
from neurofed.server.attendance import Attendance
from neurofed.settings.plan import Patience
from neurofed.settings.site import SiteSettings
from neurofed.site import connection

CONTENT = np.random.default_rng(0).bytes(404)
STEP = Step(phase="train", round=0, serial="1", sites=1, training={}, model_bytes=len(CONTENT))


class Link:
    def __init__(self, loss=0.0, seconds=0.0, seed=0):
        self.loss, self.seconds, self.rng = loss, seconds, np.random.default_rng(seed)
        self.exchange = exchange.Exchange(["a"], Attendance(["a"], [], Patience()), Path())
        self.exchange.open(STEP, CONTENT, len(CONTENT))
        self.flying, self.most_flying, self.now = [], 0, 0.0

    def relay(self, _channel, request, payload, _deadline, _at_once):
        if request.verb == "hello":
            return lambda: (Reply(status="ok", token="admitted"), b"")
        self.flying.append(call := {"asked": (request, payload)})
        self.most_flying = max(self.most_flying, len(self.flying))

        def wait():
            self.now += self.seconds
            while "answer" not in call:
                arriving = self.flying.pop(self.rng.integers(len(self.flying)))
                arriving["answer"] = self.exchange.handle("a", *arriving["asked"])
            if self.rng.random() < self.loss:
                self.flying.clear()
                raise Unreachable("The link is down.")
            return call["answer"]

        return wait


@pytest.fixture
def transfer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    issue_certificates(Path("cert"), "localhost", ["a"])
    for module in (connection, exchange, uploads):
        monkeypatch.setattr(module, "PIECE", 8)

    def both_ways(link):
        clock = SimpleNamespace(monotonic=lambda: link.now, sleep=lambda _: None)
        monkeypatch.setattr(connection, "time", clock)
        audit = AuditLog(Path("audit.jsonl"))
        site = connection.Connection("a", small_plan(), link.relay, "", audit, SiteSettings())
        assert site.fetch_model(STEP).tobytes() == CONTENT
        # If only the last answer was lost, the aggregator has it all.
        with suppress(connection.Stale):
            site.send(STEP, CONTENT, {})
        upload = link.exchange.next_upload(0)
        assert (upload.path.read_bytes(), upload.is_intact) == (CONTENT, True)

    return both_ways


@pytest.mark.parametrize("loss", [0, 0.05, 0.4])
def test_a_transfer_arrives_whole(transfer, loss):
    for seed in range(20):
        transfer(Link(loss, seed=seed))


@pytest.mark.parametrize(("seconds", "at_once"), [(0.05, connection.MOST_IN_FLIGHT), (20, 1)])
def test_only_a_quick_link_carries_several_pieces_at_once(transfer, seconds, at_once):
    transfer(link := Link(seconds=seconds))
    assert link.most_flying == at_once
