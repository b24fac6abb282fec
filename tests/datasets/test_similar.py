import numpy as np

from builders import save_image, small_plan, split_cases
from neurofed.tasks.slices.folders import find_labelled


def test_neighbouring_slices_stay_in_one_split_though_no_folder_names_their_patient(tmp_path):
    rng = np.random.default_rng(0)
    for patient in range(60):
        anatomy = rng.random((32, 32))
        for number in range(4):
            pixels = 255 * (0.75 * anatomy + 0.25 * rng.random((32, 32)))
            save_image(tmp_path / f"glioma/{patient}-{number}.png", pixels.astype(np.uint8))
    files, found = find_labelled(tmp_path)[0], []
    for similar in (False, True):
        cases = split_cases(files, small_plan(group_similar=similar, test_share=0.4).data, 0)
        found.append(len({(case.path.name.split("-")[0], case.group) for case in cases}))
    # So few images allow groups of three at most.
    assert found == [240, 120]
