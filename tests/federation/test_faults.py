"""Faults in a running federation of real fx processes."""

import json
import resource
import shutil
import signal
import socket
import socketserver
import threading
from contextlib import suppress
from select import select

import numpy as np
import psutil
import pytest

from builders import free_port, run, small_plan, split_cases, wait_until, write_plan
from neurofed.datasets.cases import write_case_list
from neurofed.pki.throwaway import issue_certificates
from neurofed.tasks.registry import load_model
from neurofed.tasks.slices.folders import find_labelled

FAULTY_RUNNER = """
import os
import time
from pathlib import Path

from safetensors.numpy import save

from src.neurofed.federation.runner import Runner
from src.neurofed.site import participant


class Faulty(Runner):
    def trainer_type(self):
        return type("Failing", (Failing, super().trainer_type()), {})


class Failing:
    def contribute(self, step, weights):
        values = super().contribute(step, weights)
        if step.phase == "train":
            time.sleep(1 if self.site == "slow" else 0.1)
            while str(step.round) == os.environ.get("HOLD_AT") and not Path("go").exists():
                time.sleep(0.05)
            if step.round == 1 and self.site == "nan":
                values["update"][0] = float("nan")
            if step.round == 1 and self.site == "shape":
                participant.save = lambda own: save(own | {"update": own["update"][1:]})
        return values
"""


@pytest.fixture
def federation(tmp_path, phantoms, fx):
    """Lay out a workspace for these sites, and return its plan."""

    def lay_out(sites, **changes):
        changes |= {"task_runner.template": "src.faulty.Faulty", "agg_port": free_port()}
        plan = small_plan(**changes)
        write_plan(tmp_path, plan, {site: f"{site}.json" for site in sites})
        (tmp_path / "src").mkdir()
        (tmp_path / "src/faulty.py").write_text(FAULTY_RUNNER)
        cases = split_cases(find_labelled(phantoms)[0], plan.data, 0)
        for index, site in enumerate(sites):
            write_case_list(tmp_path / f"{site}.json", cases[index :: len(sites)])
        issue_certificates(tmp_path / "cert", "localhost", sites)
        fx("plan", "initialize", cwd=tmp_path).finish()
        return plan

    return lay_out


@pytest.fixture
def proxy():
    """An HTTP proxy whose first tunnel falls silent, without closing, once `cut` is set.

    It damages one byte in each of the next `flips` long pieces on their way to a site.
    """

    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            client = self.request
            port = relay.mapped or int(client.recv(4096).split()[1].rpartition(b":")[2])
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
                client.sendall(b"" if relay.mapped else b"HTTP/1.1 200 OK\r\n\r\n")
                while data := (source := select([client, server], [], [])[0][0]).recv(8192):
                    # Only an upload is this long.
                    if source is client and len(data) == 8192 and not relay.was_cut and relay.cut():
                        relay.was_cut = True
                        while client.recv(65536):
                            pass
                    if source is server and len(data) == 8192 and relay.flips:
                        relay.flips, data = relay.flips - 1, data[:-1] + bytes([data[-1] ^ 1])
                    (server if source is client else client).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as relay:
        relay.daemon_threads, relay.was_cut, relay.flips = True, False, 0
        # With a port here, it is a plain port mapping.
        relay.mapped = None
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        yield relay
        relay.shutdown()


def read(path):
    if path.suffix == ".jsonl":
        return list(map(json.loads, path.read_text().splitlines()))
    return json.loads(path.read_text()) if path.exists() else {}


