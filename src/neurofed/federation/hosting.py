"""Several simulated sites in one process, each with its own certificate and connection.

`neurofed sim` runs this module in a workspace, in place of `fx collaborator start`.
"""

import logging
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import click
from openfl.federated import Plan

from ..errors import NeurofedError
from ..settings.site_lists import DATA
from ..startup import keep_freed_memory
from ..workspace import ACTIVE_PLAN


@click.command()
@click.argument("sites", nargs=-1)
@click.option("--plan", default=ACTIVE_PLAN, type=Path)
def host(sites: tuple[str, ...], plan: Path) -> None:
    keep_freed_memory(one_heap=True)
    collaborators = {
        site: Plan.parse(plan.absolute(), data_config_path=DATA.absolute()).get_collaborator(site)
        for site in sites
    }
    logging.basicConfig(level="INFO", format="%(asctime)s %(threadName)s %(message)s", force=True)

    def run(site: str) -> None:
        threading.current_thread().name = site
        collaborators[site].run()

    pool = ThreadPoolExecutor(len(sites))
    running = {pool.submit(run, site): site for site in sites}
    for finished in as_completed(running):
        if error := finished.exception():
            if isinstance(error, NeurofedError):
                click.echo(f"\nError: At {running[finished]}: {error.message}", err=True)
            else:
                sys.excepthook(type(error), error, error.__traceback__)
            # The other sites would wait for this one for ever.
            os._exit(1)


if __name__ == "__main__":
    host()
