"""MGMT from the command line, through real fx processes."""

import csv
import gzip
import json
import re
import shutil

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from builders import SMALL_MGMT_OPTIONS, WHOLE_HEAD, invoke, run, small_mgmt_plan
from neurofed.datasets.cases import read_case_list
from neurofed.errors import NeurofedError
from neurofed.federation.pipeline import read_initial
from neurofed.imaging.nifti import Volume, write_volume
from neurofed.imaging.sequences import SEQUENCES
from neurofed.settings.site import SiteSettings
from neurofed.sheets import write_sheet
from neurofed.simulation.partitioning import parse_split
from neurofed.simulation.site_data import partition_data
from neurofed.tasks.base import Source, Study
from neurofed.tasks.registry import load_model, read_plan, task_of
from neurofed.tasks.volumes.phantoms import Cohort, label_of, scan_case, write_cohort


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def results_in(folder):
    return json.loads((folder / "results.json").read_text())


class Notes(list):
    note = list.append

    def show(self, *_):
        pass


def partition(data, split="iid", **changes):
    notes = Notes()
    split, task = parse_split(split, None), task_of(small_mgmt_plan(**changes))
    found = task.simulated_data(Source(data, SiteSettings(), notes), Study(hospital=split.column))
    return partition_data(found, split)[1], "\n".join(notes)


def write_case(folder, number, **cohort):
    for name, volume in scan_case(Cohort(size=32, **cohort), number).items():
        if name in SEQUENCES:
            write_volume(folder / f"{name}.nii.gz", volume)


@pytest.fixture(scope="module")
def bare_run(tmp_path_factory):
    """With half the usual phantoms, because registering them is most of the time."""
    folder = tmp_path_factory.mktemp("bare")
    fewer = "from neurofed.tasks.volumes import task; task.PHANTOM_CASES = 24"
    command = f"{fewer}; import runpy; runpy.run_module('neurofed', run_name='__main__')"
    return folder / "out", run("python", "-c", command, "sim", "--out=out", cwd=folder)


def test_a_bare_sim_goes_from_dicom_to_a_scored_model(bare_run):
    out, printed = bare_run
    results = results_in(out)
    low, high = results["test"]["auc_interval"]
    assert low < results["test"]["auc"] <= high
    assert results["test"]["auc"] >= 0.9
    assert results["test"]["within_site_auc"] >= 0.8
    assert results["synthetic"]
    assert list(results["sequences"]) == list(SEQUENCES)
    for words in ("Converting series", "Synthetic", "better than chance? Yes"):
        assert words in printed
    model = load_model(out / "model.safetensors")
    assert model.metadata.threshold == results["threshold"]
    assert model.metadata.test.auc == round(results["test"]["auc"], 3)
    assert (results["folds"], results["test"]["n"], results["rounds"]) == (5, 24, 0)
    assert {own["training_cases"] for own in results["sequences"].values()} == {24}
    assert all(".head." in name for name in model.places)
    at_sites = {path.read_bytes() for path in (out / "workspace/trained").iterdir()}
    assert at_sites == {(out / "model.safetensors").read_bytes()}


