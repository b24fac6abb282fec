"""A third task: rows of numbers in one CSV file, with the class in the first column."""

from typing import Literal

import numpy as np
import torch

from ..datasets.cases import LabelledFile
from ..datasets.survey import Survey
from ..models.layers import Network
from ..models.metadata import Metadata
from ..settings.data import DataSettings
from ..settings.plan import Plan
from ..settings.runner import BackboneSettings, RunnerSettings, TrainingSettings
from ..training.device_model import DeviceModel
from ..training.loop import Batches
from .base import SiteData, Task


class ToyRunnerSettings(RunnerSettings):
    model: BackboneSettings = BackboneSettings(head="linear")
    training: TrainingSettings = TrainingSettings(balance="prior", lr=0.1)


class ToyPlan(Plan[DataSettings, ToyRunnerSettings]):
    unit = "row"


class ToyMetadata(Metadata):
    task: Literal["toy"] = "toy"


class ToyModel(DeviceModel):
    @staticmethod
    def build(metadata, backbones):
        network = Network()
        network.head = torch.nn.Linear(2, len(metadata.classes))
        return network


class ToyData(SiteData):
    def __init__(self, model):
        self.head = model.network.head

    def load(self, cases, advance):
        self.splits = cases

    def cases(self, split, part):
        return self.splits[split]

    def rows(self, split):
        return torch.tensor([case.covariates for case in self.splits[split]]).view(-1, 2)

    def features(self, part, patients):
        yield self.rows("train")[:, None].numpy()

    def batches(self, part, patients, seed):
        rows, labels = self.rows("train"), np.array([case.label for case in self.splits["train"]])
        return Batches(
            self.head, torch.nn.Identity(), labels, 2, lambda b, _: self.head(rows[b]), False
        )

    def score(self, split, trained):
        return {
            "": (self.splits[split], self.head(self.rows(split)).log_softmax(1).detach().numpy())
        }


class ToyTask(Task):
    plan_type, metadata_type = ToyPlan, ToyMetadata

    def metadata(self):
        runner = self.plan.runner
        return ToyMetadata(classes=self.plan.data.classes, seed=runner.seed, model=runner.model)

    @staticmethod
    def model_type():
        return ToyModel

    def survey(self, source):
        rows = [line.split(",") for line in (source.folder / "rows.csv").read_text().splitlines()]
        files = [
            LabelledFile(source.folder / str(n), name, None, str(n), {}, tuple(map(float, numbers)))
            for n, (name, *numbers) in enumerate(rows)
        ]
        return Survey(files, [*map(str, rows)], np.arange(len(rows)), np.empty((0, 2), int))

    def site_data(self, model, cohort, cache):
        return ToyData(model)
