"""Every shipped plan, with its own head and strategy, on a reduced backbone and small phantoms."""

import json
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import save_file

import neurofed
from builders import ROOT, SHALLOW_BACKBONE, invoke
from neurofed.tasks.slices.phantoms import write_slices
from neurofed.tasks.volumes.phantoms import Cohort, write_cohort

SMALL_VOLUMES = {"volume_size": [32, 32, 8], "folds": 0} | SHALLOW_BACKBONE
SMALL_VIT = {"backbone": "test_vit", "image_size": 64, "taps": ["blocks.0.attn.proj"]}
SMALL_VIT["weights"] = {"test_vit": "test_vit.safetensors"}
SMALL_DENSE = {"image_size": 32, "local_epochs": 1}
SIZE_SETTINGS = {
    "idh": SMALL_VOLUMES,
    "mgmt": SMALL_VOLUMES,
    "paper-cnn": SMALL_DENSE,
    "paper-ensemble": SMALL_DENSE | {"backbone": "small_cnn+small_cnn", "dense_units": [8]},
    "paper-glioma": SMALL_DENSE | {"taps": ["blocks.1.0.bn2"]},
    "paper-mgmt": SMALL_VOLUMES | {"lstm_units": 8},
    "slices": SMALL_VIT,
    "slices-private": SMALL_VIT,
    "slices-quick": {"image_size": 32, "taps": ["blocks.1.0.bn2"], "hidden_units": 8},
}
PLAN_NAMES = sorted(path.name for path in (ROOT / "plan/plans").iterdir())


@pytest.fixture(scope="module")
def data_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    write_slices(root / "slices", per_class=12, size=48)
    write_cohort(root / "volumes", Cohort(cases=18, size=40), False, lambda *_: None)
    sheet = root / "volumes/labels.csv"
    rows = [line.split(",") for line in sheet.read_text().splitlines()[1:]]
    sheet.write_text("id,MGMT,IDH\n" + "".join(f"{row[0]},{row[1]},{row[1]}\n" for row in rows))
    return root


@pytest.fixture(autouse=True)
def write_workspace_files(in_workspace):
    torch.manual_seed(0)
    save_file(timm.create_model("test_vit", img_size=64).state_dict(), "test_vit.safetensors")
    Path("site.yaml").write_text("report: false")


def get_data_directory(data_root, plan_name):
    return data_root / ("volumes" if "volume_size" in SIZE_SETTINGS[plan_name] else "slices")


@pytest.mark.parametrize("masking", [True, False])
@pytest.mark.parametrize("plan_name", PLAN_NAMES)
def test_plan_runs_at_three_sites(plan_name, masking, data_root, tmp_path):
    results = neurofed.simulate(
        get_data_directory(data_root, plan_name),
        out=tmp_path / "run",
        plan=plan_name,
        sites=3,
        rounds=1,
        settings=SIZE_SETTINGS[plan_name] | {"masking": masking},
    ).as_json()
    assert results["split"]["sites"] == 3
    assert results["masking"] == masking
    assert results["test"]["n"] > 0


@pytest.mark.parametrize("plan_name", PLAN_NAMES)
def test_plan_runs_at_two_sites_and_at_one_through_compare(plan_name, data_root, tmp_path):
    arguments = [f"--plan={plan_name}", f"--data={get_data_directory(data_root, plan_name)}"]
    arguments += ["--sites=2", "--rounds=1", "--seeds=1", "--metric=accuracy", "--out=out"]
    arguments += [f"--set={key}={value}" for key, value in SIZE_SETTINGS[plan_name].items()]
    invoke("compare", *arguments)
    rows = json.loads((tmp_path / "out/comparison.json").read_text())["rows"]
    assert [row["name"] for row in rows] == ["federated", "pooled", "site1 alone", "site2 alone"]
