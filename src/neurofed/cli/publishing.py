"""The `report` and `export` commands."""

from pathlib import Path

import click

from ..outputs import create_output_directory
from .deploying import run_folder
from .options import NEW_FILE, NEW_FOLDER, model_argument


@click.command()
@click.argument("run", type=click.Path(exists=True, path_type=Path), required=False)
@click.option("--out", type=NEW_FILE, help="[default: RUN/report.html]")
@click.option("--export", type=NEW_FOLDER, help="A new folder, for SVG figures and CSV tables.")
def report(run: Path | None, out: Path | None, export: Path | None) -> None:
    """Write report.html for a run, finished or not, a comparison, or `evaluate`'s JSON file."""
    from ..reporting.report import export_report, require_replaceable_report, write_report

    require_replaceable_report(run_folder(run), out)
    if export:
        click.echo(f"Wrote {export_report(run_folder(run), export)} figures and tables to {export}")
    click.echo(f"Wrote {write_report(run_folder(run), out)}")


@click.command()
@model_argument
@click.option("--out", type=NEW_FOLDER, required=True, help="A new folder.")
def export(model: Path, out: Path) -> None:
    """Write a model in a form that needs only torch, with its model card."""
    with create_output_directory(out) as staging_directory:
        _export_model(model, staging_directory)
    click.echo(f"Wrote {out / 'model.pt2'}. {out / 'README.md'} says how to use it.")


def _export_model(model: Path, out: Path) -> None:
    import torch

    from ..reporting.pages import model_card
    from ..settings.site import SiteSettings
    from ..tasks.registry import open_model, task_of_model

    opened = open_model(model, SiteSettings(device="cpu"))
    task = task_of_model(opened.metadata)
    task.export(opened, out / "model.pt2")
    card = model_card(task.card, opened.metadata, torch.__version__.partition("+")[0])
    (out / "README.md").write_text(card, encoding="utf-8")