def test_predict_scores_what_it_can_and_says_what_it_could_not(bare_run, tmp_path):
    data, model = tmp_path / "data", bare_run[0] / "model.safetensors"
    write_cohort(data, Cohort(cases=4, size=64, seed=9), True, lambda *_: None)
    shutil.rmtree(data / "00001/T1w")
    cut_short = data / "00002/T2w/Image-9.dcm"
    cut_short.write_bytes(cut_short.read_bytes()[:-500])
    for name, volume in scan_case(Cohort(size=64, seed=9), 0).items():
        for twin in ("BraTS2021_00100", "=1+1", "00102"):
            write_volume(data / twin / f"{name}.nii.gz", volume)
    write_volume(data / "=1+1/FLAIR.nii.gz", Volume(0 * volume.values, volume.affine))
    (data / "00102/T1w.nii.gz").write_text("damaged")
    for name in ("00103", "00104"):
        write_case(data / name, 0, whole_head=True)
    (data / "00103/FLAIR.nii.gz").unlink()
    static = np.random.default_rng(0).random(volume.values.shape, np.float32)
    write_volume(data / "00104/T2w.nii.gz", Volume(static, volume.affine))
    (data / "BraTS2021_00100/seg.nii.gz").unlink()

    cache = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "1"}
    for name, volume in scan_case(Cohort(size=64, seed=9), 1).items():
        swapped = {"T1w": "T1wCE", "T1wCE": "T1w"}.get(name, name)
        write_volume(data / "00105" / f"{swapped}.nii.gz", volume)
    write_volume(data / "00106/FLAIR.nii.gz", Volume(static, volume.affine))
    options = [model, data, "--out", tmp_path / "p.csv", "--explain"]
    output = run("neurofed", "predict", *options, env=cache, succeeds=False)
    assert "00103 (no score)" in output
    assert list(tmp_path.glob("cache/neurofed/volumes*/*/*"))
    submitted = rows_of(tmp_path / "p.csv")
    assert list(submitted[0]) == ["BraTS21ID", "MGMT_value"]
    scores = {row["BraTS21ID"]: row["MGMT_value"] for row in submitted}
    assert set(scores) == {"00000", "00001", "00002", "00003", "00100", "00102", "00104", "'=1+1"}
    assert scores["00000"] == scores["00100"]
    details = {row["case"]: row for row in rows_of(tmp_path / "p-details.csv")}
    assert {name for name, row in details.items() if row["unfamiliar"] == "yes"} == {
        "00105",
        "00106",
    }
    assert (details["00105"]["prediction"], details["00105"]["score"]) == ("", "")
    assert "T1w and T1wCE seem to be swapped" in output
    assert len(list(tmp_path.glob("p-explained/*.png"))) == len(scores)
    calibration = load_model(model).metadata.calibration
    for name, column, words in (
        ("00001", "missing", "T1w is missing"),
        ("'=1+1", "missing", "FLAIR is blank"),
        ("00002", "failed", "Image-9.dcm"),
        ("00102", "failed", "damaged"),
        ("00104", "failed", "T2w could not be registered"),
    ):
        row = details[name]
        own = [float(row[sequence]) for sequence in SEQUENCES if row[sequence]]
        assert words in row[column]
        fused = np.exp(calibration.apply(np.log([1 - np.mean(own), np.mean(own)])))[1]
        assert (len(own), fused) == (3, pytest.approx(float(scores[name]), abs=1e-3))
    assert "no FLAIR" in details["00103"]["failed"]
    results, row = results_in(bare_run[0]), details["00000"]
    assert float(row["threshold"]) == pytest.approx(results["threshold"], abs=1e-6)
    assert float(row["model_test_auc"]) == pytest.approx(results["test"]["auc"], abs=1e-3)
    assert "synthetic" in row["caution"]


