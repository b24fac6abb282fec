"""A new task and a new strategy, each from one module and one line of its registry."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import yaml

from builders import ROOT, SLICES_PLAN, run
from neurofed.workspace import create_workspace

STRATEGY = re.search(r"```python(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S)[1]


def register(path, line):
    path.write_text(f"{path.read_text()}\n{line}\n")


def test_a_toy_task_and_the_docs_strategy_run_through_sim(tmp_path):
    create_workspace(study := tmp_path / "study")
    package = study / "src/neurofed"
    shutil.copy(Path(__file__).with_name("toy_task.py"), package / "tasks/toy.py")
    register(package / "tasks/registry.py", "from .toy import ToyTask; TASKS['toy'] = ToyTask")
    (package / "strategies/sign.py").write_text(STRATEGY)
    register(
        package / "strategies/__init__.py",
        "from .sign import SignAvg; STRATEGIES['sign'] = SignAvg",
    )

    plan = yaml.safe_load(SLICES_PLAN.read_text())
    plan["data_loader"]["settings"] = {"classes": ["left", "right"]}
    plan["task_runner"]["settings"] = {"task": "toy"}
    (study / "toy.yaml").write_text(yaml.safe_dump(plan))
    (tmp_path / "data").mkdir()
    points = np.random.default_rng(0).normal(size=(300, 2))
    rows = (f"{'right' if x > 0 else 'left'},{x},{y}" for x, y in points)
    (tmp_path / "data/rows.csv").write_text("\n".join(rows))

    options = ["--plan=toy.yaml", "--data=../data", "--strategy=sign", "--set=step_length=0.5"]
    printed = run(
        "python", "-m", "src.neurofed", "sim", *options, "--rounds=8", "--out=out", cwd=study
    )
    results = json.loads((study / "out/results.json").read_text())
    assert (results["task"], results["strategy"], results["masking"]) == ("toy", "sign", True)
    assert results["test"]["auc"] > 0.95
    assert sum(sum(site["rows"].values()) for site in results["sites"]) == 300
    assert "300 rows at 3 sites" in printed
    assert "step_length: 0.5" in (study / "out/plan.yaml").read_text()
