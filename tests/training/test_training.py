import stat
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import softmax

from builders import noise, save_image, small_plan, split_cases
from neurofed.errors import NeurofedError
from neurofed.models.stored import FROZEN
from neurofed.settings.site import SiteSettings
from neurofed.strategies import build_strategy
from neurofed.tasks.registry import pretrained_model
from neurofed.tasks.slices.batches import image_batches
from neurofed.tasks.slices.classifier import Classifier
from neurofed.tasks.slices.examples import load_examples, open_cache
from neurofed.tasks.slices.folders import find_labelled
from neurofed.tasks.slices.settings import SliceTrainingSettings
from neurofed.training.device import Device, open_device
from neurofed.training.loop import Batches, train

CPU = Device(torch.device("cpu"))
NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(scope="module")
def cases(phantoms):
    return split_cases(find_labelled(phantoms)[0], small_plan().data, 0)[:40]


def build(device=CPU, **changes):
    return Classifier(pretrained_model(small_plan(**changes)), device)


def examples_of(cases, classifier, cache):
    return load_examples(cases, classifier, open_cache(cache, classifier), lambda _: None)


def test_one_step_equals_the_gradient_worked_in_numpy(cases, tmp_path):
    classifier = build(mirror=False, dropout=0)
    examples = examples_of(cases, classifier, tmp_path)
    before = {name: array.copy() for name, array in classifier.network.arrays().items()}
    settings = SliceTrainingSettings(optimizer="sgd", lr=0.4, local_epochs=1, label_smoothing=0.1)
    train(image_batches(classifier, examples, settings, 0), CPU, settings, factor=0.5, seed=0)

    features = examples.activations[0][:, 0].astype(np.float32)
    hidden = np.maximum(features @ before["head.hidden.weight"].T + before["head.hidden.bias"], 0)
    prior = (np.bincount(examples.labels, minlength=4) + 1) / (len(cases) + 4)
    error = softmax(np.log(prior)) - (0.9 * np.eye(4)[examples.labels] + 0.1 * prior)
    after = classifier.network.arrays()["head.output.weight"]
    np.testing.assert_allclose(after, -0.2 * error.T @ hidden / len(cases), atol=1e-6)


@pytest.mark.parametrize(
    "device",
    [
        CPU,
        replace(CPU, half=torch.float16),
        replace(CPU, half=torch.bfloat16),
        pytest.param(Device(torch.device("cuda"), torch.float16), marks=NO_GPU),
    ],
    ids=["cpu", "cpu-mixed", "cpu-bfloat16", "cuda-mixed"],
)
def test_training_lowers_the_loss_and_moves_only_unfrozen_layers(cases, tmp_path, device):
    classifier = build(device, train_from="blocks.3", dropout=0)
    examples = examples_of(cases, classifier, tmp_path)
    reference = examples_of(cases, build(train_from="blocks.3"), tmp_path).activations[0]
    assert np.corrcoef(examples.activations[0].ravel(), reference.ravel())[0, 1] > 0.99
    features = np.concatenate(next(classifier.features(examples.activations)))
    scaling = {"head.mean": features.mean(axis=0), "head.scale": features.std(axis=0) + 0.01}
    classifier.network.set_arrays(scaling)
    settings = SliceTrainingSettings(batch_size=20, lr=0.003, local_epochs=3)
    batches = image_batches(classifier, examples, settings, 0)
    losses = [train(batches, device, settings, 1, seed).loss for seed in range(3)]
    assert losses[-1] < 0.9 * losses[0]
    for name, array in classifier.network.arrays().items():
        if name.startswith((FROZEN, "tail.")):
            assert np.array_equal(array, classifier.stored.arrays[name]) == name.startswith(FROZEN)


def constant_lesson(labels):
    """Two logits that are the model's only weights."""
    head = torch.nn.Linear(1, 2)
    torch.nn.init.zeros_(head.bias)
    labels = np.array(labels)
    return Batches(
        head, torch.nn.Identity(), labels, 2, lambda b, _: head(torch.zeros(len(b), 1)), False
    )


