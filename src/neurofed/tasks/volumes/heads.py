"""The heads of a volume model.

A head takes features as [case, slice, feature], padded after each case's last slice, and each
slice's weight, which is 0 for padding. It gives a logit for each class.
"""

import torch
from torch import nn
from torch.nn import functional

from ...models.layers import SolvedHead, silent_output
from .settings import VolumeModelSettings


def _lstm(inputs: int, settings: VolumeModelSettings) -> nn.LSTM:
    return nn.LSTM(
        inputs, settings.lstm_units, num_layers=2, dropout=settings.lstm_dropout, batch_first=True
    )


def _largest(values: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return values.masked_fill(weights[..., None] == 0, -torch.inf).amax(dim=1)


def _average(features: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return (features * weights[..., None]).sum(dim=1) / weights.sum(dim=1, keepdim=True)


class CorrectedHead(SolvedHead):
    """The closed form sees a summary of the slices. The LSTM reads them in order, to correct it."""

    def __init__(
        self, features: int, summary: int, classes: int, settings: VolumeModelSettings
    ) -> None:
        super().__init__(summary, classes)
        self.dropout = nn.Dropout(settings.dropout)
        self.narrow = nn.Linear(features, settings.lstm_units)
        self.lstm = _lstm(settings.lstm_units, settings)
        self.output = silent_output(settings.lstm_units, classes)

    def summarise(self, features: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    def standardise_slices(self, features: torch.Tensor) -> torch.Tensor:
        return self.standardise(features)

    def forward(self, features: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        states, _ = self.lstm(self.narrow(self.dropout(self.standardise_slices(features))).relu())
        solved = self.closed_form(self.standardise(self.summarise(features, weights)))
        return solved + self.output(_largest(states, weights))


class DiscriminantLstmHead(CorrectedHead):
    """Linear discriminant analysis on each feature's mean over the tumour."""

    def __init__(self, features: int, classes: int, settings: VolumeModelSettings) -> None:
        super().__init__(features, features, classes, settings)

    def summarise(self, features: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        return _average(features, weights)


class RidgeLstmHead(CorrectedHead):
    """Ridge regression on each feature's maximum over the slices, and on each one's mean."""

    def __init__(self, features: int, classes: int, settings: VolumeModelSettings) -> None:
        super().__init__(features, 2 * features, classes, settings)

    def summarise(self, features: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        return torch.cat([_largest(features, weights), _average(features, weights)], dim=1)

    def standardise_slices(self, features: torch.Tensor) -> torch.Tensor:
        peak, usual = self.mean.chunk(2)
        # The way from a feature's usual value to its usual peak shows how much slices differ.
        return (features - usual) / ((peak - usual) / 2 + self.scale.chunk(2)[1])


class PaperHead(nn.Module):
    """The LSTM's last state, BatchNorm, dropout, and for two classes one logit for a sigmoid."""

    def __init__(self, features: int, classes: int, settings: VolumeModelSettings) -> None:
        super().__init__()
        self.lstm = _lstm(features, settings)
        self.lstm_dropout = nn.Dropout(settings.lstm_dropout)
        self.norm = nn.BatchNorm1d(settings.lstm_units)
        self.dropout = nn.Dropout(settings.dropout)
        self.output = nn.Linear(settings.lstm_units, classes - 1)

    def forward(self, features: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        states, _ = self.lstm(features)
        last = states[torch.arange(len(states)), (weights > 0).sum(dim=1) - 1]
        # One case has no variance, so the running statistics stand in.
        self.norm.train(self.training and len(last) > 1)
        logit = self.output(self.dropout(self.norm(self.lstm_dropout(last))))
        return functional.pad(logit, (1, 0))


HEADS = {"discriminant_lstm": DiscriminantLstmHead, "ridge_lstm": RidgeLstmHead, "paper": PaperHead}
