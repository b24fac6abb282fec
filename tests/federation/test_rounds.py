"""The aggregator's rounds, with sites whose answers are scripted."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from builders import make_cases, small_plan, write_upload
from neurofed.errors import NeurofedError
from neurofed.evaluation.counts import count
from neurofed.models.stored import read_arrays, save_model, write_arrays
from neurofed.protocol.messages import prefixed
from neurofed.protocol.phases import for_site, layout
from neurofed.server.run import Run
from neurofed.server.state import Checkpoint
from neurofed.strategies import ridge
from neurofed.tasks.registry import load_model
from neurofed.tasks.slices.settings import SlicePlan

LABELS = np.arange(8) % 4
SITES = ["a", "b"]
FORMAT_2 = {"plan", "sites", "run", "steps", "present", "missed", "initial", "phase", "round"}
FORMAT_2 |= {"training", "synthetic", "train_loss", "part_losses", "best", "judges", "threshold"}
FORMAT_2 |= {"validation", "test", "metrics_bytes", "seconds", "bytes_sent", "bytes_received"}


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run_of(plan, sites, initial):
    return Run(plan, sites, initial, save_model, reporting=False)


def step(rounds, model, workspace, skill=((8, 0.9),) * 99, absent=()):
    """Play one step. `skill` gives each round's number of right answers, and their confidence."""
    work = rounds.begin_step()
    task, summed = work.step, work.empty_sum()
    right, confidence = skill[task.round]
    called = np.where(np.arange(8) < right, LABELS, (LABELS + 1) % 4)
    scores = np.log(np.where(np.eye(4)[called], confidence, (1 - confidence) / 3))
    counts = count(make_cases(LABELS), scores)
    features = np.random.default_rng(0).random((8, 1, model.head_shape[1]))
    values = {
        "synthetic": np.zeros(1),
        "unfolded": np.zeros(1),
        **dict.fromkeys(("sizes", "patients"), np.full(3, 8)),
        "present": np.ones(4),
        **dict.fromkeys(("doubt", "near_copies", "length"), np.zeros(1)),
        **ridge.moments([features], LABELS, *model.head_shape),
        "update": np.full(model.size, 1 / task.sites),
        "weight": np.array([1 / task.sites]),
        "reach": np.array([1 / task.sites]),
        "sites": np.ones(1),
        "train_correct": np.array([6]),
        "statistics": np.zeros(0),
        "training": np.array([8]),
        "trained": np.array([8]),
        "hospital": counts["histogram"],
        "train_loss": np.array([4]),
        **prefixed("scored.", counts),
        **prefixed("as_given.", counts),
    }
    for site in sorted(summed.missing.difference(absent)):
        fields = layout(for_site(task, site), model)
        zeros = {name: np.zeros(field.shape) for name, field in fields.items()}
        summed.add(site, write_upload(workspace / "upload", zeros | values, fields, task.sites))
    rounds.end_step(summed)
    return task


def finish(rounds, *arguments):
    while rounds.state.phase != "done":
        step(rounds, *arguments)
    rounds.close()
    return json.loads((rounds.folder / "results.json").read_text())


@pytest.mark.parametrize(
    ("metric", "skill", "best"),
    [
        ("accuracy", [(6, 0.7), (7, 0.9999), (5, 0.7)], 1),
        ("loss", [(6, 0.7), (7, 0.9999), (5, 0.7)], 0),
        ("macro_f1", [(6, 0.7), (7, 0.7), (8, 0.7)], 2),
        ("macro_f1", [(8, 0.7), (8, 0.9), (8, 0.8)], 1),
    ],
)
def test_the_best_round_is_chosen_on_the_named_metric(
    initial_model, workspace, metric, skill, best
):
    rounds = run_of(small_plan(best_metric=metric, momentum=0), SITES, initial_model)
    results = finish(rounds, initial_model, workspace, skill)
    assert (results["best_round"], results["synthetic"]) == (best, False)
    assert load_model(workspace / "run/model.safetensors").arrays["head.output.bias"][0] == best
    assert [site["test"] for site in results["sites"]] == [None, None]