PLAIN_SGD = {"optimizer": "sgd", "lr": 1, "label_smoothing": 0, "local_epochs": 1}


@pytest.mark.parametrize(("balance", "bias"), [("none", 0.25), ("class_weights", 0)])
def test_class_weights_cancel_the_pull_of_the_larger_class(balance, bias):
    batches = constant_lesson([0, 0, 0, 1])
    fit = train(batches, CPU, SliceTrainingSettings(balance=balance, **PLAIN_SGD), 1, 0)
    assert batches.head.bias.tolist() == pytest.approx([bias, -bias], abs=1e-6)
    assert fit == pytest.approx((np.log(2), 0.75))


def test_fedprox_pulls_back_by_mu_times_the_distance():
    batches = constant_lesson([0])
    settings = SliceTrainingSettings(balance="none", **PLAIN_SGD | {"local_epochs": 2})
    proximal = build_strategy("fedprox", {"mu": 0.4}).proximal
    train(batches, CPU, settings, 1, 0, proximal)
    # The first step goes to 0.5. The second has the gradient -1 / (1 + e) + 0.4 * 0.5.
    assert batches.head.bias[0].item() == pytest.approx(0.5 + 1 / (1 + np.e) - 0.2)


def test_repeats_even_out_the_classes_and_augmentation_moves_each_anew(cases, tmp_path):
    classifier = build(mirror=False)
    classifier.network.set_arrays({"head.solved": np.ones((4, classifier.stored.head_shape[1]))})
    examples = examples_of(cases, classifier, tmp_path)
    for augment in (False, True):
        settings = SliceTrainingSettings(balance="repeat", augment=augment)
        batches = image_batches(classifier, examples, settings, 0)
        assert set(np.bincount(batches.labels)) == {np.bincount(examples.labels).max()}
        seen = []
        classifier.network.head.register_forward_pre_hook(lambda _, x, seen=seen: seen.append(x[0]))
        batches.logits(np.array([0, 0]), np.random.default_rng(0))
        assert torch.equal(*seen[0]) != augment


def test_the_cache_is_private_reused_and_repaired(tmp_path, initial_model):
    for seed in range(3):
        save_image(tmp_path / f"data/glioma/{seed}.png", noise(seed))
    cases = split_cases(find_labelled(tmp_path / "data")[0], small_plan().data, 0)
    classifier, cache = Classifier(initial_model, CPU), tmp_path / "cache"
    first = examples_of(cases, classifier, cache).activations[0]
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700
    next(cache.rglob(cases[0].digest)).write_bytes(b"cut short")
    cases[1].path.unlink()
    np.testing.assert_allclose(examples_of(cases, classifier, cache).activations[0], first, 2e-3)

    save_image(cases[1].path, noise(9))
    weights = {**initial_model.arrays, "frozen.mean": np.zeros(1, np.float32)}
    for other in (build(image_size=96), Classifier(replace(initial_model, arrays=weights), CPU)):
        with pytest.raises(NeurofedError, match="changed after the data was split"):
            examples_of(cases, other, cache)


def test_a_missing_gpu_is_an_error():
    with pytest.raises(NeurofedError, match="cuda:99"):
        open_device(SiteSettings(device="cuda:99"))


def test_steps_that_the_loss_scaler_skips_are_reported(caplog):
    head, rows = torch.nn.Linear(2, 2), torch.full((4, 2), 3e4)
    labels, device = np.array([0, 1, 0, 1]), replace(CPU, half=torch.float16)
    batches = Batches(head, torch.nn.Identity(), labels, 2, lambda b, _: head(rows[b]), False)
    train(batches, device, SliceTrainingSettings(local_epochs=3), 1, 0)
    assert "3 steps were skipped" in caplog.text


def test_a_device_that_cannot_compute_is_named():
    with pytest.raises(NeurofedError, match="cannot compute on meta"):
        Device(torch.device("meta")).try_out()
