"""Models in OpenFL's .pbuf files, which `fx plan initialize` writes and `fx model save` reads."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from openfl.protocols import utils
from safetensors import SafetensorError
from safetensors.numpy import load, save

from ..errors import NeurofedError
from ..files import replacing
from ..models.stored import StoredModel
from ..settings.plan import AnyPlan
from ..tasks.registry import parse_metadata, require_rounds, task_of

# A .pbuf holds only tensors, so the model's description goes in as one.
_ABOUT = "about"


class Pipeline:
    """Lossless, and keeps each tensor's type and shape."""

    def forward(self, data: np.ndarray, **_: Any) -> tuple[bytes, list[Any]]:
        return save({"tensor": np.asarray(data, order="C")}), []

    def backward(self, data: bytes, **_: Any) -> np.ndarray:
        try:
            return load(data)["tensor"]
        except SafetensorError:
            raise NeurofedError("That .pbuf file was not written by neurofed.") from None


def to_tensors(model: StoredModel) -> dict[str, np.ndarray]:
    return {
        _ABOUT: np.frombuffer(model.metadata.model_dump_json().encode(), np.uint8),
        **model.arrays,
    }


def from_tensors(tensors: Mapping[str, np.ndarray], source: Path) -> StoredModel:
    arrays = dict(tensors)
    if _ABOUT not in arrays:
        raise NeurofedError(f"{source} holds no neurofed model.")
    return StoredModel(parse_metadata(arrays.pop(_ABOUT).tobytes(), source), arrays)


def write_state(path: Path, model: StoredModel) -> None:
    """Protobuf messages that follow each other read as one, so one tensor at a time is copied."""
    with replacing(path) as scratch, scratch.open("wb") as file:
        for name, tensor in to_tensors(model).items():
            proto = utils.construct_model_proto({name: tensor}, model.metadata.round, Pipeline())
            file.write(proto.SerializeToString())


def read_initial(plan: AnyPlan) -> StoredModel:
    """The whole starting model. It is how the frozen weights reach a site."""
    path = Path(plan.rules.init_state_path)
    remedy = "The admin runs `fx plan initialize`, then exports the workspace to the sites."
    try:
        tensors = {
            t.name: Pipeline().backward(t.data_bytes) for t in utils.load_proto(path).tensors
        }
    except (FileNotFoundError, DecodeError):
        raise NeurofedError(f"{path} is missing or damaged. {remedy}") from None
    model = from_tensors(tensors, path)
    if odd := model.metadata.differences(task_of(plan).metadata()):
        raise NeurofedError(f"{path} does not match the plan's {', '.join(odd)}. {remedy}")
    require_rounds(model.metadata, plan)
    return model
