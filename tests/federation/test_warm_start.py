"""Runs that start from a trained model, with the real aggregator and sites in one process."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from in_process import Federation
from neurofed.datasets.exclusions import TRAINED_ON
from neurofed.datasets.seen import find_seen
from neurofed.models.stored import StoredModel, read_arrays, write_arrays
from neurofed.reporting.report import write_report
from neurofed.reporting.sentences import describe_calibration
from neurofed.reporting.tables import print_run
from neurofed.runs.results import read_results
from neurofed.server.warm_start import average_heads
from neurofed.site.standard_trainer import StandardTrainer
from neurofed.tasks.registry import load_model, load_start
from numbers_task import cohort, folded, numbers_plan

pytestmark = pytest.mark.usefixtures("numbers")

CROSS_VALIDATION = {"folds": 3, "rounds_to_train": 0}


class RecordingTrainer(StandardTrainer):
    """Collects the patients behind every figure that the site measures, by kind of figure."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.scored = {"validation": set(), "test": set()}

    def contribute(self, step, weights):
        values = super().contribute(step, weights)
        if self.measured and step.phase not in ("census", "describe", "scale", "moments"):
            split = "test" if step.phase in ("test", "calibrate") else "validation"
            self.scored[split] |= {c.group for cases in self.measured.cases.values() for c in cases}
        return values


def create_cohorts(sites, **options):
    return {site: folded(cohort(site, **options), 3) for site in sites}


def start_run(name, cohorts, start=None, **changes):
    plan = numbers_plan(run_folder=name, **changes)
    initial = start and load_start(Path(start, "model.safetensors"), plan)
    return Federation(plan, cohorts, RecordingTrainer, initial=initial)


def run_federation(*arguments, **changes):
    return start_run(*arguments, **changes).finish()


def get_scored(run, split):
    return set().union(*(trainer.scored[split] for trainer in run.trainers.values()))


def get_patients(cohorts, sites, splits=("train", "validation", "test")):
    return {case.group for site in sites for case in cohorts[site] if case.split in splits}


def get_caveats(run):
    return " ".join(run.results["caveats"])


def convert_to_release_format(name, caveats=()):
    """Remove what release 0.4 did not write from a run's model and from the sites' records."""
    arrays, description = read_arrays(path := Path(name, "model.safetensors"), "model")
    metadata = json.loads(description) | {"format": 4, "caveats": list(caveats)}
    del metadata["lineage"]
    metadata.pop("random_backbones", None)
    write_arrays(path, arrays, json.dumps(metadata))
    for record in Path("local_state").glob("*/seen-*.json"):
        cases = json.loads(record.read_text())["cases"]
        record.write_text(json.dumps({"format": 1, "cases": cases}))


@pytest.mark.parametrize("from_release", [False, True])
def test_only_the_new_hospital_is_tested_and_it_changes_the_model(from_release):
    cohorts = create_cohorts("abc")
    run_federation("first", cohorts, **CROSS_VALIDATION)
    if from_release:
        convert_to_release_format("first")
    earlier_files = {path: path.read_bytes() for path in Path("trained").iterdir()}
    cohorts |= create_cohorts("d")
    run = run_federation("second", cohorts, "first", **CROSS_VALIDATION)

    assert get_scored(run, "test") == get_patients(cohorts, "d")
    assert [site["cases"]["test"] for site in run.results["sites"]] == [0, 0, 0, 48]
    assert run.results["verdict"]["chance"] == "yes"
    assert "144 patients count as seen" in get_caveats(run)
    assert "away" not in get_caveats(run)
    assert "record" not in get_caveats(run)
    page = write_report(Path("second")).read_text()
    assert "Not scored: seen by the initial model" in page
    assert read_results(Path("second")).untested_case_count == 144
    assert {path: path.read_bytes() for path in earlier_files} == earlier_files

    # All of the initial model's patients take part, so its head has no weight.
    run_federation("cold", cohorts, **CROSS_VALIDATION)
    first, second, cold = (
        load_model(Path(name, "model.safetensors")).vector() for name in ("first", "second", "cold")
    )
    np.testing.assert_allclose(second, cold, atol=1e-6)
    assert abs(second - first).max() > 0.01


