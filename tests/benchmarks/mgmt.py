"""The MGMT plans' speed, on phantoms: `python mgmt.py DATA [PART]...`."""

import json
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from measuring import simulate
from neurofed.tasks.volumes.phantoms import Cohort, write_cohort


def draw(folder, training, **cohort):
    """Phantoms, of which all but the first `training` are in a test folder."""
    cohort = Cohort(**cohort)
    write_cohort(folder, cohort, False, lambda *_: None)
    for split in ("train", "test"):
        (folder / split).mkdir()
    for case in range(cohort.cases):
        name = f"{case:05}"
        (folder / name).rename(folder / ("train" if case < training else "test") / name)
    return cohort


def lines_of(scratch):
    return list(map(json.loads, (scratch / "out/metrics.jsonl").read_text().splitlines()))


def summary(results):
    test = results["test"]
    figures = (test[name] for name in ("auc", "within_site_auc", "hospital_alone_auc"))
    return f"| {test['n']} | " + " | ".join(f"{value:.3f}" for value in figures)


def bare(scratch, _):
    print("| Cases | Out-of-fold AUC | Within-site | Hospital alone | Seconds | GB |")
    results, seconds, peak = simulate(scratch, "--plan=mgmt")
    print(f"{summary(results)} | {seconds:.0f} | {peak / 1e9:.1f} |")


def paper(scratch, _):
    draw(scratch / "data", 9, cases=10, size=64, sites=1)
    options = ["--plan=paper-mgmt", "--data=data", "--sites=1", "--rounds=1"]
    options += ["--set=validation_share=1e-9"]
    peaks = {}
    simulate(scratch, *options, peaks=peaks)
    second = lines_of(scratch)[1]
    print(f"paper-mgmt, 9 patients: {second['seconds']:.0f} s to the end of round 1; peak GB:")
    print(
        {
            name: round(peak / 1e9, 1)
            for name, peak in peaks.items()
            if name.startswith(("agg", "site"))
        }
    )


def speed(scratch, data):
    import plain_mgmt
    from neurofed.imaging.preparation import prepare_case
    from neurofed.settings.site import SiteSettings
    from neurofed.tasks.registry import pretrained_model, read_plan
    from neurofed.tasks.volumes.layouts import find_cases
    from neurofed.tasks.volumes.scorer import CaseScorer
    from neurofed.training.device import open_device
    from neurofed.workspace import find_plan

    def prepared(cases, plan):
        settings = read_plan(find_plan(plan)).data.volumes
        return [prepare_case(case.files, settings) for case in cases]

    def timed(work):
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    model = pretrained_model(read_plan(find_plan("mgmt")))
    scorer = CaseScorer(model, open_device(SiteSettings(device="cpu")))
    cases = prepared(find_cases(data / "brats"), "mgmt")
    pairs = [(volume, case.focus) for case in cases for volume in case.volumes.values()]
    real = [volume for volume, _ in pairs]
    backbone = plain_mgmt.backbone().eval()
    passes = {
        "neurofed": lambda: [scorer.activate(*pair) for pair in pairs],
        "timm, 8 slices at once": lambda: plain_mgmt.forward(backbone, real, 8),
        "timm, 32 slices at once": lambda: plain_mgmt.forward(backbone, real, 32),
    }
    times = np.median([[timed(work) for work in passes.values()] for _ in range(5)], axis=0)
    for name, seconds in zip(passes, times, strict=True):
        print(f"| First pass, {name} | {seconds:.2f} s | {seconds / times[0]:.1f} |")


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    parts = {part.__name__: part for part in (bare, speed, paper)}
    for name in sys.argv[2:] or parts:
        with TemporaryDirectory() as folder:
            parts[name](Path(folder), Path(sys.argv[1]).resolve())
