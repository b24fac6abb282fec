"""The one path from prepared volumes to class scores, for sites and for `predict`."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from ...imaging.planes import PLANES, as_viewed
from ...models.metadata import Metadata
from ...training.device_model import Activations, Backbones, DeviceModel
from .heads import CorrectedHead
from .network import VolumeNetwork
from .settings import VolumeMetadata

_AXIAL = PLANES.index("axial")


def axial_slices(volume: np.ndarray) -> np.ndarray:
    return np.stack([as_viewed(volume, _AXIAL, index) for index in range(volume.shape[_AXIAL])])


def with_covariates(stack: Activations, covariates: Sequence[float]) -> Activations:
    """Every slice carries them. They are not cached, as the sheet can change without the scans."""
    if not (stack and covariates):
        return stack
    return [*stack[:-1], np.hstack([stack[-1], np.tile(covariates, (len(stack[-1]), 1))])]


class CaseScorer(DeviceModel[VolumeMetadata, VolumeNetwork]):
    """A stack is one volume's slices from the bottom up: their activations, then their extras."""

    @staticmethod
    def build(metadata: Metadata, backbones: Backbones) -> VolumeNetwork:
        assert isinstance(metadata, VolumeMetadata)
        columns, rows, _ = metadata.volumes.volume_size
        return VolumeNetwork(backbones(metadata.model.backbone, (rows, columns)), metadata)

    @property
    def _pixels(self) -> int:
        return math.prod(self.metadata.volumes.volume_size[:2])

    def _inputs(self, volume: np.ndarray, focus: np.ndarray | None) -> list[torch.Tensor]:
        return self.to_device([axial_slices(each) for each in (volume, focus) if each is not None])

    def slice_weights(self, volume: np.ndarray, focus: np.ndarray | None) -> np.ndarray:
        return self.network.extras(*self._inputs(volume, focus))[:, 0].cpu().numpy()

    def standardised(self, sequence: str, stack: Activations) -> np.ndarray:
        """The closed-form head's input without the covariates, in its own units."""
        mean, scale = (self.stored.arrays[f"{sequence}.head.{name}"] for name in ("mean", "scale"))
        values = (self.summaries(sequence, [stack])[0] - mean) / scale
        return values[: len(values) - self.metadata.covariate_inputs]

    @torch.no_grad()
    def activate(self, volume: np.ndarray, focus: np.ndarray | None = None) -> Activations:
        """Run the frozen layers on the slices that count. A blank volume gives no arrays."""
        inputs = self._inputs(volume, focus)
        extras = self.network.extras(*inputs)
        if not (used := extras[:, 0] > 0).any():
            return []
        pieces = (each[used].split(self.device.at_once(self._pixels)) for each in inputs)
        with self.device.autocast():
            batches = [self.network.frozen(*batch) for batch in zip(*pieces, strict=True)]
        outputs = [*map(torch.cat, zip(*batches, strict=True)), extras[used]]
        return [output.half().cpu().numpy() for output in outputs]

    def logits(
        self, sequence: str, stacks: Sequence[Activations], noise: np.ndarray | None = None
    ) -> torch.Tensor:
        """`noise` has a row for each case, which is added to the features of all its slices."""
        features, weights = self._features(sequence, stacks)
        if noise is not None:
            features = features + self.to_device([noise])[0][:, None]
        return self.network.models[sequence].head(features, weights)

    @torch.no_grad()
    def summaries(self, sequence: str, stacks: Sequence[Activations]) -> np.ndarray:
        """The closed-form head's input, as [case, feature]."""
        head = self.network.models[sequence].eval().head
        assert isinstance(head, CorrectedHead)
        return head.summarise(*self._features(sequence, stacks)).cpu().numpy()

    @torch.no_grad()
    def probabilities(self, sequence: str, stacks: Sequence[Activations]) -> np.ndarray:
        """[case, class]"""
        self.network.models[sequence].eval()
        with self.device.autocast():
            logits = self.logits(sequence, stacks)
        return logits.double().softmax(dim=1).cpu().numpy()

    def _features(
        self, sequence: str, stacks: Sequence[Activations]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Features as [case, slice, feature], and each slice's weight."""
        lengths = [len(stack[0]) for stack in stacks]
        *inputs, extras = self.to_device([np.concatenate(p) for p in zip(*stacks, strict=True)])
        if self.metadata.model.train_from:
            inputs = [self._through_tail(self.network.models[sequence].tail, inputs)]
        features, weights = (
            nn.utils.rnn.pad_sequence(list(rows.split(lengths)), batch_first=True)
            for rows in (self.network.head_input(inputs[0], extras), extras[:, 0])
        )
        return features, weights

    def _through_tail(self, tail: nn.Module, inputs: list[torch.Tensor]) -> torch.Tensor:
        """A batch's slices in chunks, whose activations are dropped and made again for gradients.

        Each chunk takes slices from every case, so that BatchNorm never normalises by patient.
        """
        training, slices = torch.is_grad_enabled(), len(inputs[0])
        size = self.device.trained_at_once if training else self.device.at_once
        chunks = math.ceil(slices / size(self._pixels))
        outputs = []
        for first in range(chunks):
            chunk = [part[first::chunks] for part in inputs]
            redo = training and first < chunks - 1
            outputs.append(checkpoint(tail, *chunk, use_reentrant=False) if redo else tail(*chunk))
        order = np.argsort(np.arange(slices) % chunks, kind="stable")
        return torch.cat(outputs)[torch.from_numpy(np.argsort(order))]
