"""The default volume plan on real patients: `python cohort.py DATA [PART]...`."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation
from sklearn.metrics import roc_auc_score

import neurofed
from measuring import own_cache, timed
from neurofed.datasets.cases import read_case_list
from neurofed.dicom.writing import series_datasets, write_series
from neurofed.imaging.grids import grid_of
from neurofed.imaging.head import find_head
from neurofed.imaging.nifti import Volume, read_volume
from neurofed.imaging.registration import Reference
from neurofed.imaging.sequences import SEQUENCES
from neurofed.pki.throwaway import issue_certificates
from neurofed.reporting.verdicts import findings
from neurofed.runs.results import read_results
from neurofed.sheets import write_sheet
from neurofed.tasks.registry import read_plan
from neurofed.tasks.volumes.cohort import load_prepared
from neurofed.tasks.volumes.layouts import find_cases
from neurofed.workspace import PACKAGE, find_plan

sys.path.append(str(Path(__file__).parents[1]))
from builders import BIN, write_plan
from membership import Attacker
from scans import dice

PLAN = read_plan(find_plan("mgmt"))
FIGURES = "{auc:.3f} | {0:.2f} to {1:.2f} | {within_site_auc:.3f} | {hospital_alone_auc:.3f}"
SEEDS = range(3)
ENDPOINTS = {"MGMT": [], "IDH": ["--label=IDH"], "IDH, age": ["--label=IDH", "--covariates=age"]}


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def timed_command(scratch, *arguments):
    command = [sys.executable, "-m", "neurofed", *arguments]
    return timed(command, cwd=scratch, env=own_cache(scratch))[0]


def simulate(scratch, *options):
    """All runs share one cache, which only the first finds empty."""
    common = ["--data=lgg", "--split=column:hospital", "--out=out", "--overwrite"]
    seconds = timed_command(scratch, "sim", "--plan=mgmt", *common, *options)
    return json.loads((scratch / "out/results.json").read_text())["test"], seconds


def accuracy(scratch, _):
    print("| Endpoint | Folds | Seed | n | AUC | 95% | Within sites | Hospital alone | Seconds |")
    for name, options in ENDPOINTS.items():
        for folds, seed in [*((5, seed) for seed in SEEDS), ("hospital", 0)]:
            test, seconds = simulate(scratch, *options, f"--folds={folds}", f"--seed={seed}")
            figures = FIGURES.format(*test["auc_interval"], **test)
            print(f"| {name} | {folds} | {seed} | {test['n']} | {figures} | {seconds:.0f} |")


def features_of(scratch):
    """Each patient's exact input to the heads, with their label and the delivered model's score."""
    from neurofed.settings.site import SiteSettings
    from neurofed.tasks.registry import open_model
    from neurofed.tasks.volumes.examples import CaseExamples, Stacks

    scorer = open_model(scratch / "out/model.safetensors", SiteSettings(device="cpu"))
    lists = sorted((scratch / "out/workspace/data").iterdir())
    cases = [case for path in lists for case in read_case_list(path)]
    examples = CaseExamples(cases, Stacks(scorer, scratch / "neurofed"), lambda _: None)
    sequences = scorer.metadata.sequences
    features = np.full((len(cases), len(sequences), scorer.stored.head_shape[1]), np.nan)
    for index, name in enumerate(sequences):
        having = examples.having[name]
        features[having, index] = scorer.summaries(name, examples.stacks(name, having))
    scores = np.nanmean(examples.probabilities(scorer, sequences), axis=1)[:, 1]
    return features, examples.labels, scores


def controls(scratch, _):
    print("| Shuffle | Out-of-fold AUC | AUC on the training patients |")
    sheet = rows_of(scratch / "lgg/labels.csv")
    for seed in SEEDS:
        labels = np.random.default_rng(seed).permutation([row["MGMT"] for row in sheet])
        rows = ((row["id"], row["hospital"], own) for row, own in zip(sheet, labels, strict=True))
        write_sheet(scratch / "shuffled.csv", ("id", "hospital", "MGMT"), rows)
        test, _ = simulate(scratch, "--labels=shuffled.csv")
        recalled = roc_auc_score(*features_of(scratch)[1:])
        print(f"| {seed} | {test['auc']:.3f} | {recalled:.3f} |")


def membership(scratch, _):
    from neurofed.privacy.feature_noise import deviation_for

    simulate(scratch)
    features, labels, _ = features_of(scratch)
    members, rng = len(labels) - 10, np.random.default_rng(0)
    print(f"| {members} members; the attacker knows | Noise | Sums | With the histograms |")
    for knows in ("population", "pool"):
        for noise in (deviation_for(PLAN.runner.training.feature_noise, members), 1e-3):
            attacker = Attacker(features, labels, noise, knows)
            found = np.mean([attacker.auc(members, 5, rng) for _ in range(100)], axis=0)
            print(f"| {knows} | {noise:.2f} | {found[0]:.3f} | {found[1]:.3f} |")


def study(scratch, _):
    """As in a real federation, where the sites are too small to show their figures."""
    for name, options in ENDPOINTS.items():
        simulate(scratch, *options)
        workspace = scratch / "out/workspace"
        plan = read_plan(scratch / "out/plan.yaml").with_settings(
            {"min_cases_shown": 10, "run_folder": "run"}
        )
        sites = {path.stem: path for path in sorted(workspace.glob("data/*"))}
        write_plan(real := scratch / name, plan, sites)
        shutil.copy(workspace / "save/init.pbuf", real / "save")
        issue_certificates(real / "cert", "localhost", list(sites))
        (real / "src").mkdir()
        (real / "src/neurofed").symlink_to(PACKAGE)
        roles = [
            ["aggregator", "start"],
            *(["collaborator", "start", "-n", site] for site in sites),
        ]
        quiet = {"cwd": real, "env": own_cache(scratch), "stdout": subprocess.DEVNULL}
        parties = [subprocess.Popen([BIN / "fx", *role], **quiet) for role in roles]
        assert {party.wait() for party in parties} == {0}
        print(name, *findings(read_results(real / "run")), sep="\n")
        print(len(list(real.glob("reports/*.html"))), "hospitals have a report of their own")


def overlap(prepared, mask, truth):
    if mask is None:
        return 0.0
    return dice(grid_of(truth).sample_mask(Volume(mask, prepared.affine)).values, truth.values > 0)


def anatomy(scratch, data):
    def prepared(files):
        return load_prepared(files, PLAN.data.volumes, scratch / "neurofed")

    subprocess.run(
        [sys.executable, data / "lgg/unpack", scratch / "drawn", "--outlines"], check=True
    )
    for name, cases, outlines in (
        ("lgg", find_cases(scratch / "lgg"), find_cases(scratch / "drawn")),
        ("brats", find_cases(data / "brats"), find_cases(data / "brats")),
    ):
        found = []
        for case, drawn in zip(cases, outlines, strict=True):
            own = prepared({role: file for role, file in case.files.items() if role != "seg"})
            found.append(overlap(own, own.focus, read_volume(drawn.files["seg"])))
        print(f"Tumour, {name}: mean Dice {np.mean(found):.3f}; lowest {min(found):.2f}")

    [case], [masks] = (find_cases(data / "heads" / name) for name in ("TCGA-FG-6692", "hd-bet"))
    scans, brains = (
        {s: read_volume(c.files[s]).canonical() for s in SEQUENCES} for c in (case, masks)
    )
    own = prepared(case.files)
    print(f"Brain mask against HD-BET: Dice {overlap(own, own.brain, brains['FLAIR']):.3f}")
    reference, rng = Reference(scans["FLAIR"], find_head(scans["FLAIR"])), np.random.default_rng(0)
    for name in SEQUENCES[1:]:
        scan, brain, errors = scans[name], brains[name], []
        aligned = reference.register(scan, find_head(scan)).transform
        points = apply_affine(brain.affine, np.argwhere(brain.values))
        for axis, shift in (
            pair / np.linalg.norm(pair, axis=1)[:, None] for pair in rng.normal(size=(5, 2, 3))
        ):
            movement = from_matvec(
                Rotation.from_rotvec(12 * axis, degrees=True).as_matrix(), 15 * shift
            )
            moved = Volume(scan.values, movement @ scan.affine)
            back = reference.register(moved, find_head(moved)).transform @ movement
            apart = apply_affine(back, points) - apply_affine(aligned, points)
            errors.append(np.linalg.norm(apart, axis=1).max())
        placed = grid_of(brains["FLAIR"]).sample_mask(Volume(brain.values, aligned @ brain.affine))
        shared = dice(placed.values, brains["FLAIR"].values > 0)
        print(f"{name}: Dice {shared:.3f} with FLAIR's brain; back within {max(errors):.2f} mm")


def predict(scratch, data):
    simulate(scratch)
    [case] = find_cases(data / "heads/TCGA-FG-6692")
    for name, file in case.files.items():
        scan = read_volume(file)
        scan = Volume(np.rint(scan.values).astype(np.int16), scan.affine)
        write_series(scratch / "study" / name, series_datasets(scan, "patient", name))
    command = ["predict", "out/model.safetensors", "study", "--out=study.csv"]
    seconds = [timed_command(scratch, *command) for _ in range(2)]
    rows = neurofed.load(scratch / "out/model.safetensors").predict(scratch / "lgg")
    print(f"{sum(bool(row.prediction) for row in rows)} of {len(rows)} patients get a prediction")
    print("One raw DICOM study: {:.1f} s, and {:.1f} s again".format(*seconds))


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    parts = {
        part.__name__: part for part in (accuracy, controls, membership, study, predict, anatomy)
    }
    data = Path(sys.argv[1]).resolve()
    with TemporaryDirectory() as folder:
        subprocess.run([sys.executable, data / "lgg/unpack", Path(folder) / "lgg"], check=True)
        for name in sys.argv[2:] or parts:
            parts[name](Path(folder), data)
