"""What a kit's guide says of the data is held against the code that reads the data."""

import re
import textwrap

import pytest
import yaml

from builders import ROOT
from neurofed.datasets.cases import labels_of
from neurofed.settings.site import SheetSettings, SiteSettings
from neurofed.tasks.registry import read_plan, task_of
from neurofed.tasks.slices.folders import find_labelled
from neurofed.tasks.slices.survey import as_planned
from neurofed.tasks.volumes.covariates import read_covariates
from neurofed.tasks.volumes.labels import read_labels
from neurofed.tasks.volumes.layouts import find_cases

COVARIATES = {"age": {"usual": 50, "spread": 15}, "side": {"values": ["left", "right, or both"]}}
GRADE = {"label": "WHO grade", "classes": ["2", "3", "4"], "words": {"who grade": {"4": ["IV"]}}}


def guide(name, **changes):
    plan = read_plan(ROOT / f"plan/plans/{name}/plan.yaml").with_settings(changes)
    return plan, task_of(plan).data_guide()


def prose(text):
    return " ".join(text.split())


def example(text, start):
    return textwrap.dedent(re.search(rf"(?m)^    {start}.*\n?(    .*\n?)*", text)[0])


def lay_out(text, folder):
    for name in re.findall(r"(?m)^    /path/to/data/(.*\w)$", text):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize(
    ("name", "changes"),
    [("mgmt", {}), ("idh", {"covariates": COVARIATES}), ("mgmt", GRADE), ("paper-mgmt", {})],
)
def test_the_example_of_a_volume_plan_is_read_without_a_fault(tmp_path, name, changes):
    plan, text = guide(name, **changes)
    lay_out(text, tmp_path)
    [case] = find_cases(tmp_path)
    assert set(case.files) == {"FLAIR", "T1w", "T1wCE", "T2w"}
    (sheet := tmp_path / "labels.csv").write_text(example(text, "id,"))
    labels = read_labels(sheet, SheetSettings(), plan.data)
    assert (labels.faults, labels.left_out) == ([], []) and case.key in labels.values
    assert set(labels.values.values()) == set(range(len(plan.data.classes)))
    covariates = read_covariates(sheet, SheetSettings(), plan.data)
    assert (covariates.faults, covariates.missing(case.key)) == ([], [])

    site = SiteSettings.model_validate(yaml.safe_load(example(text, "labels:")))
    sheet.write_text("your id heading,your heading\nP001,your word\n")
    last = len(plan.data.classes) - 1
    assert read_labels(sheet, site.labels, plan.data).values == {case.key: last}


@pytest.mark.parametrize(
    ("name", "changes", "one"),
    [
        ("mgmt", {}, ("methylated", "positive")),
        ("mgmt", {"words": {"MGMT": {"unmethylated": ["1"]}}}, ("unmethylated", "1")),
        ("idh", {}, ("wildtype", "WT")),
        ("mgmt", GRADE, ("4", "IV")),
    ],
)
def test_each_word_that_is_offered_means_what_the_guide_says(tmp_path, name, changes, one):
    plan, text = guide(name, **changes)
    offered = [
        (meant, word)
        for meant, words in re.findall(r"For `(\w+)` you may also write (.*?)\.", prose(text))
        for word in re.findall("`(.*?)`", words)
    ]
    assert one in offered
    rows = (f"{number},{word}\n" for number, (_, word) in enumerate(offered))
    (sheet := tmp_path / "labels.csv").write_text(f"id,{plan.data.label}\n" + "".join(rows))
    read = read_labels(sheet, SheetSettings(), plan.data).values.values()
    assert [plan.data.classes[label] for label in read] == [meant for meant, _ in offered]


@pytest.mark.parametrize(
    ("name", "changes", "said", "unsaid"),
    [
        ("mgmt", {}, ["`FLAIR` is required", "cutoff", "`age` (in years)"], ["class folder"]),
        ("idh", {}, ["`wildtype` or `mutant`"], ["MGMT", "methylat"]),
        ("idh", {"covariates": COVARIATES}, ["around 50", "`side`: a category"], ["(in years)"]),
        ("paper-mgmt", {}, ["All four", "must be skull-stripped"], ["`FLAIR` is required"]),
        ("paper-mgmt", {"skull_stripped": False}, ["must show the whole head"], ["brain_mask"]),
        ("slices", {}, ["`notumor` and `pituitary`", "`.png`", "`Testing/`"], ["convert", "`id`"]),
        ("slices-private", {}, ["differential privacy"], []),
        ("paper-ensemble", {}, ["`pituitary` also counts as `tumor`"], ["Testing", "privacy"]),
        ("paper-glioma", {}, ["`meningioma` or `pituitary` is ignored", "1,621"], []),
    ],
)
def test_the_guide_is_about_this_plan_alone(name, changes, said, unsaid):
    text = prose(guide(name, **changes)[1])
    assert [words for words in said if words not in text] == []
    assert [words for words in unsaid if words in text] == []


@pytest.mark.parametrize("name", ["slices", "paper-ensemble", "paper-glioma"])
def test_the_example_of_a_slices_plan_gives_its_classes_and_patients(tmp_path, name):
    plan, text = guide(name)
    lay_out(text, tmp_path)
    files, unused = find_labelled(tmp_path)
    files = as_planned(files, plan.data)
    found = zip(labels_of(files, plan.data.classes), (file.patient for file in files), strict=True)
    assert (sorted(found), unused) == ([(0, "P001"), (0, "P001"), (1, "P002")], [])
