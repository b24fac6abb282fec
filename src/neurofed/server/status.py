"""What the aggregator tells `neurofed status`."""

import time
from collections.abc import Collection
from pathlib import Path

from ..files import write_json
from ..protocol.phases import PHASES
from ..runs.files import STATUS
from ..runs.status import STATUS_FORMAT
from .attendance import Attendance
from .state import RunState


def write_status(
    folder: Path,
    state: RunState,
    attendance: Attendance,
    awaited: Collection[str],
    answered: int,
    stuck: bool = False,
) -> None:
    status = {
        "format": STATUS_FORMAT,
        "time": time.time(),
        "run": state.run,
        "step": state.steps,
        "phase": state.phase,
        "activity": PHASES[state.phase].activity if state.phase in PHASES else "Finished",
        "round": state.round,
        "rounds": state.rounds,
        "fold": state.fold if state.training else None,
        "folds": state.folds,
        "answered": answered,
        "quorum": attendance.quorum,
        "waiting_for": sorted(awaited),
        "stuck": stuck,
        "doubting": state.doubting,
        "sites": {
            name: contact | {"missed_rounds": state.missed.get(name, 0)}
            for name, contact in attendance.describe().items()
        },
    }
    write_json(folder / STATUS, status, durable=False)