def test_a_round_does_not_win_because_a_hard_site_missed_it(initial_model, workspace):
    rounds = run_of(small_plan(rounds_to_train=4, best_metric="accuracy"), SITES, initial_model)
    with_b, without_b = [(5, 0.7), None, None, (4, 0.7), (4, 0.7)], [(8, 0.7), (7, 0.7), (7, 0.7)]
    phases = []
    while rounds.state.phase != "confirm":
        away = rounds.state.round in (1, 2)
        skill, absent = (without_b, ["b"]) if away else (with_b, [])
        phases.append(step(rounds, initial_model, workspace, skill, absent).phase)
    assert phases[2:] == ["train", "train", "rescore", "train", "train", "rescore", "validate"]
    assert (rounds.state.best_round, rounds.state.missed) == (0, {"b": 2})


def test_a_sample_of_the_sites_trains_and_all_validate(initial_model, workspace):
    sites = list("abcde")
    plan = small_plan(rounds_to_train=12, site_fraction=0.4, momentum=0)
    rounds = run_of(plan, sites, initial_model)
    tasks = [step(rounds, initial_model, workspace) for _ in range(14)][2:]
    assert {len(task.bystanders) for task in tasks} == {3}
    assert all(any(site not in task.bystanders for task in tasks) for site in sites)
    lines = (workspace / "run/metrics.jsonl").read_text().splitlines()
    assert {json.loads(line)["validation"]["n"] for line in lines} == {40}
    # Each site moves every weight by 1, and so does their mean.
    weights = Checkpoint.load(workspace / "run/checkpoint.safetensors", SlicePlan).weights
    assert initial_model.unpack(weights)["head.output.bias"] == pytest.approx(12, abs=1e-4)


def test_a_restart_after_every_step_changes_nothing(initial_model, workspace):
    finish(run_of(small_plan(run_folder="calm"), SITES, initial_model), initial_model, workspace)
    sizes = []
    while (rounds := run_of(small_plan(), SITES, initial_model)).state.phase != "done":
        step(rounds, initial_model, workspace)
        sizes.append((workspace / "run/checkpoint.safetensors").stat().st_size)
        if rounds.state.phase in ("train", "validate"):
            with (workspace / "run/metrics.jsonl").open("a") as file:
                file.write('{"cut short by a crash')
    calm, restarted = (
        Checkpoint.load(workspace / f / "checkpoint.safetensors", SlicePlan)
        for f in ("calm", "run")
    )
    assert np.array_equal(calm.weights, restarted.weights)
    for name in ("metrics.jsonl", "results.json", "model.safetensors"):
        assert (workspace / "calm" / name).read_bytes() == (workspace / "run" / name).read_bytes()
    assert max(sizes) - min(sizes) < 3000


@pytest.mark.parametrize("steps", [0, 3, 5])
def test_a_checkpoint_of_format_1_goes_on_to_the_same_model(initial_model, workspace, steps):
    def released(**changes):
        return small_plan(format=1, **changes)

    finish(run_of(released(run_folder="calm"), SITES, initial_model), initial_model, workspace)
    rounds = run_of(released(), SITES, initial_model)
    for _ in range(steps):
        step(rounds, initial_model, workspace)
    rounds.close()
    arrays, _ = read_arrays(workspace / "run/checkpoint.safetensors", "checkpoint")
    old = json.loads(Path(__file__).with_name("checkpoint_format_1.json").read_text())
    best = rounds.state.best.get("")
    old |= {"initial": initial_model.digest(), "metrics_bytes": rounds.state.metrics_bytes}
    old |= {"best_rank": best and best.rank} | {
        0: {"phase": "join", "round": 0, "training_images": 0},
        3: {"phase": "train", "round": 1},
        5: {"phase": "test", "round": 2},
    }[steps]
    write_arrays(workspace / "run/checkpoint.safetensors", arrays, json.dumps(old))
    finish(run_of(released(), SITES, initial_model), initial_model, workspace)
    calm, resumed = (workspace / folder / "model.safetensors" for folder in ("calm", "run"))
    assert calm.read_bytes() == resumed.read_bytes()


