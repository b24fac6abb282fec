"""`make install` and `make sim`, and the lock that they install."""

import os
import shutil
import sys
import tomllib
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from builders import ROOT, run
from environments import create_outdated_venv, write_tiny_lock, write_wheel
from neurofed.workspace import create_workspace

MAKE = shutil.which("make")
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    create_workspace(directory := tmp_path / "workspace")
    for name, value in write_tiny_lock(directory, tmp_path / "index").items():
        monkeypatch.setenv(name, value)
    # Shadows any conda on this machine.
    write_script(tmp_path / "bin/micromamba", "exit 1")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    return directory


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o700)
    return path


def assert_lock_is_installed(workspace):
    run(workspace / ".venv/bin/python", "-c", "import bundled, tiny; assert tiny.VERSION == '1'")


def read_lock(path):
    lines = [line.partition(" --hash")[0] for line in path.read_text().splitlines()]
    requirements = [Requirement(line) for line in lines if line[:1].isalnum()]
    return {canonicalize_name(requirement.name): requirement for requirement in requirements}


def test_the_lock_pins_the_tested_version_of_every_dependency():
    assert PYTHON_VERSION in SpecifierSet(PROJECT["requires-python"])
    lock = read_lock(ROOT / "requirements.txt") | read_lock(ROOT / "requirements-bundled.txt")
    for name, requirement in lock.items():
        [pin] = requirement.specifier
        assert pin.operator == "=="
        if not requirement.marker or requirement.marker.evaluate():
            assert metadata.version(name) in requirement.specifier, name
    for dependency in map(Requirement, PROJECT["dependencies"]):
        assert dependency.name in lock
        assert metadata.version(dependency.name) in dependency.specifier
    assert not {"chardet", "customtkinter"} & lock.keys()


def test_install_replaces_its_own_outdated_venv_whatever_python3_is(workspace, tmp_path):
    create_outdated_venv(workspace / ".venv")
    write_script(tmp_path / "bin/python3", "exit 1")
    write_script(tmp_path / f"bin/python{PYTHON_VERSION}", f'exec "{sys.executable}" "$@"')
    run(MAKE, "install", cwd=workspace)
    assert_lock_is_installed(workspace)


def test_install_keeps_a_venv_that_it_did_not_create(workspace):
    create_outdated_venv(workspace / ".venv")
    (workspace / ".venv/.ready").unlink()
    assert "Delete it, or set VENV" in run(MAKE, "install", cwd=workspace, succeeds=False)
    assert (workspace / ".venv/pyvenv.cfg").exists()


def test_install_gets_python_through_uv_if_only_another_version_exists(workspace, tmp_path):
    # It creates environments, but fails the version check.
    other_python = write_script(
        tmp_path / "python3", f'[ "$1" = -m ] && exec "{sys.executable}" "$@"'
    )
    uv_version = metadata.version("uv")
    uv_script = f"""#!/bin/sh
[ "$*" = "python install --no-bin --install-dir .python {PYTHON_VERSION}" ] || exit 1
mkdir -p .python/cpython-{PYTHON_VERSION}.0-linux/bin
ln -s "{sys.executable}" .python/cpython-{PYTHON_VERSION}.0-linux/bin/python3
"""
    write_wheel(tmp_path / "index", "uv", uv_version, script=uv_script)
    output = run(MAKE, "install", f"PYTHON={other_python}", cwd=workspace)
    assert "Downloading it with uv" in output
    assert_lock_is_installed(workspace)


@pytest.mark.parametrize("offline", [False, True])
def test_install_says_when_no_python_is_usable(workspace, offline):
    if offline:
        (workspace / "wheels").mkdir()
    output = run(MAKE, "install", "PYTHON=false", cwd=workspace, succeeds=False)
    assert f"needs Python {PYTHON_VERSION}" in output
    assert ("Downloading it from conda-forge" in output) != offline


def test_make_passes_its_variables_as_text(tmp_path):
    write_script(tmp_path / "bin/python", 'printf "%s\\n" "$@"')
    (tmp_path / f".ready-{PYTHON_VERSION}").touch()
    options = [f"VENV={tmp_path}", "DATA=St Mary's `scans`", "OUT=~/a b", "SITES=5"]
    environment = {"HOME": "/home/x", "SEED": "not meant for make"}
    output = run(MAKE, "-s", "sim", *options, cwd=ROOT, env=environment)
    expected = ["--data", "St Mary's `scans`", "--out", "/home/x/a b", "--sites", "5"]
    assert output.splitlines()[3:] == expected
