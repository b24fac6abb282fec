"""Recognising one head under two ids, and never merging different heads."""

import shutil
import sys
from unittest.mock import Mock

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from builders import run, small_mgmt_plan
from neurofed.imaging.nifti import Volume, read_volume, write_volume
from neurofed.imaging.preparation import prepare_case
from neurofed.reporting.progress import ProgressDisplay
from neurofed.settings.data import VolumeSettings
from neurofed.settings.site import SiteSettings
from neurofed.sheets import write_sheet
from neurofed.simulation.partitioning import parse_split
from neurofed.simulation.site_data import partition_data
from neurofed.site.cohort import find_cohort
from neurofed.tasks.base import Source, Study
from neurofed.tasks.registry import task_of
from neurofed.tasks.volumes import same_head
from neurofed.tasks.volumes.check import SAME_HEAD, check_cases
from neurofed.tasks.volumes.phantoms import Cohort, scan_case
from neurofed.tasks.volumes.same_head import compute_signature, find_same_heads
from scans import put

DUPLICATES = {"copy": "0", "reexport": "1", "dicom": "2", "repeat": "3"}


def create_head(seed):
    """Return a phantom with individual texture throughout the brain, as sulci provide."""
    volume = scan_case(Cohort(size=48, sites=1), seed)["FLAIR"]
    noise = np.random.default_rng(seed).normal(size=volume.values.shape)
    values = volume.values * (1 + 0.8 * ndimage.gaussian_filter(noise, 1))
    return Volume(values.astype(np.uint16), volume.affine)


def simulate_repeat_scan(volume, seed):
    """Return `volume` rotated by 10 degrees, with another contrast, bias field and noise."""
    rng, shape = np.random.default_rng(seed), np.array(volume.values.shape)
    rotation = Rotation.from_rotvec([8, -4, 4.5], degrees=True).as_matrix()
    matrix = rotation * volume.spacing / volume.spacing[:, None]
    offset = shape / 2 - matrix @ (shape / 2) + 0.5
    values = ndimage.affine_transform(volume.values.astype(float), matrix, offset, order=1)
    gain = np.linspace(0.9, 1.1, shape[2]) * rng.normal(1, 0.03, shape)
    return Volume((values**0.9 * gain).astype(np.float32), volume.affine)


def get_signature(directory, volume, **settings):
    write_volume(path := directory / "FLAIR.nii.gz", volume)
    return compute_signature(prepare_case({"FLAIR": path}, VolumeSettings(**settings)))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    data, heads = tmp_path_factory.mktemp("duplicates"), list(map(create_head, range(6)))
    for index, volume in enumerate(heads):
        write_volume(data / f"{index}/FLAIR.nii.gz", volume)
    shutil.copytree(data / "0", data / "copy")
    image = nib.Nifti1Image(heads[1].values * np.float32(0.37), heads[1].affine)
    (data / "reexport").mkdir()
    nib.save(image.as_reoriented([[2, -1], [0, 1], [1, -1]]), data / "reexport/flair.nii")
    put(data / "dicom/FLAIR", heads[2], "dicom", "FLAIR")
    write_volume(data / "repeat/FLAIR.nii.gz", simulate_repeat_scan(heads[3], 0))
    rows = [(index, index % 2, "north") for index in range(6)]
    rows += [(name, int(original) % 2, "south") for name, original in DUPLICATES.items()]
    write_sheet(data / "labels.csv", ("id", "MGMT", "hospital"), rows)
    with ProgressDisplay() as display:
        yield Source(data, SiteSettings(), display)


def get_case_id(case, source):
    return case.path.relative_to(source.folder).parts[0]


def test_check_reports_each_duplicate(source):
    findings = check_cases(source, small_mgmt_plan().data, 1, lambda *_: None)
    assert findings.faults[SAME_HEAD] == [
        f"{first} and {name}" for name, first in DUPLICATES.items()
    ]


@pytest.mark.parametrize("split", ["iid", "column:hospital"])
def test_duplicates_share_a_site_split_and_fold(source, split):
    site_split = parse_split(split, None)
    task = task_of(small_mgmt_plan(folds=3))
    data = task.simulated_data(source, Study(hospital=site_split.column))
    assignments = {
        get_case_id(case, source): (case.group, site, case.split, case.fold)
        for site, cases in partition_data(data, site_split)[1].items()
        for case in cases
    }
    assert len(set(assignments.values())) == 6
    assert all(assignments[name] == assignments[first] for name, first in DUPLICATES.items())


def test_recorded_folds_survive_the_merge(source, in_workspace):
    def get_folds(**settings):
        cases = find_cohort("north", small_mgmt_plan(folds=3, **settings), source)
        return {get_case_id(case, source): case.fold for case in cases}

    recorded = get_folds(group_near_copies=False)
    expected = {name: recorded[DUPLICATES.get(name, name)] for name in recorded}
    assert recorded != expected == get_folds()


def test_a_pair_is_registered_once_and_a_changed_scan_again(tmp_path, monkeypatch):
    head = create_head(0)
    first, repeat, other = (
        get_signature(tmp_path, volume)
        for volume in (head, simulate_repeat_scan(head, 0), create_head(1))
    )
    measure = Mock(wraps=same_head.measure_similarity)
    monkeypatch.setattr(same_head, "measure_similarity", measure)
    for second, expected in ((repeat, [(0, 1)]), (other, [])):
        for is_cached in (False, True):
            measure.reset_mock()
            assert find_same_heads([first, second], tmp_path) == expected
            assert measure.called != is_cached


@pytest.mark.parametrize(
    ("cohort", "settings"),
    [
        (Cohort(size=24, sites=1), {"volume_size": (16, 16, 8)}),
        (
            Cohort(size=48, sites=1, whole_head=True),
            {"volume_size": (64, 64, 48), "skull_stripped": False},
        ),
    ],
)
def test_coarse_phantoms_are_not_merged(tmp_path, cohort, settings):
    volumes = (scan_case(cohort, index)["FLAIR"] for index in range(20))
    signatures = [get_signature(tmp_path, volume, **settings) for volume in volumes]
    assert find_same_heads(signatures, tmp_path) == []


def test_only_repeat_scans_match_among_real_atlas_registered_brains(tmp_path, real_data):
    run(sys.executable, real_data / "gbm/unpack", tmp_path / "gbm")
    volumes = [read_volume(path) for path in sorted(tmp_path.glob("gbm/*/FLAIR.nii.gz"))[:16]]
    count = len(volumes)
    volumes += [simulate_repeat_scan(volumes[index], index) for index in range(3)]
    signatures = [get_signature(tmp_path, volume) for volume in volumes]
    expected = [(index, count + index) for index in range(3)]
    assert find_same_heads(signatures, tmp_path) == expected