def test_a_checkpoint_of_format_2_goes_on_without_masks(initial_model, workspace):
    plan = small_plan(format=2, momentum=0)
    rounds = run_of(plan, SITES, initial_model)
    for _ in range(3):
        step(rounds, initial_model, workspace)
    arrays, description = read_arrays(workspace / "run/checkpoint.safetensors", "checkpoint")
    old = {name: value for name, value in json.loads(description).items() if name in FORMAT_2}
    del old["plan"]["aggregator"]["settings"]["masking"]
    arrays["strategy.velocity"] = np.ones_like(arrays["weights"])
    write_arrays(workspace / "run/checkpoint.safetensors", arrays, json.dumps(old | {"format": 2}))
    assert not finish(run_of(plan, SITES, initial_model), initial_model, workspace)["masking"]
    weights = Checkpoint.load(workspace / "run/checkpoint.safetensors", SlicePlan).weights
    assert initial_model.unpack(weights)["head.output.bias"] == pytest.approx(2)


def test_updates_have_16_bits_once_a_round_has_set_their_scale(initial_model, workspace):
    plan = small_plan(half_size_updates=True, rounds_to_train=3, momentum=0)
    rounds, sizes = run_of(plan, SITES, initial_model), []
    while rounds.state.phase != "validate":
        step(rounds, initial_model, workspace)
        sizes.append((workspace / "upload").stat().st_size)
    assert sizes[2] - sizes[3] == pytest.approx(2 * initial_model.size, abs=16)
    weights = Checkpoint.load(workspace / "run/checkpoint.safetensors", SlicePlan).weights
    assert initial_model.unpack(weights)["head.output.bias"] == pytest.approx(3, abs=1e-3)


def test_the_last_round_is_kept_if_the_plan_asks(initial_model, workspace):
    rounds = run_of(small_plan(keep="last"), SITES, initial_model)
    results = finish(rounds, initial_model, workspace, [(8, 0.9), (7, 0.9), (5, 0.7)])
    assert (results["best_round"], results["best_metric"]) == (2, None)


def test_masking_is_refused_for_two_sites(initial_model):
    with pytest.raises(NeurofedError, match="masking: false"):
        run_of(small_plan(masking=True), SITES, initial_model)


@pytest.mark.parametrize(("away", "best"), [([1, 2], 0), ([1, 2, 3, 4, 5], 3)])
def test_under_masks_no_model_is_scored_by_two_sets_of_sites(initial_model, workspace, away, best):
    plan = small_plan(masking=True, rounds_to_train=5, best_metric="accuracy")
    rounds, tasks = run_of(plan, list("abcd"), initial_model), []
    skill = [(7, 0.7), (8, 0.7), (8, 0.7), (6, 0.7), (5, 0.7), (5, 0.7)]
    while rounds.state.phase != "confirm":
        absent = ["d"] * (rounds.state.round in away)
        tasks.append(step(rounds, initial_model, workspace, skill, absent))
    assert [task.round for task in tasks[2:]] == [*range(6)]
    assert rounds.state.best_round == best
    assert rounds.begin_step().required == list("abc" if best else "abcd")


def test_another_or_a_finished_run_is_never_reused(initial_model, workspace):
    step(run_of(small_plan(), SITES, initial_model), initial_model, workspace)
    with pytest.raises(NeurofedError, match="another plan"):
        run_of(small_plan(lr=0.5), SITES, initial_model)
    changed = run_of(small_plan(agg_port=1, quorum=0.1), ["a", "new"], initial_model)
    results = finish(changed, initial_model, workspace)
    assert [site["name"] for site in results["sites"]] == ["a", "new"]
    with pytest.raises(NeurofedError, match="finished run"):
        run_of(small_plan(), SITES, initial_model)


def test_memory_does_not_grow_with_the_sites(initial_model, workspace):
    def peak(sites):
        rounds = run_of(small_plan(run_folder=sites), list(map(str, range(sites))), initial_model)
        tracemalloc.start()
        finish(rounds, initial_model, workspace)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(40) < 1.2 * peak(2)
