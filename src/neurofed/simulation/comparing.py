"""The runs of a comparison: each variant for each seed, and its pooled and site-alone baselines."""

import hashlib
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ..datasets.cases import Case
from ..datasets.findings import Display
from ..files import file_digest
from ..runs.files import BASELINE_SITE, MODEL, RESULTS, RUNS
from ..runs.results import read_results
from ..settings.plan import StrategySettings
from ..workspace import code_digest
from .run import (
    Partition,
    Simulation,
    partition_simulation,
    run_partition,
    servers_run,
    without_tests,
)
from .run_folder import claim

# For each row of the table, the folder of each seed's run.
Rows = dict[str, list[Path]]


@dataclass(frozen=True)
class Variant:
    """One row of a comparison."""

    # What sets it apart, such as {"strategy": "fedprox", "split": "iid"}.
    labels: Mapping[str, str]
    simulation: Simulation


def run_comparison(
    variants: Sequence[Variant],
    seeds: Sequence[int],
    baseline: StrategySettings | None,
    display: Display,
) -> Rows:
    """Run what has not been run. Baselines use the strategy `baseline`; None leaves them out."""
    federated: Rows = {}
    baselines: dict[str, dict[int, Path]] = {}
    for seed in seeds:
        for variant in variants:
            sim, name = variant.simulation, ", ".join(variant.labels.values()) or "federated"
            quiet = sim.site_settings.model_copy(update={"report": False})
            sim = replace(sim, plan=sim.plan.with_settings({"seed": seed}), site_settings=quiet)
            with TemporaryDirectory() as scratch:
                partition = partition_simulation(sim, Path(scratch), display)
                if partition.servers_share and not sim.init:
                    first = _run(f"the server, seed {seed}", sim, servers_run(partition), display)
                    sim = replace(sim, init=first / MODEL)
                folder = _run(f"{name}, seed {seed}", sim, partition, display)
                federated.setdefault(name, []).append(folder)
                others = [label for key, label in variant.labels.items() if key != "strategy"]
                for kind, alone in _baselines(partition, baseline) if baseline else ():
                    row = ", ".join([kind, *others])
                    folder = _run(f"{row}, seed {seed}", sim, alone, display)
                    baselines.setdefault(row, {})[seed] = folder
    for name, by_seed in baselines.items():
        if len(by_seed) < len(seeds):
            display.note(
                f"There is no row for {name}: under some seeds it has nothing to train on."
            )
        # Pooled training is the same under every split.
        elif list(by_seed.values()) not in federated.values():
            federated[name] = list(by_seed.values())
    return federated


def _baselines(partition: Partition, strategy: StrategySettings) -> Iterator[tuple[str, Partition]]:
    """All are scored on the whole federation's test cases."""
    changes = {"strategy": strategy.model_dump(), "masking": False, "allow_absent_classes": True}
    plan = partition.plan.with_settings(changes)
    everything = [case for cases in partition.sites.values() for case in cases]
    tests = [case for case in everything if case.split == "test"]

    def alone(cases: list[Case]) -> Partition:
        return Partition(
            plan, {BASELINE_SITE: sorted(without_tests(cases) + tests, key=_identity)}, {}
        )

    yield "pooled", alone(everything)
    for site, cases in partition.sites.items():
        if any(case.split == "train" for case in cases):
            yield f"{site} alone", alone(cases)


def _identity(case: Case) -> tuple[str | float, ...]:
    fold = () if case.fold is None else (case.fold,)
    return case.group, case.digest, case.split, case.label, case.leaked, *case.covariates, *fold


def _run(title: str, sim: Simulation, partition: Partition, display: Display) -> Path:
    """A run's folder is named by all that decides its result, so a stale one is never reused."""
    decisive = [
        partition.plan.model_dump(),
        {site: list(map(_identity, cases)) for site, cases in partition.sites.items()},
        [file_digest(path).hex() for path in _weight_files(sim)],
        sim.site_settings.model_dump(include={"device", "bfloat16"}),
        code_digest(),
    ]
    folder = sim.out / RUNS / hashlib.sha256(json.dumps(decisive).encode()).hexdigest()[:12]
    # The split is the last thing that a simulation writes.
    if not ((folder / RESULTS).exists() and read_results(folder).split):
        display.note(f"Running {title}")
        with claim(folder, True, sim.data):
            run_partition(replace(sim, out=folder), partition, display, time.monotonic())
    return folder


def _weight_files(sim: Simulation) -> list[Path]:
    named = (Path(file).expanduser() for file in sim.plan.runner.weight_files.values())
    return [sim.init] if sim.init else [path for path in named if path.is_file()]
