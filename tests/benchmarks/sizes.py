"""Every command and the Python API, on a small input and a large one: `python sizes.py DATA`."""

import os
import secrets
import shlex
import sys
from pathlib import Path

from measuring import own_cache, run_parts, table, timed
from neurofed.cli.certs import PASSPHRASE

BIN = Path(sys.executable).parent
MODEL = "run/model.safetensors"
LOADED = f"import neurofed; model = neurofed.load('{MODEL}')"

SLICES = {
    "phantom": "phantom data --per-class {size}",
    "check": "check data --plan slices-quick",
    "sim": "sim --plan slices-quick --data data --rounds 3 --out run",
    "compare": "compare --plan slices-quick --data data --rounds 3 --seeds 1 --no-baselines "
    "--strategy fedavg --strategy fedprox --out both",
    "ensemble": "ensemble both --best 2 --out both.safetensors",
    "predict": f"predict {MODEL} data --out scores.csv",
    "predict --explain": f"predict {MODEL} data/glioma --out glioma.csv --explain",
    "evaluate": f"evaluate {MODEL} new --sheet sheet",
    "report": "report run",
    "status": "status run",
    "export": f"export {MODEL} --out away",
    "simulate()": "import neurofed; neurofed.simulate('data', out='again', plan='slices-quick', "
    "rounds=3)",
    "Model.predict()": f"{LOADED}; model.predict('data')",
    "Model.evaluate()": f"{LOADED}; model.evaluate('new')",
    "read_results()": "import neurofed; neurofed.read_results('run')",
}
VOLUMES = {
    "phantom": "phantom dicom --format dicom --size 48 --cases {size}",
    "convert": "convert dicom data",
    "check": "check data --labels dicom/labels.csv",
    "prepare": "prepare data prepared",
    "slice": "slice new slices",
    "sim": "sim --data data --labels dicom/labels.csv --rounds 3 --out run",
    "predict": f"predict {MODEL} data --out scores.csv",
    "predict --explain": f"predict {MODEL} new --out new.csv --explain",
    "evaluate": f"evaluate {MODEL} new",
    "export": f"export {MODEL} --out away",
    "Model.predict()": f"{LOADED}; model.predict('new')",
}


def seconds(folder, text):
    """`text` is a command, or else a Python program."""
    folder.mkdir(exist_ok=True)
    program = text.startswith("import ")
    command = [sys.executable, "-c", text] if program else [BIN / "neurofed", *shlex.split(text)]
    return timed(command, cwd=folder, env=own_cache(folder))[0]


def both_sizes(scratch, method, commands, *sizes):
    def row(name, text):
        taken = (seconds(scratch / str(size), text.format(size=size)) for size in sizes)
        return f"`{name}`", *(f"{each:.1f}" for each in taken)

    table(
        method,
        ["Command", "Small, seconds", "Large, seconds"],
        map(row, commands, commands.values()),
    )


def slices(_, scratch):
    for size in (sizes := (15, 1500)):
        seconds(scratch / str(size), f"phantom new --seed 1 --per-class {max(10, size // 4)}")
    both_sizes(scratch, "`slices-quick` on 60 and on 6,000 phantom images.", SLICES, *sizes)


def volumes(_, scratch):
    for size in (sizes := (24, 240)):
        seconds(scratch / str(size), f"phantom new --format nifti --seed 1 --cases {size // 4}")
    both_sizes(scratch, "`mgmt` on 24 and on 240 phantom cases.", VOLUMES, *sizes)


def admin(_, scratch):
    def rows(count):
        folder, sites = scratch / str(count), [f"site{number}" for number in range(count)]
        yield "new", seconds(folder, "new study")
        study = folder / "study"
        yield "fx plan initialize", timed([BIN / "fx", "plan", "initialize"], cwd=study)[0]
        yield "certs create-ca", seconds(study, "certs create-ca")
        yield "kit", seconds(study, f"kit {' '.join(sites)}")

    os.environ[PASSPHRASE] = secrets.token_hex()
    both = zip(rows(4), rows(40), strict=True)
    table(
        "Setting up for 4 and for 40 sites.",
        ["Command", "Small, seconds", "Large, seconds"],
        ((f"`{name}`", f"{small:.1f}", f"{large:.1f}") for (name, small), (_, large) in both),
    )


if __name__ == "__main__":
    run_parts({"slices": slices, "volumes": volumes, "admin": admin})
