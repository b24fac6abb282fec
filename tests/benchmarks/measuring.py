"""Timing a command, and the memory of all its processes."""

import json
import os
import re
import statistics
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil


def high_water(pid):
    """The most memory that a process has had, even between two samples."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return 1024 * int(found[1]) if found else 0


def timed(command, sample_seconds=None, peaks=None, statuses=(0,), **options):
    """Return the seconds, and the peak sum of resident memory if it is to be sampled.

    `peaks` is filled with each process's peak, under the name of its log.
    """
    started, peak, finished = time.monotonic(), 0, threading.Event()
    child = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, **options)
    process = psutil.Process(child.pid)

    def sample():
        nonlocal peak
        while not finished.wait(sample_seconds):
            with suppress(psutil.NoSuchProcess, OSError):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
                for each in family if peaks is not None else []:
                    name = Path(f"/proc/{each.pid}/fd/1").resolve().stem
                    peaks[name] = max(peaks.get(name, 0), high_water(each.pid))

    threading.Thread(target=sample, daemon=True).start()
    status = child.wait()
    finished.set()
    if status not in statuses:
        raise subprocess.CalledProcessError(status, command)
    return time.monotonic() - started, peak


def own_cache(folder):
    """An environment whose cache is in `folder`, apart from the downloaded weights."""
    hub = os.environ.get("HF_HOME", Path.home() / ".cache/huggingface")
    return os.environ | {"XDG_CACHE_HOME": str(folder), "HF_HOME": str(hub)}


def simulate(scratch, *options, peaks=None, env=None):
    """Run `sim` in a folder that also holds its cache. Return results, seconds and peak memory."""
    scratch.mkdir(exist_ok=True)
    seconds, peak = timed(
        [sys.executable, "-m", "neurofed", "sim", "--out=out", "--overwrite", *options],
        cwd=scratch,
        env=own_cache(scratch) | (env or {}),
        sample_seconds=0.5,
        peaks=peaks,
    )
    return json.loads((scratch / "out/results.json").read_text()), seconds, peak


def round_seconds(scratch):
    """The median of the last simulation's training rounds."""
    lines = (scratch / "out/metrics.jsonl").read_text().splitlines()
    return statistics.median(np.diff([json.loads(line)["seconds"] for line in lines[:-1]]))


def table(method, headings, rows):
    """Print each row as it is measured."""
    print(f"\n{method}\n\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|", flush=True)
    for row in rows:
        cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)


def run_parts(parts):
    """`python FILE DATA [PART]...` runs the named parts, or all, each in an empty folder."""
    for name in sys.argv[2:] or parts:
        with TemporaryDirectory() as scratch:
            parts[name](Path(sys.argv[1]).resolve(), Path(scratch))
