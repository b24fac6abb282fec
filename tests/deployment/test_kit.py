import os
import platform
import re
import shutil
import sys
import sysconfig
import tarfile

import pytest

from builders import BIN, ROOT, free_port, run, small_plan, write_plan
from environments import create_outdated_venv, write_tiny_lock
from neurofed.deployment.kit import Kits
from neurofed.deployment.manifest import differences
from neurofed.errors import NeurofedError
from neurofed.federation.pipeline import write_state
from neurofed.pki.holders import Holder
from neurofed.pki.throwaway import issue_certificates
from neurofed.workspace import create_workspace

SECRET = "00042,methylated\n"


@pytest.fixture
def admin(tmp_path, initial_model, monkeypatch):
    folder = tmp_path / "admin"
    create_workspace(folder)
    write_plan(folder, small_plan(agg_port=free_port()), {"north": "/scans/of/north"})
    write_state(folder / "save/init.pbuf", initial_model)
    issue_certificates(folder / "cert", "localhost", ["north"])
    monkeypatch.chdir(folder)
    return folder


def unpack(archive, folder):
    run(shutil.which("tar"), "xf", archive, "-C", folder)
    return folder / archive.stem


def test_nothing_private_gets_in_and_each_change_is_named(admin, tmp_path):
    for name in (
        "save/labels.csv",
        "plan/labels.csv",
        "src/labels.py",
        "src/neurofed/1.nii",
        "site.yaml",
    ):
        (admin / name).write_text(SECRET)
    key = (admin / "cert/client/col_north.key").read_text()
    with (admin / "cert/cert_chain.crt").open("a") as file:
        file.write(key)
    Kits().write(Holder("north"), tmp_path / "north.tar", [])
    content = (tmp_path / "north.tar").read_bytes()
    assert not [text for text in (SECRET, key.split()[3], "/scans/of") if text.encode() in content]
    with tarfile.open(tmp_path / "north.tar") as archive:
        assert all(member.isfile() for member in archive)

    kit = unpack(tmp_path / "north.tar", tmp_path)
    assert differences(kit) == []
    (kit / "plan/data.yaml").write_text("north,/data\n")
    (kit / "save/init.pbuf").write_bytes(b"other weights")
    (kit / "src/neurofed/errors.py").unlink()
    (kit / "numpy.py").touch()
    expected = [
        "save/init.pbuf is changed",
        "src/neurofed/errors.py is missing",
        "numpy.py is added",
    ]
    assert differences(kit) == expected
    assert expected[0] in run("neurofed", "kit", "--verify", cwd=kit, succeeds=False)
    output = run(shutil.which("sha256sum"), "--check", "SHA256SUMS", cwd=kit, succeeds=False)
    assert "save/init.pbuf: FAILED" in output


@pytest.mark.parametrize("fault", ["holds a private key", "leads out of src", "not Python code"])
def test_a_secret_under_a_modules_name_stops_the_kit(admin, tmp_path, fault):
    module, key = admin / "src/neurofed/extra.py", admin / "cert/client/col_north.key"
    if fault == "leads out of src":
        module.symlink_to(admin / "plan/cols.yaml")
    else:
        module.write_text(f'"""{key.read_text()}"""' if "key" in fault else "id,MGMT\n42,1\n")
    with pytest.raises(NeurofedError, match=fault):
        Kits()


def test_the_guide_names_the_plans_data_and_an_earlier_template_still_works(admin, tmp_path):
    def guide():
        Kits().write(Holder("north"), tmp_path / "north.tar", [])
        return (unpack(tmp_path / "north.tar", tmp_path) / "README.md").read_text()

    text = guide()
    assert "/path/to/data/glioma/P001/" in text and "does not use secure aggregation" in text
    (admin / "site_kit/README.md").write_text("$data, with the columns $columns")
    assert guide().startswith("images, with the columns")


def test_a_file_that_is_not_a_kit_is_not_replaced(admin):
    (admin / "kits").mkdir()
    (admin / "kits/north.tar").write_text(SECRET)
    assert "would replace" in run("neurofed", "kit", succeeds=False)
    assert (admin / "kits/north.tar").read_text() == SECRET


def test_a_kit_has_the_checkouts_python_version_and_lock(admin, tmp_path):
    run("neurofed", "kit", "--python=" + (ROOT / ".python-version").read_text().strip())
    kit = unpack(admin / "kits/north.tar", tmp_path)
    for name in (".python-version", "requirements.txt", "requirements-bundled.txt"):
        assert (kit / name).read_text() == (ROOT / name).read_text()
    assert (kit / "src/neurofed/reporting/templates/report.html").exists()


def test_an_offline_kit_installs_its_platforms_locked_wheels_with_no_index(admin, tmp_path):
    pip_environment = write_tiny_lock(admin, tmp_path / "index")
    offline = f"--offline=manylinux_2_28_{platform.machine()}"
    run("neurofed", "kit", offline, env=pip_environment)
    kit = unpack(admin / "kits/north.tar", tmp_path)
    assert sorted(wheel.name for wheel in (kit / "wheels").iterdir()) == [
        "bundled-1-py3-none-any.whl",
        f"tiny-1-py3-none-manylinux_2_17_{platform.machine()}.whl",
    ]
    shutil.rmtree(tmp_path / "index")
    run(shutil.which("make"), "install", f"PYTHON={sys.executable}", cwd=kit)
    run(kit / ".venv/bin/python", "-c", "import bundled, tiny")


def read_upgrade_commands(role):
    changelog = (ROOT / "CHANGELOG.md").read_text()
    section = re.search(rf"### {role}\n(.*?)\n#", changelog, re.S)[1]
    return "\n".join(re.findall(r"(?m)^    (.*)", section))


def test_the_changelogs_upgrade_steps_work_for_an_admin_and_a_site(admin, tmp_path):
    run("neurofed", "kit")
    site = unpack(admin / "kits/north.tar", tmp_path)
    new_release = tmp_path / "new-release"
    create_workspace(new_release)
    environment = write_tiny_lock(new_release, tmp_path / "index")
    for directory in (admin, site):
        for name in (".python-version", "requirements-bundled.txt", "create_venv.sh"):
            (directory / name).unlink()
        (directory / "Makefile").write_text("install:\n\tfalse\n")
        (directory / "src/neurofed/removed_module.py").touch()
        (directory / "site.yaml").write_text("device: cpu\n")
        create_outdated_venv(directory / ".venv")
    (site / "wheels").mkdir()
    (site / "wheels/tiny-1-cp311-none-any.whl").touch()
    assert "upgrade steps" in run("neurofed", "kit", succeeds=False)
    assert "Delete src/, wheels/" in run("neurofed", "kit", "--verify", cwd=site, succeeds=False)

    # The new environments get their libraries from this one.
    environment["PATH"] = f"{BIN}:{os.environ['PATH']}"
    borrow_libraries = f"""make install
    echo {sysconfig.get_path("purelib")} > .venv/lib/python3.14/site-packages/libraries.pth"""
    for role, directory in (("The admin", admin), ("Each site", site)):
        shutil.copy(admin / "kits/north.tar", tmp_path)
        script = read_upgrade_commands(role).replace("make install", borrow_libraries)
        output = run(shutil.which("bash"), "-ec", script, cwd=directory, env=environment)
        assert not (directory / "src/neurofed/removed_module.py").exists()
        assert (directory / "site.yaml").exists()
        run(directory / ".venv/bin/python", "-c", "import bundled, tiny")
    assert "Every file is as the admin packed it" in output
