"""A process that imports torch and OpenFL once, and forks each party of a simulation.

It ends its parties when `neurofed sim` is gone, even if that was killed outright.
"""

import gc
import multiprocessing
import os
import runpy
import sys
from contextlib import suppress
from importlib import import_module, metadata
from multiprocessing.connection import Connection, wait
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from ..startup import calm_garbage_collector

FX = "fx"
# Plans name our modules as a workspace has them, so fx imports them under this name.
IN_WORKSPACE = "src.neurofed"
_OF_EVERY_PARTY = (
    "timm",
    "openfl.interface.plan",
    "openfl.interface.model",
    f"{IN_WORKSPACE}.federation.aggregator",
    f"{IN_WORKSPACE}.federation.collaborator",
)
# Imported while the first party, `fx plan initialize`, runs.
_OF_LATER_PARTIES = ("openfl.component",)


class Party(NamedTuple):
    """One process of a simulation."""

    name: str
    # FX or a module's name, and its arguments.
    command: list[str]
    workspace: Path
    environment: dict[str, str]
    log: Path
    threads: int


def serve(sim: Connection) -> None:
    """Start each party that `sim` sends, and report its name and exit status when it ends."""
    calm_garbage_collector()
    _register_as_in_workspace()
    _preload(_OF_EVERY_PARTY)
    running: dict[Any, Any] = {}
    with suppress(EOFError, ConnectionError):
        while True:
            for ready in wait([sim, *running]):
                if ready is sim:
                    party = Party(*sim.recv())
                    process = multiprocessing.get_context("fork").Process(
                        target=_run, name=party.name, args=(party, sim)
                    )
                    process.start()
                    running[process.sentinel] = process
                    _preload(_OF_LATER_PARTIES)
                else:
                    (process := running.pop(ready)).join()
                    sim.send((process.name, process.exitcode))
    for process in running.values():
        process.kill()


def _register_as_in_workspace() -> None:
    sys.modules["src"] = source = ModuleType("src")
    source.__path__ = [str(Path(__file__).parents[2])]


def _preload(modules: tuple[str, ...]) -> None:
    gc.disable()
    for module in modules:
        import_module(module)
    gc.freeze()
    gc.enable()


def _run(party: Party, sim: Connection) -> None:
    sim.close()
    os.chdir(party.workspace)
    sys.path.insert(0, str(party.workspace))
    os.environ.clear()
    os.environ.update(party.environment)
    with party.log.open("wb") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    threadpool_limits(party.threads)
    import_module("torch").set_num_threads(party.threads)
    # Fx holds on to this very list.
    sys.argv[:] = party.command
    if party.command[0] == FX:
        # The script belongs to OpenFL's distribution, or to ours where the wheel bundles OpenFL.
        metadata.entry_points(group="console_scripts")[FX].load()()
    else:
        runpy.run_module(party.command[0], run_name="__main__")


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
