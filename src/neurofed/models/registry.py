"""Backbones by name: the papers' own, and any of timm's."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

import timm
import torch
from torch import nn

from ..errors import NeurofedError
from ..settings.runner import RANDOM
from ..workspace import PACKAGE, WORKSPACE_CODE
from .hub import resolve_weights_source
from .small_cnn import SmallCnn

# A timm name, or a network of ours whose `forward_features` takes [image, 1, row, column].
type BackboneSource = str | Callable[[], nn.Module]

BACKBONES: dict[str, BackboneSource] = {
    "small_cnn": SmallCnn,
    "mobilenetv2": "mobilenetv2_100.ra_in1k",
    "vgg16": "vgg16.tv_in1k",
    "vgg19": "vgg19.tv_in1k",
    "inceptionv3": "inception_v3.tv_in1k",
    "resnet50": "resnet50.a1_in1k",
    "densenet121": "densenet121.ra_in1k",
    "xception": "legacy_xception.tf_in1k",
}


def is_ours(name: str) -> bool:
    return callable(_find_backbone(name))


def _find_backbone(name: str) -> BackboneSource:
    """Search `BACKBONES`, then timm, then the current workspace. Return `name` if none has it."""
    if name.lower() in BACKBONES or timm.is_model(name):
        return BACKBONES.get(name.lower(), name)
    return _import_workspace_backbones().get(name.lower(), name)


def _import_workspace_backbones() -> Mapping[str, BackboneSource]:
    """An installed `neurofed` command is not the workspace's copy of the code, which fx runs."""
    init_file = (WORKSPACE_CODE / "__init__.py").resolve()
    if not init_file.is_file() or init_file.parent == PACKAGE:
        return {}
    # Each workspace is imported once, as a package of its own.
    package_name = f"neurofed_workspace_{abs(hash(init_file))}"
    if package_name not in sys.modules:
        spec = spec_from_file_location(package_name, init_file)
        assert spec and spec.loader
        sys.modules[package_name] = package = module_from_spec(spec)
        spec.loader.exec_module(package)
    backbones: Mapping[str, BackboneSource] = import_module(
        f"{package_name}.models.registry"
    ).BACKBONES
    return backbones


def build_backbone(name: str, size: tuple[int, int], weights: str | None) -> nn.Module:
    """`weights` is a file, RANDOM, or None for the model hub's."""
    known = _find_backbone(name)
    file = None if weights in (None, RANDOM) else Path(str(weights))
    if file and not file.is_file():
        raise NeurofedError(f"The weights of {name}, {file}, are not a file.")
    if callable(known):
        if file:
            raise NeurofedError(f"{name} takes no weights file. To start from a model, use --init.")
        return known()
    options = _timm_options(known, size)
    try:
        if weights != RANDOM:
            source = {"file": str(file)} if file else resolve_weights_source(known)
            options["pretrained_cfg_overlay"] = source
        with torch.random.fork_rng([]):
            backbone = timm.create_model(known, pretrained=weights != RANDOM, **options)
        if file:
            _require_all_loaded(backbone, timm.create_model(known, **options))
        return backbone
    # The errors of the hub's client, and of the readers of weights, share no base class.
    except Exception as error:
        if file:
            raise NeurofedError(
                f"{file} does not hold timm's weights for {known}: {error}"
            ) from None
        raise NeurofedError(
            f"Cannot get the pretrained weights of {known}: {error}\n"
            "Connect this machine to the internet once, or copy in timm's .safetensors or .pth "
            f"file for that model and set `weights: {{{name}: FILE}}` in the plan."
        ) from None


def _require_all_loaded(loaded: nn.Module, same_seed: nn.Module) -> None:
    """timm leaves a layer that the file lacks at its random start, and says nothing."""
    for name, weight in loaded.named_parameters():
        if weight.ndim > 1 and weight.any() and weight.equal(same_seed.get_parameter(name)):
            raise ValueError(f"it has no {name}")


def _timm_options(name: str, size: tuple[int, int]) -> dict[str, Any]:
    # A prefix such as `hf-hub:` would let a model file send timm to the network.
    if ":" in name or not timm.is_model(name):
        raise NeurofedError(
            f"timm has no model called {name}, and this copy of neurofed defines none. If it is a "
            f"backbone of your own, go to the workspace whose {WORKSPACE_CODE}/models/registry.py "
            "lists it, and run the command there as `python -m src.neurofed`. Otherwise choose "
            f"from timm.list_pretrained(), or: {', '.join(BACKBONES)}."
        )
    config = timm.get_pretrained_cfg(name.partition(".")[0])
    sized = {"img_size": size} if config and config.fixed_input_size else {}
    return {"in_chans": 1, "num_classes": 0, **sized}
