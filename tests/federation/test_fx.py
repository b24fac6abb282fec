"""Real fx processes over mutual TLS."""

import shutil

import pytest

from builders import free_port, noise, run, save_image, small_plan, write_plan
from neurofed.federation.pipeline import read_initial, write_state
from neurofed.pki.throwaway import issue_certificates
from neurofed.tasks.registry import load_model
from neurofed.workspace import create_workspace

# Training that moves every output bias by a known amount, or breaks it.
SCRIPTED_RUNNER = """
import os

from src.neurofed.federation.runner import Runner
from src.neurofed.site.standard_trainer import StandardTrainer


class Stepping(StandardTrainer):
    def train(self, part, step):
        self.model.network.head.output.bias.data += float(os.environ["STEP"]) * (step.round + 1)
        return 0.0, 0.0


class Scripted(Runner):
    def trainer_type(self):
        return Stepping
"""


@pytest.fixture
def workspace(tmp_path):
    create_workspace(tmp_path / "workspace")
    return tmp_path / "workspace"


def test_fedavg_equals_the_value_worked_by_hand_despite_faulty_sites(workspace, fx, tmp_path):
    (workspace / "src/scripted.py").write_text(SCRIPTED_RUNNER)
    changes = {"task_runner.template": "src.scripted.Scripted", "classes": ["a", "b"]}
    plan = small_plan(momentum=0, agg_port=free_port(), **changes)
    for index, name in enumerate(["small/a", "upenn/a", "upenn/b", "upenn/b"]):
        site, label = name.split("/")
        save_image(tmp_path / f"{site}/Training/{label}/{index}.png", noise(index))
        for offset, split in ((10, "Validation"), (20, "Testing")):
            save_image(tmp_path / f"{site}/{split}/{label}/{index}.png", noise(offset + index))
    sites = {site: tmp_path / site for site in ("small", "upenn")}
    write_plan(workspace, plan, sites)
    issue_certificates(workspace / "cert", "localhost", sites)
    fx("plan", "initialize", cwd=workspace).finish()
    changed = shutil.copytree(workspace, tmp_path / "changed")
    write_plan(changed, plan.with_settings({"lr": 0.5}), sites)
    other = shutil.copytree(workspace, tmp_path / "other")
    initial = read_initial(plan.with_settings({"init_state_path": str(other / "save/init.pbuf")}))
    write_state(other / "save/init.pbuf", initial.trained(initial.vector() + 1, {}))

    def site(name, step, cwd=workspace):
        return fx("collaborator", "start", "-n", name, cwd=cwd, env={"STEP": step})

    aggregator = fx("aggregator", "start", cwd=workspace)
    small = site("small", "4")
    faulty = {
        "plan differs": site("small", "1", changed),
        "initial model differs": site("small", "1", other),
        "not finite": site("upenn", "nan"),
    }
    for cause, process in faulty.items():
        output = process.finish(succeeds=False)
        assert cause in output
        assert "Traceback" not in output
    upenn = site("upenn", "-2")
    small.finish()
    upenn.finish()
    # OpenFL logs a traceback when it turns away the site with another plan.
    aggregator.finish(tidy=False)

    # One image moves it by 4 and three by -2, so the mean is -0.5; round 2 adds twice that.
    saving = ["model", "save", "-i", workspace / "save/last.pbuf", "-o", tmp_path / "last"]
    places = [f"--{n}-config={workspace}/plan/{n}.yaml" for n in ("plan", "cols", "data")]
    fx(*saving, *places, cwd=workspace).finish()
    last = load_model(tmp_path / "last")
    assert (last.metadata.round, last.arrays["head.output.bias"].tolist()) == (2, [-1.5, -1.5])


def test_initialize_refuses_a_misspelt_key(workspace, fx):
    plan = workspace / "plan/plan.yaml"
    plan.write_text(plan.read_text().replace("best_metric", "best_metrik"))
    output = fx("plan", "initialize", cwd=workspace).finish(succeeds=False)
    assert "nearest valid one is aggregator.settings.best_metric" in output
    assert "Traceback" not in output
    assert not (workspace / "save/init.pbuf").exists()


def test_initialize_never_falls_back_to_random_weights(workspace, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    output = run("fx", "plan", "initialize", cwd=workspace, env=offline, succeeds=False)
    assert "Cannot get the pretrained weights" in output
    assert not (workspace / "save/init.pbuf").exists()