def test_two_hospitals_that_look_different_and_differ_in_prevalence(tmp_path):
    """With no signal, only the hospital can be learned, and the figures must show that."""
    drawing = ["--format=nifti", "--cases=200", "--size=32", "--sites=2", "--signal=0"]
    run("neurofed", "phantom", tmp_path / "data", *drawing, "--prevalence=0.2,0.8")
    options = [*SMALL_MGMT_OPTIONS, "--set=test_share=0.6", "--set=volume_size=[32,32,8]"]
    # The released model, which looks at the whole head, is the one that learns the scanner.
    options += [f"--set={key}={value}" for key, value in WHOLE_HEAD.items()]
    invoke("sim", "--data=data", "--split=column:Site", *options, "--out=out", cwd=tmp_path)
    results = results_in(tmp_path / "out")
    assert [site["name"] for site in results["sites"]] == ["site1", "site2"]
    test = results["test"]
    assert min(test["hospital_alone_auc"], test["auc"]) > 0.65
    assert abs(test["within_site_auc"] - 0.5) < 0.15
    assert results["verdict"] == {"chance": "yes", "hospital": "no", "age_and_sex": "not checked"}

    # `predict` and `evaluate` give the sites' own scores.
    lists = (tmp_path / "out/workspace/data").iterdir()
    held_out = [c for file in lists for c in read_case_list(file) if c.split == "test"]
    for case in held_out:
        shutil.copytree(case.path, tmp_path / "held" / case.path.name)
    options = ["out/model.safetensors", "held", "--labels=data/labels.csv", "--out=e.json"]
    invoke("evaluate", *options, cwd=tmp_path)
    again = json.loads((tmp_path / "e.json").read_text())["test_as_given"]
    assert again["confusion"] == results["test_as_given"]["confusion"]
    invoke("predict", *options[:2], "--out=p.csv", cwd=tmp_path)
    scores = {row["BraTS21ID"]: float(row["MGMT_value"]) for row in rows_of(tmp_path / "p.csv")}
    exact = roc_auc_score([c.label for c in held_out], [scores[c.path.name] for c in held_out])
    assert exact == pytest.approx(results["test_as_given"]["auc"], abs=0.02)


