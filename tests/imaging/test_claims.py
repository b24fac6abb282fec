"""Files that are not what their names or headers say."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest

from neurofed.errors import NeurofedError
from neurofed.imaging.claims import why_no_brain_mask
from neurofed.imaging.head import find_head
from neurofed.imaging.nifti import Volume, read_volume
from neurofed.imaging.preparation import prepare_case
from neurofed.imaging.sequences import SEQUENCES
from neurofed.settings.data import VolumeSettings
from neurofed.tasks.volumes.phantoms import Cohort, scan_case
from scans import grid, saved

STRIPPED, WHOLE = (scan_case(Cohort(size=48, whole_head=each), 0) for each in (False, True))
BRAIN = WHOLE["brain_mask"]
PLACES = np.indices(BRAIN.values.shape)
WRONG_MASKS = {
    "origin lost": replace(BRAIN, affine=grid((1, 1, 1), origin=(60, 50, 20)) @ BRAIN.affine),
    "all ones": replace(BRAIN, values=np.ones_like(BRAIN.values)),
    "outline": WHOLE["seg"],
    "one side": replace(BRAIN, values=BRAIN.values * (PLACES[0] < 24)),
    "upper half": replace(BRAIN, values=BRAIN.values * (PLACES[2] > 20)),
}


def outcome(folder, focus, **volumes):
    try:
        case = prepare_case(
            saved(folder, **volumes), VolumeSettings(focus=focus, volume_size=(32, 32, 16))
        )
    except NeurofedError as fault:
        return fault.message
    return case.unusable or "; ".join(case.rejected.values())


@pytest.mark.parametrize("focus", ["head", "tumour"])
@pytest.mark.parametrize("scans", [STRIPPED, WHOLE])
def test_a_wrong_brain_mask_is_a_fault(tmp_path, scans, focus):
    assert not outcome(tmp_path, focus, FLAIR=scans["FLAIR"], brain_mask=BRAIN)
    for name, mask in WRONG_MASKS.items():
        assert "implausible" in outcome(tmp_path, focus, FLAIR=scans["FLAIR"], brain_mask=mask), (
            name
        )


def test_real_brain_masks_pass_and_their_halves_do_not(real_data):
    for name in SEQUENCES:
        scan, mask = (
            read_volume(real_data / f"heads/{f}/{name}.nii.gz").canonical()
            for f in ("TCGA-FG-6692", "hd-bet")
        )
        assert not why_no_brain_mask(mask, head := find_head(scan), False)
        mask.values[: len(mask.values) // 2] = 0
        assert why_no_brain_mask(mask, head, False)


def test_masks_and_copies_in_the_wrong_place(tmp_path):
    flair = STRIPPED["FLAIR"]
    assert "is a mask, not a scan" in outcome(tmp_path / "a", "tumour", FLAIR=BRAIN)
    assert "most of the brain" in outcome(tmp_path / "b", "tumour", FLAIR=flair, seg=BRAIN)
    assert outcome(tmp_path / "c", "tumour", FLAIR=flair, T1w=flair) == "T1w is a copy of FLAIR"


@pytest.mark.parametrize(("scale", "size"), [(1e-3, "0.22 mm across"), (1e3, "2.2e+05 mm across")])
def test_wrong_units_are_named(tmp_path, scale, size):
    scan = replace(STRIPPED["T2w"], affine=np.diag([scale] * 3 + [1]) @ BRAIN.affine)
    assert size in outcome(tmp_path, "head", T2w=scan)


@pytest.mark.parametrize(
    ("change", "read"), [(np.diag([-1, 1, 1, 1]), False), (grid((1, 1, 1), (9, 5, 0)), True)]
)
def test_a_qform_may_be_turned_from_the_sform_but_not_mirrored(tmp_path, change, read):
    image = nib.Nifti1Image(STRIPPED["T2w"].values, BRAIN.affine)
    image.header.set_qform(change @ BRAIN.affine, 1)
    nib.save(image, tmp_path / "a.nii")
    if read:
        np.testing.assert_allclose(read_volume(tmp_path / "a.nii").affine, BRAIN.affine, atol=1e-4)
    else:
        with pytest.raises(NeurofedError, match="qform and sform disagree"):
            read_volume(tmp_path / "a.nii")


@pytest.mark.parametrize("focus", ["head", "tumour"])
def test_a_t1_with_the_neck_goes_with_a_short_flair(tmp_path, focus):
    t1 = WHOLE["T1w"]
    values = np.pad(t1.values, ((0, 0), (0, 0), (20, 0)))
    values[17:31, 17:31, :30] = t1.values.max() * 0.6
    with_neck = Volume(values, t1.affine @ grid((1, 1, 1), origin=(0, 0, -20)))
    files = saved(tmp_path, FLAIR=WHOLE["FLAIR"], T1w=with_neck, brain_mask=BRAIN)
    case = prepare_case(files, VolumeSettings(focus=focus, skull_stripped=False))
    assert (list(case.volumes), case.unusable) == (["FLAIR", "T1w"], "")
