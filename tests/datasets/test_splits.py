import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from builders import noise, save_image, small_plan, split_cases
from neurofed.datasets.findings import Findings
from neurofed.datasets.near_copies import MIN_CORRELATION, near_copy_pairs
from neurofed.datasets.splits import split_and_record
from neurofed.errors import NeurofedError
from neurofed.tasks.slices.folders import find_labelled
from neurofed.tasks.slices.phantoms import draw_slice
from neurofed.tasks.slices.settings import SliceDataSettings
from neurofed.tasks.slices.survey import survey

SETTINGS = SliceDataSettings(classes=["a", "b"], validation_share=0.3, test_share=0.3)


def retouched(seed):
    pixels = noise(seed)
    pixels[5, 5] ^= 8
    return pixels


def add(folder, draw, seeds):
    for seed in seeds:
        save_image(folder / f"{draw.__name__}{seed}.png", draw(seed))


def splits(root, record=None):
    files, _ = find_labelled(root)
    cases = (
        split_and_record(survey(files, Findings()), SETTINGS, 0, record)
        if record
        else split_cases(files, SETTINGS, 0)
    )
    return {case.path.stem: case.split for case in cases}


@given(st.integers(0, 2**32), st.integers(2, 400))
def test_the_fast_search_finds_what_comparing_all_pairs_does(seed, count):
    rng = np.random.default_rng(seed)
    originals = rng.normal(0, 1, (count // 2, 256))
    thumbnails = originals[rng.integers(len(originals), size=count)]
    thumbnails += rng.normal(0, 1, thumbnails.shape) * rng.uniform(0, 0.15, (count, 1))
    correlation = np.triu(np.corrcoef(thumbnails), 1)
    found = np.zeros((count, count), bool)
    for i, j in near_copy_pairs(thumbnails):
        found[i, j] = True
    clear = abs(correlation - MIN_CORRELATION) > 1e-5
    assert np.array_equal(found[clear], (correlation > MIN_CORRELATION)[clear])


def test_near_copies_and_a_patients_slices_stay_together(tmp_path):
    add(tmp_path / "a", noise, range(30))
    add(tmp_path / "a", retouched, range(30))
    for patient in range(20):
        add(tmp_path / f"a/p{patient}", noise, [100 + patient])
        add(tmp_path / f"b/p{patient}", noise, [200 + patient])
    found = splits(tmp_path)
    assert set(found.values()) == {"train", "validation", "test"}
    assert all(found[f"noise{n}"] == found[f"retouched{n}"] for n in range(30))
    assert all(found[f"noise{100 + n}"] == found[f"noise{200 + n}"] for n in range(20))


def test_a_case_keeps_its_split_when_others_are_added(tmp_path):
    add(tmp_path / "a", noise, range(40))
    before = splits(tmp_path)
    add(tmp_path / "b", noise, range(40, 80))
    assert before.items() <= splits(tmp_path).items()


def test_a_site_keeps_its_splits_even_when_near_copies_are_added(tmp_path):
    data, record = tmp_path / "data", tmp_path / "record"
    add(data / "a", noise, range(40))
    before = splits(data, record)
    add(data / "a", retouched, range(40))
    after = splits(data, record)
    assert all(
        after[f"retouched{n}"] == after[f"noise{n}"] == before[f"noise{n}"] for n in range(40)
    )
    assert splits(data) != after


def test_a_test_folder_is_obeyed_and_its_leaks_are_marked(tmp_path):
    add(tmp_path / "Training/a", noise, range(20))
    add(tmp_path / "Training/a/patient", noise, [30])
    head = draw_slice("glioma", 256, np.random.default_rng(0))
    save_image(tmp_path / "Training/a/head.png", head)
    save_image(tmp_path / "Testing/a/smaller.jpg", head[::2, ::2], quality=70)
    add(tmp_path / "Testing/a", noise, [0, 50])
    add(tmp_path / "Testing/a", retouched, [1, 50])
    add(tmp_path / "Testing/b/patient", noise, [31])
    cases = split_cases(find_labelled(tmp_path)[0], SETTINGS, 0)
    assert {case.path.stem: case.leaked for case in cases if case.split == "test"} == {
        "smaller": True,
        "noise0": True,
        "retouched1": True,
        "noise31": True,
        "noise50": False,
        "retouched50": False,
    }


def test_every_unreadable_image_is_listed(tmp_path):
    add(tmp_path / "a", noise, [0])
    (tmp_path / "a/empty.jpg").touch()
    (tmp_path / "a/text.png").write_text("no")
    with pytest.raises(NeurofedError, match=r"(?s)empty.jpg.*text.png"):
        splits(tmp_path)


def test_the_papers_way_of_choosing_and_splitting_images(tmp_path):
    folders = ["Training/Glioma", "Training/pituitary", "Testing/no_tumor", "Testing/other"]
    for index in range(80):
        save_image(tmp_path / folders[index % 4] / f"{index}.png", noise(index))
    changes = {"merge": {"tumor": ["glioma", "Pituitary"]}, "leave_out": ["other"]}
    changes |= {"classes": ["notumor", "tumor"], "split_folders": False, "most_per_class": 25}
    plan = small_plan(validation_share=0, test_share=0.5, **changes)
    cases = split_cases(find_labelled(tmp_path)[0], plan.data, 0)
    assert np.bincount([case.label for case in cases]).tolist() == [20, 25]
    assert {(case.label, case.split) for case in cases} == {
        (label, split) for label in (0, 1) for split in ("train", "test")
    }
