import hashlib

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from neurofed.protocol.messages import Request, Step
from neurofed.server import exchange as exchange_module
from neurofed.server import uploads
from neurofed.server.attendance import Attendance
from neurofed.server.exchange import Exchange
from neurofed.settings.plan import Patience

TASK = Step(phase="train", round=3, serial="x-5", sites=2, training={"": 9}, model_bytes=5)


@pytest.fixture
def exchange(tmp_path, monkeypatch):
    monkeypatch.setattr(exchange_module, "HOLD_SECONDS", 0)
    for module in (exchange_module, uploads):
        monkeypatch.setattr(module, "PIECE", 2)
    exchange = Exchange(["a", "b"], Attendance(["a", "b"], [], Patience()), tmp_path)
    exchange.open(TASK, b"model", largest=10)
    return exchange


def ask(exchange, verb, payload=b"", **fields):
    request = Request(verb=verb, **{"step": TASK.id, "total": 4} | fields)
    return exchange.handle("a", request, payload)[0]


def test_an_upload_counts_once_it_is_complete_and_only_once(exchange):
    for _ in range(2):
        assert ask(exchange, "send", b"12").status == "ok"
    assert exchange.next_upload(0) is None
    assert ask(exchange, "poll").step == TASK
    ask(exchange, "send", b"34", offset=2)
    assert ask(exchange, "send", b"56").status == "stale"
    assert ask(exchange, "poll").status == "wait"
    upload = exchange.next_upload(0)
    assert (upload.site, upload.path.read_bytes()) == ("a", b"1234")
    assert exchange.next_upload(0) is None


def test_pieces_of_two_contributions_never_mix(exchange):
    ask(exchange, "send", b"12")
    ask(exchange, "send", b"yz", offset=2, digest="another's")
    assert exchange.next_upload(0) is None
    ask(exchange, "send", b"wx", digest="another's")
    assert exchange.next_upload(0).path.read_bytes() == b"wxyz"


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.binary(min_size=1, max_size=10), st.randoms())
def test_pieces_may_come_in_any_order_and_twice(exchange, tmp_path, content, rng):
    exchange.open(TASK, b"", largest=10)
    offsets = [*range(0, len(content), 2)] * 2
    rng.shuffle(offsets)
    whole = {"total": len(content), "digest": hashlib.sha256(content).hexdigest()}
    for offset in offsets:
        ask(exchange, "send", content[offset : offset + 2], offset=offset, **whole)
    upload = exchange.next_upload(0)
    assert (upload.path.read_bytes(), upload.is_intact) == (content, True)
    upload.discard()
    assert len([*tmp_path.iterdir()]) <= 1


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"step": "train:3:another run-5"}, "stale"),
        ({"offset": 1, "total": 6}, "error"),
        ({"offset": 4}, "error"),
        ({"total": 11}, "error"),
    ],
)
def test_an_upload_that_does_not_belong_is_not_taken(exchange, fields, status):
    assert ask(exchange, "send", b"12", **fields).status == status
    assert exchange.next_upload(0) is None


def test_an_upload_that_just_missed_its_step_does_not_enter_the_next(exchange):
    ask(exchange, "send", b"12", total=2)
    exchange.close()
    exchange.open(TASK.model_copy(update={"round": 4}), b"model", largest=10)
    assert exchange.next_upload(0) is None


def test_a_rejected_site_hears_why_and_may_try_again(exchange):
    ask(exchange, "send", b"12", total=2)
    exchange.reject(exchange.next_upload(0).site, "wrong shape")
    assert ask(exchange, "poll").error == "wrong shape"
    assert ask(exchange, "poll").step == TASK


def test_the_end_does_not_wait_for_a_site_that_is_gone(exchange):
    exchange.end(grace=10**6, error="no images")
    assert ask(exchange, "poll").error == "no images"
