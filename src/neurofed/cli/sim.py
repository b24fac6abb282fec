"""The `sim` command."""

import signal
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from .options import (
    NEW_FOLDER,
    data_option,
    device_option,
    init_option,
    labels_option,
    plan_option,
    rounds_option,
    set_option,
    sites_option,
    start_up_early,
)


@click.command()
@plan_option
@data_option
@labels_option
@click.option("--label", metavar="COLUMN", help="What to predict.  [default: the plan's, MGMT]")
@click.option("--covariates", metavar="A,B", help="Columns to use beside the scans, such as age.")
@click.option("--folds", metavar="N|hospital", help="Cross-validate. 0 keeps one test split.")
@sites_option
@click.option("--split", default="iid", help="iid, dirichlet:ALPHA, sizes:N,N,... or column:NAME.")
@click.option("--model", help="A backbone, such as resnet50, or an ensemble: vgg16+densenet121.")
@click.option("--strategy", help="Such as fedavg, fedprox, fedadam, q-fedavg or dp-fedavg.")
@rounds_option
@click.option("--seed", type=click.IntRange(0), help="Decides the splits and the training.")
@set_option
@init_option
@click.option("--out", type=NEW_FOLDER, help="The run folder.  [default: runs/DATE-TIME]")
@click.option("--overwrite", is_flag=True, help="Replace a finished run in that folder.")
@device_option
def sim(plan_name: str | None, changes: tuple[str, ...], out: Path | None, **options: Any) -> None:
    """Run a whole federation on this machine."""
    start_up_early()
    from ..api.plans import parse_change
    from ..api.simulating import simulate
    from ..reporting.tables import print_run

    out = out or Path("runs") / f"{datetime.now():%Y%m%d-%H%M%S}"
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    print_run(
        simulate(out=out, plan=plan_name, settings=dict(map(parse_change, changes)), **options)
    )
    click.echo(f"The model, report.html and all figures are in {out}")
