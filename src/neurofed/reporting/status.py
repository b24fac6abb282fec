"""A run's status for the terminal."""

import time
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from ..runs.status import how_to_end_wait
from .sentences import describe_doubt
from .terminal import print_table, say

# A running aggregator writes twice a second, except while it solves or saves a model.
STALE_SECONDS = 30


def print_status(status: Mapping[str, Any]) -> None:
    age, finished = max(0, time.time() - status["time"]), status["phase"] == "done"
    if finished:
        say(f"The run is finished, after {status['round']} rounds.")
    else:
        fold = f" of fold {status['fold'] + 1}" if status["fold"] is not None else ""
        say(f"{status['activity']}, after {status['round']} of {status['rounds']} rounds{fold}.")
    rows = (
        [
            name,
            _state(site),
            None if site["silent_seconds"] is None else _ago(site["silent_seconds"] + age),
            site["missed_rounds"],
        ]
        for name, site in status["sites"].items()
    )
    print_table(["Site", "State", "Last contact", "Rounds missed"], rows)
    if status["doubting"]:
        say(f"\n{describe_doubt(status['doubting'])}")
    if finished:
        return
    if waiting := ", ".join(status["waiting_for"]):
        answered, quorum = status["answered"], status["quorum"]
        say(f"\nWaiting for {waiting}. {answered} answered, and the quorum is {quorum}.")
        say(how_to_end_wait(status["stuck"]))
    if age > STALE_SECONDS:
        say(f"The aggregator last wrote {_ago(age)}. If it has stopped, run `fx aggregator start`.")


def _state(site: Mapping[str, Any]) -> str:
    done, total = site["preparing"] or (0, 0)
    return site["state"] + f", {done} of {total} cached" * bool(done)


def _ago(seconds: float) -> str:
    return f"{timedelta(seconds=round(seconds))} ago"
