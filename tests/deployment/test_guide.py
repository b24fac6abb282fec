"""The deployment guide's commands, with each party in its own folder and network namespace."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig

import pytest

from builders import BIN, ROOT, SMALL_MGMT, free_port, run, wait_until
from neurofed.tasks.volumes.phantoms import Cohort, write_cohort

SITES = ("north", "south", "east", "west")
ADMIN_GUIDE = (ROOT / "docs/admin.md").read_text()


@pytest.fixture
def network():
    """The aggregator's address, and for each party the command that enters its namespace."""
    tools = all(map(shutil.which, ("unshare", "nsenter", "ip")))
    probe = ["unshare", "-rn", "ip", "link", "add", "type", "veth"]
    if not tools or subprocess.run(probe, capture_output=True).returncode:
        yield "127.0.0.1", dict.fromkeys(("admin", *SITES), "")
        return
    holders, enter = {}, {}

    def hold(party, command):
        holders[party] = subprocess.Popen(
            f"exec {command} sh -c 'echo; exec cat'", shell=True, stdin=-1, stdout=-1
        )
        holders[party].stdout.readline()
        enter[party] = f"nsenter -U -n --preserve-credentials -t {holders[party].pid}"

    def ip(party, *commands):
        script = "\n".join(commands)
        subprocess.run(
            f"{enter[party]} ip -batch -", shell=True, input=script, text=True, check=True
        )

    hold("admin", "unshare -rn")
    ip("admin", "link set lo up", "addr add 10.0.0.1/32 dev lo")
    for number, site in enumerate(SITES, start=1):
        hold(site, f"{enter['admin']} unshare -n")
        link = f"link add name {site} type veth peer name eth0 netns {holders[site].pid}"
        ip("admin", link, f"addr add 10.0.{number}.1/24 dev {site}", f"link set {site} up")
        route = f"route add 10.0.0.1 via 10.0.{number}.1"
        ip(site, f"addr add 10.0.{number}.2/24 dev eth0", "link set eth0 up", route)
    yield "10.0.0.1", enter
    for holder in holders.values():
        holder.communicate()


class Party:
    def __init__(self, folder, enter, guide):
        folder.mkdir()
        self.folder, self.enter, self.guide, self.programs = folder, enter, guide, BIN

    def command(self, text, replacements):
        assert re.search(rf"(?m)^    {re.escape(text)}( +#.*)?$", self.guide), (
            f"not in the guide: {text}"
        )
        for old, new in replacements.items():
            text = text.replace(old, str(new))
        proxies = ("grpc_proxy", "https_proxy", "http_proxy", "PYTHONPATH")
        unset = [word for name in proxies for word in ("-u", name)]
        path = f"PATH={self.programs}:{os.environ['PATH']}"
        shell = ["sh", "-c", text if "&&" in text or ">" in text else f"exec {text}"]
        return [shutil.which("env"), *unset, path, "NEUROFED_CA_PASSPHRASE=twelve or more", *shell]

    def follow(self, text, replacements=None, connected=False):
        command = self.command(text, replacements or {})
        return run(*self.inside(command) if connected else command, cwd=self.folder)

    def inside(self, command):
        return [shutil.which("env"), *self.enter.split(), *command]


def borrow_environment(kit):
    """A .venv that has the requirements already, but not neurofed."""
    run("python", "-m", "venv", "--without-pip", kit / ".venv")
    packages = next(kit.glob(".venv/lib/*/site-packages"))
    (packages / "requirements.pth").write_text(sysconfig.get_path("purelib"))
    script = (BIN / "fx").read_text().replace(sys.executable, str(kit / ".venv/bin/python"))
    (kit / ".venv/bin/fx").write_text(script)
    (kit / ".venv/bin/fx").chmod(0o700)


