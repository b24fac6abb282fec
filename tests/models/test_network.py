import copy
import json

import numpy as np
import pytest
import timm
import torch
from safetensors.numpy import save_file

from builders import small_plan
from neurofed.errors import NeurofedError
from neurofed.models.backbone import cut_backbone
from neurofed.models.stored import save_model
from neurofed.tasks.registry import load_model, pretrained_model, task_of_model
from neurofed.training.device import Device


@pytest.mark.parametrize(
    ("name", "taps", "train_from"),
    [
        ("mobilenetv2_100", ["blocks.2.1.bn2", "blocks.4.0.bn2"], None),
        ("mobilenetv2_100", ["blocks.2.1.bn2", "blocks.4.0.bn2"], "blocks.3.1.conv_dw"),
        ("efficientnet_b3", ["blocks.1.0.bn2", "blocks.3"], "blocks.3"),
        ("efficientnet_b3", ["blocks.1.0.bn2"], "all"),
        ("resnet18", ["layer2", "layer3.1.act1"], "layer3"),
        ("densenet121", ["features.transition1", "features.denseblock2"], None),
    ],
)
def test_the_cut_backbone_computes_what_timm_does(name, taps, train_from):
    torch.manual_seed(0)
    backbone, images = timm.create_model(name, in_chans=1), torch.randn(4, 1, 64, 64)
    for _ in range(3):
        backbone(images)  # Gives BatchNorm statistics for the folding to get wrong.
    frozen, tail = cut_backbone(copy.deepcopy(backbone), taps, train_from)
    expected = []
    for tap in taps:
        backbone.get_submodule(tap).register_forward_hook(
            lambda _, __, out: expected.append((out.var((2, 3), correction=0) + 1e-6) ** 0.25)
        )
    backbone.eval()(images)
    torch.testing.assert_close(tail(*frozen(images)), torch.cat(expected, 1), atol=1e-3, rtol=1e-3)
    assert bool(list(tail.parameters())) == bool(train_from)
    assert not any(parameter.requires_grad for parameter in frozen.parameters())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backbone": "mobilenet_v2"}, "no model called"),
        ({"backbone": "mobilenetv2_100.nothing"}, "Cannot get the pretrained weights"),
        ({"taps": ["layer3"]}, "no layer called layer3.*blocks.3"),
        ({"taps": ["global_pool"]}, "no spatial extent"),
        ({"taps": ["blocks.*.*.bn?"]}, "over the limit"),
        ({"backbone": "small_cnn"}, "not pretrained"),
        ({"train_from": "blocks.6"}, "after the last tap"),
    ],
)
def test_an_impossible_model_is_refused(settings, message):
    with pytest.raises(NeurofedError, match=message):
        pretrained_model(small_plan(**settings))


def network_of(model):
    return task_of_model(model.metadata).model_type()(model, Device(torch.device("cpu"))).network


@pytest.mark.parametrize("kind", ["initial_model", "mgmt_model"])
def test_a_saved_model_is_restored_whole(tmp_path, request, kind):
    initial = request.getfixturevalue(kind)
    model = initial.trained(initial.vector() + 1, {"round": 3, "threshold": 0.4})
    save_model(tmp_path / "m", model)
    loaded = load_model(tmp_path / "m")
    assert loaded.metadata == model.metadata
    np.testing.assert_equal(network_of(loaded).arrays(), dict(model.arrays))


def test_format_1_is_read_as_it_is_documented(tmp_path):
    stem = np.zeros((32, 1, 3, 3), np.float32)
    stem[0, 0, 1, 1] = 2
    arrays = {
        "frozen.mean": [0.5],
        "frozen.deviation": [0.25],
        "frozen.layers.conv_stem.weight": stem,
        "frozen.layers.conv_stem.bias": np.zeros(32),
        "head.mean": np.ones(32),
        "head.scale": np.full(32, 0.5),
        "head.solved": np.eye(32)[[0, 0]] * [[1], [-1]],
        "head.offset": [0, 1],
        "head.hidden.weight": np.eye(32)[:1],
        "head.hidden.bias": [1],
        "head.output.weight": [[10], [0]],
        "head.output.bias": [0, 0.5],
    }
    model = {"backbone": "mobilenetv2_100.ra_in1k", "taps": ["conv_stem"], "train_from": None}
    model |= {"image_size": 32, "mirror": True, "hidden_units": 1, "dropout": 0.2}
    metadata = {"format": 1, "classes": ["a", "b"], "model": model, "seed": 0}
    metadata |= {"synthetic": False, "round": 1}
    tensors = {name: np.array(values, np.float32) for name, values in arrays.items()}
    save_file(tensors, tmp_path / "m", {"neurofed": json.dumps(metadata)})
    network = network_of(load_model(tmp_path / "m"))
    image = torch.zeros(1, 32, 32, dtype=torch.uint8)
    image[:, :16] = 255
    # The first channel is 4 or -4, so its feature is 2, and 2 again when standardised.
    logits = network.logits(network.features(network.frozen(image)))
    assert logits[0, 0].tolist() == pytest.approx([32, -0.5], abs=1e-4)

    save_file(tensors, tmp_path / "m", {"neurofed": json.dumps(metadata | {"format": 6})})
    with pytest.raises(NeurofedError, match="format version 6"):
        load_model(tmp_path / "m")


def test_a_pickle_is_not_opened(tmp_path):
    torch.save({"weight": torch.ones(1)}, tmp_path / "model.pt")
    with pytest.raises(NeurofedError, match="not a neurofed model"):
        load_model(tmp_path / "model.pt")
