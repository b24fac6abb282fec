"""Commands that use a trained model."""

from pathlib import Path

import click

from ..errors import NeurofedError
from ..startup import keep_freed_memory
from .options import (
    FILE,
    FOLDER,
    NEW_FILE,
    NEW_FOLDER,
    device_option,
    labels_option,
    model_argument,
)


@click.command()
@model_argument
@click.argument("source", metavar="INPUT", type=click.Path(exists=True, path_type=Path))
@click.option("--out", type=NEW_FILE, required=True, help="The CSV file to write.")
@click.option("--labels", type=FILE, help="The sheet of covariates, if the model uses any.")
@click.option("--explain", is_flag=True, help="Draw what lies behind each score, beside it.")
@device_option
def predict(
    model: Path, source: Path, out: Path, labels: Path | None, explain: bool, device: str | None
) -> None:
    """Score the DICOM or NIfTI cases under a folder, or with a slices model, the images."""
    from ..api.model import load

    keep_freed_memory()
    opened = load(model, device)
    rows = opened.predict(source, labels=labels, out=out, explain=explain)
    click.echo(rows.summary)
    if opened.synthetic:
        click.echo("This model was trained on synthetic phantoms, and knows nothing of real scans.")
    if rows.fault:
        raise NeurofedError(rows.fault)


@click.command()
@model_argument
@click.argument("data", type=FOLDER)
@click.option("--training", type=FOLDER, help="Training images, whose near-copies are left out.")
@labels_option
@click.option("--out", type=NEW_FILE, help="A JSON file for all the figures.")
@click.option("--report", type=NEW_FILE, help="[default: beside --out, or evaluation.html]")
@click.option("--sheet", type=NEW_FOLDER, help="A folder for pictures of mistakes and successes.")
@device_option
def evaluate(
    model: Path,
    data: Path,
    training: Path | None,
    labels: Path | None,
    out: Path | None,
    report: Path | None,
    sheet: Path | None,
    device: str | None,
) -> None:
    """Score a model on labelled cases or class folders: those in Testing, if DATA has that."""
    from ..api.model import load
    from ..reporting.tables import print_evaluation

    keep_freed_memory()
    report = report or (out or Path("evaluation")).with_suffix(".html")
    print_evaluation(
        load(model, device).evaluate(
            data, labels=labels, training=training, out=out, report=report, examples=sheet
        )
    )
    click.echo(f"The report is {report}")
