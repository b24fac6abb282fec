"""The default plan for slices on new patients: `python slices.py DATA [PART]...`."""

import csv
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

import neurofed
from measuring import simulate, table
from neurofed.imaging.nifti import read_volume
from neurofed.imaging.planes import as_viewed
from release import released

FOLDS = "12345"


def lay_out(data, folder, fold, with_ids=True):
    """One of figshare's published folds is the Testing folder."""
    with (data / "figshare/patients.csv").open() as file:
        tested = {row["patient"] for row in csv.DictReader(file) if row["fold"] == fold}
    for image in data.glob("figshare/images/*/*/*.jpg"):
        kind, patient, name = image.parts[-3:]
        split = "Testing" if patient in tested else "Training"
        link = folder / (
            f"{split}/{kind}/{patient}/{name}" if with_ids else f"{kind}/{patient}-{name}"
        )
        link.parent.mkdir(parents=True, exist_ok=True)
        if not link.exists():
            link.symlink_to(image)
    return folder


def run_fold(data, scratch, fold, *options):
    """All runs share one cache, which only the first finds empty."""
    return simulate(scratch, "--data", lay_out(data, scratch / f"fold{fold}", fold), *options)


def top_label_error(confidence, right):
    bands = np.minimum(np.array(confidence) * 15, 14).astype(int)
    return abs(np.bincount(bands, np.subtract(confidence, right))).sum() / len(bands)


def folds(data, scratch):
    right = []

    def row(fold):
        results, seconds, peak = run_fold(data, scratch, fold)
        test = results["test"]
        right.append((test["accuracy"], test["n"]))
        sent = round(results["bytes_sent"] / 1e6)
        return (
            fold,
            test["patients"],
            test["n"],
            test["accuracy"],
            test["calibration_error"],
            round(seconds),
            f"{peak / 1e9:.1f}",
            sent,
        )

    headings = [
        "Fold",
        "Patients",
        "Images",
        "Accuracy",
        "Calibration error",
        "Seconds",
        "GB",
        "MB sent",
    ]
    table("`slices` at 3 sites, masked.", headings, map(row, FOLDS))
    accuracies, sizes = zip(*right, strict=True)
    print(f"Accuracy over all folds: {np.average(accuracies, weights=sizes):.4f}")


def traffic(data, scratch):
    """Each version's default run on all of the images. The release needs a cache of its own."""
    options = ["--data", data / "figshare/images"]
    before = simulate(scratch / "before", *options, env=released(scratch))[0]["bytes_sent"]
    now = simulate(scratch, *options)[0]["bytes_sent"]
    print(f"Sites send {now / 1e6:.0f} MB, {now / before:.3f} of the release's {before / 1e6:.0f}")


def skew(data, scratch):
    results = run_fold(data, scratch, "1", "--sites=5", "--split=dirichlet:0.1")[0]
    print(f"Fold 1 at 5 sites and dirichlet:0.1: accuracy {results['test']['accuracy']:.4f}")


def outside(data, scratch):
    """Fold 1's model through `predict`: on its own test images, and on another cohort's gliomas."""
    run_fold(data, scratch, "1")
    model = neurofed.load(scratch / "out/model.safetensors")
    rows = model.predict(scratch / "fold1/Testing")
    called = [row for row in rows if row.prediction]
    error = top_label_error(
        [max(row.probabilities.values()) for row in called],
        [row.name.startswith(row.prediction) for row in called],
    )
    print(
        f"{len(called)} of {len(rows)} get a prediction. Top-label calibration error: {error:.3f}"
    )
    subprocess.run([sys.executable, data / "lgg/unpack", scratch / "lgg", "--outlines"], check=True)
    (scratch / "gliomas").mkdir()
    for path in scratch.glob("lgg/*/T1wCE.nii.gz"):
        scan, outline = (read_volume(p).canonical() for p in (path, path.with_name("seg.nii.gz")))
        largest = int((outline.values > 0).sum(axis=(0, 1)).argmax())
        pixels = as_viewed(scan.values, 2, largest).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(scratch / f"gliomas/{path.parent.name}.png")
    calls = [row.prediction for row in model.predict(scratch / "gliomas")]
    gliomas, held_back = calls.count("glioma"), calls.count(None)
    print(f"Of {len(calls)} lgg slices, {gliomas} are called glioma, and {held_back} held back")


def without_ids(data, scratch):
    folder = lay_out(data, scratch / "unnamed", "", with_ids=False)

    def row(similar):
        options = ["--data", folder, f"--set=group_similar={similar}", "--set=test_share=0.3"]
        return similar, simulate(scratch, *options)[0]["test"]["accuracy"]

    table(
        "The reported accuracy with the ids hidden.",
        ["group_similar", "Accuracy"],
        map(row, (False, True)),
    )


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    parts = {part.__name__: part for part in (folds, traffic, skew, outside, without_ids)}
    with TemporaryDirectory() as scratch:
        for name in sys.argv[2:] or parts:
            parts[name](Path(sys.argv[1]).resolve(), Path(scratch))
