"""`kill -9` at every point of every phase, with full quorum and masking."""

import json
import random
import shutil
import signal
from collections import Counter

import numpy as np
import pytest

from builders import SHALLOW_BACKBONE, free_port, small_mgmt_plan, wait_until, write_plan
from neurofed.pki.throwaway import issue_certificates
from neurofed.server.state import Checkpoint
from neurofed.tasks.volumes.phantoms import Cohort, write_cohort
from neurofed.tasks.volumes.settings import VolumePlan

SITES = ("north", "south", "west")
ANY_PHASE = {
    "aggregator": [
        *("task offered", "piece received", "contribution added", "mask removed"),
        *("file half written", "checkpoint written"),
    ],
    "site": ["model fetched", "work done", "piece sent", "contribution sent"],
}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory, fx_for_module):
    """A workspace that is ready to start, and an undisturbed run of it."""
    folder = tmp_path_factory.mktemp("kills")
    for seed, site in enumerate(SITES):
        write_cohort(folder / site, Cohort(cases=12, size=32, seed=seed), False, lambda *_: None)
    changes = {"quorum": 1, "rounds_to_train": 6} | SHALLOW_BACKBONE
    # Delivery needs no quorum, so this must outlast a site's restart on a busy machine.
    changes["silence_seconds"] = 20
    plan = small_mgmt_plan(agg_port=free_port(), validation_share=0.3, masking=True, **changes)
    write_plan(folder / "ready", plan, {site: folder / site for site in SITES})
    issue_certificates(folder / "ready/cert", "localhost", SITES)
    fx_for_module("plan", "initialize", cwd=folder / "ready").finish()
    calm = shutil.copytree(folder / "ready", folder / "calm")
    assert federate(fx_for_module, calm, {}) == []
    return folder / "ready", calm


def federate(fx, workspace, kills):
    """Restart each party whenever it dies at the next of its kills. Return those that happened."""
    pending = {party: list(kills.get(party, [])) for party in ("aggregator", *SITES)}
    happened = []

    def start(party):
        role = (
            ["aggregator", "start"]
            if party == "aggregator"
            else ["collaborator", "start", "-n", party]
        )
        return fx(*role, cwd=workspace, kill=next(iter(pending[party]), None))

    running = {party: start(party) for party in pending}

    def all_done():
        for party, each in list(running.items()):
            # Read once: it may die between two looks.
            status = each.process.exitcode
            if status == -signal.SIGKILL:
                happened.append((party, *pending[party].pop(0)))
                running[party] = start(party)
            elif status is not None:
                running.pop(party).finish()
        return not running

    wait_until(all_done, seconds=400)
    return happened


def draw_kills(seed):
    rng = random.Random(seed)
    in_a_round = ["metrics written", "update applied", *ANY_PHASE["aggregator"]]
    kills = {
        "aggregator": [
            *((phase, rng.choice(ANY_PHASE["aggregator"])) for phase in ("join", "moments")),
            *(("train", point) for point in rng.sample(in_a_round, 8)[: 8 - 4 * seed]),
            *((phase, rng.choice(ANY_PHASE["aggregator"])) for phase in ("validate", "confirm")),
            ("test", ["model written", "file half written"][seed]),
            ("deliver", ["task offered", "file half written"][seed]),
        ],
        "north": [
            ("train", point) for point in rng.sample(["part trained", *ANY_PHASE["site"]], 3)
        ],
        "south": [(phase, rng.choice(ANY_PHASE["site"])) for phase in ("join", "moments", "test")],
        "west": [("train", point) for point in ("key offered", "masks added", "seed recorded")],
    }
    kills["north"].append(("deliver", ["file half written", "model fetched"][seed]))
    return kills


def outcome(workspace):
    state = Checkpoint.load(workspace / "run/checkpoint.safetensors", VolumePlan)
    lines = map(json.loads, (workspace / "run/metrics.jsonl").read_text().splitlines())
    models = [workspace / "run/model.safetensors", *sorted((workspace / "trained").iterdir())]
    return {
        "arrays": [state.weights, state.best, state.strategy],
        "metrics": [
            line | dict.fromkeys(("seconds", "bytes_sent", "bytes_received")) for line in lines
        ],
        "test": json.loads((workspace / "run/results.json").read_text())["test"],
        "models": [path.read_bytes() for path in models],
        "files": sorted(path.name for path in (workspace / "run").iterdir()),
    }


@pytest.mark.parametrize("seed", range(2))
def test_a_run_that_is_killed_again_and_again_ends_the_same(prepared, fx, tmp_path, seed):
    ready, calm = prepared
    workspace = shutil.copytree(ready, tmp_path / "workspace")
    kills = draw_kills(seed)
    happened = federate(fx, workspace, kills)
    assert Counter(party for party, *_ in happened) == {p: len(own) for p, own in kills.items()}
    assert len(happened) >= 17
    assert len(outcome(calm)["models"]) == 4
    np.testing.assert_equal(outcome(workspace), outcome(calm))
    assert "finished run" in fx("aggregator", "start", cwd=workspace).finish(succeeds=False)
