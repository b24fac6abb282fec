"""A volume model as a torch.export program."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn

from ...imaging.sequences import SEQUENCES
from ...training.exporting import as_cached, save_program
from .scorer import CaseScorer


class _Case(nn.Module):
    def __init__(self, scorer: CaseScorer) -> None:
        super().__init__()
        self.network, self.metadata = scorer.network, scorer.metadata
        self._in_tumour = scorer.metadata.volumes.finds_tumour

    def forward(self, volumes: torch.Tensor, *more: torch.Tensor) -> torch.Tensor:
        """`more` is the focus if the model has one, and then the covariates if it has any."""
        focus, covariates = more[: self._in_tumour], more[self._in_tumour :]
        # Tracing is slow, so the frozen layers are called once for all sequences.
        inputs = (volumes.flatten(0, 1), *(mask.repeat(len(SEQUENCES), 1, 1) for mask in focus))
        activations = as_cached(self.network.frozen(*inputs))
        scores = torch.full((len(SEQUENCES), len(self.metadata.classes)), torch.nan)
        for index, sequence in enumerate(SEQUENCES):
            if sequence in self.metadata.sequences:
                own = [part.chunk(len(SEQUENCES))[index] for part in activations]
                [extras] = as_cached((self.network.extras(volumes[index], *focus),))
                extras = torch.cat([extras, *(c.expand(len(extras), -1) for c in covariates)], 1)
                scores[index] = self._score(sequence, own, extras)
        return scores[:, 1] if len(self.metadata.classes) == 2 else scores

    def _score(
        self, sequence: str, activations: Sequence[torch.Tensor], extras: torch.Tensor
    ) -> torch.Tensor:
        model, weights = self.network.models[sequence], extras[:, 0]
        features = self.network.head_input(model.tail(*activations), extras)
        # The program's shapes are fixed, so unused slices go to the end and count as padding.
        order = (weights == 0).int().argsort(stable=True)
        logits = model.head(features[None, order], weights[None, order])
        return logits.softmax(dim=1)[0].where(weights.any(), torch.nan)


def export_program(scorer: CaseScorer, path: Path) -> None:
    metadata, shape = scorer.metadata, scorer.metadata.volumes.volume_size[::-1]
    shapes = [(len(SEQUENCES), *shape), *[shape] * metadata.volumes.finds_tumour]
    shapes += [(metadata.covariate_inputs,)] * bool(metadata.covariates)
    with warnings.catch_warnings():
        # Torch remarks on its own LSTM's list of weights.
        warnings.filterwarnings("ignore", "The tensor attributes")
        save_program(
            torch.export.export(_Case(scorer).eval(), tuple(map(torch.zeros, shapes))), path
        )
