"""This code beside release 0.3, taken from git: `python release.py DATA [PART]...`."""

import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from measuring import own_cache, run_parts, table, timed
from neurofed.tasks.slices.phantoms import write_slices

RELEASE = "ac42ab2"
COMPARED = "--strategy=fedavg", "--strategy=fedprox", "--seeds=2"


def released(scratch):
    """The environment in which `python -m neurofed` is the release."""
    repository, folder = Path(__file__).parents[2], scratch / "release"
    subprocess.run(["git", "archive", "-o", f"{folder}.tar", RELEASE], cwd=repository, check=True)
    shutil.unpack_archive(f"{folder}.tar", folder)
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder / "src"], check=True)
    return {"PYTHONPATH": str(folder / "src")}


def start_up(_, scratch):
    write_slices(scratch / "data", 15, size=64)
    # The release's `slices` plan is now called `slices-quick`.
    versions = ("slices", released(scratch)), ("slices-quick", {})

    def seconds(arguments, plan, env):
        shutil.rmtree(folder := scratch / "work", ignore_errors=True)
        folder.mkdir()
        options = [f"--plan={plan}", "--data=../data", "--rounds=3"]
        command = [sys.executable, "-m", "neurofed", *arguments, *options]
        return timed(command, cwd=folder, env=own_cache(folder) | env)[0]

    def row(turns, *arguments):
        times = [[seconds(arguments, *version) for version in versions] for _ in range(turns)]
        before, now = map(statistics.median, zip(*times, strict=True))
        return f"`{arguments[0]}`", before, now, now / before

    table(
        "Whole commands on 60 phantoms and an empty cache: MobileNetV2, 3 sites, 3 rounds, masked.",
        ["Command", "Release, seconds", "Now", "Ratio"],
        (row(*each) for each in ((3, "sim"), (1, "compare", *COMPARED))),
    )


if __name__ == "__main__":
    run_parts({"start_up": start_up})
