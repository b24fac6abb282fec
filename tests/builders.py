"""Small plans, cases and processes for tests."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
import yaml
from click.testing import CliRunner
from PIL import Image
from safetensors.numpy import save_file

from neurofed.cli import main
from neurofed.datasets.cases import Case
from neurofed.datasets.findings import Findings
from neurofed.datasets.splits import split_survey
from neurofed.protocol.fixed_point import encode
from neurofed.strategies import with_changes
from neurofed.tasks.registry import read_plan
from neurofed.tasks.slices.survey import survey_images

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
SLICES_PLAN = ROOT / "plan/plans/slices-quick/plan.yaml"
SMALL = {"image_size": 64, "taps": ["blocks.3.0.bn2"], "hidden_units": 16, "rounds_to_train": 2}
SMALL_OPTIONS = ["--plan=slices-quick", *(f"--set={key}={value}" for key, value in SMALL.items())]
MGMT_PLAN = ROOT / "plan/plans/mgmt/plan.yaml"
SMALL_MGMT = {"volume_size": [48, 48, 12], "lstm_units": 8, "rounds_to_train": 2}
# Quicker to build than EfficientNet-B3, for tests that start many processes.
SHALLOW_BACKBONE = {"backbone": "mobilenetv2_100.ra_in1k", "taps": ["blocks.1.0.bn2"]}
SMALL_MGMT_OPTIONS = [f"--set={key}={value}" for key, value in SMALL_MGMT.items()]


# What the mgmt plan was up to format 3.
WHOLE_HEAD = {"focus": "head", "head": "ridge_lstm", "taps": ["blocks.2.2.bn2", "blocks.3.0.bn2"]}


def small_mgmt_plan(**changes):
    """It has one test split, and trains its rounds however few the patients."""
    plain = {"masking": False, "folds": 0, "rounds_need_patients": 0}
    return with_changes(read_plan(MGMT_PLAN), SMALL_MGMT | plain | changes)


def small_plan(**changes):
    return with_changes(read_plan(SLICES_PLAN), SMALL | {"masking": False} | changes)


def split_cases(files, settings, seed):
    return split_survey(survey_images(files, settings, Findings()), settings, seed)


def write_plan(workspace, plan, sites):
    """`sites` maps each name to its data."""
    for name in ("plan", "save", "local_state"):
        (workspace / name).mkdir(parents=True, exist_ok=True)
    (workspace / "plan/plan.yaml").write_text(yaml.safe_dump(plan.model_dump()))
    (workspace / "plan/cols.yaml").write_text(yaml.safe_dump({"collaborators": list(sites)}))
    (workspace / "plan/data.yaml").write_text("".join(f"{n}, {d}\n" for n, d in sites.items()))


def write_upload(path, values, fields, sites):
    save_file(encode(values, fields, sites), path)
    return path


def make_cases(labels, split="test", groups=None):
    groups = range(len(labels)) if groups is None else groups
    return [
        Case(Path(f"{index}.png"), int(label), str(index), str(group), split, False)
        for index, (label, group) in enumerate(zip(labels, groups, strict=True))
    ]


def noise(seed, size=32):
    """A picture that is a near-copy of no other."""
    pixels = np.random.default_rng(seed).integers(0, 256, (size, size), dtype=np.uint8)
    pixels[0, :2] = 0, 255
    return pixels


def save_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run(*command, cwd=None, env=None, succeeds=True):
    """Run a program of this environment, or any other by its full path; return what it printed."""
    done = subprocess.run(
        [BIN / command[0], *map(str, command[1:])],
        cwd=cwd,
        env=os.environ | (env or {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert (done.returncode == 0) == succeeds, done.stdout
    return done.stdout


def invoke(*arguments, cwd=".", succeeds=True):
    """Run a `neurofed` command in this process, which has imported torch; return its output.

    A simulation still starts real fx processes, from the launcher that this process shares.
    """
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with chdir(cwd):
            result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    assert (result.exit_code == 0) == succeeds, result.output
    return result.output


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
