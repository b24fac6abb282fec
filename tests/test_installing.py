"""The product away from its checkout."""

import csv
import hashlib
import json
import re
import sysconfig
import zipfile
from ast import literal_eval
from contextlib import chdir
from importlib import metadata
from pathlib import Path

import pytest

from builders import BIN, ROOT, free_port, run, small_plan, wait_until, write_plan
from neurofed.imaging import brain
from neurofed.pki.handshake import shake_hands
from neurofed.pki.holders import Holder
from neurofed.tasks.slices.phantoms import write_slices
from scans import put


def create_venv(directory, *excluded_patterns):
    """Return a Python that has this environment's packages, except neurofed and those excluded."""
    run("python", "-m", "venv", "--without-pip", directory)
    site_packages = next(directory.glob("lib/*/site-packages"))
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if not any(map(path.match, ("*neurofed*", "__pycache__", *excluded_patterns))):
            (site_packages / path.name).symlink_to(path)
    python = directory / "bin/python"
    run(python, "-c", "import neurofed", cwd=directory, succeeds=False)
    return python


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    run("pip", "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", directory, ROOT)
    return next(directory.glob("*.whl"))


def test_the_wheel_bundles_unmodified_openfl_and_only_the_weights_of_deepbet(wheel):
    archive = zipfile.ZipFile(wheel)
    openfl_files = [file for file in metadata.files("openfl") if file.parts[0] == "openfl"]
    source_files = [file for file in openfl_files if file.hash]
    assert source_files
    for file in source_files:
        assert archive.read(str(file)) == file.read_binary()
    weights = archive.read(brain._WEIGHTS_PATHS["neurofed"])
    assert hashlib.sha256(weights).hexdigest() == brain._WEIGHTS_SHA256
    assert {"neurofed/bundled/openfl/LICENSE", "neurofed/bundled/deepbet/LICENSE"} < {
        *archive.namelist()
    }
    assert not [name for name in archive.namelist() if name.startswith("deepbet")]


def test_the_wheel_runs_the_api_pages_example_and_makes_workspaces(wheel, tmp_path, phantoms):
    bare = create_venv(tmp_path / "venv", "openfl*", "deepbet*", "data")
    run(bare, "-m", "pip", "install", "--no-deps", wheel)
    assert "aggregator" in run(bare.with_name("fx"), "--help", cwd=tmp_path)
    print_weights_path = "from neurofed.imaging import brain; print(brain._find_weights())"
    assert run(bare, "-c", print_weights_path, cwd=tmp_path).startswith(str(tmp_path))
    neurofed = bare.with_name("neurofed")
    (tmp_path / "scans").symlink_to(phantoms)
    write_slices(tmp_path / "other_hospital", per_class=3, size=64, seed=1)
    (tmp_path / "new_scans").symlink_to(tmp_path / "other_hospital/glioma")
    example = re.search(r"```python(.*?)```", (ROOT / "docs/api.md").read_text(), re.S)[1]
    printed = run(bare, "-c", example, cwd=tmp_path)
    assert json.loads((tmp_path / "run/results.json").read_text())["test"]["accuracy"] > 0.6
    assert "external validation" in (tmp_path / "external.html").read_text()
    run(neurofed, "predict", "run/model.safetensors", "new_scans", "--out=p.csv", cwd=tmp_path)
    for row in csv.DictReader((tmp_path / "p.csv").read_text().splitlines()):
        [scores] = re.findall(rf"{row['path']} {row['prediction']} (.*)", printed)
        assert all(f"{score:.6f}" == row[name] for name, score in literal_eval(scores).items())
    run(neurofed, "convert", put(tmp_path / "dicom"), tmp_path / "nifti", cwd=tmp_path)
    run(neurofed, "new", tmp_path / "new")
    for name in (
        "Makefile",
        "create_venv.sh",
        ".python-version",
        "requirements-bundled.txt",
        "README.md",
        ".gitignore",
        "plan/cols.yaml",
        "cert_scripts/4_sign.sh",
        "site_kit/README.md",
        "src/neurofed/cli/sim.py",
    ):
        assert (tmp_path / "new" / name).is_file()


def test_an_exported_workspace_joins_offline_with_stock_certificates(tmp_path, start):
    bare = create_venv(tmp_path / "venv")
    admin, site = tmp_path / "admin/study", tmp_path / "study"
    run("neurofed", "new", admin, "--plan=slices")
    write_plan(admin, small_plan(agg_port=(port := free_port())), {})
    run("fx", "plan", "initialize", "-a", "localhost", cwd=admin)
    run("fx", "workspace", "certify", cwd=admin)
    run("fx", "aggregator", "generate-cert-request", "--fqdn", "localhost", cwd=admin)
    run("fx", "aggregator", "certify", "--fqdn", "localhost", "--silent", cwd=admin)
    run("fx", "workspace", "export", cwd=admin)
    assert not [n for n in zipfile.ZipFile(admin / "study.zip").namelist() if n.endswith(".key")]

    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    fx = [bare, BIN / "fx"]
    run(*fx, "workspace", "import", "--archive", admin / "study.zip", cwd=tmp_path)
    run(
        bare, "-m", "src.neurofed", "convert", put(tmp_path / "dicom"), tmp_path / "nifti", cwd=site
    )
    write_slices(tmp_path / "scans", per_class=40, size=64)
    (site / "plan/data.yaml").write_text(f"north,{tmp_path / 'scans'}\n")
    run(*fx, "collaborator", "generate-cert-request", "-n", "north", cwd=site)
    request = site / "col_north_to_agg_cert_request.zip"
    run("fx", "collaborator", "certify", "--request-pkg", request, "--silent", cwd=admin)
    signed = admin / "agg_to_col_north_signed_cert.zip"
    run(*fx, "collaborator", "certify", "--import", signed, cwd=site)

    aggregator = start("fx", "aggregator", "start", cwd=admin, env=offline)
    wait_until((admin / "run/status.json").exists)
    with chdir(site):
        shake_hands(Holder("north"), "localhost", ("localhost", port))
    log = start(*fx, "collaborator", "start", "-n", "north", cwd=site, env=offline).finish()
    assert "GOAWAY" not in log and "nanobind" not in log
    aggregator.finish()
    results = json.loads((admin / "run/results.json").read_text())
    assert results["test"]["accuracy"] > 0.5
    assert results["synthetic"]
    [model] = (site / "trained").iterdir()
    assert model.read_bytes() == (admin / "run/model.safetensors").read_bytes()
    assert "Revoked" in run("neurofed", "certs", "revoke", "north", cwd=admin)