def test_a_run_outlasts_every_kind_of_faulty_site(federation, fx, proxy, tmp_path):
    sites = ["good", "slow", "cut", "nan", "shape", "late", "never"]
    federation(sites, quorum=0.25, silence_seconds=8, rounds_to_train=7)
    status = tmp_path / "run/status.json"
    proxy.cut = lambda: (read(status)["phase"], read(status)["round"]) == ("train", 2)
    through_proxy = {
        "grpc_proxy": "http://{}:{}".format(*proxy.server_address),
        "no_grpc_proxy": "",
    }
    settings = {"cut": through_proxy | {"DEADLINE_SECONDS": "12"}, "good": {"HOLD_AT": "4"}}

    def start(site):
        return fx("collaborator", "start", "-n", site, cwd=tmp_path, env=settings.get(site, {}))

    aggregator = fx("aggregator", "start", cwd=tmp_path)
    running = {site: start(site) for site in sites[:5]}
    wait_until(lambda: read(status).get("waiting_for") == ["late", "never"])
    assert "Waiting for late, never" in run("neurofed", "status", cwd=tmp_path)
    assert read(status)["phase"] == "join"
    run("neurofed", "proceed", cwd=tmp_path)
    assert "not finite" in running.pop("nan").finish(succeeds=False)
    assert "update has type and shape" in running.pop("shape").finish(succeeds=False)

    wait_until(lambda: read(status)["round"] == 4)
    running["late"] = start("late")
    wait_until(lambda: read(status)["answered"] == 3)
    (tmp_path / "go").touch()
    for process in (aggregator, *running.values()):
        process.finish()

    results, lines = read(tmp_path / "run/results.json"), read(tmp_path / "run/metrics.jsonl")
    missed = {site["name"]: site["missed_rounds"] for site in results["sites"]}
    assert proxy.was_cut
    assert 1 <= missed.pop("cut") <= 2
    assert missed == {"good": 0, "slow": 0, "nan": 6, "shape": 6, "late": 4, "never": 7}
    assert [line["round"] for line in lines] == [*range(8)]
    assert results["untested_sites"] == lines[-1]["missing"] == ["nan", "never", "shape"]
    model = load_model(tmp_path / "run/model.safetensors")
    assert np.isfinite(model.vector()).all()
    assert results["test"]["accuracy"] > 0.6
    assert len(list((tmp_path / "trained").iterdir())) == 4

    # Whatever the aggregator took from a site is in that site's own log.
    taken = [e for e in read(tmp_path / "run/audit.jsonl") if e["event"] == "received"]
    for site in running:
        log = read(tmp_path / f"local_state/{site}/audit.jsonl")
        sent = {(e["step"], e["sha256"]) for e in log if e["event"] == "contribution"}
        assert set() < {(e["step"], e["sha256"]) for e in taken if e["site"] == site} <= sent


def test_a_masked_run_outlasts_a_drop_out_at_each_stage(federation, fx, tmp_path):
    points = {"offer": "key offered", "masked": "masks added", "unmask": "seed recorded"}
    sites = ["a", "b", "c", *points]
    federation(sites, masking=True, quorum=0.5, silence_seconds=3, rounds_to_train=3)
    aggregator = fx("aggregator", "start", cwd=tmp_path)
    kills = {site: ("train", point) for site, point in points.items()}
    running = [fx("collaborator", "start", "-n", s, cwd=tmp_path, kill=kills.get(s)) for s in sites]
    for process in (aggregator, *running[:3]):
        process.finish()
    results, lines = read(tmp_path / "run/results.json"), read(tmp_path / "run/metrics.jsonl")
    assert [line["lost"] for line in lines] == [True, False, False, False]
    assert [line["validation"]["n"] > 0 for line in lines] == [False, True, True, True]
    assert results["untested_sites"] == sorted(points)
    assert results["test"]["accuracy"] > 0.6
    # No site has ten test images of every class.
    assert not any(site["test"] for site in results["sites"])
    unmasked = read(tmp_path / "local_state/a/unmasked.jsonl")
    assert len({entry["occasion"] for entry in unmasked}) == len(unmasked)


def test_a_private_site_spends_once_a_round_and_stops_when_it_has_run_out(federation, fx, tmp_path):
    federation(["a"], epsilon=3, rounds_to_train=2)
    aggregator = fx("aggregator", "start", cwd=tmp_path)

    def site(**options):
        return fx("collaborator", "start", "-n", "a", cwd=tmp_path, **options)

    for phase in ("moments", "train"):
        killed = site(kill=(phase, "contribution logged"))
        killed.process.join(120)
        assert killed.process.exitcode == -signal.SIGKILL
    site().finish()
    aggregator.finish()
    sent = [e for e in read(tmp_path / "local_state/a/audit.jsonl") if e["event"] == "contribution"]
    assert (
        len({e["step"] for e in sent}) == len({(e["step"], e["sha256"]) for e in sent}) < len(sent)
    )
    privacy = read(tmp_path / "run/results.json")["privacy"]
    assert (privacy["epsilon"], privacy["unit"]) == (pytest.approx(3), "image")

    shutil.rmtree(tmp_path / "run")
    fx("aggregator", "start", cwd=tmp_path)
    assert "budget has run out" in site().finish(succeeds=False)
    (tmp_path / "site.yaml").write_text("policy: {require_masking: true, most_epsilon: 2}")
    refusal = site().finish(succeeds=False)
    assert "the plan has masking off" in refusal
    assert "the plan spends 3 " in refusal


