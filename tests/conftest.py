import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import settings

from builders import BIN, SMALL_OPTIONS, run, small_mgmt_plan, small_plan
from forking import Fx
from neurofed.pki.throwaway import issue_certificates
from neurofed.tasks.slices.phantoms import write_slices

# Two test processes share the cores, and OpenMP threads that wait by spinning would starve both.
os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keep activations out of the user's cache, but use its downloaded weights."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(user_cache / "huggingface")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("no_grpc_proxy", "localhost")
        yield


@pytest.fixture
def in_workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    issue_certificates(folder := tmp_path_factory.mktemp("cert"), "localhost", list("abcdefg"))
    return folder


@pytest.fixture
def numbers(in_workspace, certificates, monkeypatch):
    """A workspace for sites a to g, in which the task of `numbers_task` is known."""
    from neurofed.tasks.registry import TASKS
    from numbers_task import NumbersTask

    monkeypatch.setitem(TASKS, "numbers", NumbersTask)
    Path("cert").symlink_to(certificates)


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("NEUROFED_TEST_DATA", ""))
    if not (folder / "slices").is_dir():
        pytest.skip("NEUROFED_TEST_DATA does not name the folder of real MRI")
    return folder.resolve()


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phantoms")
    write_slices(folder, per_class=60, size=64)
    return folder


@pytest.fixture(scope="session")
def initial_model():
    from neurofed.tasks.registry import pretrained_model

    return pretrained_model(small_plan())


@pytest.fixture(scope="session")
def mgmt_model():
    from neurofed.tasks.registry import pretrained_model

    return pretrained_model(small_mgmt_plan())


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, phantoms):
    """A simulation's folder, its command line without --out, and what it printed."""
    out = tmp_path_factory.mktemp("run") / "out"
    command = ["neurofed", "sim", "--data", phantoms, "--split", "sizes:120,0,60", *SMALL_OPTIONS]
    return out, command, run(*command, "--out", out, cwd=out.parent)


class Started:
    def __init__(self, command, cwd, env, log):
        self.log = log
        with log.open("w") as file:
            self.process = subprocess.Popen(
                [BIN / command[0], *map(str, command[1:])],
                cwd=cwd,
                env=os.environ | {"PYTHONUNBUFFERED": "1"} | env,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
            )

    def finish(self, succeeds=True):
        assert (self.process.wait(240) == 0) == succeeds, self.log.read_text()
        return self.log.read_text()


@pytest.fixture
def start(tmp_path_factory):
    """Start programs that end with the test at the latest."""
    logs, started = tmp_path_factory.mktemp("logs"), []

    def begin(*command, cwd, env=None):
        started.append(Started(command, cwd, env or {}, logs / f"{len(started)}.log"))
        return started[-1]

    yield begin
    for each in started:
        each.process.kill()
        each.process.wait()


def _forked_fx(tmp_path_factory):
    """Start fx commands that end with the fixture's scope at the latest."""
    logs, started = tmp_path_factory.mktemp("logs"), []

    def begin(*arguments, cwd, env=None, kill=None):
        started.append(Fx(arguments, cwd, env or {}, logs / f"{len(started)}.log", kill))
        return started[-1]

    yield begin
    for each in started:
        each.process.kill()
        each.process.join()


fx = pytest.fixture(_forked_fx, name="fx")
fx_for_module = pytest.fixture(_forked_fx, name="fx_for_module", scope="module")
