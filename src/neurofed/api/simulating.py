"""Running a federation on this machine, and reading a run's results."""

import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import NeurofedError
from ..reporting.progress import ProgressDisplay
from ..runs import results as run_folder
from ..runs.schema import Results
from ..runs.verdict import with_verdict
from ..settings.plan import MOST_SITES
from ..settings.site import read_site_settings
from ..simulation import run
from ..simulation.partitioning import parse_split
from .model import AnyPath, existing
from .plans import changed, plan_for

# A process's simulations share one launcher, and each uses every core.
_simulation_lock = threading.Lock()


def simulate(
    data: AnyPath | None = None,
    *,
    out: AnyPath,
    plan: AnyPath | None = None,
    labels: AnyPath | None = None,
    label: str | None = None,
    covariates: str | Sequence[str] | None = None,
    folds: int | str | None = None,
    sites: int | None = None,
    split: str = "iid",
    model: str | None = None,
    strategy: str | None = None,
    rounds: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    init: AnyPath | None = None,
    overwrite: bool = False,
    device: str | None = None,
) -> Results:
    """As `neurofed sim`, whose `--set` is `settings`. Without `data`, it draws phantoms.

    Calls from several threads run one at a time.
    """
    folder, sheet, start = (existing(path) if path else None for path in (data, labels, init))
    if sites is not None and not 1 <= sites <= MOST_SITES:
        raise NeurofedError(f"There can be 1 to {MOST_SITES} sites.")
    names = covariates.split(",") if isinstance(covariates, str) else covariates
    with _simulation_lock, ProgressDisplay() as display:
        named = plan_for(str(plan) if plan else None, folder, display)
        chosen = changed(
            named,
            settings or {},
            model=model,
            strategy=strategy,
            rounds=rounds,
            seed=seed,
            folds=folds,
        )
        simulation = run.Simulation(
            plan=chosen,
            data=folder,
            split=parse_split(split, sites, chosen.rules.simulated_sites),
            site_settings=read_site_settings(device, sheet),
            out=Path(out).expanduser(),
            overwrite=overwrite,
            init=start,
            label=label and label.strip(),
            covariates=None if names is None else [*filter(None, map(str.strip, names))],
        )
        return run.simulate(simulation, display)


def read_results(folder: AnyPath) -> Results:
    """Those of a finished run, from any release."""
    return with_verdict(run_folder.read_results(existing(folder)))
