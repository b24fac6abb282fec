"""The `neurofed` command. Each subcommand imports its own work, so that `--help` is quick."""

from typing import Any

import click

from ..errors import NeurofedError
from ..startup import calm_garbage_collector
from ..version import __version__
from .certs import certs
from .comparing import compare, ensemble
from .converting import convert
from .deploying import doctor, finish, kit, proceed, status
from .preparing import check, prepare, slice_
from .publishing import export, report
from .scoring import evaluate, predict
from .setup import new, phantom
from .sim import sim


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise NeurofedError(f"{error}. Check the path, its permissions and the disk.") from None


@click.group(
    "neurofed",
    cls=_Commands,
    commands=[
        sim,
        predict,
        evaluate,
        compare,
        ensemble,
        report,
        export,
        convert,
        check,
        prepare,
        slice_,
        new,
        phantom,
        certs,
        kit,
        doctor,
        status,
        proceed,
        finish,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(__version__, prog_name="neurofed")
def main() -> None:
    """Train brain-tumour MRI models across hospitals without sharing scans."""
    calm_garbage_collector()
