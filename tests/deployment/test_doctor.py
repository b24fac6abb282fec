import shutil

import pytest

from builders import free_port, small_plan, wait_until, write_plan
from neurofed.deployment.doctor import AggregatorDoctor, SiteDoctor
from neurofed.federation.pipeline import write_state
from neurofed.pki.certificates import read_certificates
from neurofed.pki.roster import Roster
from neurofed.pki.throwaway import issue_certificates
from neurofed.workspace import create_workspace

PLAN = small_plan(agg_port=free_port())


@pytest.fixture
def admin(tmp_path, initial_model, phantoms, monkeypatch):
    folder = tmp_path / "admin"
    create_workspace(folder)
    write_plan(folder, PLAN, {"north": phantoms})
    write_state(folder / "save/init.pbuf", initial_model)
    issue_certificates(folder / "cert", "localhost", ["north"])
    monkeypatch.chdir(folder)
    for name in ("grpc_proxy", "https_proxy", "http_proxy"):
        monkeypatch.delenv(name, raising=False)
    return folder


def failures(doctor):
    return {each.check: each.text for each in doctor.findings() if each.outcome == "FAILED"}


def assert_fails(doctor, **expected):
    found = failures(doctor)
    assert set(found) == set(expected), found
    assert all(words in found[check] for check, words in expected.items()), found


def test_a_site_hears_of_every_fault_with_its_remedy(
    admin, fx, tmp_path, monkeypatch, initial_model
):
    site = shutil.copytree(admin, tmp_path / "site")
    monkeypatch.chdir(site)
    assert_fails(SiteDoctor("north"), handshake="firewalls")
    fx("aggregator", "start", cwd=admin)
    wait_until((admin / "run/status.json").exists)
    assert {finding.outcome for finding in SiteDoctor("north").findings()} == {"ok"}

    (site / "cert/client/col_north.key").chmod(0o644)
    (site / "plan/data.yaml").write_text("north ,/nowhere\n")
    (site / "src/neurofed/errors.py").write_text("")
    write_state(site / "save/init.pbuf", initial_model.trained(initial_model.vector() + 1, {}))
    expected = {"certificate": "chmod 600", "data": "north,/path/to/data"}
    assert_fails(SiteDoctor("north"), match="other code and weights", **expected)
    output = fx("collaborator", "start", "-n", "north ", cwd=site).finish(succeeds=False)
    assert "Check the name" in output
    write_plan(site, PLAN.with_settings({"lr": 0.5}), {"north": site / "save"})
    assert_fails(SiteDoctor("north"), match="plan differs", certificate="600", data="no images")
    (site / "plan/plan.yaml").write_text("aggregator: [")
    assert_fails(SiteDoctor("north"), plan="not valid YAML", certificate="600")


def test_the_admin_hears_of_every_fault_with_its_remedy(admin, monkeypatch):
    assert_fails(AggregatorDoctor())
    (admin / "run/model.safetensors").touch()
    Roster().revoke(read_certificates(admin / "cert/client/col_north.crt")[0])
    shutil.rmtree(admin / "cert/server")
    monkeypatch.setattr("neurofed.deployment.doctor.SHARED_LIBRARIES", 1e15)
    expected = {"certificate": "certs request", "sites": "expired or revoked"}
    assert_fails(AggregatorDoctor(), run="finished run", memory="Close other", **expected)
    (admin / "save/init.pbuf").unlink()
    assert_fails(AggregatorDoctor(), weights="fx plan initialize", **expected)
