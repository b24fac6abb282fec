"""Sites that drop out of a masked run, with the real rounds, sums and trainers in one process."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load

from builders import small_plan, split_cases
from in_process import Drop, Federation
from neurofed.protocol.messages import FORGOTTEN
from neurofed.server.masked_sum import collect_sum
from neurofed.tasks.slices.folders import find_labelled

SITES = "abcde"
TINY = {"taps": ["blocks.0.0.bn1"], "image_size": 32, "masking": True, "local_epochs": 1}
PLAN = small_plan(**TINY)
STEPS = [("join", 0), ("moments", 0), ("train", 0), ("train", 1), ("validate", 2), ("test", None)]


class Cohorts(dict):
    def __repr__(self):
        """Hypothesis prints a test's arguments, and these are 100 kB."""
        return "cohorts"


@pytest.fixture(scope="module")
def cohorts(phantoms, tmp_path_factory):
    cases = split_cases(find_labelled(phantoms)[0], PLAN.data, 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("workspace"))
        yield Cohorts({site: cases[index::5] for index, site in enumerate(SITES)})


def federation(cohorts, *drops, **changes):
    folder = f"run{len(list(Path().glob('run*')))}"
    plan = PLAN.with_settings({"run_folder": folder, "keep": "last"} | changes)
    return Federation(plan, cohorts, drops=list(drops))


@pytest.fixture(scope="module")
def calm(cohorts):
    return federation(cohorts).finish()


def drops(sites, **fixed):
    def drop(site, step, stage):
        return Drop(site, step[0], stage, 2 if step[1] is None else step[1], **fixed)

    stages = st.sampled_from(["offer", "masked", "unmask"])
    return st.builds(drop, st.sampled_from(sites), st.sampled_from(STEPS), stages)


@settings(max_examples=8)
@given(st.lists(drops(SITES, restarts=True), min_size=1, max_size=4))
def test_a_restart_at_any_stage_changes_no_weight(cohorts, calm, restarts):
    disturbed = federation(cohorts, *restarts).finish()
    assert np.array_equal(disturbed.checkpoint.weights, calm.checkpoint.weights)
    assert disturbed.results["test"] == calm.results["test"]


def test_a_late_upload_does_not_complete_an_abandoned_sum(cohorts):
    """With it, the aggregator has every masked upload of a sum that it also has without e."""
    run = federation(cohorts, Drop("e", "train", "masked"))
    while run.run.state.round < 1:
        work = run.run.begin_step()
        run.run.end_step(collect_sum(run, work))
    abandoned = run.silent.pop("e")
    late = run.ask("e", abandoned)
    early = [content for step, _, content in run.received if step == abandoned]
    assert len(early) == 4
    total = sum(load(content)["update"] for content in [*early, late])
    weights = np.frombuffer(work.weights, "<f4")
    start = run.trainers["e"].model.stored.round_zero(weights)
    truth = sum(own.contribute(work.step, start)["update"] for own in run.trainers.values())
    assert abs(np.corrcoef(total, truth)[0, 1]) < 0.15
    # The seeds that would open it are gone from the sites that went on.
    assert {run.ask(site, abandoned.but(stage="unmask")) for site in "abcd"} == {FORGOTTEN}
