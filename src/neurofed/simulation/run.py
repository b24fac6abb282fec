"""One simulated federation, from its data to its results."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ..datasets.cases import Case
from ..datasets.findings import Display
from ..datasets.seen import ALL_SEEN, find_seen
from ..datasets.synthetic import is_synthetic
from ..errors import NeurofedError
from ..files import write_json
from ..reporting.charts import import_matplotlib
from ..reporting.report import write_report
from ..runs.files import MODEL, RESULTS
from ..runs.results import read_results
from ..runs.schema import Results
from ..runs.verdict import with_verdict
from ..settings.plan import FEWEST_MASKED, AnyPlan, StrategySettings
from ..settings.site import SheetSettings, SiteSettings
from ..strategies import strategy_of
from ..tasks.base import Source, Study
from ..tasks.registry import load_start, task_of
from .federating import federate
from .partitioning import SiteSplit
from .processes import start_launcher
from .run_folder import SERVER, claim, clear, replacing_run
from .site_data import Sites, partition_data


@dataclass(frozen=True)
class Simulation:
    """What `sim` was asked to run."""

    plan: AnyPlan
    # None asks for phantoms.
    data: Path | None
    split: SiteSplit
    site_settings: SiteSettings
    out: Path
    overwrite: bool = False
    # A model to start from.
    init: Path | None = None
    # Columns of the label sheet, in place of the plan's.
    label: str | None = None
    covariates: Sequence[str] | None = None


@dataclass(frozen=True)
class Partition:
    """Each simulated site's cases, and the plan as fitted to them."""

    plan: AnyPlan
    sites: Sites
    # The training cases of a server that has a share of its own.
    servers_share: Sites
    # The numbers of cases that no site got, by reason.
    excluded: Mapping[str, int] = field(default_factory=dict)


def simulate(sim: Simulation, display: Display) -> Results:
    started = time.monotonic()
    with claim(sim.out, sim.overwrite, sim.data), TemporaryDirectory() as scratch:
        partition = partition_simulation(sim, Path(scratch), display)
        # The launcher is still importing, so this process has time to spare.
        import_matplotlib()
        with replacing_run(sim.out) as folder:
            results = run_partition(replace(sim, out=folder), partition, display, started)
        write_report(sim.out)
        return results


def partition_simulation(sim: Simulation, scratch: Path, display: Display) -> Partition:
    """Check the plan and the data, and give out the cases. Phantoms are drawn in `scratch`."""
    strategy_of(sim.plan)
    start_launcher()
    if sim.init and sim.init.resolve().is_relative_to(sim.out.resolve()):
        raise NeurofedError(
            f"{sim.init} would be lost with the run in {sim.out}. Choose another --out."
        )
    role, split = sim.plan.rules.simulated_server, sim.split
    if role == "share" and (split.sizes or split.column):
        raise NeurofedError("simulated_server: share goes with the iid and dirichlet splits.")
    split = replace(split, sites=split.sites + (role == "share"))
    task, source = (
        task_of(sim.plan),
        Source(sim.data or scratch / "phantoms", sim.site_settings, display),
    )
    study = Study(split.sites, sum(split.sizes or ()), split.column, sim.label, sim.covariates)
    if sim.data is None:
        # Phantoms have a sheet of their own, and are drawn anew for each run.
        alone = {"labels": SheetSettings()}
        source = replace(
            source, site=sim.site_settings.model_copy(update=alone), converted=scratch / "nifti"
        )
        task.draw_phantoms(source, study)
    plan, sites = partition_data(task.simulated_data(source, study), split)
    if sim.init:
        initial = load_start(sim.init, plan)
        if plan.rules.external_validation:
            ancestors = initial.metadata.get_lineage().ancestors
            seen = find_seen(initial.digest(), sim.init, ancestors=ancestors)
            sites = {site: seen.leave_out(cases, source.excluded) for site, cases in sites.items()}
            if not any(sites.values()):
                raise NeurofedError(ALL_SEEN)
    _describe(plan, sites, display)
    if role == "none":
        return Partition(plan, sites, {}, source.excluded)
    if SERVER in sites:
        raise NeurofedError(f"A site is called {SERVER}, as the simulated server is. Rename it.")
    if role == "share":
        at_server = sites.popitem()[1]
    else:
        at_server = [case for cases in sites.values() for case in cases if case.split == "test"]
        sites = {site: without_tests(cases) for site, cases in sites.items()}
    sites[SERVER] = [case for case in at_server if case.split == "test"]
    share = {SERVER: without_tests(at_server)} if role == "share" else {}
    return Partition(plan, sites, share, source.excluded)


def _trains(case: Case) -> bool:
    return case.split == "train" or case.fold is not None


def without_tests(cases: list[Case]) -> list[Case]:
    return [case for case in cases if case.split != "test"]


def run_partition(
    sim: Simulation, partition: Partition, display: Display, started: float
) -> Results:
    """Run in a folder that has been claimed."""
    clear(sim.out)
    plan, init = partition.plan, sim.init
    if partition.servers_share and not init:
        display.note("The server first trains on its own share.")
        first, init = servers_run(partition), sim.out / SERVER / MODEL
        federate(init.parent, first.plan, first.sites, sim.site_settings, None, display)
    training = sum(any(map(_trains, cases)) for cases in partition.sites.values())
    if plan.rules.masking and training < FEWEST_MASKED:
        display.note(f"Masking is turned off: it needs {FEWEST_MASKED} sites with training data.")
        plan = plan.with_settings({"masking": False})
    federate(sim.out, plan, partition.sites, sim.site_settings, init, display, partition.excluded)
    results = read_results(sim.out)
    results.seconds = time.monotonic() - started
    results.split = vars(sim.split) | {"sites": len(partition.sites.keys() - {SERVER})}
    write_json(sim.out / RESULTS, with_verdict(results).as_json())
    return results


def servers_run(partition: Partition) -> Partition:
    """The run in which the server makes the initial model from its share."""
    alone = {"rounds_to_train": 1, "strategy": StrategySettings().model_dump(), "keep": "last"}
    alone |= {"masking": False, "epsilon": None, "allow_absent_classes": True}
    return Partition(partition.plan.with_settings(alone), partition.servers_share, {})


def _describe(plan: AnyPlan, sites: Sites, display: Display) -> None:
    cases, classes, unit = (
        [c for held in sites.values() for c in held],
        plan.data.classes,
        plan.unit,
    )
    trained = {case.label for case in cases if _trains(case)}
    absent = [name for label, name in enumerate(classes) if label not in trained]
    if absent and not (plan.rules.allow_absent_classes or plan.rules.external_validation):
        raise NeurofedError(
            f"The split leaves no training {unit} of {', '.join(absent)}. Add {unit}s. A patient's "
            f"{unit}s stay together, and a folder inside a class folder counts as one patient."
        )
    kind = "synthetic phantom " * is_synthetic(cases[0].path) + f"{unit}s"
    display.note(f"{len(cases)} {kind} at {len(sites)} sites: {', '.join(classes)}")
    if idle := [site for site, held in sites.items() if not any(map(_trains, held))]:
        display.note(f"The split leaves nothing to train on at {', '.join(idle)}.")