def test_a_run_with_nobody_to_test_gives_no_verdict_and_overwrites_nothing(capsys):
    cohorts = create_cohorts("abc")
    for participant in run_federation("first", cohorts, **CROSS_VALIDATION).sites.values():
        participant.write_report()
    earlier_files = {path: path.read_bytes() for path in Path().glob("[tr][re][ap]*/*")}
    assert len(earlier_files) == 9
    run = run_federation("second", cohorts, "first", **CROSS_VALIDATION)
    for participant in run.sites.values():
        participant.write_report()

    assert {path: path.read_bytes() for path in earlier_files} == earlier_files
    assert load_model(run.sites["a"].delivered).metadata.test.n == 0
    assert set(run.results["verdict"].values()) == {"not checked"}
    print_run(read_results(Path("second")))
    for text in (capsys.readouterr().out, write_report(Path("second")).read_text()):
        assert "No patient is left to test" in text
        assert "This run changed no weight" in text
        for claim in ("better than", "trained on all", "was away", "counted them twice"):
            assert claim not in text


@pytest.mark.parametrize(
    ("head", "new_count", "expected"),
    [
        ("ridge", 0, "inherited"),
        ("ridge", 4, "absent"),
        ("discriminant", 4, "inherited"),
        ("discriminant", 24, "fitted"),
    ],
)
def test_the_calibration_is_kept_if_too_few_patients_can_fit_one(head, new_count, expected):
    cohorts, changes = create_cohorts("abc"), CROSS_VALIDATION | {"head": head}
    run_federation("first", cohorts, **changes)
    if new_count:
        cohorts |= create_cohorts("d", train=new_count, validation=0, test=0)
    run = run_federation("second", cohorts, "first", min_cases_shown=0, **changes)
    first, second = (load_model(Path(n, "model.safetensors")).metadata for n in ("first", "second"))
    is_inherited = expected == "inherited"
    assert run.results["warm_start"]["calibration_inherited"] == is_inherited
    assert (second.calibration is None) == (expected == "absent")
    if is_inherited:
        assert second.calibration.slope == first.calibration.slope
        # The offsets follow this run's class counts, which the sites blur with their secrets.
        expected_offsets = np.log(run.run.state.prevalence) if head == "discriminant" else []
        assert second.calibration.offsets == pytest.approx(expected_offsets, abs=1e-4)
    description = describe_calibration(read_results(Path("second")))
    assert ("initial model" in description) == is_inherited


def test_rounds_that_are_not_kept_are_not_blamed_on_absent_sites(monkeypatch):
    # Without a closed-form head, only the rounds can change the model.
    cohorts = create_cohorts("abc")
    run_federation("first", cohorts, **CROSS_VALIDATION)
    monkeypatch.setattr(StoredModel, "head_shape", None)
    cohorts |= create_cohorts("d")
    run = run_federation("second", cohorts, "first", folds=3, keep="significant", lr=1e-9)
    assert run.results["warm_start"] == {"model_changed": False, "calibration_inherited": False}
    assert "away" not in get_caveats(run)
    page = write_report(Path("second")).read_text()
    assert "each tested patient was scored" in page
    assert "trained on all" not in page


def test_one_split_keeps_its_validation_and_test_patients():
    cohorts = create_cohorts("abc")
    run_federation("first", cohorts)
    run = run_federation("second", cohorts, "first")
    for split in ("validation", "test"):
        assert get_scored(run, split) == get_patients(cohorts, "abc", [split])
    assert not run.run.state.blurred


def test_seen_patients_in_another_split_are_counted_as_left_out_and_the_total_is_blurred():
    cohorts = create_cohorts("abc", test=24)
    run_federation("first", cohorts)
    # One training patient moves to the test, and one test patient to training.
    moved = cohorts["a"]
    moved = [replace(moved[0], split="test"), *moved[1:-1], replace(moved[-1], split="train")]
    run = run_federation("second", cohorts | {"a": moved}, "first")
    assert run.results["excluded"] == {TRAINED_ON: 1}
    assert run.results["sites"][0]["cases"] == {"train": 24, "validation": 12, "test": 23}
    assert run.run.state.blurred


