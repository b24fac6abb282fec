"""Each test does the arithmetic that gave a patient or a site away, on what is sent now."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from builders import make_cases, small_plan, split_cases
from in_process import Drop, Federation
from neurofed.errors import NeurofedError
from neurofed.evaluation.counts import count, levels_for
from neurofed.protocol.messages import Offer
from neurofed.site.release import require_no_counts
from neurofed.tasks.slices.folders import find_labelled
from numbers_task import PARTS, cohort, numbers_plan

pytestmark = pytest.mark.usefixtures("numbers")


def sums_of(run):
    """Every sum that the aggregator gets, by phase and round."""
    sums = {}
    while work := run.run.begin_step():
        totals = run.step().totals()
        sums[work.step.phase, work.step.round] = totals
    return sums


@pytest.mark.parametrize(("patients", "most"), [(12, 0.45), (120, 0.2)])
def test_a_score_seldom_finds_its_label_in_the_histogram(patients, most):
    """Whoever has the scan has its score. The label shows if that bin has one class only."""
    rng, found = np.random.default_rng(0), {0: [], levels_for(patients, whole=True): []}
    for _ in range(100):
        labels, scores = rng.integers(2, size=patients), rng.beta(4, 4, patients)
        rows = np.log(np.stack([1 - scores, scores], axis=1))
        for levels, shares in found.items():
            bins = count(make_cases(labels), rows, levels)["histogram"][1]
            shares.append(bins.sum(axis=0)[bins.min(axis=0) == 0].sum() / patients)
    exact, coarse = map(np.mean, found.values())
    assert (exact > 0.7, coarse < most) == (True, True)


def test_a_run_sends_only_coarse_scores_and_its_results_show_no_patients_score():
    run = Federation(numbers_plan(), {s: cohort(s, test=4, signal=0.6) for s in "abc"})
    sums = sums_of(run)
    histogram = next(each for (phase, _), each in sums.items() if phase == "test")
    assert np.count_nonzero(histogram["scored.histogram"][1].sum(axis=0)) <= 4
    bands = run.results["test"]["per_class"]["yes"]["scores"]
    few = [
        n
        for n, pair in enumerate(zip(bands["own"], bands["others"], strict=True))
        if 0 < sum(pair) < 5
    ]
    assert few
    assert [bands["mean"][n] for n in few] == [(n + 0.5) / 10 for n in few]


def test_an_idle_part_is_not_scored_again_without_one_site():
    cohorts = {s: cohort(s, parts=PARTS[: 2 - (s in "de")]) for s in "abcde"}
    drops = [Drop("c", "train", round=1)]
    sums = sums_of(Federation(numbers_plan(rounds_to_train=3), cohorts, drops=drops))
    # T2w is not trained in round 2, so rounds 2 and 3 begin with the same weights.
    scored = [sums["train", number]["T2w.scored.confusion"].sum() > 0 for number in range(3)]
    assert scored == [True, True, False]


def test_a_hidden_sites_one_test_patient_keeps_their_label():
    """All that is open is the same for either label, and the rest has another site in it."""
    seen = []
    for label, other in ((0, [1] + [0, 1] * 13), (1, [0] + [0, 1] * 13)):
        cohorts = {"a": cohort("a", test=[label]), "b": cohort("b", test=other)}
        cohorts |= {site: cohort(site, test=40) for site in "cd"}
        for ledger in Path().glob("local_state/*/ledger.json"):
            ledger.unlink()
        run = Federation(numbers_plan(run_folder=f"run{label}"), cohorts)
        pooled = next(each for (phase, _), each in sums_of(run).items() if phase == "test")
        told = run.told("test")
        standings = [
            Offer.model_validate_json(content).standing.model_dump(exclude={"cohort", "first"})
            for step, _, content in run.received
            if (step.phase, step.stage) == ("test", "offer")
        ]
        hidden = {
            name: pooled[f"scored.{name}"] - sum(each[f"scored.{name}"] for each in told.values())
            for name in ("groups", "pairs")
        }
        # With a's no pairs, this weight would be the product of b's counts over their sum.
        assert abs(hidden["pairs"][1, 1] - 13 * 14 / 28) > 1e-3
        seen.append((standings, hidden["groups"].tolist(), [s for s in told if told[s]["shown"]]))
    assert seen[0] == seen[1]
    assert seen[0][1:] == ([14, 14], ["c", "d"])


@pytest.mark.parametrize("change", ["a site fewer", "a patient fewer"])
def test_two_runs_do_not_differ_by_exactly_those_who_left(change):
    exact = 0
    for seed in range(6):
        cohorts = {site: cohort(site, seed=seed) for site in "abcd"}
        fewer = cohorts | {"d": cohorts["d"][1:]}
        gone = cohorts["d"][:1] if "patient" in change else cohorts["d"][:24]
        if "site" in change:
            del fewer["d"]
        for ledger in Path().glob("local_state/*/ledger.json"):
            ledger.unlink()
        first, again, second = (
            sums_of(Federation(numbers_plan(run_folder=f"{seed}{n}", rounds_to_train=0), each))[
                "moments", 0
            ]["FLAIR.class_sums"].sum(axis=0)
            for n, each in enumerate((cohorts, cohorts, fewer))
        )
        np.testing.assert_array_equal(first, again)
        exact += np.allclose(first - second, np.sum([c.covariates for c in gone], 0), atol=1e-3)
    # That no site's blur changes any count has a chance of 1 in 1,000.
    assert exact <= 1


@pytest.mark.parametrize(("noise", "exposed"), [(0, True), (0.5, False)])
def test_two_slices_models_that_differ_by_one_image_do_not_give_its_features(
    phantoms, monkeypatch, noise, exposed
):
    """Even where the blur, which is turned off here, happens to change nothing."""
    monkeypatch.setattr("neurofed.site.release.BLUR_PATIENTS", 0)
    plan = small_plan(rounds_to_train=0, feature_noise=noise, masking=True)
    cases = [
        replace(c, split="train") for c in split_cases(find_labelled(phantoms)[0], plan.data, 0)
    ]
    totals = []
    for kept in (cases, cases[1:]):
        sites = {site: [c for c in kept if cases.index(c) % 3 == n] for n, site in enumerate("abc")}
        run = Federation(plan.with_settings({"run_folder": str(len(kept))}), sites).finish()
        totals.append(
            len(kept) * run.initial.unpack(run.checkpoint.best)["head.mean"].astype(float)
        )
        if kept is cases:
            features = np.concatenate([*run.trainers["a"].data.features("", 1)]).mean(axis=1)
    usual = features.mean(axis=0)
    likeness = np.corrcoef(totals[0] - totals[1] - usual, features[0] - usual)[0, 1]
    assert likeness > 0.99 if exposed else likeness < 0.35


def test_a_field_that_no_rule_covers_is_not_sent():
    require_no_counts({"update": np.ones(1)})
    with pytest.raises(NeurofedError, match="no rule covers"):
        require_no_counts({"class_counts": np.ones(2)})


def test_a_plan_that_says_nothing_of_masks_is_masked():
    content = numbers_plan().model_dump()
    for key in ("format", "masking"):
        del content["aggregator"]["settings"][key]
    plan = type(numbers_plan()).model_validate(content)
    run = Federation(plan, {site: cohort(site) for site in "abc"}).finish()
    assert {step.stage for step, _, _ in run.received if step.phase != "deliver"} == {
        "offer",
        "masked",
        "unmask",
    }
    first = next(step for step, _, _ in run.received).but(stage="plain")
    with pytest.raises(NeurofedError, match="unmasked"):
        run.ask("a", first)
