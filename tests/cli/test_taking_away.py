"""Exported models, overlays and sheets of examples."""

import csv
import json
import re
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import center_of_mass

from builders import WHOLE_HEAD, invoke, run, save_image, small_mgmt_plan
from in_process import SHALLOW
from neurofed.imaging.images import read_grey
from neurofed.imaging.sequences import SEQUENCES
from neurofed.models.stored import StoredModel
from neurofed.tasks.registry import pretrained_model, read_plan
from neurofed.tasks.slices.classifier import Classifier
from neurofed.tasks.slices.explaining import evidence
from neurofed.tasks.slices.exporting import export_program as export_slices
from neurofed.tasks.slices.lesion import regions
from neurofed.tasks.volumes.exporting import export_program
from neurofed.tasks.volumes.scorer import CaseScorer, with_covariates
from neurofed.training.device import Device
from neurofed.workspace import find_plan

CPU = Device(torch.device("cpu"))
WITHOUT_US = (
    "import sys; sys.modules.update(dict.fromkeys(['neurofed', 'src', 'openfl', 'timm']))\n"
)


def test_the_model_cards_program_gives_predicts_scores_without_neurofed(
    finished_run, phantoms, tmp_path
):
    model = finished_run[0] / "model.safetensors"
    image = shutil.copy(phantoms / "glioma/00003.png", tmp_path / "=1+1.png")
    invoke("predict", model, image, "--out=scores.csv", "--explain", cwd=tmp_path)
    row = list(csv.reader((tmp_path / "scores.csv").read_text("utf-8-sig").splitlines()))[1]
    assert row[0] == "./=1+1.png"
    overlay = Image.open(tmp_path / "scores-explained/=1+1.png.png")
    assert (overlay.size, overlay.mode) == ((64, 64), "RGB")

    invoke("export", model, "--out=away", cwd=tmp_path)
    card = (tmp_path / "away/README.md").read_text()
    assert "synthetic phantoms" in card
    assert (
        f"{json.loads((finished_run[0] / 'results.json').read_text())['test']['auc']:.3f}" in card
    )
    assert b"neurofed/training" not in (tmp_path / "away/model.pt2").read_bytes()
    program = WITHOUT_US + re.search(r"```python(.*?)```", card, re.S)[1]
    printed = run("python", "-c", program, image, cwd=tmp_path / "away")
    assert json.loads(printed.splitlines()[-1]) == pytest.approx([*map(float, row[2:-1])], abs=1e-3)


GRADES = {"label": "grade", "classes": [2, 3, 4], "covariates": {"age": {"usual": 50, "spread": 9}}}


@pytest.mark.parametrize("changes", [WHOLE_HEAD, GRADES], ids=["released", "grades"])
def test_an_exported_volume_model_scores_as_ours_does(tmp_path, changes):
    rng, model = (
        np.random.default_rng(0),
        pretrained_model(small_mgmt_plan(**changes | SHALLOW)),
    )
    weights = model.vector() + rng.normal(0, 0.05, model.size).astype(np.float32)
    scorer = CaseScorer(model.trained(weights, {"sequences": SEQUENCES[:3]}), CPU)
    volumes, focus = rng.random((4, 48, 48, 12), np.float32), np.zeros((48, 48, 12), np.float32)
    volumes[0, :, :, [0, 5, 11]] = volumes[1] = 0
    focus[8:30, 20:40, 3:8] = 1
    regions, ages = [focus] * (changes is not WHOLE_HEAD), [1.5] * (changes is GRADES)
    export_program(scorer, tmp_path / "model.pt2")
    # As the model card says.
    turned = [array.T[:, ::-1, ::-1] for array in (*volumes, *regions)]
    inputs = [turned[:4], *turned[4:], *[ages] * len(ages)]
    program = torch.export.load(tmp_path / "model.pt2").module()
    found = program(*(torch.tensor(np.array(each, np.float32)) for each in inputs))
    stacks = {i: with_covariates(scorer.activate(volumes[i], *regions), ages) for i in (0, 2)}
    flair, t1ce = (scorer.probabilities(SEQUENCES[i], [own])[0] for i, own in stacks.items())
    assert 0.01 < flair[1] < 0.99
    expected = np.array([flair, np.nan * flair, t1ce, np.nan * flair])
    np.testing.assert_allclose(found.detach(), expected if ages else expected[:, 1], atol=1e-3)


def test_the_default_slices_model_is_exported_and_explained(tmp_path, phantoms):
    changes = {"image_size": 56, "taps": ["blocks.1.mlp.act"]}
    model = pretrained_model(read_plan(find_plan("slices")).with_settings(changes))
    weights = model.vector() + np.random.default_rng(0).normal(0, 0.02, model.size).astype("f4")
    classifier = Classifier(model.trained(weights, {}), CPU)
    grey = read_grey(phantoms / "glioma/00003.png")
    pixels = classifier.prepare(grey)
    export_slices(classifier, tmp_path / "model.pt2")
    found = torch.export.load(tmp_path / "model.pt2").module()(torch.tensor(np.stack([pixels] * 3)))
    ours = np.exp(classifier.log_probabilities(classifier.activate([pixels])))
    np.testing.assert_allclose(found.detach()[:1], ours, atol=0.01)
    [heat] = evidence(classifier, [grey], [0])
    assert (heat.shape, heat.max()) == (grey.shape, 1)


def test_the_lesions_region_lies_on_a_bright_blob_and_not_on_the_scalp():
    rows, columns = np.mgrid[:224, :224]
    radius = np.hypot(rows - 112, columns - 112)
    head = np.select([radius < 92, radius < 100], [90, 255])
    head[np.hypot(rows - 80, columns - 140) < 14] = 180
    weights = regions(torch.tensor(head[None], dtype=torch.uint8))[0, 1].numpy()
    assert center_of_mass(weights) == pytest.approx((80 / 4, 140 / 4), abs=1)


@pytest.mark.parametrize("left", [6, 42])
def test_the_evidence_lies_on_what_the_model_reacts_to(initial_model, left):
    """The head scores whatever a patch of texture adds to a blank image."""
    blank = np.zeros((64, 64), np.uint8)
    marked = blank.copy()
    marked[8:24, left : left + 16] = np.random.default_rng(0).integers(256, size=(16, 16))
    plain = Classifier(initial_model, CPU)
    without, with_patch = plain.activate([blank, marked])[0].mean(axis=1, dtype=np.float32)
    solved = np.outer([1, 0, 0, 0], (with_patch - without).clip(0)).astype(np.float32)
    model = StoredModel(initial_model.metadata, {**initial_model.arrays, "head.solved": solved})
    _, heat = evidence(Classifier(model, CPU), [blank[:40], marked], [1, 0])
    assert heat.max() == 1
    assert center_of_mass(heat**4) == pytest.approx((16, left + 8), abs=7)


def test_evaluate_draws_wrong_and_right_examples(finished_run, phantoms, tmp_path):
    shutil.copytree(phantoms / "notumor", tmp_path / "data/notumor")
    save_image(tmp_path / "data/glioma/1.png", np.array(Image.open(phantoms / "notumor/00001.png")))
    model = finished_run[0] / "model.safetensors"
    invoke("evaluate", model, "data", "--sheet=sheet", cwd=tmp_path)
    wrong, right = (Image.open(tmp_path / f"sheet/{name}-001.png") for name in ("wrong", "right"))
    assert wrong.height < right.height
    assert (tmp_path / "sheet").stat().st_mode & 0o077 == 0
