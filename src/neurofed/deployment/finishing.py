"""Ending a run early, whether or not its aggregator is running."""

from pathlib import Path

from ..errors import NeurofedError
from ..files import lock
from ..runs.files import CHECKPOINT, LOCK, MODEL, RESULTS
from ..runs.status import ask_to_finish, read_status


def finish_run(folder: Path) -> str:
    """Return what the admin is to be told."""
    status = read_status(folder)
    if (folder / RESULTS).exists():
        return f"The run has ended already. Its model is {folder / MODEL}."
    try:
        held = lock(folder / LOCK)
    except NeurofedError:
        ask_to_finish(folder, status["run"])
        return (
            "The aggregator trains no more. If it has a model, it has the sites that are in "
            f"contact test it, writes it to {folder / MODEL}, hands it out and exits."
        )
    with held:
        _finish_without_aggregator(folder)
    return (
        f"The best model so far is {folder / MODEL}, with no test figures. To hand it to the "
        "sites, run `fx aggregator start`."
    )


def _finish_without_aggregator(folder: Path) -> None:
    from ..federation.pipeline import read_initial, write_state
    from ..server.run import Run
    from ..settings.site_lists import listed_sites
    from ..tasks.registry import read_plan
    from ..workspace import ACTIVE_PLAN

    plan = read_plan(ACTIVE_PLAN) if ACTIVE_PLAN.exists() else None
    if not plan or Path(plan.rules.run_folder).resolve() != folder.resolve():
        raise NeurofedError(f"No aggregator is running in {folder}. Run this in its workspace.")
    if not (folder / CHECKPOINT).exists():
        raise NeurofedError("The run has not begun, so there is no model.")
    run = Run(plan, listed_sites(), read_initial(plan), write_state, ending=True)
    run.finish_early(with_sites=False)
