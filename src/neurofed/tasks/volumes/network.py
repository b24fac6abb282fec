"""The volume network: shared frozen layers, then one backbone tail and LSTM head a sequence."""

from copy import deepcopy

import numpy as np
import torch
from torch import nn

from ...imaging.sequences import SEQUENCES
from ...models.backbone import cut_backbone
from ...models.layers import Frozen, Network, count_features, usual_brightness
from ...models.pooling import POOLS, POOLS_INSIDE
from .heads import HEADS
from .settings import VolumeMetadata
from .tumour_measures import MEASURES, measure_slices

# Brings a projected feature's spread between patients near that of the tumour's measures.
_PROJECTION_GAIN = 1.5


class SequenceModel(nn.Module):
    """The trained layers for one MRI sequence."""

    def __init__(self, tail: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.tail, self.head = tail, head


class VolumeNetwork(Network):
    """Beside its pooled channels, a slice has `extras`: its weight, measures and covariates."""

    def __init__(self, backbone: nn.Module, metadata: VolumeMetadata) -> None:
        super().__init__()
        settings, self._in_tumour = metadata.model, metadata.volumes.finds_tumour
        self._skip_empty = settings.skip_empty_slices
        pool = (POOLS_INSIDE if self._in_tumour else POOLS)[settings.pooling]
        layers, tail = cut_backbone(
            backbone, settings.taps, settings.train_from, pool, self._in_tumour
        )
        centred = metadata.volumes.scaling == "min_max"
        self.frozen = Frozen(layers, 1, *((0.0, 1.0) if centred else usual_brightness(backbone)))
        rows_and_columns = metadata.volumes.volume_size[1::-1]
        features = count_features(self.frozen, tail, *rows_and_columns, inputs=1 + self._in_tumour)
        if self._in_tumour:
            projection = _projection(features, settings.projected_features)
            self.frozen.register_buffer("projection", projection)
            features = projection.shape[1] + len(MEASURES)
        features += metadata.covariate_inputs
        self.models = {
            sequence: SequenceModel(
                deepcopy(tail), HEADS[settings.head](features, len(metadata.classes), settings)
            )
            for sequence in SEQUENCES
        }
        for sequence, model in self.models.items():
            self.add_module(sequence, model)
        self.eval()

    def extras(self, slices: torch.Tensor, *focus: torch.Tensor) -> torch.Tensor:
        """For each of a volume's slices, all but the covariates. Weight 0 leaves a slice out."""
        filled = slices.amin((1, 2)) < slices.amax((1, 2))
        if self._in_tumour:
            area = focus[0].mean((1, 2)) * filled
            return torch.cat([area[:, None], measure_slices(slices, *focus)], dim=1)
        return (filled if self._skip_empty else filled.any().expand_as(filled))[:, None].float()

    def head_input(self, pooled: torch.Tensor, extras: torch.Tensor) -> torch.Tensor:
        """[slice, feature]"""
        if self._in_tumour:
            # A matrix product would be done in 16 bits on a GPU, which is too coarse for this.
            pooled = (pooled[..., None] * self.frozen.get_buffer("projection")).sum(dim=1)
        return torch.cat([pooled, extras[:, 1:]], dim=1)


def _projection(channels: int, features: int) -> torch.Tensor:
    """Random orthogonal directions. They owe nothing to any patient, nor to the plan's seed."""
    directions = np.linalg.qr(np.random.default_rng(0).normal(size=(channels, features))).Q
    return torch.from_numpy(_PROJECTION_GAIN * directions).float()
