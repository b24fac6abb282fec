"""A task with two sequences of four numbers each, whose runs take milliseconds."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch
import yaml

from builders import SLICES_PLAN
from neurofed.datasets.cases import Case, Demographics
from neurofed.datasets.folds import stratify
from neurofed.models.layers import Network, SolvedHead, silent_output
from neurofed.models.metadata import Metadata
from neurofed.settings.data import DataSettings
from neurofed.settings.plan import Plan
from neurofed.settings.runner import BackboneSettings, RunnerSettings, TrainingSettings
from neurofed.strategies import with_changes
from neurofed.tasks.base import SiteData, Task
from neurofed.training.device_model import DeviceModel
from neurofed.training.loop import Batches

PARTS, FEATURES = ("FLAIR.", "T2w."), 4


class NumbersRunner(RunnerSettings):
    model: BackboneSettings = BackboneSettings(head="ridge")
    training: TrainingSettings = TrainingSettings(balance="prior", lr=0.05, local_epochs=1)


class NumbersPlan(Plan[DataSettings, NumbersRunner]):
    unit, has_demographics = "case", True


class NumbersMetadata(Metadata):
    prefixes = PARTS
    task: Literal["numbers"] = "numbers"


class Head(SolvedHead):
    def __init__(self, classes):
        super().__init__(FEATURES, classes)
        self.output = silent_output(FEATURES, classes)

    def forward(self, features):
        standard = self.standardise(features)
        return self.closed_form(standard) + self.output(standard)


class NumbersModel(DeviceModel):
    @staticmethod
    def build(metadata, backbones):
        network = Network()
        for part in PARTS:
            network.add_module(
                part[:-1], torch.nn.ModuleDict({"head": Head(len(metadata.classes))})
            )
        return network


class NumbersData(SiteData):
    def __init__(self, model):
        self.heads = {part: model.network.get_submodule(f"{part}head") for part in PARTS}
        self.classes = len(model.metadata.classes)

    def load(self, cases, advance):
        self.splits = cases

    def cases(self, split, part):
        return [case for case in self.splits[split] if part in case.files]

    def rows(self, cases):
        return torch.tensor([case.covariates for case in cases]).view(-1, FEATURES)

    def features(self, part, patients):
        yield self.rows(self.cases("train", part))[:, None].numpy()

    def batches(self, part, patients, seed):
        head, cases = self.heads[part], self.cases("train", part)
        rows, labels = self.rows(cases), np.array([case.label for case in cases])
        return Batches(
            head, torch.nn.Identity(), labels, self.classes, lambda b, _: head(rows[b]), False
        )

    @torch.no_grad()
    def score(self, split, trained):
        """The first sequence speaks for the whole model."""
        scores = {}
        for part, head in self.heads.items():
            cases = self.cases(split, part) if part in trained else []
            scores[part] = cases, head(self.rows(cases)).double().log_softmax(1).numpy()
        return scores | {"": scores[PARTS[0]]}


class NumbersTask(Task):
    plan_type, metadata_type = NumbersPlan, NumbersMetadata

    def metadata(self):
        runner = self.plan.runner
        return NumbersMetadata(classes=self.plan.data.classes, seed=runner.seed, model=runner.model)

    @staticmethod
    def model_type():
        return NumbersModel

    def survey(self, source):
        raise NotImplementedError("`cohort` makes the cases")

    def site_data(self, model, cohort, cache):
        return NumbersData(model)


_SHIPPED = yaml.safe_load(SLICES_PLAN.read_text())
_SHIPPED["data_loader"]["settings"] = {"classes": ["no", "yes"]}
_SHIPPED["task_runner"]["settings"] = {"task": "numbers"}


def numbers_plan(**changes):
    return with_changes(NumbersPlan.model_validate(_SHIPPED), {"rounds_to_train": 2} | changes)


def cohort(site, train=24, validation=12, test=12, parts=PARTS, signal=1.5, seed=0, older=0):
    """A split's size is a number, whose classes take turns, or a list of labels."""
    rng, cases = np.random.default_rng([seed, *site.encode()]), []
    for split, size in (("train", train), ("validation", validation), ("test", test)):
        for label in [n % 2 for n in range(size)] if isinstance(size, int) else size:
            name, numbers = f"{site}{len(cases)}", rng.normal(size=FEATURES) + signal * label
            files = dict.fromkeys(parts, Path(name))
            who = Demographics(float(rng.integers(20, 70) + older * label), bool(rng.integers(2)))
            case = Case(
                Path(name), label, f"scan {name}", name, split, False, files, (*numbers.tolist(),)
            )
            cases.append(replace(case, demographics=who))
    return cases


def folded(cases, folds=5):
    given = stratify(cases, folds, 0)
    return [replace(case, fold=given[case.group]) for case in cases]