def test_a_simulations_counts_are_exact():
    cohorts = create_cohorts("abc")
    run_federation("first", cohorts, min_cases_shown=0, **CROSS_VALIDATION)
    # Each simulation has a new workspace, and so new ledgers.
    for ledger in Path("local_state").glob("*/ledger.json"):
        ledger.unlink()
    cohorts |= create_cohorts("d")
    run = run_federation("second", cohorts, "first", min_cases_shown=0, **CROSS_VALIDATION)
    assert (run.results["test"]["n"], run.run.state.blurred) == (48, False)


def test_the_test_figures_of_one_small_new_hospital_stay_there():
    cohorts = create_cohorts("abc")
    run_federation("first", cohorts, **CROSS_VALIDATION)
    cohorts |= create_cohorts("d", train=14, validation=0, test=0)
    run = run_federation("second", cohorts, "first", **CROSS_VALIDATION)
    assert (run.results["test"]["n"], run.results["test_as_given"]["n"]) == (0, 0)
    assert run.results["calibration"] is None
    assert "too few to be shown" in get_caveats(run)
    run.sites["d"].write_report()
    assert len(list(Path("reports").glob("d-*"))) == 2


@pytest.mark.parametrize("from_release", [False, True])
@pytest.mark.parametrize("loses_all_state", [False, True])
def test_a_site_without_its_record_is_not_tested(from_release, loses_all_state, caplog):
    cohorts = create_cohorts("abc")
    run_federation("first", cohorts, **CROSS_VALIDATION)
    if from_release:
        convert_to_release_format("first")
    shutil.rmtree("local_state/b")
    if not loses_all_state:
        Path("local_state/b").mkdir()
        folds = {case.group: case.fold for case in cohorts["b"]}
        Path("local_state/b/folds-0-3.json").write_text(json.dumps({"format": 1, "folds": folds}))
    cohorts["b"] += folded(cohort("new"), 3)
    cohorts |= create_cohorts("d")
    run = run_federation("second", cohorts, "first", **CROSS_VALIDATION)
    new_at_b = set() if loses_all_state else {case.group for case in cohort("new")}
    assert get_scored(run, "test") == get_patients(cohorts, "d") | new_at_b
    assert "At 1 of the sites, the record" in get_caveats(run)
    assert "no complete record" in caplog.text


def test_a_model_that_names_no_site_is_reported_as_such():
    cohorts = create_cohorts("abc")
    run_federation("first", cohorts, **CROSS_VALIDATION)
    convert_to_release_format("first")
    Path("first/results.json").unlink()
    cohorts |= create_cohorts("d")
    run = run_federation("second", cohorts, "first", **CROSS_VALIDATION)
    assert get_scored(run, "test") == get_patients(cohorts, "d")
    assert "At 1 of the sites, there is no record of any earlier run" in get_caveats(run)


def test_the_ancestor_of_a_model_from_the_release_is_covered():
    earlier, later = create_cohorts("abc"), {site: folded(cohort(site * 2), 3) for site in "abc"}
    run_federation("first", earlier, **CROSS_VALIDATION)
    # In the release, the second model's records held only the second run's patients.
    run_federation("second", later, **CROSS_VALIDATION)
    caveat = "The figures hold only if the initial model has seen none of the test data."
    convert_to_release_format("second", [caveat])
    cohorts = earlier | create_cohorts("d")
    run = run_federation("third", cohorts, "second", **CROSS_VALIDATION)
    assert get_scored(run, "test") == get_patients(cohorts, "d")


def test_a_model_from_a_run_that_ended_within_its_folds_has_seen_everyone():
    cohorts = create_cohorts("abc")
    start_run("first", cohorts, **CROSS_VALIDATION).until("validate").finish_early()
    assert get_scored(run_federation("second", cohorts, "first"), "test") == set()


