"""The one path from an image's pixels to its scores, for sites and for `predict`."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from ...imaging.images import resize
from ...models.layers import SolvedHead, products_to_bfloat16
from ...models.metadata import Metadata
from ...models.stored import StoredModel
from ...training.device import Device
from ...training.device_model import Activations, Backbones, DeviceModel
from .network import Ensemble, SliceNetwork, combine
from .settings import SliceMetadata

_SCORED_AT_ONCE = 256


def mirrored(images: torch.Tensor, views: int) -> torch.Tensor:
    return torch.stack([images, images.flip(2)][:views], dim=1)


class Classifier(DeviceModel[SliceMetadata, SliceNetwork | Ensemble]):
    """Its activations have the shape [image, view, ...]."""

    def __init__(self, model: StoredModel, device: Device) -> None:
        super().__init__(model, device)
        self.classes = len(self.metadata.classes)
        self.views = 2 if self.metadata.model.mirror else 1
        self.images_at_once = device.at_once(self.metadata.model.image_size**2)

    @staticmethod
    def build(metadata: Metadata, backbones: Backbones) -> SliceNetwork | Ensemble:
        assert isinstance(metadata, SliceMetadata)
        size = (metadata.model.image_size, metadata.model.image_size)
        members = [
            SliceNetwork(backbones(settings.backbone, size), settings, len(metadata.classes))
            for settings in metadata.members or metadata.model.members
        ]
        return Ensemble(members) if members[1:] else members[0]

    @cached_property
    def _frozen(self) -> tuple[Device, torch.nn.Module]:
        if not (self.metadata.model.frozen_bfloat16 and self.device.is_quick_in_bfloat16):
            return self.device, self.network.frozen
        quick = replace(self.device, half=torch.bfloat16)
        return quick, products_to_bfloat16(deepcopy(self.network.frozen))

    def prepare(self, grey: np.ndarray) -> np.ndarray:
        return resize(grey, self.metadata.model.image_size)

    def views_of(self, prepared: Sequence[np.ndarray]) -> torch.Tensor:
        return mirrored(torch.from_numpy(np.stack(prepared)).to(self.device.place), self.views)

    @torch.no_grad()
    def activate(self, prepared: Sequence[np.ndarray]) -> Activations:
        """Run the frozen layers on each image and, if the model mirrors, its mirror image."""
        views = self.views_of(prepared)
        device, frozen = self._frozen
        with device.autocast():
            outputs = frozen(views.flatten(0, 1))
        return [out.unflatten(0, views.shape[:2]).half().cpu().numpy() for out in outputs]

    def features(self, activations: Activations) -> Iterator[np.ndarray]:
        """Yield batches of the head's input, as [image, view, feature]."""
        for [features] in self._each_view(activations):
            yield features.unflatten(0, (-1, self.views)).cpu().numpy()

    @torch.no_grad()
    def standardised(self, activations: Activations) -> np.ndarray:
        """[image, view, feature], of the first member. Only for a closed-form head."""
        head = next(each for each in self.network.modules() if isinstance(each, SolvedHead))
        batches = [head.standardise(features[0]) for features in self._each_view(activations)]
        return torch.cat(batches).unflatten(0, (-1, self.views)).cpu().numpy()

    @torch.no_grad()
    def log_probabilities(self, activations: Activations) -> np.ndarray:
        """Class scores for each image, from the mean of its views' logits."""
        scores = [np.empty((0, self.classes))]
        for features in self._each_view(activations):
            logits = self.network.logits(features).unflatten(0, (-1, self.views)).cpu().double()
            scores.append(
                combine(logits.mean(dim=1), self.metadata.model.combine == "vote").numpy()
            )
        return np.concatenate(scores)

    @torch.no_grad()
    def _each_view(self, activations: Activations) -> Iterator[list[torch.Tensor]]:
        self.network.eval()
        size = self.images_at_once if self.metadata.model.train_from else _SCORED_AT_ONCE
        for start in range(0, len(activations[0]), size):
            rows = self.to_device([part[start : start + size] for part in activations])
            with self.device.autocast():
                features = self.network.features([part.flatten(0, 1) for part in rows])
            yield [member.float() for member in features]
