"""How well `neurofed convert` names real series: `python intake.py DATA [lists] [pixels]`."""

import csv
import subprocess
import sys
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

sys.path.append(str(Path(__file__).parents[1]))

from builders import BIN
from measuring import run_parts, table
from neurofed.imaging.nifti import read_volume
from neurofed.tasks.volumes.layouts import find_cases
from scans import TIMINGS, grid, put
from series_lists import outcomes, write_series_list


def converted(source):
    out = source.with_name(f"{source.name}-out")
    subprocess.run([BIN / "neurofed", "convert", source, out], capture_output=True)
    with (out / "conversion.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def lists(data, scratch):
    truth = write_series_list(data / "series_names.csv", scratch / "lists")
    found = outcomes(truth, converted(scratch / "lists"))
    table(
        "Real lists of series",
        ["Outcome", "Series"],
        [[name, len(rows)] for name, rows in found.items()],
    )
    for name in ("wrong", "asked", "silent"):
        print(name, Counter(f"{row['description']} ({row['label']})" for row in found[name]))


def scanned_again(scan, number):
    """As a repeat without contrast might differ: in noise, sharpness, tissue contrast or place."""
    values, rng = scan.values.astype(np.float32), np.random.default_rng(number)
    usual = np.median(values[values > values.mean()])
    changed = (
        lambda: abs(values + rng.normal(0, 0.1 * usual, values.shape)),
        lambda: ndimage.gaussian_filter(values, (1.5, 1.5, 0.4)),
        lambda: usual * (values / usual) ** 1.6,
        lambda: ndimage.shift(values, (1, 1, 0.3), order=1, mode="nearest"),
    )[number % 4]()
    moved = grid((1, 1, 1), rng.uniform(-3, 3, 3), rng.uniform(-3, 3, 3)) @ scan.affine
    return replace(scan, values=(7 * changed).astype(np.uint16), affine=moved)


def pixels(data, scratch):
    subprocess.run([sys.executable, data / "lgg/unpack", scratch / "lgg"], check=True)
    cases = [case for case in find_cases(scratch / "lgg") if {"T1w", "T1wCE"} <= case.files.keys()]
    for number, case in enumerate(cases):
        plain, enhanced = (read_volume(case.files[name]) for name in ("T1w", "T1wCE"))
        pairs = {"contrast": [plain, enhanced], "repeat": [plain, scanned_again(plain, number)]}
        if number // 4 % 2:
            pairs["repeat"].reverse()
        for kind, pair in pairs.items():
            for order, volume in enumerate(pair, start=1):
                folder = scratch / kind / case.name / str(order)
                put(folder, volume, case.name, "AX T1", SeriesNumber=order, **TIMINGS["T1w"])
    for kind in ("contrast", "repeat"):
        started, named = time.monotonic(), {}
        for row in converted(scratch / kind):
            named.setdefault(row["case"], []).append(row["sequence"] or "asked")
        print(f"{kind}: {(time.monotonic() - started) / len(named):.1f} s a patient")
        # The thresholds were chosen on every other patient.
        halves = [Counter(map(", ".join, [*named.values()][start::2])) for start in (0, 1)]
        rows = [[result, halves[0][result], halves[1][result]] for result in halves[0] + halves[1]]
        table(kind, ["First and second series", "Tuned on", "Others"], rows)


if __name__ == "__main__":
    run_parts({"lists": lists, "pixels": pixels})
