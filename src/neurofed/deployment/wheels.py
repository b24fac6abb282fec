"""The wheels that a site with no network installs from."""

import re
import subprocess
import sys
from pathlib import Path

from ..errors import NeurofedError
from ..workspace import BUNDLED_REQUIREMENTS, PYTHON_VERSION, REQUIREMENTS

# The glibc of manylinux2014.
_OLDEST_GLIBC = 17


def compatible_platforms(platform: str) -> list[str]:
    """Pip takes each platform literally, though wheels for an older glibc also run on a newer."""
    match = re.fullmatch(r"manylinux_2_(\d\d)_(\w+)", platform)
    if not match:
        raise NeurofedError(
            f"{platform} is not a platform such as manylinux_2_28_x86_64, where 2_28 is the site's "
            "glibc (`ldd --version`) and x86_64 its processor (`uname -m`)."
        )
    newer = range(int(match[1]), _OLDEST_GLIBC - 1, -1)
    return [*(f"manylinux_2_{minor}_{match[2]}" for minor in newer), f"manylinux2014_{match[2]}"]


def download_wheels(platform: str, directory: Path) -> list[Path]:
    """Download all that the workspace's `make install` installs, and return the wheels' paths."""
    python_version = PYTHON_VERSION.read_text().strip()
    command = [sys.executable, "-m", "pip", "download", f"--dest={directory}"]
    command += [f"--python-version={python_version}", "--only-binary=:all:"]
    command += [f"--platform={tag}" for tag in compatible_platforms(platform)]
    for options in (
        [f"--requirement={REQUIREMENTS}"],
        [f"--requirement={BUNDLED_REQUIREMENTS}", "--no-deps", "--ignore-requires-python"],
    ):
        result = subprocess.run([*command, *options], capture_output=True, text=True)
        if result.returncode:
            errors = [line for line in result.stderr.splitlines() if line.startswith("ERROR")]
            cause = "\n".join(errors) or result.stderr
            raise NeurofedError(
                f"Pip cannot get wheels for Python {python_version} on {platform}.\n{cause}"
            )
    return sorted(directory.glob("*.whl"))
