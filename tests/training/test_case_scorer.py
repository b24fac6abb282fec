import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.random import default_rng
from scipy.special import logit

from builders import WHOLE_HEAD, small_mgmt_plan
from neurofed.datasets.cases import Case
from neurofed.datasets.findings import Findings
from neurofed.dicom.writing import series_datasets, write_series
from neurofed.errors import NeurofedError
from neurofed.imaging.nifti import Volume, read_volume
from neurofed.imaging.sequences import SEQUENCES
from neurofed.models.stored import FROZEN
from neurofed.tasks.registry import pretrained_model
from neurofed.tasks.volumes.batches import moved_volumes, sequence_batches
from neurofed.tasks.volumes.cohort import case_digest, load_prepared
from neurofed.tasks.volumes.covariates import CovariateTable
from neurofed.tasks.volumes.examples import CaseExamples, Stacks
from neurofed.tasks.volumes.intake import gather_cases
from neurofed.tasks.volumes.layouts import find_cases
from neurofed.tasks.volumes.phantoms import Cohort, write_cohort
from neurofed.tasks.volumes.prediction import predict_cases
from neurofed.tasks.volumes.scorer import CaseScorer, axial_slices
from neurofed.tasks.volumes.settings import VolumeTrainingSettings
from neurofed.training.device import Device
from neurofed.training.loop import train

CPU = Device(torch.device("cpu"))
NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
PAPER = {"head": "paper", "train_from": "all", "pooling": "mean", "taps": ["blocks.1.0.bn2"]}


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    write_cohort(folder, Cohort(cases=5, sites=1, size=40), False, lambda *_: None)
    volumes = small_mgmt_plan().data.volumes
    return [
        Case(c.folder, int(index < 4), case_digest(c.files, volumes), "", "train", False, c.files)
        for index, c in enumerate(find_cases(folder))
    ]


def build(device=CPU, **changes):
    """A scorer whose heads all say something."""
    model = pretrained_model(small_mgmt_plan(**changes))
    vector, rng = model.vector(), np.random.default_rng(0)
    for name, array in model.unpack(vector).items():
        if name.endswith(("output.weight", "solved")):
            array[:] = rng.normal(0, 1 / array.shape[1] ** 0.5, array.shape)
    return CaseScorer(model.trained(vector, {"sequences": SEQUENCES}), device)


def volume(filled, depth=12):
    values = np.zeros((48, 48, depth), np.float16)
    values[..., filled] = np.random.default_rng(0).random((len(filled), 48, 48)).T
    return values


def focus(filled, depth=12):
    inside = np.zeros((48, 48, depth), bool)
    inside[10:30, 5:20, filled] = True
    return inside


def stack_of(scorer, slices):
    return scorer.activate(volume(range(12)), focus(range(slices)))


def test_empty_slices_reach_neither_the_backbone_nor_the_score():
    scorer, seen = build(**WHOLE_HEAD), []
    scorer.network.frozen.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    stacks = [scorer.activate(volume(filled)) for filled in ([0, 1, 2], [4, 5, 9], [])]
    assert (sum(seen), stacks[2]) == (6, [])
    np.testing.assert_equal(stacks[0], stacks[1])


def test_features_come_from_the_tumour_and_not_from_the_rest_of_the_brain():
    scorer, scan, inside = build(taps=["conv_stem"]), volume(range(12)), focus([3, 4])
    far, near = scan.copy(), scan.copy()
    far[:, 30:], far[..., 5:], near[10:20] = 0.5, 0.5, 0.5
    plain, *changed = (
        scorer.summaries("T1w", [scorer.activate(each, inside)]) for each in (scan, far, near)
    )
    assert [np.array_equal(plain, each) for each in changed] == [True, False]


def test_a_tumours_measures_are_those_worked_by_hand():
    """It fills a quarter of two slices, at the patient's left front, and is evenly bright."""
    scorer, inside = build(), np.zeros((48, 48, 12), bool)
    inside[:24, 24:, 9:11] = True
    [summary] = scorer.summaries("T1w", [scorer.activate(0.5 * inside, inside)])
    places_and_brightness = np.array([0.25, 0.25, 0.25, 1 / 3, np.log(0.5), np.log(0.5)]) / 0.15
    assert summary[-7:] == pytest.approx([np.log(1 / 24) / 0.7, *places_and_brightness], abs=5e-3)


@pytest.mark.parametrize("changes", [{}, {"train_from": "blocks.3"}, PAPER])
def test_a_score_does_not_depend_on_the_other_cases_but_does_on_slice_order(changes):
    scorer = build(**changes)
    stacks = [stack_of(scorer, depth) for depth in (2, 12, 5)]
    alone = np.concatenate([scorer.probabilities("T2w", [stack]) for stack in stacks])
    np.testing.assert_allclose(scorer.probabilities("T2w", stacks), alone, atol=1e-5)
    upside_down = [part[::-1] for part in stacks[1]]
    assert abs(logit(scorer.probabilities("T2w", [upside_down])[0, 1]) - logit(alone[1, 1])) > 1e-4


