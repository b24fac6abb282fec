"""What lies among class images without being one more of them."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from builders import noise, save_image, small_plan
from neurofed.datasets.cases import LabelledFile
from neurofed.datasets.findings import Findings
from neurofed.errors import NeurofedError
from neurofed.tasks.slices.folders import class_names, find_labelled
from neurofed.tasks.slices.survey import NO_SCANS, glance, survey, survey_images, survey_of

MASK = np.pad(np.full((8, 8), 255, np.uint8), 12)


def test_masks_blank_images_and_stray_folders_are_left_out_and_named(tmp_path):
    for seed, name in enumerate(("a/1", "b/images/2", "pred/3")):
        save_image(tmp_path / f"{name}.png", noise(seed))
    for name in ("a/1_mask.png", "b/masks/2.png", "masks/1.png", "a/outline.jpg"):
        save_image(tmp_path / name, MASK)
    save_image(tmp_path / "b/black.png", 0 * MASK)
    files, unused = find_labelled(tmp_path)
    assert (class_names(files), len(unused)) == (["a", "b"], 4)
    seen = survey(files, found := Findings())
    assert [(file.path.name, file.patient) for file in seen.files] == [
        ("1.png", None),
        ("2.png", None),
    ]
    assert [text.rpartition("/")[2] for text in found.faults[NO_SCANS]] == [
        "outline.jpg is a mask",
        "black.png is blank",
    ]


def test_a_site_with_only_black_images_is_told_so(tmp_path):
    save_image(tmp_path / "glioma/1.png", 0 * MASK)
    with pytest.raises(NeurofedError, match=r"(?s)Every image is blank.*1\.png"):
        survey_images(find_labelled(tmp_path)[0], small_plan().data, Findings())


@pytest.mark.parametrize("turn", [np.fliplr, np.flipud, np.rot90, np.transpose])
def test_a_mirrored_or_turned_training_image_is_not_scored(turn):
    files = [LabelledFile(Path(str(n)), "a", None, None) for n in range(3)]
    greys = noise(0), np.ascontiguousarray(turn(noise(0))), noise(1)
    seen = survey_of(files, list(map(glance, greys)), Findings())
    assert seen.leaked(["train", "test", "test"]) == [False, True, False]


def test_a_crowd_of_near_copies_is_one_finding_in_linear_memory():
    def peak(count):
        rng = np.random.default_rng(0)
        read = [
            glance(noise(0) // 2 + rng.integers(0, 3, (32, 32), np.uint8)) for _ in range(count)
        ]
        files = [LabelledFile(Path(str(n)), "ab"[n % 2], None, None) for n in range(count)]
        tracemalloc.start()
        seen = survey_of(files, read, found := Findings())
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert found.listed_faults() == [f"0 and 1, with {count - 2} more"]
        assert len(set(seen.groups())) == 1
        assert sum(seen.leaked(["train"] + ["test"] * (count - 1))) == count - 1
        return most

    assert peak(2400) < 4 * peak(600)
