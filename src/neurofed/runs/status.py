"""The aggregator's status file, which `neurofed status` and `sim` read."""

import json
from pathlib import Path
from typing import Any

from ..errors import NeurofedError
from ..files import check_format, write_json
from .files import FINISH, PROCEED, STATUS

STATUS_FORMAT = 1


def read_status(folder: Path) -> dict[str, Any]:
    path = folder / STATUS
    try:
        status: dict[str, Any] = json.loads(path.read_text())
    except (FileNotFoundError, ValueError):
        status = {}
    if "format" not in status:
        raise NeurofedError(f"No aggregator has written {path} yet. Run `fx aggregator start`.")
    check_format(path, status["format"], STATUS_FORMAT)
    # Up to release 0.3 these were not written.
    return {"activity": "Running", "fold": None, "stuck": False, "doubting": []} | status


def how_to_end_wait(stuck: bool) -> str:
    finish = "`neurofed finish` ends the run with the best model so far."
    if stuck:
        return f"It cannot go on without them. Once they are back it does, or else {finish}"
    return f"`neurofed proceed` goes on without them, and {finish}"


def ask_to_finish(folder: Path, run: str) -> None:
    write_json(folder / FINISH, run)


def asked_to_finish(folder: Path, run: str) -> bool:
    return (folder / FINISH).exists() and json.loads((folder / FINISH).read_text()) == run


def ask_to_proceed(folder: Path, step: int) -> None:
    """The request names its step, so that it cannot cut a later one short."""
    write_json(folder / PROCEED, step)


def asked_to_proceed(folder: Path, step: int) -> bool:
    return (folder / PROCEED).exists() and json.loads((folder / PROCEED).read_text()) == step
