import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from builders import ROOT, make_cases, noise, small_plan
from neurofed.errors import NeurofedError
from neurofed.models.dropout import Dropout
from neurofed.models.registry import BACKBONES
from neurofed.models.stored import save_model
from neurofed.tasks.registry import load_model, load_start, pretrained_model, read_plan
from neurofed.tasks.slices.batches import image_batches
from neurofed.tasks.slices.classifier import Classifier
from neurofed.tasks.slices.ensembles import join
from neurofed.tasks.slices.examples import Examples
from neurofed.tasks.slices.network import combine
from neurofed.training.device import Device
from neurofed.training.loop import train

CPU = Device(torch.device("cpu"))
PAPER = read_plan(ROOT / "plan/plans/paper-ensemble/plan.yaml").with_settings(
    {"image_size": 80, "dense_units": [8], "augment": False, "dropout": 0, "lr": 1e-3}
)
IMAGES = [noise(seed, 96) for seed in range(4)]


def build(plan=PAPER, **changes):
    plan = plan.with_settings(changes | {"weights": "random"})
    return pretrained_model(plan)


def scores(model):
    classifier = Classifier(model, CPU)
    return classifier.log_probabilities(classifier.activate([*map(classifier.prepare, IMAGES)]))


@pytest.mark.parametrize("name", [*BACKBONES, "small_cnn+mobilenetv2", "test_vit", "test_convnext"])
def test_each_model_trains_a_step_saves_loads_and_predicts_the_same(name, tmp_path):
    initial = build(backbone=name)
    classifier = Classifier(initial, CPU)
    activations = classifier.activate([*map(classifier.prepare, IMAGES)])
    examples = Examples(make_cases([0, 1, 0, 1]), activations)
    batches = image_batches(classifier, examples, PAPER.runner.training, 0)
    train(batches, CPU, PAPER.runner.training, 1, 0)
    trained = initial.trained(classifier.weights(), {"round": 1})
    moved = {n for n, array in trained.arrays.items() if (array != initial.arrays[n]).any()}
    assert {each.split(".")[0] for each in moved} == {"head", "tail"}
    save_model(tmp_path / "model", trained)
    expected = classifier.log_probabilities(activations)
    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(scores(load_model(tmp_path / "model")), expected)


@pytest.mark.parametrize("name", ["resnet18", "test_vit", "swin_tiny_patch4_window7_224"])
def test_any_kind_of_timm_model_has_stages_for_the_closed_form(name):
    plan = small_plan(backbone=name, taps=["stages"], train_from="all")
    widths = [stage["num_chs"] for stage in timm.create_model(name).feature_info]
    assert build(plan).head_shape == (4, sum(widths[-3:]))


def test_a_local_file_gives_its_weights_and_a_wrong_one_is_named(tmp_path):
    plan = small_plan(backbone="test_resnet", taps=["last"], train_from="all")
    theirs = timm.create_model("test_resnet").state_dict()
    save_file(theirs, tmp_path / "good.safetensors")
    save_file(
        {n: t for n, t in theirs.items() if "layer2.0.conv1" not in n}, tmp_path / "bad.safetensors"
    )
    model = pretrained_model(
        plan.with_settings({"weights": {"test_resnet": str(tmp_path / "good.safetensors")}})
    )
    np.testing.assert_equal(
        model.arrays["tail.layer1.0.conv1.weight"], theirs["layer1.0.conv1.weight"].numpy()
    )
    for files, message in [
        ({"test_resnet": str(tmp_path / "bad.safetensors")}, "it has no layer2.0.conv1.weight"),
        ({"test_resnet": str(tmp_path / "none")}, "are not a file"),
        ({"vgg19": "random"}, "names vgg19"),
    ]:
        with pytest.raises(NeurofedError, match=message):
            pretrained_model(plan.with_settings({"weights": files}))


def test_a_vote_follows_the_majority_where_the_average_does_not():
    logits = torch.tensor([[[0.6, 0.4], [0.6, 0.4], [0.01, 0.99]]]).log()
    assert combine(logits).exp()[0].tolist() == pytest.approx([1.21 / 3, 1.79 / 3])
    assert combine(logits, vote=True).exp()[0].tolist() == pytest.approx([7.21 / 12, 4.79 / 12])


def test_models_that_were_trained_apart_are_averaged():
    frozen = PAPER.with_settings({"backbone": "mobilenetv2", "train_from": None})
    members = [build(backbone="small_cnn"), pretrained_model(frozen)]
    expected = np.mean([np.exp(scores(member)) for member in members], axis=0)
    np.testing.assert_allclose(np.exp(scores(join(members, "average"))), expected, atol=1e-6)
    with pytest.raises(NeurofedError, match="differ in image_size"):
        join([members[0], build(backbone="small_cnn", image_size=64)], "vote")


def test_a_starting_model_must_fit_the_plan(initial_model, tmp_path):
    save_model(tmp_path / "m", initial_model.trained(initial_model.vector(), {"round": 1}))
    assert load_start(tmp_path / "m", small_plan(seed=5, lr=0.1)).metadata.round == 1
    with pytest.raises(NeurofedError, match="plan's classes, image_size"):
        load_start(tmp_path / "m", small_plan(classes=["a", "b"], image_size=96))


def test_dropout_drops_its_share_evenly_and_keeps_the_mean():
    torch.manual_seed(0)
    values = torch.ones(9, 7, 101, 103).to(memory_format=torch.channels_last)
    dropped = Dropout(0.2)(values)
    assert dropped.unique().tolist() == [0, 1.25]
    assert dropped.mean((0, 2, 3)).tolist() == pytest.approx([1] * 7, abs=0.01)
    assert Dropout(0.2).eval()(values) is values
