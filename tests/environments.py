"""Tiny wheels, locks and virtual environments, so that `make install` runs in seconds."""

import zipfile

from neurofed.files import file_digest


def write_wheel(directory, name, version=1, tag="py3-none-any", extra_metadata="", script=None):
    path, dist_info = directory / f"{name}-{version}-{tag}.whl", f"{name}-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{name}.py", f"VERSION = '{version}'")
        if script:
            member = zipfile.ZipInfo(f"{name}-{version}.data/scripts/{name}")
            member.external_attr = 0o100755 << 16
            wheel.writestr(member, script)
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{extra_metadata}"
        wheel.writestr(f"{dist_info}/METADATA", metadata)
        wheel.writestr(f"{dist_info}/WHEEL", f"Wheel-Version: 1.0\nTag: {tag}\n")
        wheel.writestr(f"{dist_info}/RECORD", "")
    return path


def write_tiny_lock(workspace, index_directory):
    """Lock `tiny` and `bundled` in `workspace`, and return the variables that make pip find them.

    `tiny` has a newer release. Like OpenFL, `bundled` declares requirements that cannot be met.
    """
    index_directory.mkdir()
    for machine in ("aarch64", "x86_64"):
        write_wheel(index_directory, "tiny", tag=f"py3-none-manylinux_2_17_{machine}")
    write_wheel(index_directory, "tiny", version=2)
    unmet = "Requires-Python: <3.13\nRequires-Dist: tiny<1\n"
    digest = file_digest(write_wheel(index_directory, "bundled", extra_metadata=unmet)).hex()
    (workspace / "requirements.txt").write_text("tiny==1\n")
    (workspace / "requirements-bundled.txt").write_text(f"bundled==1 --hash=sha256:{digest}\n")
    return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(index_directory)}


def create_outdated_venv(directory):
    """Lay out what release 0.4's `make install` left, with an interpreter that fails any check."""
    (directory / "bin").mkdir(parents=True)
    (directory / "bin/python").symlink_to("/bin/false")
    for name in ("pyvenv.cfg", ".ready"):
        (directory / name).touch()
