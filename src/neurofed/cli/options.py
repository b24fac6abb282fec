"""Arguments that several commands take."""

import math
from pathlib import Path
from typing import Any

import click


class _Share(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        # NaN is neither below nor above a bound.
        if math.isnan(share := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a number from 0 to 1.", param, ctx)
        return share


SHARE = _Share(0, 1)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FOLDER = click.Path(file_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)

model_argument = click.argument("model", type=FILE)
device_option = click.option("--device", help="auto, cpu, cuda or cuda:N. Overrides site.yaml.")
plan_option = click.option(
    "--plan", "plan_name", metavar="NAME|FILE", help="[default: plan/plan.yaml]"
)
jobs_option = click.option(
    "--jobs", type=click.IntRange(1), help="Processes.  [default: one per core]"
)
data_option = click.option(
    "--data",
    type=FOLDER,
    help="DICOM or NIfTI cases, or class folders of images.  [default: phantoms]",
)
sites_option = click.option(
    "--sites", type=click.IntRange(1, 200), help="[default: the plan's, usually 3]"
)
rounds_option = click.option(
    "--rounds", type=click.IntRange(0), help="0 fits only the linear classifier."
)
set_option = click.option(
    "--set", "changes", metavar="KEY=VALUE", multiple=True, help="Change a plan setting."
)
init_option = click.option(
    "--init", type=FILE, help="Start from this model, which the same plan has trained."
)
labels_option = click.option(
    "--labels", type=FILE, help="The label sheet.  [default: the one in the data]"
)


def start_up_early() -> None:
    """The parties' imports are the longest part of a small simulation, so they begin first."""
    from ..simulation.processes import start_launcher

    start_launcher()