def test_an_admin_and_four_hospitals_get_from_nothing_to_a_model(network, start, tmp_path):
    address, enter = network
    admin = Party(tmp_path / "admin", enter["admin"], ADMIN_GUIDE)
    admin.follow("neurofed new study && cd study")
    admin.folder /= "study"
    plan = (admin.folder / "plan/plan.yaml").read_text()
    for key, value in (SMALL_MGMT | {"agg_addr": address, "agg_port": free_port()}).items():
        plan = re.sub(rf"(?m)^( *{key}:).*", rf"\1 {value}", plan)
    (admin.folder / "plan/plan.yaml").write_text(plan)
    admin.follow("fx plan initialize")
    admin.follow("cert_scripts/1_create_ca.sh")
    admin.follow("cert_scripts/2_certify_aggregator.sh")
    digests = admin.follow("neurofed kit north south east west")

    sites = {}
    for seed, name in enumerate(SITES):
        site = sites[name] = Party(tmp_path / name, enter[name], "")
        shutil.copy(admin.folder / f"kits/{name}.tar", site.folder)
        assert run(shutil.which("sha256sum"), f"{name}.tar", cwd=site.folder).split()[0] in digests
        run(shutil.which("tar"), "xf", f"{name}.tar", cwd=site.folder)
        site.folder /= name
        site.guide, site.programs = (
            (site.folder / "README.md").read_text(),
            site.folder / ".venv/bin",
        )
        site.follow("sha256sum --check --quiet SHA256SUMS")
        borrow_environment(site.folder)
        site.follow("make install")
        key = site.follow(f"neurofed certs request {name}").split()[-1]
        shutil.copy(site.folder / f"col_{name}.csr", admin.folder)
        signing = "cert_scripts/4_sign.sh col_north.csr north"
        admin.follow(signing, {" north": f" {name} --fingerprint {key}", "_north": f"_{name}"})
        shutil.copy(admin.folder / f"col_{name}.crt", site.folder)
        site.follow(f"neurofed certs install col_{name}.crt")

        places = {"/path/to/dicom": tmp_path / "dicom", "/path/to/data": tmp_path / name / "data"}
        drawn = places["/path/to/data" if seed else "/path/to/dicom"]
        write_cohort(drawn, Cohort(cases=12, size=40, seed=seed), not seed, lambda *_: None)
        if not seed:
            site.follow("neurofed convert /path/to/dicom /path/to/data", places)
            shutil.copy(drawn / "labels.csv", places["/path/to/data"])
            site.follow("neurofed check /path/to/data", places)
        site.follow(f'echo "{name},/path/to/data" > plan/data.yaml', places)

    def launch(party, text):
        offline = {"HF_HUB_OFFLINE": "1", "XDG_CACHE_HOME": str(party.folder / "cache")}
        return start(*party.inside(party.command(text, {})), cwd=party.folder, env=offline)

    admin.follow("neurofed doctor", connected=True)
    running = [launch(admin, "fx aggregator start")]
    running += [launch(sites[name], f"fx collaborator start -n {name}") for name in SITES[1:]]
    wait_until((admin.folder / "run/status.json").exists)
    assert "same plan, code and weights" in sites["north"].follow("neurofed doctor", connected=True)
    assert re.search("Waiting for .*north", admin.follow("neurofed status"))
    running.append(launch(sites["north"], "fx collaborator start -n north"))
    for process in running:
        process.finish()

    results = json.loads((admin.folder / "run/results.json").read_text())
    assert results["test"]["n"] == sum(site["cases"]["test"] for site in results["sites"]) > 0
    assert (results["untested_sites"], results["synthetic"]) == ([], True)
    for site in sites.values():
        [model] = (site.folder / "trained").iterdir()
        assert model.read_bytes() == (admin.folder / "run/model.safetensors").read_bytes()
    assert "finished" in admin.follow("neurofed status")
    admin.follow("cert_scripts/6_renew.sh north")
    scripts, north = admin.folder / "cert_scripts", {"PATH": f"{BIN}:{os.environ['PATH']}"}
    for script, argument in (("5_install", admin.folder / "col_north.crt"), ("3_request", "north")):
        run(scripts / f"{script}.sh", argument, cwd=sites["north"].folder, env=north)
    assert "Revoked" in admin.follow("cert_scripts/7_revoke.sh north")
