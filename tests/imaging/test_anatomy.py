"""Registration, the brain mask and the tumour region, on phantoms and on real heads."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from nibabel.affines import apply_affine
from scipy.ndimage import grey_closing

from neurofed.errors import NeurofedError
from neurofed.imaging import brain
from neurofed.imaging.grids import Grid, grid_of
from neurofed.imaging.head import find_head
from neurofed.imaging.nifti import Volume, read_volume
from neurofed.imaging.preparation import prepare_case
from neurofed.imaging.registration import Reference
from neurofed.imaging.sequences import SEQUENCES
from neurofed.settings.data import VolumeSettings
from neurofed.tasks.volumes.cohort import load_prepared
from neurofed.tasks.volumes.layouts import find_cases
from neurofed.tasks.volumes.phantoms import Cohort, scan_case
from scans import dice, grid, saved

TUMOUR = VolumeSettings(focus="tumour", volume_size=(64, 64, 32))
STRIPPED = scan_case(Cohort(size=64), 0)
WHOLE = scan_case(Cohort(size=64, whole_head=True), 0)
NOISE = np.random.default_rng(0).random(WHOLE["T1w"].values.shape, np.float32)
MOVEMENT = grid((1, 1, 1), angles=(9, -5, 6), origin=(10, -9, 7))


def moved(volume, movement=MOVEMENT):
    return Volume(volume.values, movement @ volume.affine)


def overlap(case, mask, truth):
    return dice(grid_of(truth).sample_mask(Volume(mask, case.affine)).values, truth.values > 0)


def prepared(folder, **volumes):
    return prepare_case(saved(folder, **volumes), TUMOUR)


def test_a_whole_head_that_moved_comes_out_as_the_stripped_one_does(tmp_path):
    whole = prepared(tmp_path / "a", FLAIR=WHOLE["FLAIR"], T1w=moved(WHOLE["T1w"]))
    stripped = prepared(tmp_path / "b", FLAIR=STRIPPED["FLAIR"], T1w=STRIPPED["T1w"])
    for case in (whole, stripped):
        assert overlap(case, case.brain, WHOLE["brain_mask"]) > 0.95
        assert overlap(case, case.focus, WHOLE["seg"]) > 0.8
    on_one_grid = Grid(whole.affine, whole.focus.shape).sample(
        Volume(stripped.volumes["T1w"].astype(np.float32), stripped.affine)
    )
    assert np.corrcoef(on_one_grid.values.ravel(), whole.volumes["T1w"].ravel())[0, 1] > 0.95


def test_supplied_masks_stand_in_and_move_with_the_scan_they_were_drawn_on(tmp_path):
    drawn = {name: moved(WHOLE[name]) for name in ("T2w", "brain_mask", "seg")}
    case = prepared(tmp_path, T1w=WHOLE["T1w"], **drawn)
    assert (list(case.volumes), case.unusable) == (["T1w", "T2w"], "")
    assert overlap(case, case.brain, WHOLE["brain_mask"]) > 0.98
    assert overlap(case, case.focus, WHOLE["seg"]) > 0.9


def test_a_z_scored_scan_gives_the_same_tumour(tmp_path):
    flair = STRIPPED["FLAIR"].values.astype(np.float32)
    tissue = flair[flair > 0]
    scored = replace(STRIPPED["FLAIR"], values=(flair - tissue.mean()) / tissue.std() * (flair > 0))
    case = prepared(tmp_path, FLAIR=scored)
    assert overlap(case, case.focus, STRIPPED["seg"]) > 0.8


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (NOISE, "could not be registered to FLAIR"),
        (STRIPPED["T2w"].values * ~grey_closing(STRIPPED["seg"].values.any((0, 1)), 5), "T2w "),
    ],
    ids=["noise", "a slab"],
)
def test_a_sequence_that_does_not_show_the_tumour_is_left_out(tmp_path, values, reason):
    case = prepared(tmp_path, FLAIR=STRIPPED["FLAIR"], T2w=replace(STRIPPED["T2w"], values=values))
    assert (list(case.volumes), case.unusable) == (["FLAIR"], "")
    assert reason in case.rejected["T2w"]


def healthy():
    flair = STRIPPED["FLAIR"]
    usual = np.median(flair.values[flair.values > 0])
    return replace(flair, values=np.where(STRIPPED["seg"].values, usual, flair.values))


def mask(values):
    return replace(STRIPPED["seg"], values=values.astype(np.uint8))


@pytest.mark.parametrize(
    ("scans", "cause"),
    [
        ({"FLAIR": healthy()}, "no tumour was found"),
        ({"T1w": STRIPPED["T1w"]}, "no FLAIR"),
        ({"FLAIR": replace(WHOLE["FLAIR"], values=NOISE)}, "no brain was found"),
        ({"FLAIR": WHOLE["FLAIR"], "brain_mask": WHOLE["seg"]}, "implausible"),
        ({"FLAIR": WHOLE["FLAIR"], "brain_mask": mask(NOISE >= 0)}, "implausible"),
        ({"FLAIR": STRIPPED["FLAIR"], "seg": mask(NOISE < 0)}, "outline is all but empty"),
    ],
)
def test_a_case_that_cannot_be_scored_says_why_from_the_cache_too(tmp_path, scans, cause):
    first, again = (load_prepared(saved(tmp_path, **scans), TUMOUR, tmp_path) for _ in range(2))
    assert cause in first.unusable
    assert first.focus is None
    np.testing.assert_equal(vars(again), vars(first))


def test_other_weights_than_the_known_ones_are_never_run(monkeypatch):
    monkeypatch.setattr(brain, "_WEIGHTS_PATHS", {"deepbet": "data/models/model.pt"})
    with pytest.raises(NeurofedError, match="is not the file"):
        brain._load_network.__wrapped__()


def test_the_brain_network_loads_without_torchscript_or_random_numbers(monkeypatch):
    monkeypatch.delattr(torch.jit, "load", raising=False)
    generator_state = torch.get_rng_state()
    network = brain._load_network.__wrapped__()
    assert torch.equal(torch.get_rng_state(), generator_state)
    assert all(parameter.std() > 0 for parameter in network.parameters())


@pytest.mark.parametrize("sequence", SEQUENCES[1:])
def test_a_real_sequence_is_brought_back_from_a_large_movement(real_data, sequence):
    def read(folder, name):
        return read_volume(real_data / f"heads/{folder}/{name}.nii.gz").canonical()

    flair, scan = (read("TCGA-FG-6692", name) for name in ("FLAIR", sequence))
    reference = Reference(flair, find_head(flair))
    as_scanned, after = (reference.register(v, find_head(v)).transform for v in (scan, moved(scan)))
    truth, own = read("hd-bet", "FLAIR"), read("hd-bet", sequence)
    assert dice(grid_of(truth).sample_mask(moved(own, as_scanned)).values, truth.values > 0) > 0.95
    points = apply_affine(own.affine, np.argwhere(own.values))
    apart = apply_affine(after @ MOVEMENT, points) - apply_affine(as_scanned, points)
    assert np.linalg.norm(apart, axis=1).max() < 1


def test_real_brains_and_tumours_are_found(real_data):
    [raw] = find_cases(real_data / "heads/TCGA-FG-6692")
    case = prepare_case(raw.files, TUMOUR)
    assert overlap(case, case.brain, read_volume(real_data / "heads/hd-bet/FLAIR.nii.gz")) > 0.94
    for public in find_cases(real_data / "brats"):
        outline = read_volume(public.files.pop("seg"))
        case = prepare_case(public.files, TUMOUR)
        assert overlap(case, case.focus, outline) > 0.55
