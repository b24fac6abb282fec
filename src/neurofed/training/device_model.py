"""A stored model's network, on a device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, TypeVar, cast

import numpy as np
import torch
from torch import nn

from ..errors import NeurofedError
from ..models.layers import Network
from ..models.metadata import Metadata
from ..models.registry import build_backbone, is_ours
from ..models.stored import StoredModel
from ..settings.runner import RANDOM, WHOLE_BACKBONE
from .device import Device

M = TypeVar("M", bound=Metadata, covariant=True)
N = TypeVar("N", bound=Network, covariant=True)

# What the frozen layers give, in 16 bits: one array for each tensor that the tail takes.
Activations = Sequence[np.ndarray]
# Gives a backbone by its name, for images of so many rows and columns.
Backbones = Callable[[str, tuple[int, int]], nn.Module]


class DeviceModel(ABC, Generic[M, N]):
    """A model that is ready to compute. Each task has a subclass, which builds its network."""

    def __init__(self, stored: StoredModel, device: Device) -> None:
        self.stored, self.metadata, self.device = stored, cast(M, stored.metadata), device
        self.network = self.build(
            stored.metadata, lambda name, size: build_backbone(name, size, RANDOM)
        )
        expected, found = (
            {(name, array.shape) for name, array in arrays.items()}
            for arrays in (self.network.arrays(), stored.arrays)
        )
        if odd := expected ^ found:
            raise NeurofedError(
                f"The model's weights do not fit its description, as at {min(odd)[0]}."
            )
        self.network.set_arrays(stored.arrays)
        self.network.to(device.place).to(memory_format=torch.channels_last)

    @staticmethod
    @abstractmethod
    def build(metadata: Metadata, backbones: Backbones) -> N:
        """The untrained network."""

    @classmethod
    def pretrained(cls, metadata: Metadata, files: Mapping[str, str]) -> StoredModel:
        """The admin's starting point, and the only use of a model hub. `files` is by backbone."""
        names = metadata.model.backbones
        if unused := set(files).difference(names):
            raise NeurofedError(
                f"weights names {min(unused)}, but the plan has {', '.join(names)}."
            )
        random_backbones = [name for name in names if is_ours(name) or files.get(name) == RANDOM]
        if random_backbones and metadata.model.train_from != WHOLE_BACKBONE:
            raise NeurofedError(
                f"{random_backbones[0]} is not pretrained, so its frozen layers would keep their "
                f"random weights. Set train_from: {WHOLE_BACKBONE}, or use a pretrained backbone."
            )
        metadata = metadata.model_copy(update={"random_backbones": random_backbones})

        def backbone(name: str, size: tuple[int, int]) -> nn.Module:
            # A head's first weights do not depend on how the backbone got its own.
            with torch.random.fork_rng([]):
                return build_backbone(name, size, files.get(name))

        torch.manual_seed(metadata.seed)
        return StoredModel(metadata, cls.build(metadata, backbone).arrays())

    def weights(self) -> np.ndarray:
        return StoredModel(self.metadata, self.network.arrays()).vector()

    def set_weights(self, vector: np.ndarray) -> None:
        self.network.set_arrays(self.stored.unpack(vector))

    def to_device(self, rows: Activations) -> list[torch.Tensor]:
        return [torch.from_numpy(part).to(self.device.place).float() for part in rows]


AnyDeviceModel = DeviceModel[Metadata, Network]
