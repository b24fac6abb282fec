"""Which certificates a real aggregator and a real site accept, and what they say of the rest."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from builders import free_port, run, small_plan, wait_until, write_plan
from neurofed.errors import NeurofedError
from neurofed.pki.certificates import issue, self_signed, write_certificates
from neurofed.pki.handshake import shake_hands
from neurofed.pki.holders import Holder
from neurofed.pki.keys import new_key, write_key
from neurofed.pki.throwaway import issue_certificates
from neurofed.protocol.key_proof import hello
from neurofed.runs.audit import AuditLog
from neurofed.server.admission import Admission
from neurofed.tasks.registry import read_plan


class Authority:
    def __init__(self):
        self.key = new_key()
        self.certificate = self_signed("test authority", self.key, 30)

    def certify(self, workspace, name, aggregator=False, days=30, issued_to=None):
        holder, key = Holder(name, aggregator, workspace / "cert"), new_key()
        write_key(holder.key, key)
        signed = issue(issued_to or holder, key.public_key(), self.certificate, self.key, days)
        write_certificates(holder.certificate, [signed])


@pytest.fixture
def admin(tmp_path, fx, phantoms):
    """An initialised workspace whose run never starts, because `absent` is waited for."""
    folder = tmp_path / "admin"
    sites = dict.fromkeys(("north", "absent"), phantoms)
    write_plan(folder, small_plan(agg_port=free_port(), silence_seconds=8), sites)
    with (folder / "plan/data.yaml").open("a") as file:
        file.write(f"unlisted,{phantoms}\n")
    fx("plan", "initialize", cwd=folder).finish()
    return folder


def joined(admin):
    status = admin / "run/status.json"
    return status.exists() and json.loads(status.read_text())["sites"]["north"]["state"] == "ready"


def test_each_bad_certificate_is_refused_by_name(admin, fx, tmp_path):
    ours, foreign = Authority(), Authority()
    write_certificates(admin / "cert/cert_chain.crt", [ours.certificate])

    def site(folder, name="north", signer=ours, trusts=(ours,), **options):
        workspace = shutil.copytree(blank, tmp_path / folder)
        write_certificates(workspace / "cert/cert_chain.crt", [a.certificate for a in trusts])
        signer.certify(workspace, name, **options)
        return fx("collaborator", "start", "-n", name, cwd=workspace)

    blank = shutil.copytree(admin, tmp_path / "blank")
    ours.certify(admin, "localhost", aggregator=True)
    aggregator = fx("aggregator", "start", cwd=admin)
    stolen = site("stolen")
    refused = {
        "north expired on": site("expired", days=-1),
        "north is from a foreign authority": site("foreign", signer=foreign),
        "aggregator's certificate is from a foreign": site(
            "apart", signer=foreign, trusts=[foreign]
        ),
        "to it, that is from a foreign": site("both", signer=foreign, trusts=[ours, foreign]),
        "wrong name: it is for absent": site("misnamed", issued_to=Holder("absent")),
        "which is unlisted": site("unlisted", "unlisted"),
        "There is no cert/client/col_north.crt": fx(
            "collaborator", "start", "-n", "north", cwd=blank
        ),
    }
    for cause, process in refused.items():
        assert cause in process.finish(succeeds=False)

    wait_until(lambda: joined(admin))
    run("neurofed", "certs", "revoke", "north", cwd=admin)
    assert "key of north is revoked" in stolen.finish(succeeds=False)
    wait_until(lambda: not joined(admin))
    enrolled_again = site("new")
    wait_until(lambda: joined(admin))
    again = fx("collaborator", "start", "-n", "north", cwd=tmp_path / "stolen")
    assert "key of north is revoked" in again.finish(succeeds=False)
    assert enrolled_again.process.is_alive()
    events = map(json.loads, (admin / "run/audit.jsonl").read_text().splitlines())
    assert {e["site"] for e in events if e["event"] == "refused"} == {"north", "unlisted"}

    second = shutil.copytree(admin, tmp_path / "second", ignore=shutil.ignore_patterns("run"))
    assert "Cannot listen on port" in fx("aggregator", "start", cwd=second).finish(succeeds=False)
    assert aggregator.process.is_alive()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"days": -1}, "expired"),
        ({"issued_to": Holder("other.example.org", True)}, "wrong name"),
        ({"issued_to": Holder("localhost")}, "not for use by a server"),
    ],
)
def test_a_bad_aggregator_certificate_stops_both_sides(admin, fx, options, cause):
    ours, holder = Authority(), Holder("localhost", True, admin / "cert")
    write_certificates(holder.chain, [ours.certificate])
    ours.certify(admin, "north")
    ours.certify(admin, "localhost", aggregator=True, **options)
    assert cause in fx("aggregator", "start", cwd=admin).finish(succeeds=False)
    # A server that does not check its own certificate.
    server = grpc.server(ThreadPoolExecutor(1))
    pair = (holder.key.read_bytes(), holder.certificate.read_bytes())
    port = read_plan(admin / "plan/plan.yaml").network.settings.agg_port
    server.add_secure_port(f"localhost:{port}", grpc.ssl_server_credentials([pair]))
    server.start()
    try:
        output = fx("collaborator", "start", "-n", "north", cwd=admin).finish(succeeds=False)
    finally:
        server.stop(0)
    assert cause in output.partition("The aggregator's certificate")[2]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl program")
def test_an_institutions_authority_with_an_intermediate(admin, fx, tmp_path):
    def openssl(words):
        subprocess.run(["openssl", *words.split()], cwd=tmp_path, check=True, capture_output=True)

    new, signer = "req -x509 -newkey rsa:2048 -nodes -days 30", "-CA ca.crt -CAkey ca.key"
    openssl(f"{new} -subj /CN=root -keyout root.key -out root.crt")
    openssl(f"{new} -subj /CN=issuing -keyout ca.key -out ca.crt -CA root.crt -CAkey root.key")
    root = run("neurofed", "certs", "list", tmp_path / "root.crt", cwd=admin).split()[0]
    run("neurofed", "certs", "trust", tmp_path / "root.crt", "--fingerprint", root, cwd=admin)
    for who, stem in (("--aggregator", "agg_localhost"), ("north", "col_north")):
        run("neurofed", "certs", "request", who, cwd=admin)
        openssl(f"x509 -req -in admin/{stem}.csr {signer} -copy_extensions copy -out x.crt")
        (tmp_path / "y.crt").write_text(
            (tmp_path / "ca.crt").read_text() + (tmp_path / "x.crt").read_text()
        )
        run("neurofed", "certs", "install", tmp_path / "y.crt", cwd=admin)
    fx("aggregator", "start", cwd=admin)
    fx("collaborator", "start", "-n", "north", cwd=admin)
    wait_until(lambda: joined(admin))


def test_a_certificate_without_its_key_or_a_token_of_another_site_is_no_proof(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    issue_certificates(Path("cert"), "localhost", ["north", "south"])
    admission = Admission(AuditLog(Path("audit.jsonl")))
    north, south = (hello(Holder(site), admission.challenge) for site in ("north", "south"))
    for request, cause in (
        (north.model_copy(update={"signature": south.signature}), "does not hold the key"),
        (hello(Holder("north"), "an earlier challenge"), "does not hold the key"),
        (south, "wrong name"),
        (north.model_copy(update={"certificate": "x"}), "cannot be read"),
    ):
        with pytest.raises(NeurofedError, match=cause):
            admission.admit("north", request)
    token = admission.admit("north", north)
    assert [admission.knows(site, token) for site in ("north", "south")] == [True, False]


def test_the_aggregator_survives_concurrent_handshakes(admin, fx):
    issue_certificates(admin / "cert", "localhost", ["north"])
    address = "localhost", read_plan(admin / "plan/plan.yaml").network.settings.agg_port
    aggregator = fx("aggregator", "start", cwd=admin)
    wait_until((admin / "run/status.json").exists)
    site = Holder("north", folder=admin / "cert")
    with ThreadPoolExecutor(24) as pool:
        list(pool.map(lambda _: shake_hands(site, "localhost", address), range(1000)))
    assert aggregator.process.is_alive()