def test_an_unfinished_run_of_the_release_resumes_with_the_releases_scores():
    run = start_run("run", create_cohorts("abc", signal=0.6), folds=3, rounds_need_patients=0)
    run.until("train", 1).run._checkpoint.wait()
    arrays, description = read_arrays(path := Path("run/checkpoint.safetensors"), "checkpoint")
    state = json.loads(description)
    for key in ("contributors", "seen", "is_model_unchanged", "is_fold_model"):
        del state[key]
    write_arrays(path, arrays, json.dumps(state))
    run.restart_aggregator()
    # Release 0.4.0 gave this figure for the same cohorts and plan.
    assert run.finish().results["test"]["auc"] == pytest.approx(0.75135, abs=1e-5)
    assert "warm_start" not in run.results


def test_the_head_of_a_model_from_other_hospitals_keeps_its_share():
    run_federation("first", create_cohorts("abc", train=120), **CROSS_VALIDATION)
    cohorts = create_cohorts("def", signal=-1.5)
    run_federation("cold", cohorts, **CROSS_VALIDATION)
    start_run("second", cohorts, "first", **CROSS_VALIDATION).finish(restarting=True)
    first, cold, second = (
        load_model(Path(name, "model.safetensors")) for name in ("first", "cold", "second")
    )

    def get_slopes(model):
        return model.arrays["FLAIR.head.solved"] / model.arrays["FLAIR.head.scale"]

    expected = 0.75 * get_slopes(first) + 0.25 * get_slopes(cold)
    np.testing.assert_allclose(get_slopes(second), expected, atol=1e-5)
    assert second.metadata.lineage.training_case_count == 432 + 144


@given(st.integers(0, 2**32), st.floats(0, 1), st.booleans())
def test_an_average_head_has_the_average_logits(seed, weight, uses_first_units):
    rng = np.random.default_rng(seed)
    shapes = {"mean": 4, "scale": 4, "solved": (3, 4), "offset": 3}
    first, second = (
        {name: rng.uniform(0.5, 2, shape) for name, shape in shapes.items()} for _ in range(2)
    )
    features = rng.normal(size=(5, 4))

    def get_logits(head):
        return (features - head["mean"]) / head["scale"] @ head["solved"].T + head["offset"]

    average = average_heads(first, second, weight, first if uses_first_units else second)
    expected = weight * get_logits(first) + (1 - weight) * get_logits(second)
    np.testing.assert_allclose(get_logits(average), expected, atol=1e-9)


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 2**32))
def test_no_chain_of_warm_starts_scores_a_patient_who_trained_an_ancestor(monkeypatch, seed):
    monkeypatch.chdir(mkdtemp(dir="."))
    rng, start, trained, validated = np.random.default_rng(seed), None, set(), set()
    for name in ("first", "second", "third"):
        cohorts = {}
        for site in map(str, rng.choice(list("abc"), 2, replace=False)):
            cases = [case for case in cohort(site) if rng.random() < 0.5]
            splits = map(str, rng.choice(["train", "validation", "test"], len(cases)))
            cohorts[site] = folded([replace(c, split=next(splits)) for c in cases], 3)
        folds = int(rng.choice([0, 3]))
        run = run_federation(name, cohorts, start, folds=folds, masking=False, rounds_to_train=1)
        testable = (
            get_patients(cohorts, cohorts) if folds else get_patients(cohorts, cohorts, ["test"])
        )
        assert get_scored(run, "test") <= testable - trained - validated
        assert get_scored(run, "validation").isdisjoint(trained)
        trained |= (
            get_patients(cohorts, cohorts) if folds else get_patients(cohorts, cohorts, ["train"])
        )
        validated |= get_patients(cohorts, cohorts, ["validation"])
        start, model = name, load_model(Path(name, "model.safetensors"))
        seen = find_seen(model.digest(), ancestors=model.metadata.lineage.ancestors)
        assert {f"scan {patient}" for patient in trained | validated} <= {*seen.digests.values()}