def test_another_endpoint_with_three_classes_and_covariates_is_named_truly(tmp_path):
    """The scans show whether the grade is 4. Only age tells 2 from 3."""
    cohort = Cohort(cases=36, size=32)
    write_cohort(tmp_path / "data", cohort, False, lambda *_: None)
    grades = [4 if label_of(cohort, n) else 2 + n // 2 % 2 for n in range(cohort.cases)]
    rows = [
        (n, f"{grade}.0", f"site{n % 3}", {2: 25, 3: 75, 4: 50}[grade] + n % 5, "FM"[n % 2])
        for n, grade in enumerate(grades)
    ]
    rows[0] = (*rows[0][:3], "", "n/a")
    write_sheet(tmp_path / "data/labels.csv", ("id", "Grade", "hospital", "Age", "Sex"), rows)
    options = ["--label=Grade", "--covariates=Age, Sex", "--split=column:hospital"]
    options += ["--folds=hospital", "--set=volume_size=[48,48,12]", "--set=feature_noise=0.2"]
    printed = invoke("sim", "--data=data", *options, "--out=out", cwd=tmp_path)
    results = results_in(tmp_path / "out")
    assert (results["label"], results["classes"]) == ("Grade", ["2", "3", "4"])
    assert (results["folds"], results["test"]["n"]) == ("hospital", 36)
    assert min(own["auc"] for own in results["test"]["per_class"].values()) > 0.8
    assert "00000: Age, Sex" in printed
    assert [each["with_age"] for each in results["demographics"]][-1] == 35

    predict = ["predict", "out/model.safetensors", "--out=p.csv"]
    assert "uses Age, Sex" in invoke(*predict, "data/00001", cwd=tmp_path, succeeds=False)
    printed += invoke(*predict, "data", cwd=tmp_path)
    scored = rows_of(tmp_path / "p.csv")
    assert list(scored[0]) == ["case", "Grade", "2", "3", "4"]
    assert np.mean([row["Grade"] == str(g) for row, g in zip(scored, grades, strict=True)]) > 0.8
    assert "Age is missing" in rows_of(tmp_path / "p-details.csv")[0]["missing"]
    written = ("out/results.json", "out/report.html", "p.csv", "p-details.csv")
    for text in (printed, *((tmp_path / name).read_text() for name in written)):
        assert not re.search("(?i)mgmt|methyl", text)


def test_the_papers_recipe_trains_the_whole_backbone(tmp_path, monkeypatch):
    run("neurofed", "phantom", tmp_path / "data", "--format=nifti", "--cases=8", "--size=32")
    options = ["--plan=paper-mgmt", "--sites=2", "--rounds=1", "--set=volume_size=[32,32,8]"]
    invoke("sim", "--data=data", *options, "--out=out", cwd=tmp_path)
    monkeypatch.chdir(tmp_path / "out/workspace")
    before = read_initial(read_plan(tmp_path / "out/plan.yaml")).arrays
    after = load_model(tmp_path / "out/model.safetensors").arrays
    assert results_in(tmp_path / "out")["rounds"] == 1
    assert after["FLAIR.head.lstm.weight_ih_l0"].shape == (4 * 150, 1536)
    for sequence in SEQUENCES:
        for layer in ("conv_stem.weight", "bn1.running_mean", "conv_head.weight"):
            name = f"{sequence}.tail.{layer}"
            assert not np.array_equal(before[name], after[name])


def test_a_column_gives_the_twelve_real_hospitals(real_data, tmp_path):
    sheet = shutil.copy(real_data / "rsna/labels_with_sites.csv", tmp_path)
    hospitals = {}
    for row in rows_of(tmp_path / sheet):
        hospitals.setdefault(row["tcia_site_id"], []).append(row["BraTS21ID"])
    for number, name in enumerate(name for own in hospitals.values() for name in own[:4]):
        write_case(tmp_path / name, number)
    sites, notes = partition(tmp_path, "column:tcia_site_id")
    found = {site: sorted(case.path.name for case in cases) for site, cases in sites.items()}
    assert found == {f"site-{name}": own[:4] for name, own in hospitals.items()}
    assert len(found) == 12
    assert "labels without scans" in notes


def test_how_files_are_compressed_does_not_change_who_gets_a_case(tmp_path):
    def owners():
        return {site: [c.group for c in own] for site, own in partition(tmp_path / "d")[0].items()}

    write_cohort(tmp_path / "d", Cohort(cases=9, size=32), False, lambda *_: None)
    before = owners()
    for file in tmp_path.glob("d/*/T1w.nii.gz"):
        file.write_bytes(gzip.compress(gzip.decompress(file.read_bytes())))
    assert owners() == before


def test_what_is_left_out_of_training_is_listed_and_a_doubt_is_refused(tmp_path):
    data = tmp_path / "data"
    for number, name in enumerate(["train/1", "train/2", "train/3", "train/4", "test/5", "test/6"]):
        write_case(data / name, number)
    shutil.copytree(data / "train/1", data / "test/7")
    (data / "train/2/T2w.nii.gz").unlink()
    rows = [(1, 0, "St. Mary"), (2, 1, "st mary"), (3, "unknown", ""), (5, 1, "Zürich")]
    rows += [(6, 0, "../=x"), (7, 0, "../=x")]
    write_sheet(data / "labels.csv", ("id", "MGMT", "Hospital"), rows)
    sites, notes = partition(data, "column:hospital")
    assert list(sites) == ["site-x", "site-zurich", "site-st-mary"]
    cases = {case.path.name: case for own in sites.values() for case in own}
    assert {key for key, case in cases.items() if case.split == "test"} == {"5", "6", "7"}
    assert {key for key, case in cases.items() if case.leaked} == {"7"}
    for words in ("3 (row 4)", "without labels:\n  4", "2: T2w is missing", "7 and 1"):
        assert words in notes
    sites, _ = partition(data, complete_cases_only=True)
    assert sum(map(len, sites.values())) == 4

    (data / "test/5/T1w.nii.gz").write_text("damaged")
    with pytest.raises(NeurofedError, match=r"5: .*damaged"):
        partition(data)
    write_sheet(data / "labels.csv", ("id", "MGMT", "Hospital"), [*rows, (4, 1, "")])
    with pytest.raises(NeurofedError, match="exactly one value"):
        partition(data, "column:hospital")
    write_sheet(data / "labels.csv", ("id", "MGMT", "Hospital"), [*rows, ("001", 1, "")])
    with pytest.raises(NeurofedError, match="unmethylated in row 2 and methylated in row 8"):
        partition(data)
