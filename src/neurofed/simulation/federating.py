"""Running sites that have their cases, and an aggregator, as fx processes on this machine."""

import ctypes.util
import shutil
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil
import yaml

from ..datasets.cases import write_case_list
from ..datasets.findings import Display
from ..datasets.seen import RecordSource, find_records, merge_records, write_seen_record
from ..pki.throwaway import issue_certificates
from ..runs.files import LOCAL_STATE, STATUS
from ..runs.status import read_status
from ..settings.plan import AnyPlan
from ..settings.runner import RANDOM
from ..settings.site import SITE_FILE, SiteSettings
from ..tasks.registry import load_start
from ..workers import usable_cores
from ..workspace import PACKAGE
from .placement import place_sites
from .processes import FxProcesses
from .run_folder import LOGS, PLAN, WORKSPACE
from .site_data import Sites

HOST = "localhost"


def federate(
    out: Path,
    plan: AnyPlan,
    sites: Sites,
    settings: SiteSettings,
    init: Path | None,
    display: Display,
    excluded: Mapping[str, int] | None = None,
) -> None:
    """Fill the run folder `out`."""
    plan, workspace = _for_this_machine(plan), out / WORKSPACE
    try:
        _lay_out(workspace, plan, sites, settings, excluded)
        if init:
            _write_seen_records(workspace, plan, sites, init)
        shutil.copy(workspace / "plan/plan.yaml", out / PLAN)
        _run_processes(out, plan, sites, init, _gpu_memory(settings), display)
    finally:
        for name in ("cert", "src"):
            shutil.rmtree(workspace / name, ignore_errors=True)


def _for_this_machine(plan: AnyPlan) -> AnyPlan:
    files = {
        name: file if file == RANDOM else str(Path(file).expanduser().absolute())
        for name, file in plan.runner.weight_files.items()
    }
    return plan.with_settings(
        {
            "weights": files or None,
            # One person owns all the data, so no site's figures need hiding.
            "min_cases_shown": 0,
            # A site that fails ends the simulation, so none is ever left out.
            "quorum": 1,
            "run_folder": "..",
            **{f"{name}_state_path": f"save/{name}.pbuf" for name in ("init", "best", "last")},
            "agg_addr": HOST,
            "agg_port": _free_port(),
        }
    )


def _lay_out(
    workspace: Path,
    plan: AnyPlan,
    sites: Sites,
    settings: SiteSettings,
    excluded: Mapping[str, int] | None,
) -> None:
    # One site reports what was left out before any site got it.
    for index, (site, cases) in enumerate(sites.items()):
        write_case_list(workspace / f"data/{site}.json", cases, None if index else excluded)
    files = {
        "plan/plan.yaml": yaml.safe_dump(plan.model_dump(), sort_keys=False),
        "plan/cols.yaml": yaml.safe_dump({"collaborators": list(sites)}),
        "plan/data.yaml": "".join(f"{site},data/{site}.json\n" for site in sites),
        str(SITE_FILE): yaml.safe_dump(settings.model_dump(mode="json")),
    }
    for name in ("plan", "src"):
        (workspace / name).mkdir()
    for name, text in files.items():
        (workspace / name).write_text(text)
    (workspace / "src/neurofed").symlink_to(PACKAGE)
    issue_certificates(workspace / "cert", HOST, list(sites))


def _write_seen_records(workspace: Path, plan: AnyPlan, sites: Sites, init: Path) -> None:
    """Give the simulated sites the record of the cases that `init` was trained on."""
    model = load_start(init, plan)
    metadata, digest = model.metadata, model.digest()
    if metadata.round is None:
        return
    records = find_records([digest], init)
    is_known = not metadata.has_unknown_ancestor and any(
        record.source in (None, "recorded") for record in records
    )
    # One person has all the data, so without a record any case may have trained the model.
    source: RecordSource = "recorded" if is_known or plan.rules.external_validation else "all_cases"
    records += find_records(metadata.get_lineage().ancestors, init)
    for site in sites:
        write_seen_record(workspace / LOCAL_STATE / site, digest, merge_records(records, source))
        # Every site reads the records of all, so only the first needs the cases.
        records = []


def _run_processes(
    out: Path, plan: AnyPlan, sites: Sites, init: Path | None, gpu: int | None, display: Display
) -> None:
    cores = usable_cores()
    images = sum(map(len, sites.values()))

    def cached(site: str, status: dict[str, Any]) -> int:
        if status["preparing"]:
            return status["preparing"][0]
        return len(sites[site]) if status["state"] in ("ready", "working") else 0

    def follow() -> None:
        if not (out / STATUS).exists():
            return
        status = read_status(out)
        if not status["step"]:
            if ready := sum(cached(name, contact) for name, contact in status["sites"].items()):
                display.show("Caching features", ready, images)
        elif status["fold"] is not None:
            display.show("Cross-validating", status["fold"], status["folds"])
        elif 0 < status["round"] < status["rounds"]:
            display.show("Training rounds", status["round"], status["rounds"])
        else:
            display.show(status["activity"])

    with FxProcesses(out / WORKSPACE, out / LOGS) as fx:
        display.show("Initialising the plan")
        start = ["-i", str(init.absolute())] if init else []
        fx.start("initialize", "plan", "initialize", *start, threads=cores)
        fx.wait()
        sizes = {site: len(cases) for site, cases in sites.items()}
        model_bytes = (out / WORKSPACE / plan.rules.init_state_path).stat().st_size
        processes = place_sites(sizes, plan, model_bytes, cores, psutil.virtual_memory().total, gpu)
        display.show("Starting the aggregator and sites")
        # The aggregator works while the sites wait for it.
        fx.start("aggregator", "aggregator", "start", threads=cores)
        for together in processes:
            threads = max(1, cores * sum(map(sizes.__getitem__, together)) // images)
            fx.start_sites(together, threads)
        fx.wait(follow)


def _gpu_memory(settings: SiteSettings) -> int | None:
    """Torch is slow to import, so it is asked only where there is a driver."""
    if settings.device == "cpu" or not ctypes.util.find_library("cuda"):
        return None
    from ..training.device import free_gpu_bytes

    return free_gpu_bytes(settings)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        port: int = probe.getsockname()[1]
        return port
