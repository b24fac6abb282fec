"""Flower and stock OpenFL, each from its released package in an environment of its own."""

import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import sysconfig
import time
from contextlib import ExitStack
from pathlib import Path
from string import Template

import numpy as np
import timm

from neurofed.pki.throwaway import issue_certificates

PEERS = Path(__file__).with_name("peers")
ENVIRONMENTS = Path(__file__).parents[2] / "build/peers"
QUIET = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
QUIET |= {"no_grpc_proxy": "localhost,127.0.0.1"}


def environment(name, requirement, borrow=False):
    """With `borrow`, it also sees this environment's packages, so torch is not installed twice."""
    folder = ENVIRONMENTS / name
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", requirement], check=True)
        if borrow:
            packages = next(folder.glob("lib/*/site-packages"))
            (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        (folder / "ready").touch()
    return folder / "bin/python"


def flower_python():
    return environment("flower", "flwr==1.42.0")


def stock_python():
    # Its own pipeline fails with numpy 2.4.
    return environment("openfl", "numpy<2.4", borrow=True)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def launch(stack, command, folder, threads=1, more=None, **options):
    log = stack.enter_context((folder / "peer.log").open("a"))
    env = os.environ | QUIET | {"OMP_NUM_THREADS": str(threads)} | (more or {})
    process = subprocess.Popen(
        command, cwd=folder, env=env, **{"stdout": log, "stderr": log} | options
    )
    stack.callback(process.wait)
    stack.callback(process.kill)
    return process


def wait_for(condition, processes, folder):
    while not (found := condition()):
        if any(process.poll() for process in processes):
            raise RuntimeError((folder / "peer.log").read_text()[-3000:])
        time.sleep(0.2)
    return found


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def flower_round(backbone, sites, rounds, folder, at_sites=None):
    weights = timm.create_model(backbone, pretrained=True, in_chans=1, num_classes=4).state_dict()
    np.savez(
        folder / "weights.npz", *(t.numpy() for t in weights.values() if t.is_floating_point())
    )
    port = free_port()
    command = [
        flower_python(),
        PEERS / "flower.py",
        f"127.0.0.1:{port}",
        "weights.npz",
        str(rounds),
    ]
    with ExitStack() as stack:
        server = launch(stack, [*command, str(sites)], folder, stdout=subprocess.PIPE)
        wait_for(lambda: listening(port), [server], folder)
        for _ in range(sites):
            launch(stack, [*command, "0"], folder, more=at_sites)
        return statistics.median(json.loads(server.communicate(timeout=600)[0]))


def stock_rounds(backbone, data, folder):
    """Yield each round's starting model: seconds until every site had it, and its confusion."""
    for name in ("plan", "src", "save", "local_state"):
        (folder / name).mkdir(parents=True)
    shutil.copy(PEERS / "stock.py", folder / "src")
    plan = Template((PEERS / "stock_plan.yaml").read_text())
    sites, port = [f"site{number}" for number in range(len(data))], free_port()
    (folder / "plan/plan.yaml").write_text(plan.substitute(backbone=backbone, port=port))
    (folder / "plan/cols.yaml").write_text(json.dumps({"collaborators": sites}))
    (folder / "plan/data.yaml").write_text("".join(f"{site},{site}.json\n" for site in sites))
    for site, own in zip(sites, data, strict=True):
        (folder / f"{site}.json").write_text(json.dumps(own))
    issue_certificates(folder / "cert", "localhost", sites)

    def scores_of(number):
        lines = (path.read_text().split("\n")[:-1] for path in folder.glob("scores-*"))
        found = [json.loads(own[number]) for own in lines if len(own) > number]
        return found if len(found) == len(sites) else None

    fx, started = [stock_python(), Path(sys.executable).with_name("fx")], time.time()
    with ExitStack() as stack:
        first = launch(stack, [*fx, "plan", "initialize"], folder)
        wait_for(lambda: first.poll() == 0, [first], folder)
        running = [launch(stack, [*fx, "aggregator", "start"], folder)]
        threads = max(1, len(os.sched_getaffinity(0)) // len(sites))
        running += [
            launch(stack, [*fx, "collaborator", "start", "-n", s], folder, threads) for s in sites
        ]
        for number in range(20):
            times, confusions = zip(
                *wait_for(lambda n=number: scores_of(n), running, folder), strict=True
            )
            yield max(times) - started, np.sum(confusions, axis=0)