def test_a_full_disk_and_a_lost_quorum_cost_nothing(federation, fx, tmp_path):
    federation(["a", "b"], silence_seconds=2, rounds_to_train=4)
    status = tmp_path / "run/status.json"

    def fill_disk(party):
        psutil.Process(party.process.pid).rlimit(resource.RLIMIT_FSIZE, (limit := 50_000, limit))

    def start(site, **env):
        return fx("collaborator", "start", "-n", site, cwd=tmp_path, env=env)

    aggregator, a, b = fx("aggregator", "start", cwd=tmp_path), start("a", HOLD_AT="1"), start("b")
    wait_until(lambda: (read(status).get("round"), read(status).get("answered")) == (1, 1))
    b.process.kill()
    fill_disk(aggregator)
    fill_disk(a)
    (tmp_path / "go").touch()
    assert "Free some space" in aggregator.finish(succeeds=False)

    aggregator = fx("aggregator", "start", cwd=tmp_path)
    wait_until(
        lambda: (
            read(status)["waiting_for"] == ["b"] and read(status)["sites"]["a"]["state"] == "ready"
        )
    )
    assert "1 answered, and the quorum is 2" in run("neurofed", "status", cwd=tmp_path)
    b = start("b")
    assert "Check the disk's space" in a.finish(succeeds=False)
    assert "Resuming after round 1" in aggregator.finish()
    b.finish()
    results = read(tmp_path / "run/results.json")
    assert (results["rounds"], [site["missed_rounds"] for site in results["sites"]]) == (4, [0, 0])


def test_a_damaged_byte_and_a_mapped_port(federation, fx, proxy, tmp_path):
    port = federation(["a"]).network.settings.agg_port
    proxy.flips, proxy.cut, proxy.mapped = 2, lambda: False, port
    (tmp_path / "site.yaml").write_text("aggregator: {}:{}".format(*proxy.server_address))
    aggregator = fx("aggregator", "start", cwd=tmp_path)
    fx("collaborator", "start", "-n", "a", cwd=tmp_path).finish()
    aggregator.finish()
    assert (proxy.flips, read(tmp_path / "run/results.json")["sites"][0]["missed_rounds"]) == (0, 0)


@pytest.mark.parametrize("running", [True, False])
def test_finish_ends_a_run_that_has_lost_one_of_three_sites(federation, fx, tmp_path, running):
    federation("abc", masking=True, silence_seconds=2, rounds_to_train=9)
    status, aggregator = tmp_path / "run/status.json", fx("aggregator", "start", cwd=tmp_path)
    *staying, leaving = (
        fx("collaborator", "start", "-n", site, cwd=tmp_path, env={"HOLD_AT": "2" * (site == "c")})
        for site in "abc"
    )
    wait_until(lambda: (read(status).get("round"), read(status).get("answered")) == (2, 2))
    leaving.process.kill()
    wait_until(lambda: read(status)["stuck"])
    refusal = run("neurofed", "proceed", cwd=tmp_path, succeeds=False)
    assert "waiting for c" in refusal
    assert "`neurofed finish`" in refusal
    if not running:
        aggregator.process.kill()
        aggregator.process.join()
    run("neurofed", "finish", cwd=tmp_path)
    for process in (aggregator if running else fx("aggregator", "start", cwd=tmp_path), *staying):
        process.finish()
    assert "ended the run early" in read(tmp_path / "run/results.json")["caveats"][0]
    model = (tmp_path / "run/model.safetensors").read_bytes()
    assert [path.read_bytes() for path in (tmp_path / "trained").iterdir()] == [model] * 2


def test_a_site_gives_up_after_its_longest_outage(federation, fx, tmp_path):
    federation(["a"])
    (tmp_path / "site.yaml").write_text("longest_outage_hours: 0.0002\n")
    output = fx("collaborator", "start", "-n", "a", cwd=tmp_path).finish(succeeds=False)
    assert "No answer from localhost" in output
    assert "longest_outage_hours" in output
