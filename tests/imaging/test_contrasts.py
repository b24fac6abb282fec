from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from neurofed.imaging.contrasts import why_mislabelled
from neurofed.imaging.preparation import prepare_case
from neurofed.imaging.sequences import SEQUENCES
from neurofed.settings.data import VolumeSettings
from neurofed.tasks.volumes.layouts import find_cases
from neurofed.tasks.volumes.phantoms import Cohort, write_cohort

SETTINGS = VolumeSettings(volume_size=(128, 128, 32), focus="tumour")


@pytest.fixture(scope="module", params=["phantom", "real"])
def case(request, tmp_path_factory):
    if request.param == "real":
        folder = request.getfixturevalue("real_data") / "brats"
    else:
        write_cohort(
            folder := tmp_path_factory.mktemp("case"),
            Cohort(cases=1, size=64),
            False,
            lambda *_: None,
        )
    return prepare_case(find_cases(folder)[0].files, SETTINGS)


def test_any_two_sequences_that_change_places_are_noticed(case):
    assert why_mislabelled(case) == ""
    for one, other in combinations(SEQUENCES, 2):
        swapped = case.volumes | {one: case.volumes[other], other: case.volumes[one]}
        assert "swapped" in why_mislabelled(replace(case, volumes=swapped)), (one, other)


def test_noise_and_a_flat_brain_are_no_mri(case):
    rng, flair = np.random.default_rng(0), case.volumes["FLAIR"]
    for values in (rng.random(flair.shape), 0.7 + 0.3 * case.focus):
        assert "lack the detail" in why_mislabelled(replace(case, volumes={"FLAIR": values}))
