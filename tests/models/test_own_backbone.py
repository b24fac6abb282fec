"""Backbones without pretrained weights: they are trained or refused, and their models load."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

from builders import noise, save_image, small_mgmt_plan, small_plan, split_cases
from in_process import Federation
from neurofed.cli import main
from neurofed.datasets.folds import stratify
from neurofed.errors import NeurofedError
from neurofed.federation.pipeline import read_initial, write_state
from neurofed.models.stored import save_model
from neurofed.tasks.registry import load_model, pretrained_model
from neurofed.tasks.slices.folders import find_labelled
from neurofed.workspace import create_workspace

pytestmark = pytest.mark.usefixtures("in_workspace")

UNTRAINED = {"classes": ["a", "b"], "image_size": 64, "taps": ["last"], "train_from": "all"}
RANDOM_BACKBONES = [{"backbone": "small_cnn"}, {"backbone": "test_resnet", "weights": "random"}]
OWN_BACKBONE = """
from torch import nn

from .dropout import Dropout


class Mine(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), Dropout(0.1))

    def forward_features(self, images):
        return self.layers(images)
"""


def write_images(count):
    for number in range(count):
        save_image(Path("data", "ab"[number % 2], f"patient{number}/1.png"), noise(number))


@pytest.mark.parametrize("backbone", RANDOM_BACKBONES)
@pytest.mark.parametrize("create_plan", [small_plan, small_mgmt_plan])
def test_a_plan_that_would_keep_random_weights_is_refused(create_plan, backbone):
    plan = create_plan(taps=["last"], **backbone)
    with pytest.raises(NeurofedError, match=r"not pretrained.* Set train_from: all"):
        pretrained_model(plan)
    plan = plan.with_settings({"train_from": "all"})
    without_rounds = plan.with_settings({"rounds_to_train": 0})
    write_state(Path("save/init.pbuf"), pretrained_model(plan))
    for load in (pretrained_model, read_initial):
        with pytest.raises(NeurofedError, match=r"not pretrained.* Set rounds_to_train"):
            load(without_rounds)


@pytest.mark.parametrize(("backbone", "folds"), [*zip(RANDOM_BACKBONES, (2, 0), strict=True)])
def test_a_small_cohort_trains_a_random_backbone(backbone, folds):
    write_images(30)
    plan = small_plan(rounds_need_patients=200, folds=folds, **UNTRAINED | backbone)
    cases = split_cases(find_labelled(Path("data"))[0], plan.data, 0)
    assigned_folds = stratify(cases, 2, 0)
    run = Federation(
        plan, {"a": [replace(c, fold=assigned_folds[c.group]) for c in cases]}
    ).finish()

    model = load_model(Path("run/model.safetensors"))
    kernels = [name for name, array in model.arrays.items() if array.ndim == 4]
    assert any((model.arrays[name] != run.initial.arrays[name]).any() for name in kernels)
    assert (run.results["rounds"], run.results["keep"]) == (2, "best")
    assert run.results["best_round"] > 0
    assert any("has no pretrained weights" in caveat for caveat in run.results["caveats"])


def test_the_installed_command_loads_a_backbone_from_the_workspace(tmp_path, monkeypatch):
    create_workspace(workspace := tmp_path / "study")
    monkeypatch.chdir(workspace)
    Path("src/neurofed/models/mine.py").write_text(OWN_BACKBONE)
    with Path("src/neurofed/models/registry.py").open("a") as registry:
        registry.write("from .mine import Mine\nBACKBONES['mine'] = Mine\n")
    write_images(4)
    initial = pretrained_model(small_plan(backbone="mine", **UNTRAINED))
    save_model(model_file := tmp_path / "model", initial.trained(initial.vector(), {"round": 1}))
    commands = [
        ["predict", str(model_file), str(workspace / "data"), "--out=scores.csv"],
        ["evaluate", str(model_file), str(workspace / "data"), "--out=figures.json"],
        ["export", str(model_file), "--out=exported"],
    ]
    for command in commands:
        result = CliRunner().invoke(main, command, catch_exceptions=False)
        assert result.exit_code == 0, result.output
    assert len(Path("scores.csv").read_text().splitlines()) == 5
    assert json.loads(Path("figures.json").read_text())["test_as_given"]["n"] == 4
    assert Path("exported/model.pt2").is_file()

    monkeypatch.chdir(tmp_path)
    for command in commands:
        result = CliRunner().invoke(main, command, catch_exceptions=False)
        assert result.exit_code == 1
        assert "If it is a backbone of your own, go to the workspace" in result.output
