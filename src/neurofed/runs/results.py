"""Reading a run's or a comparison's folder."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..errors import NeurofedError
from ..files import check_format
from .files import COMPARISON, METRICS, RESULTS, RESULTS_FORMAT, RUNS
from .schema import Evaluation, Results, RoundRecord


def _parse[R](encoded: bytes, path: Path, typed: Callable[[dict[str, Any]], R]) -> R:
    try:
        content = json.loads(encoded.decode("utf-8-sig"))
        check_format(path, content["format"], RESULTS_FORMAT)
        return typed(content)
    except (ValueError, TypeError, KeyError):
        raise NeurofedError(f"{path} is damaged, or was not written by neurofed.") from None


def read_results(folder: Path) -> Results:
    if not (path := folder / RESULTS).exists():
        raise NeurofedError(f"{folder} has no {RESULTS}, so it is not a finished run.")
    return _parse(path.read_bytes(), path, Results.model_validate)


def read_evaluation(path: Path) -> Evaluation:
    return _parse(path.read_bytes(), path, Evaluation.model_validate)


def read_rounds(folder: Path) -> list[RoundRecord]:
    path = folder / METRICS
    # What follows the last line break is still being written.
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return [_parse(line, path, RoundRecord.model_validate) for line in lines]


def read_comparison(folder: Path) -> dict[str, Any] | None:
    path = folder / COMPARISON
    return _parse(path.read_bytes(), path, dict) if path.exists() else None


def runs_in(folder: Path) -> list[Path]:
    """A run, or the federated runs of a comparison's first seed."""
    if not (comparison := read_comparison(folder)):
        return [folder]
    rows = (row for row in comparison["rows"] if row["federated"])
    return [folder / RUNS / name for row in rows for name in row["runs"][0]]
