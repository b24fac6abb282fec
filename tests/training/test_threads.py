"""The Python API in a program that has several threads."""

import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import neurofed
from builders import SMALL
from neurofed.models.backbone import cut_backbone
from neurofed.reporting.charts import Chart, Series
from neurofed.training.device import Device


def run_in_threads(function, arguments):
    with ThreadPoolExecutor(len(arguments)) as pool:
        return list(pool.map(function, arguments))


def get_thread_counts(_=None):
    """Return torch's own count, and those of OpenMP and MKL, if they differ."""
    info = torch.__config__.parallel_info()
    return {torch.get_num_threads(), *map(int, re.findall(r"get_max_threads\(\) : (\d+)", info))}


@pytest.fixture
def four_torch_threads():
    thread_count = torch.get_num_threads()
    torch.set_num_threads(4)
    yield
    torch.set_num_threads(thread_count)


def test_each_limits_only_its_own_workers(four_torch_threads):
    results = Device(torch.device("cpu")).each(get_thread_counts, range(6), 2)
    assert next(results) == {2}
    assert get_thread_counts() == {4}
    assert run_in_threads(get_thread_counts, [None]) == [{4}]
    assert list(results) == [{2}] * 5
    assert get_thread_counts() == {4}


def test_a_network_runs_while_another_thread_traces_a_backbone():
    layer, inputs, outputs = torch.nn.Linear(2, 2), torch.ones(2), []

    class Backbone(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = torch.nn.Conv2d(1, 2, 1)

        def forward(self, images):
            outputs.extend(run_in_threads(layer, [inputs]))
            return self.stem(images)

    cut_backbone(Backbone(), ["stem"], None)
    assert torch.equal(*outputs, layer(inputs))


def test_charts_drawn_in_threads_equal_those_drawn_in_turn():
    chart = Chart("name", "Title", "x", "y", [Series("a", [0, 1], [0, 1])])
    expected = chart.svg()
    assert run_in_threads(Chart.svg, [chart] * 4) == [expected] * 4
    assert chart.svg() == expected


def test_explanations_in_threads_equal_those_made_in_turn(finished_run, phantoms, tmp_path):
    model = neurofed.load(finished_run[0] / "model.safetensors", "cpu")
    class_names, barrier = ("glioma", "notumor", "pituitary"), threading.Barrier(3)
    for name in class_names:
        (tmp_path / name).mkdir()
        for image in sorted((phantoms / name).iterdir())[:12]:
            shutil.copy(image, tmp_path / name)

    def explain(name):
        rows = model.predict(tmp_path / name, out=tmp_path / f"{name}.csv", explain=True)
        pictures = {p.name: p.read_bytes() for p in (tmp_path / f"{name}-explained").iterdir()}
        assert pictures
        return rows, pictures

    def explain_together(name):
        barrier.wait()
        return explain(name)

    assert run_in_threads(explain_together, class_names) == list(map(explain, class_names))


def test_simulations_in_threads_equal_those_run_in_turn(finished_run, phantoms, tmp_path):
    """The second also replaces a copy of a finished run, to which a user has added a file."""
    shutil.copytree(finished_run[0], tmp_path / "second")
    (tmp_path / "second/notes.txt").write_text("mine")
    options = {"plan": "slices-quick", "settings": SMALL, "overwrite": True}
    first, second = run_in_threads(
        lambda own_options: neurofed.simulate(phantoms, **options, **own_options),
        [
            {"out": tmp_path / "first", "split": "sizes:120,0,60"},
            {"out": tmp_path / "second", "sites": 1, "rounds": 0},
        ],
    )
    assert first.test == neurofed.read_results(finished_run[0]).test
    assert (len(second.sites), second.rounds) == (1, 0)
    assert neurofed.read_results(tmp_path / "second").test == second.test
    assert (tmp_path / "second/notes.txt").read_text() == "mine"