def test_augmentation_moves_a_volume_and_its_tumour_alike_and_follows_the_seed():
    inside = axial_slices(focus([0, 1], 2))[:, None].astype(np.float16)
    first, again, other = (moved_volumes([inside, inside], default_rng(s)) for s in (0, 0, 1))
    np.testing.assert_equal([first[0], first[0][0], again], [first[1], first[0][1], first])
    assert not np.array_equal(first[0], other[0])
    assert first[0].sum(dtype=float) == pytest.approx(inside.sum(), rel=0.25)


def test_chunks_that_are_computed_twice_give_the_same_gradient():
    def gradient(slices_at_once):
        scorer = build(replace(CPU, slices_at_once=slices_at_once), train_from="blocks.3")
        stacks = [stack_of(scorer, depth) for depth in (7, 12)]
        scorer.logits("T1w", stacks)[:, 1].square().sum().backward()
        return torch.cat([p.grad.ravel() for p in scorer.network.T1w.tail.parameters()])

    whole = gradient(100)
    torch.testing.assert_close(gradient(4), whole, atol=1e-4 * whole.abs().max(), rtol=1e-3)


@pytest.mark.parametrize("changes", [{}, {"train_from": "blocks.3"}, PAPER])
@pytest.mark.parametrize(
    "device",
    [CPU, pytest.param(Device(torch.device("cuda"), torch.float16), marks=NO_GPU)],
    ids=["cpu", "cuda"],
)
def test_training_moves_one_sequences_unfrozen_layers(cases, tmp_path, device, changes):
    scorer = build(device, **changes)
    examples = CaseExamples(cases, Stacks(scorer, tmp_path), lambda _: None)
    batches = sequence_batches(scorer, examples, "T1w", augment=changes is PAPER, seed=0)
    assert np.bincount(batches.labels).tolist() == ([4, 4] if changes is PAPER else [1, 4])
    train(batches, device, VolumeTrainingSettings(batch_size=3, backbone_lr=1e-3), 1, 0)
    arrays = scorer.network.arrays()
    moved = {n for n, array in arrays.items() if not np.array_equal(array, scorer.stored.arrays[n])}
    assert all(name.startswith("T1w.") for name in moved)
    assert "T1w.head.lstm.weight_hh_l1" in moved
    assert any(".tail." in name for name in moved) == bool(changes)
    assert any("tail.bn1.running_var" in name for name in moved) == (changes is PAPER)
    assert (sum(name.startswith(FROZEN) for name in arrays) == 3) == (changes is PAPER)


def test_one_case_can_train_the_papers_head(cases, tmp_path):
    scorer = build(**PAPER)
    examples = CaseExamples(cases[:1], Stacks(scorer, tmp_path), lambda _: None)
    batches = sequence_batches(scorer, examples, "FLAIR", augment=True, seed=0)
    assert 0 < train(batches, CPU, VolumeTrainingSettings(), 1, 0).loss < 20


def test_features_are_computed_once_and_again_if_the_cache_goes(cases, tmp_path):
    scorer, runs = build(), []
    scorer.network.frozen.register_forward_pre_hook(lambda *_: runs.append(1))
    first = CaseExamples(cases, Stacks(scorer, tmp_path), lambda _: None)
    scores, computed = first.probabilities(scorer, SEQUENCES), len(runs)
    CaseExamples(cases, Stacks(scorer, tmp_path), lambda _: None).probabilities(scorer, SEQUENCES)
    assert len(runs) == computed >= 4 * len(cases)
    shutil.rmtree(tmp_path)
    np.testing.assert_array_equal(first.probabilities(scorer, SEQUENCES), scores)
    with pytest.raises(NeurofedError, match="changed after the data was split"):
        CaseExamples([replace(cases[0], digest="0")], Stacks(scorer, tmp_path), lambda _: None)


def test_real_patients_score_the_same_from_dicom_in_another_plane(real_data, tmp_path):
    nifti = find_cases(real_data / "brats")
    for case in nifti:
        del case.files["seg"]
        for sequence, axes in zip(SEQUENCES, [(0, 2, 1), (1, 2, 0)] * 2, strict=True):
            scan = read_volume(case.files[sequence])
            affine = scan.affine[:, [*axes, 3]]
            affine[:, 3] += affine[:, 1] * (scan.values.shape[axes[1]] - 1)
            affine[:, 1] *= -1
            turned = Volume(scan.values.transpose(axes)[:, ::-1].astype(np.int16), affine)
            datasets = series_datasets(turned, case.name, sequence)
            write_series(tmp_path / "dicom" / case.name / sequence, datasets)
    dicom = gather_cases(tmp_path / "dicom", tmp_path / "converted", lambda *_: None, Findings())
    scorer = build(volume_size=[128, 128, 32])
    for pair in zip(nifti, dicom, strict=True):
        one, other = (load_prepared(c.files, scorer.metadata.volumes, tmp_path) for c in pair)
        assert list(one.volumes) == list(SEQUENCES)
        np.testing.assert_equal(one.volumes, other.volumes)
    none = CovariateTable(scorer.metadata)
    expected, found = (
        [s.by_sequence for s in predict_cases(scorer, c, none, tmp_path)] for c in (nifti, dicom)
    )
    np.testing.assert_equal(expected, found)
    assert expected[0]["FLAIR"][1] != expected[1]["FLAIR"][1]
