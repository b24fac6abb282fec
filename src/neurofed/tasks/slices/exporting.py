"""A slices model as a torch.export program."""

from pathlib import Path

import torch
from torch import nn

from ...models.calibration import Calibration
from ...training.exporting import as_cached, save_program
from .classifier import Classifier, mirrored
from .network import combine


class _Slices(nn.Module):
    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.network, self.views = classifier.network, classifier.views
        self.slope = (classifier.metadata.calibration or Calibration()).slope
        self.vote = classifier.metadata.model.combine == "vote"

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        activations = as_cached(self.network.frozen(mirrored(images, self.views).flatten(0, 1)))
        logits = self.network.logits(self.network.features(activations))
        scores = combine(logits.unflatten(0, (-1, self.views)).mean(dim=1), self.vote)
        return (self.slope * scores).softmax(dim=1)


def export_program(classifier: Classifier, path: Path) -> None:
    size = classifier.metadata.model.image_size
    example, any_number = (
        torch.zeros(2, size, size, dtype=torch.uint8),
        [{0: torch.export.Dim.AUTO}],
    )
    program = torch.export.export(_Slices(classifier).eval(), (example,), dynamic_shapes=any_number)
    save_program(program, path)
