"""Differentially private gradient descent on a head's linear map, on Opacus.

Every step uses all of a site's cases. Nothing is sampled, so the accounting is exact.
"""

import math
import warnings
from typing import Any

import numpy as np
import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from torch import nn
from torch.nn.functional import cross_entropy

from ..models.layers import SolvedHead
from ..privacy.noise import gaussian

# Features are scaled to a length near 1, and this constant feature stands for the offset.
_CONSTANT = 0.2
_GRADIENT_VALUES_AT_ONCE = 2**21
# How much the noise of all steps together moves a logit, at step_size 1.
_LOGIT_NOISE = 2.0
# With little noise, this keeps the descent stable.
_FASTEST_RATE = 20.0


class _Optimizer(DPOptimizer):
    def add_noise(self) -> None:
        """Opacus would draw from torch's generator, which follows the run's seed."""
        for weight in self.params:
            noise = self.noise_multiplier * self.max_grad_norm * gaussian(tuple(weight.shape))
            weight.grad = weight.summed_grad + torch.from_numpy(noise).to(weight)


def rate_for(noise: float, steps: int, sites: int, cases: int, momentum: float) -> float:
    """A rate that suits the noise: a tighter budget, or fewer cases, gets smaller steps."""
    rate = _LOGIT_NOISE * (1 - momentum) * cases / (noise * math.sqrt(steps * sites))
    return min(rate, _FASTEST_RATE)


def train_privately(
    head: SolvedHead,
    features: np.ndarray,
    labels: np.ndarray,
    patients: np.ndarray,
    *,
    steps: int,
    rate: float,
    clip: float,
    noise: float,
) -> None:
    """Each patient's gradient is clipped to `clip`. The sum gets noise of `noise` times that."""
    place, root = head.solved.device, math.sqrt(features.shape[1])
    order = np.argsort(patients, kind="stable")
    standard = head.standardise(torch.from_numpy(features[order]).to(head.solved)) / root
    inputs = nn.functional.pad(standard, (0, 1), value=_CONSTANT)
    truth, owners = (torch.from_numpy(each[order]).to(place) for each in (labels, patients))

    linear = nn.Linear(inputs.shape[1], len(head.solved), bias=False, device=place)
    linear.weight.data = torch.cat([head.solved * root, head.offset[:, None] / _CONSTANT], dim=1)
    module = GradSampleModule(linear, loss_reduction="sum")
    optimizer = _Optimizer(
        torch.optim.SGD(linear.parameters(), rate / (clip * len(labels))),
        noise_multiplier=noise,
        max_grad_norm=clip,
        expected_batch_size=None,
        loss_reduction="sum",
    )
    batches = _whole_patients(patients[order], _GRADIENT_VALUES_AT_ONCE // linear.weight.numel())
    for _ in range(steps):
        for batch in batches:
            with warnings.catch_warnings():
                # Torch remarks that Opacus's hooks are on a layer whose input has no gradient.
                warnings.filterwarnings("ignore", "Full backward hook")
                cross_entropy(module(inputs[batch]), truth[batch], reduction="sum").backward()
            _sum_by_patient(linear.weight, owners[batch] - owners[batch.start])
            optimizer.signal_skip_step(batch is not batches[-1])
            optimizer.step()
            optimizer.zero_grad()
    head.solved.copy_(linear.weight.data[:, :-1] / root)
    head.offset.copy_(linear.weight.data[:, -1] * _CONSTANT)
    # A model that was trained before has a correction, which no longer fits.
    for weight in head.get_submodule("output").parameters():
        weight.data.zero_()


def _whole_patients(patients: np.ndarray, size: int) -> list[slice]:
    """Stretches of about `size` sorted cases. A patient cut in two would be clipped twice."""
    starts = np.unique(np.searchsorted(patients, patients[:: max(1, size)])).tolist()
    return list(map(slice, starts, [*starts[1:], len(patients)]))


def _sum_by_patient(weight: Any, owners: torch.Tensor) -> None:
    if (patients := int(owners[-1]) + 1) < len(owners):
        summed = weight.new_zeros(patients, *weight.shape)
        weight.grad_sample = summed.index_add_(0, owners, weight.grad_sample)
