from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from builders import make_cases, noise, save_image, small_plan
from neurofed.datasets.findings import Findings
from neurofed.datasets.folds import for_fit, stratify, stratify_and_record, with_folds
from neurofed.datasets.splits import split_survey
from neurofed.tasks.slices.folders import find_labelled
from neurofed.tasks.slices.survey import survey_images


@given(st.lists(st.integers(0, 3), min_size=1, max_size=60), st.integers(2, 7), st.integers(0, 9))
def test_folds_are_even_in_size_and_in_every_class_whatever_the_order(labels, folds, seed):
    cases = make_cases(labels)
    given = stratify(cases, folds, seed)
    assert given == stratify(cases[::-1], folds, seed)
    table = np.zeros((4, folds))
    np.add.at(table, (labels, [given[case.group] for case in cases]), 1)
    assert np.ptp(table, axis=1).max() <= 1
    assert np.ptp(table.sum(axis=0)) <= 1


def test_patients_keep_their_folds_when_others_come_and_go(tmp_path):
    cases = make_cases(np.arange(30) % 2)
    before = stratify_and_record(cases[:20], 5, 0, tmp_path)
    after = stratify_and_record(cases[3:], 5, 0, tmp_path)
    assert all(after[case.group] == before[case.group] for case in cases[3:20])


def test_a_picture_in_two_folds_is_scored_in_neither(tmp_path):
    for name, seed in {"Training/x/a/1": 0, "Testing/x/b/1": 0, "Training/y/c/1": 1}.items():
        save_image(tmp_path / f"{name}.png", noise(seed))
    data = small_plan(classes=["x", "y"], folds=2).data
    seen = survey_images(find_labelled(tmp_path)[0], data, Findings())
    cases = with_folds(split_survey(seen, data, 0), {"a": 0, "b": 1, "c": 1}, seen)
    assert "test" not in {case.split for case in cases}
    tested = [
        case for fold in (0, 1) for case in for_fit(cases, fold, True) if case.split == "test"
    ]
    assert {case.group: case.leaked for case in tested} == {"a": True, "b": True, "c": False}
    validating = [replace(case, split="validation") for case in cases]
    assert {case.split for case in for_fit(validating, None, False)} == {"train"}
