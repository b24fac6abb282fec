"""report.html in a real browser, with the network off."""

import csv
import json
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from jinja2 import UndefinedError
from playwright.sync_api import sync_playwright

from builders import make_cases, run
from in_process import Drop, Federation
from neurofed.evaluation.counts import count
from neurofed.evaluation.metrics import figures
from neurofed.reporting import pages
from neurofed.reporting.comparison_record import comparison_record
from neurofed.reporting.report import write_report
from neurofed.reporting.verdicts import warnings_about
from neurofed.runs.results import read_results
from neurofed.runs.schema import SetFigures
from numbers_task import cohort, numbers_plan

ODD = {"site1": "<b>x</b>", "glioma": "=1+1", "notumor": '"><script>alert(1)</script>'}


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("there is no Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


# The elements that reach past the page, or past the chart that they belong to.
CUT_OFF = """() => [...document.querySelectorAll("p, th, td, caption, svg, svg text, .card")]
    .filter(element => {
        const box = element.getBoundingClientRect();
        const outer = (element.ownerSVGElement || document.documentElement).getBoundingClientRect();
        const above = element.ownerSVGElement
            && (box.top < outer.top - 2 || box.bottom > outer.bottom + 2);
        return box.width && (box.left < outer.left - 2 || box.right > outer.right + 2 || above);
    })
    .map(element => element.textContent.slice(0, 40))"""
# A4 with a browser's usual margins.
PAPER_PIXELS = 718


@pytest.fixture
def visit(browser):
    def opened(path):
        page, events = browser.new_page(offline=True), []
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.goto(path.absolute().as_uri())
        assert events == [path.absolute().as_uri()]
        assert page.locator("b, script, img, a").count() == 0
        assert not re.search(r"\bnan\b|Undefined|\bNone\b(?! of)", page.content())
        for media, width in (("screen", 390), ("print", PAPER_PIXELS), ("screen", 1200)):
            page.emulate_media(media=media)
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.evaluate(CUT_OFF) == []
        return page

    return opened


@pytest.fixture
def oddly_named(finished_run, tmp_path):
    for name in ("results.json", "metrics.jsonl", "status.json"):
        text = (finished_run[0] / name).read_text()
        for old, new in ODD.items():
            text = text.replace(f'"{old}"', json.dumps(new))
        (tmp_path / name).write_text(text)
    return tmp_path


def test_every_run_has_a_report_that_names_no_image(finished_run, visit):
    out = finished_run[0]
    test = json.loads((out / "results.json").read_text())["test"]
    page = visit(out / "report.html")
    for figure in (test["auc"], *test["auc_interval"], test["macro_f1"]):
        assert f"{figure:.3f}" in page.inner_text("#headline")
    text = page.inner_text("body")
    for part in ("Synthetic", "Confusion", "ROC", "Calibration", "Scores for", "Brier", "site3"):
        assert part in text
    assert all(chart.bounding_box()["height"] > 150 for chart in page.locator("figure svg").all())
    assert ".png" not in page.content()
    assert text.index("better than chance? Yes.") < text.index("Patients")
    assert all(part in text for part in ("Run out, 20", "Round kept", "Net benefit", "torch"))
    page.emulate_media(color_scheme="dark")
    ink = page.evaluate("getComputedStyle(document.querySelector('svg text')).fill")
    assert ink == page.evaluate("getComputedStyle(document.body).color") == "rgb(227, 232, 238)"


@pytest.mark.parametrize(
    ("kind", "says"),
    [
        ("drop-outs", "dropped out while the masks"),
        ("private", "Trained with differential privacy"),
        ("hidden sites", "withheld because"),
        ("20 sites", "a-hospital-number"),
        ("at chance", "better than chance? No."),
    ],
)
def test_every_kind_of_run_reads_whole(numbers, visit, kind, says):
    sites = [f"a-hospital-number-{n}" for n in range(20)] if kind == "20 sites" else "abcd"
    changes = {"private": {"epsilon": 3}, "20 sites": {"masking": False, "min_cases_shown": 0}}
    cohorts = {site: cohort(site, signal=kind != "at chance") for site in sites}
    drops = [Drop("d", "train", "unmask", 1)] * (kind == "drop-outs")
    run = Federation(
        numbers_plan(**changes.get(kind, {})), cohorts, drops=drops, reporting=True
    ).finish()
    page = visit(Path("run/report.html"))
    assert says in page.inner_text("body")
    if kind == "20 sites":
        assert page.locator("svg text", has_text="a-hospital").count() == 20
    if kind == "hidden sites":
        run.sites["a"].write_report()
        assert "keep it at the hospital" in visit(next(Path("reports").glob("*.html"))).inner_text(
            "body"
        )


def test_a_model_that_gives_one_answer_gets_a_warning():
    scores = np.log(np.linspace([0.9, 0.1], [0.6, 0.4], 10))
    test = SetFigures(**figures(count(make_cases([0] * 5 + [1] * 5), scores), ["glioma", "other"]))
    assert (test.auc, warnings_about(test)[0][:30]) == (1, "The model never answers other.")


def test_figures_and_tables_are_exported(oddly_named):
    run("neurofed", "report", oddly_named, "--export", out := oddly_named / "paper")
    assert "Sensitivity" in "".join(ElementTree.parse(out / "roc.svg").getroot().itertext())
    rows = list(csv.DictReader((out / "figures.csv").read_text().splitlines()))
    glioma = json.loads((oddly_named / "results.json").read_text())["test"]["per_class"]["=1+1"]
    assert rows[0]["Class"] == "'=1+1"
    assert [float(rows[0][f"AUC 95% {end}"]) for end in ("low", "high")] == glioma["auc_interval"]


def test_odd_names_stay_text(oddly_named, visit):
    run("neurofed", "report", oddly_named)
    text = visit(oddly_named / "report.html").inner_text("body")
    assert all(name in text for name in ODD.values())


def test_a_run_in_progress_and_one_that_has_only_begun(oddly_named, visit):
    (oddly_named / "results.json").unlink()
    with (oddly_named / "metrics.jsonl").open("a") as file:
        file.write('{"round": 3, "half writ')
    page = visit(write_report(oddly_named))
    assert "nothing has been tested" in page.inner_text("body")
    assert page.locator("figure svg").count() == 3
    (oddly_named / "metrics.jsonl").unlink()
    assert "<b>x</b>" in visit(write_report(oddly_named)).inner_text("body")


def test_a_comparison(finished_run, visit, tmp_path):
    folder = shutil.copytree(finished_run[0], tmp_path / "runs/one")
    rows = {"<b>x</b>": [folder] * 2, "=1+1": [folder] * 2}
    record = comparison_record(rows, [0, 1], "auc", False)
    (tmp_path / "comparison.json").write_text(json.dumps(record))
    text = visit(write_report(tmp_path)).inner_text("body")
    assert all(part in text for part in (*rows, "Too few seeds", "Synthetic"))


def test_results_without_the_keys_of_later_releases_still_make_a_report(oddly_named, visit):
    results = json.loads((oddly_named / "results.json").read_text())
    later = ("unit", "folds", "strategy", "backbone", "masking", "caveats", "keep", "kind", "date")
    for key in (*later, "versions", "verdict", "class_counts", "settings", "calibration"):
        del results[key]
    for scored in (results["test"], *results["test"]["per_class"].values()):
        for key in ("patients", "brier", "net_benefit", "sensitivity_interval"):
            scored.pop(key, None)
    (oddly_named / "results.json").write_text(json.dumps(results))
    assert "Images" in visit(write_report(oddly_named)).inner_text("body")


def test_a_slip_in_a_template_is_an_error(finished_run, tmp_path):
    (tmp_path / "slip.html").write_text("{{ results.test.acuracy }}")
    with pytest.raises(UndefinedError, match="acuracy"):
        pages._render(tmp_path / "slip.html", results=read_results(finished_run[0]))


def test_a_folder_that_is_no_run_is_named(tmp_path):
    assert "holds no run" in run("neurofed", "report", tmp_path, succeeds=False)
    (tmp_path / "results.json").write_text("[")
    assert "is damaged" in run("neurofed", "report", tmp_path, succeeds=False)
