"""The tasks by name, and opening the plans and models that name one."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import NeurofedError
from ..files import check_format
from ..models.lineage import Lineage, hash_site_name
from ..models.metadata import MODEL_FORMAT, Metadata
from ..models.stored import StoredModel, read_arrays
from ..runs.files import MODEL, RESULTS
from ..runs.results import read_results
from ..settings.plan import AnyPlan
from ..settings.schema import validate
from ..settings.site import SiteSettings
from ..settings.yaml_files import read_yaml
from .base import AnyTask
from .slices.task import SlicesTask
from .volumes.task import VolumesTask

if TYPE_CHECKING:
    from ..training.device_model import AnyDeviceModel

TASKS: dict[str, type[AnyTask]] = {
    "slices": SlicesTask,
    "volumes": VolumesTask,
    "mgmt": VolumesTask,
}
# Of a plan or a model file that names none.
_UNNAMED = "slices"


def _named(name: object, source: Path) -> type[AnyTask]:
    if (task := TASKS.get(str(name).strip().lower())) is None:
        raise NeurofedError(f"{source} names the task {name}. Choose from: {', '.join(TASKS)}.")
    return task


def task_of(plan: AnyPlan) -> AnyTask:
    return next(task for task in TASKS.values() if type(plan) is task.plan_type)(plan)


def task_of_model(metadata: Metadata) -> type[AnyTask]:
    return next(task for task in TASKS.values() if type(metadata) is task.metadata_type)


def read_plan(path: Path) -> AnyPlan:
    content = read_yaml(path)
    match content:
        case {"task_runner": {"settings": {"task": name}}}:
            return validate(_named(name, path).plan_type, content, path)
    return validate(TASKS[_UNNAMED].plan_type, content, path)


def parse_metadata(text: str | bytes, source: Path) -> Metadata:
    content = json.loads(text)
    check_format(source, content.get("format"), MODEL_FORMAT)
    return validate(_named(content.get("task", _UNNAMED), source).metadata_type, content, source)


def pretrained_model(plan: AnyPlan) -> StoredModel:
    task = task_of(plan)
    model = task.model_type().pretrained(task.metadata(), plan.runner.weight_files)
    require_rounds(model.metadata, plan)
    return model


def require_rounds(metadata: Metadata, plan: AnyPlan) -> None:
    """Raise NeurofedError if `plan` would leave a backbone at its random weights."""
    if metadata.needs_rounds and not plan.rules.rounds_to_train:
        raise NeurofedError(
            f"{metadata.random_backbones[0]} is not pretrained, so with rounds_to_train: 0 it "
            "would keep its random weights. Set rounds_to_train to 1 or more, or use a pretrained "
            "backbone."
        )


def load_model(path: Path) -> StoredModel:
    arrays, description = read_arrays(path, "model")
    return StoredModel(parse_metadata(description, path), arrays)


def load_start(path: Path, plan: AnyPlan) -> StoredModel:
    """A model that a run of this plan can go on from."""
    model = load_model(path)
    if odd := model.metadata.differences(task_of(plan).metadata()):
        raise NeurofedError(
            f"{path} does not match the plan's {', '.join(odd)}. Train it with this plan."
        )
    if model.metadata.lineage or model.metadata.has_unknown_ancestor:
        return model
    lineage = _recover_lineage(path)
    return model.trained(model.vector(), {"lineage": lineage}) if lineage else model


def _recover_lineage(model_file: Path) -> Lineage | None:
    """Up to format 4, only the results beside a run's model record its sites."""
    if model_file.name != MODEL or not model_file.with_name(RESULTS).exists():
        return None
    results = read_results(model_file.parent)
    if results.kind != "federation":
        return None
    return Lineage(
        site_hashes=tuple(sorted(hash_site_name(site.name) for site in results.sites)),
        complete=True,
        training_case_count=sum(site.counts(results.unit)[0] or 0 for site in results.sites),
    )


def open_model(path: Path, site: SiteSettings) -> "AnyDeviceModel":
    from ..training.device import open_device

    model = load_model(path)
    if model.metadata.round is None:
        raise NeurofedError(f"{path} has not been trained. Use a run's model.safetensors.")
    return task_of_model(model.metadata).model_type()(model, open_device(site))
