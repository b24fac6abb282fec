"""Claiming a folder for a simulated run without destroying anything."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from ..errors import NeurofedError
from ..files import lock, require_apart, require_empty
from ..outputs import OutputSet
from ..reporting.report import require_replaceable_report
from ..runs.files import AUDIT, CHECKPOINT, METRICS, MODEL, REPORT, RESULTS, STATUS

WORKSPACE, LOGS, PLAN = "workspace", "logs", "plan.yaml"
# The site that stands for the aggregator's own data, and the folder of its first training.
SERVER = "server"
_FILES = (RESULTS, METRICS, STATUS, CHECKPOINT, AUDIT, PLAN)
# The workspace is removed last, since it identifies the files of a run that has no record.
_FOLDERS = (LOGS, SERVER, WORKSPACE)
_NEXT = ".next"
_MARKER, _COMPARISON_MARKER = ".sim", ".compare"


@contextmanager
def claim(folder: Path, overwrite: bool, data: Path | None) -> Iterator[None]:
    """Hold `folder`, if it is new or holds a simulation that may be replaced."""
    if data:
        require_apart(data, folder)
    if folder.exists() and any(folder.iterdir()) and not (folder / _MARKER).exists():
        raise NeurofedError(f"{folder} holds other files. Choose a new or empty folder.")
    with lock(folder / _MARKER):
        if (folder / MODEL).exists() and not overwrite:
            raise NeurofedError(
                f"{folder} holds a finished run. Choose another folder, or replace it with "
                "--overwrite (OVERWRITE=1 for make)."
            )
        # A killed simulation leaves these links behind.
        for workspace in (folder / WORKSPACE, folder / SERVER / WORKSPACE):
            if (package_link := workspace / "src/neurofed").is_symlink():
                package_link.unlink()
        outputs = _get_outputs(folder)
        outputs.require_replaceable()
        require_replaceable_report(folder)
        _record_if_missing(outputs)
        try:
            yield
        finally:
            # `clear` removes the record, so it is missing if the block wrote a run.
            _record_if_missing(outputs)


def _record_if_missing(outputs: OutputSet) -> None:
    if not outputs.record_path.exists():
        outputs.write_record()


def _get_outputs(folder: Path) -> OutputSet:
    """The report has a record of its own, since `neurofed report` writes it too."""
    return OutputSet(folder / MODEL, "simulation", (*_FILES, *_FOLDERS))


def claim_comparison(folder: Path, data: Path | None) -> IO[str]:
    if data:
        require_apart(data, folder)
    if not (folder / _COMPARISON_MARKER).exists():
        require_empty(folder)
    return lock(folder / _COMPARISON_MARKER)


@contextmanager
def replacing_run(folder: Path) -> Iterator[Path]:
    """Yield the folder to run in. A finished run stays until the new one is whole."""
    shutil.rmtree(new := folder / _NEXT, ignore_errors=True)
    if not (folder / MODEL).exists():
        yield folder
        return
    new.mkdir()
    yield new
    clear(folder)
    # The model marks a finished run, so it is moved last.
    for path in sorted(
        new.iterdir(), key=lambda path: (path.name != WORKSPACE, path.name == MODEL)
    ):
        path.replace(folder / path.name)
    new.rmdir()


def clear(folder: Path) -> None:
    """Remove what a simulation writes, and nothing else."""
    outputs = _get_outputs(folder)
    outputs.require_replaceable()
    require_replaceable_report(folder)
    for name in (MODEL, REPORT, *_FILES):
        (folder / name).unlink(missing_ok=True)
    for name in _FOLDERS:
        if (folder / name).exists():
            shutil.rmtree(folder / name)
    outputs.record_path.unlink(missing_ok=True)
