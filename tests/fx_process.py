"""Fx's own entry point in a forked process, which saves each start some seconds of imports.

A process can be told to `kill -9` itself at a named point of a named phase.
"""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

import openfl.component
import openfl.federated
import openfl.interface.model
import openfl.interface.plan
import openfl.interface.workspace  # noqa: F401
import torch
from openfl.interface import cli

# Plans name the package as `src.neurofed`.
from src.neurofed import files
from src.neurofed.federation import aggregator, collaborator  # noqa: F401
from src.neurofed.reporting.charts import import_matplotlib
from src.neurofed.runs.audit import AuditLog
from src.neurofed.server import run
from src.neurofed.server.exchange import Exchange
from src.neurofed.server.running_sum import RunningSum
from src.neurofed.server.state import Checkpoint
from src.neurofed.server.uploads import Upload
from src.neurofed.site import connection
from src.neurofed.site.masking import Masker
from src.neurofed.site.standard_trainer import StandardTrainer

import_matplotlib()

PHASES = [
    "join",
    "census",
    "describe",
    "moments",
    "train",
    "validate",
    "confirm",
    "test",
    "deliver",
]
# The process dies as each of these returns.
POINTS = {
    "task offered": (Exchange, "open"),
    "piece received": (Upload, "add"),
    "contribution added": (RunningSum, "add_masked"),
    "mask removed": (RunningSum, "unmask"),
    "metrics written": (run.Run, "record_round"),
    "update applied": (run.Run, "apply_update"),
    "model written": (run, "save_model"),
    "checkpoint written": (Checkpoint, "save"),
    "model fetched": (connection.Connection, "fetch_model"),
    "part trained": (StandardTrainer, "train"),
    "work done": (StandardTrainer, "contribute"),
    "key offered": (Masker, "offer"),
    "masks added": (Masker, "_mask"),
    "seed recorded": (Masker, "_unmask"),
    "contribution sent": (connection.Connection, "send"),
}


def _after(owner, name, action):
    original = getattr(owner, name)

    def wrapped(*arguments, **options):
        result = original(*arguments, **options)
        action(result, *arguments)
        return result

    setattr(owner, name, wrapped)


def _arm(phase, point):
    due = []

    def note(step):
        due[:] = [True] * (PHASES.index(step.phase) >= PHASES.index(phase))

    def die(*_):
        if due:
            os.kill(os.getpid(), signal.SIGKILL)

    def tear(_, path):
        if due and path.suffix == ".partial":
            os.truncate(path, path.stat().st_size // 2)
            die()

    _after(run.Run, "begin_step", lambda work, _: work and note(work.step))
    _after(connection.Connection, "next_step", lambda step, _: note(step))
    if point == "file half written":
        _after(files, "_flush_to_disk", tear)
    elif point == "piece sent":
        _after(
            connection.Connection,
            "_exchange",
            lambda _, __, asked, *___: asked.verb == "send" and die(),
        )
    elif point == "contribution logged":
        _after(AuditLog, "write", lambda _, __, event: event == "contribution" and die())
    else:
        _after(*POINTS[point], die)


def main(arguments, cwd, environment, log, kill):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    with log.open("a") as file:
        for stream in (sys.stdout, sys.stderr):
            with suppress(AttributeError):
                stream.reconfigure(line_buffering=True)
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    torch.set_num_threads(1)
    connection.DEADLINE_SECONDS = float(
        environment.get("DEADLINE_SECONDS", connection.DEADLINE_SECONDS)
    )
    if kill:
        _arm(*kill)
    sys.argv = ["fx", *map(str, arguments)]
    # Fx kept the list that was sys.path before the fork.
    cli.path = sys.path
    cli.entry()
