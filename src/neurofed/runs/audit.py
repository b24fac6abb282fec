"""Logs that only grow, one JSON object a line."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

AUDIT_FORMAT = 1


class AuditLog:
    """A file of events, one JSON object a line."""

    def __init__(self, path: Path) -> None:
        self._path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("a+b") as file:
            # A line that a full disk cut short must not swallow the next one.
            file.seek(max(0, file.tell() - 1))
            if file.read(1) not in (b"", b"\n"):
                file.write(b"\n")

    def write(self, event: str, *, durable: bool = False, **facts: Any) -> None:
        time = datetime.now(UTC).isoformat(timespec="seconds")
        line = json.dumps({"format": AUDIT_FORMAT, "time": time, "event": event, **facts})
        with self._path.open("ab") as file:
            file.write(line.encode() + b"\n")
            if durable:
                file.flush()
                os.fsync(file.fileno())
