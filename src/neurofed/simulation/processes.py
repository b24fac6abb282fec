"""Starting fx processes, noticing when one fails, and leaving none behind."""

import atexit
import multiprocessing
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from types import TracebackType

from ..errors import NeurofedError
from ..federation import simulated as simulated
from . import launcher
from .launcher import FX, IN_WORKSPACE, Party

POLL_SECONDS = 0.1
_HOSTING = f"{IN_WORKSPACE}.federation.hosting"
_LOG_LINES_SHOWN = 15


class _Launcher:
    def __init__(self) -> None:
        self.pipe, far_end = multiprocessing.Pipe()
        self._log = TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        with far_end:
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-m", launcher.__name__, str(far_end.fileno())],
                # Not the user's folder, whose files could be taken for modules.
                cwd=Path(__file__).parents[__name__.count(".")],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=subprocess.STDOUT,
                pass_fds=[far_end.fileno()],
                # Ctrl-C then reaches only us, and the logs are spared a traceback each.
                start_new_session=True,
            )
        atexit.register(self.stop)

    def stop(self) -> None:
        """With all of its parties."""
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def fault(self) -> NeurofedError:
        self._log.seek(0)
        said = self._log.read().decode(errors="replace") or "The machine may be out of memory."
        return NeurofedError(f"The process that starts fx has ended. {said}")


@cache
def start_launcher() -> _Launcher:
    """Call it early, so that its imports run while the data is read. Later runs share it."""
    return _Launcher()


class FxProcesses:
    """A simulation's fx processes, none of which outlives it."""

    def __init__(self, workspace: Path, logs: Path) -> None:
        self._workspace, self._logs = workspace, logs
        self._running: set[str] = set()

    def __enter__(self) -> "FxProcesses":
        self._logs.mkdir(exist_ok=True)
        self._launcher = start_launcher()
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        if self._running:
            self._launcher.stop()
            start_launcher.cache_clear()

    def start(self, name: str, *arguments: str, threads: int) -> None:
        self._start(name, [FX, *arguments], threads)

    def start_sites(self, sites: Sequence[str], threads: int) -> None:
        name, command = sites[0], [FX, "collaborator", "start", "-n", sites[0]]
        if sites[1:]:
            name, command = f"{name}-and-{len(sites) - 1}-more", [_HOSTING, *sites]
        self._start(name, command, threads)

    def _start(self, name: str, command: list[str], threads: int) -> None:
        environment = os.environ | {simulated.VARIABLE: "1", "no_grpc_proxy": "localhost"}
        workspace, log = self._workspace.absolute(), self._logs.absolute() / f"{name}.log"
        party = Party(name, command, workspace, environment, log, threads)
        self._running.add(name)
        # `wait` reports a launcher that has ended.
        with suppress(ConnectionError):
            self._launcher.pipe.send(tuple(party))

    def wait(self, meanwhile: Callable[[], None] = lambda: None) -> None:
        """Return when all have succeeded, or raise as soon as one fails."""
        while self._running:
            meanwhile()
            if self._launcher.pipe.poll(POLL_SECONDS):
                try:
                    name, status = self._launcher.pipe.recv()
                except (EOFError, ConnectionError):
                    raise self._launcher.fault() from None
                if status:
                    raise NeurofedError(self._cause(name, status))
                self._running.remove(name)

    def _cause(self, name: str, status: int) -> str:
        log = self._logs / f"{name}.log"
        if status < 0:
            hint = " The machine may be out of memory." if -status == signal.SIGKILL else ""
            return f"{name} was ended by {signal.Signals(-status).name}.{hint}\nIts log: {log}"
        text = log.read_text(errors="replace")
        _, explained, cause = text.rpartition("\nError: ")
        if not explained:
            cause = "\n".join(text.splitlines()[-_LOG_LINES_SHOWN:])
        return f"{name} failed: {cause.strip()}\nIts log: {log}"
