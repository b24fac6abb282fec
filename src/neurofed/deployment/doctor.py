"""Whether a site or the aggregator is ready to run. Each check says what it found, or raises."""

import os
import shutil
import socket
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import psutil

from ..errors import NeurofedError
from ..federation.active_plan import plan_uuids
from ..federation.pipeline import read_initial, write_state
from ..federation.relay import site_relay
from ..files import lock
from ..models.stored import StoredModel
from ..pki.certificates import common_name, now
from ..pki.handshake import shake_hands
from ..pki.holders import Holder
from ..pki.keys import fingerprint
from ..pki.roster import Roster
from ..pki.trust import date_fault, verify_installed
from ..protocol.fixed_point import largest_size
from ..protocol.messages import PhaseName, Step
from ..protocol.phases import layout
from ..runs.audit import AuditLog
from ..runs.files import AUDIT, LOCAL_STATE, LOCK
from ..server.listening import require_free_port
from ..server.run import Run
from ..settings.memory import SHARED_LIBRARIES, aggregator_bytes, site_bytes
from ..settings.plan import AnyPlan
from ..settings.runner import WHOLE_BACKBONE
from ..settings.site import read_site_settings
from ..settings.site_lists import COLS, data_folders, listed_sites
from ..site.cohort import require_folder
from ..site.connection import Connection, address_of
from ..site.policy import require_policy
from ..strategies import strategy_of
from ..tasks.base import Source
from ..tasks.registry import read_plan, task_of
from ..workspace import ACTIVE_PLAN, WORKSPACE_CODE, code_digest
from .manifest import MANIFEST, verify_kit

RENEW_DAYS = 14
GB = 1e9
_MODELS_ON_DISK = 12


@dataclass(frozen=True)
class Finding:
    """The outcome of one of the doctor's checks."""

    check: str
    outcome: Literal["ok", "FAILED", "skipped"]
    text: str


class _Notes(list[str]):
    def note(self, text: str) -> None:
        self.append(text)

    def show(self, stage: str, done: int = 0, total: int | None = None) -> None:
        pass


class _Skipped(Exception):
    """What this check rests on has failed."""


class _Doctor:
    def __init__(self) -> None:
        self._passed: set[str] = set()

    def examine(self, *checks: Callable[[], str]) -> Iterator[Finding]:
        for check in checks:
            try:
                yield Finding(check.__name__, "ok", check())
                self._passed.add(check.__name__)
            except _Skipped as cause:
                yield Finding(check.__name__, "skipped", f"until the {cause} check passes")
            except NeurofedError as fault:
                yield Finding(check.__name__, "FAILED", fault.message)
            except OSError as fault:
                yield Finding(check.__name__, "FAILED", f"{fault}. Check the path and permissions.")

    def _needs(self, *checks: str) -> None:
        if failed := [check for check in checks if check not in self._passed]:
            raise _Skipped(failed[0])

    @cached_property
    def _plan(self) -> AnyPlan:
        return read_plan(ACTIVE_PLAN)

    @cached_property
    def _initial(self) -> StoredModel:
        return read_initial(self._plan)

    def plan(self) -> str:
        if not ACTIVE_PLAN.exists():
            raise NeurofedError(f"There is no {ACTIVE_PLAN}. Run this in the workspace or the kit.")
        strategy_of(self._plan)
        return f"{self._plan.task_name}, {self._plan.rules.rounds_to_train} rounds"

    def weights(self) -> str:
        self._needs("plan")
        return f"{self._initial.metadata.model.backbone}, digest {self._initial.digest()[:12]}"

    def _certificate(self, holder: Holder) -> str:
        certificate = verify_installed(holder)
        if holder.key.stat().st_mode & 0o077:
            raise NeurofedError(f"Other users can read the key. Run: chmod 600 {holder.key}")
        end = certificate.not_valid_after_utc
        if (end - now()).days < RENEW_DAYS:
            raise NeurofedError(
                f"It expires on {end:%Y-%m-%d}, perhaps in mid-run. The admin renews it with "
                "`neurofed certs renew`."
            )
        return f"for {holder} until {end:%Y-%m-%d}, key {fingerprint(certificate)}"

    def _disk(self, folder: Path, needed: float) -> str:
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        if not os.access(existing, os.W_OK):
            raise NeurofedError(f"Cannot write to {existing}. Correct its permissions.")
        return _enough(shutil.disk_usage(existing).free, needed, f"Free some space in {existing}.")


def _enough(free: float, needed: float, remedy: str) -> str:
    text = f"{free / GB:.1f} GB free, and about {needed / GB:.1f} GB needed"
    if free < needed:
        raise NeurofedError(f"{text}. {remedy}")
    return text


class SiteDoctor(_Doctor):
    """The checks that a hospital runs before it joins."""

    def __init__(self, site: str) -> None:
        super().__init__()
        self._site = Holder(site)

    def findings(self) -> Iterator[Finding]:
        kit = [self.kit] if Path(MANIFEST).exists() else []
        local = (self.plan, self.policy, self.weights, self.certificate, self.data)
        return self.examine(
            *kit, *local, self.device, self.disk, self.memory, self.handshake, self.match
        )

    def kit(self) -> str:
        verify_kit(Path())
        return "every file is as the admin sent it"

    def certificate(self) -> str:
        return self._certificate(self._site)

    def policy(self) -> str:
        self._needs("plan")
        require_policy(self._plan, read_site_settings().policy, self._site.name)
        epsilon = self._plan.runner.privacy.epsilon
        masking = "masked" if self._plan.rules.masking else "not masked"
        noise = f"trains with epsilon {epsilon:g}" if epsilon else "sets no epsilon"
        return f"the plan is within this site's policy. Sums are {masking}, and it {noise}"

    def data(self) -> str:
        self._needs("plan")
        name, notes = self._site.name, _Notes()
        folder = require_folder(name, data_folders().get(name), self._plan)
        self._cases = task_of(self._plan).count(Source(folder, read_site_settings(), notes))
        left_out = ", and some are left out" * bool(notes)
        return f"{self._cases} labelled {self._plan.unit}s{left_out}. `neurofed check` opens each"

    def disk(self) -> str:
        self._needs("data", "weights")
        each = task_of(self._plan).cache_bytes()
        self._disk(Path(), 8 * self._initial.size)
        return self._disk(read_site_settings().cache, self._cases * each)

    def memory(self) -> str:
        self._needs("weights")
        needed = SHARED_LIBRARIES + site_bytes(self._plan, 4 * self._initial.size)
        whole = self._plan.runner.model.train_from == WHOLE_BACKBONE
        remedy = "Close other programs" + ", or lower slices_at_once in site.yaml" * whole + "."
        return _enough(psutil.virtual_memory().available, needed, remedy)

    def device(self) -> str:
        from ..training.device import open_device

        device = open_device(read_site_settings())
        device.try_out()
        return f"a convolution and its gradient ran on {device.place}"

    def handshake(self) -> str:
        self._needs("plan")
        with suppress(NeurofedError):
            verify_installed(self._site)
            self._passed.add("certificate")
        self._needs("certificate")
        network = self._plan.network.settings
        if proxy := next(filter(os.environ.get, ("grpc_proxy", "https_proxy", "http_proxy")), None):
            return f"left to the next check, because {proxy} is set"
        shake_hands(
            self._site, network.host, address := address_of(self._plan, read_site_settings())
        )
        return "mutual TLS with {}, port {}".format(*address)

    def match(self) -> str:
        self._needs("handshake", "weights")
        name, initial = self._site.name, self._initial.digest()
        audit = AuditLog(LOCAL_STATE / name / AUDIT)
        theirs = Connection(
            name,
            self._plan,
            site_relay(name, *plan_uuids(ACTIVE_PLAN)),
            initial,
            audit,
            read_site_settings(),
        ).greet()
        pairs = {
            "code": (theirs.code, code_digest(WORKSPACE_CODE)),
            "weights": (theirs.initial, initial),
        }
        if differing := [what for what, (one, other) in pairs.items() if one != other]:
            raise NeurofedError(
                f"The aggregator has other {' and '.join(differing)}. Ask the admin for a new kit."
            )
        return "the aggregator admits this site, and has the same plan, code and weights"


class AggregatorDoctor(_Doctor):
    """The checks that the admin runs before a run starts."""

    def findings(self) -> Iterator[Finding]:
        return self.examine(
            *(self.plan, self.weights, self.certificate, self.address, self.sites, self.run),
            *(self.disk, self.memory),
        )

    def certificate(self) -> str:
        self._needs("plan")
        return self._certificate(Holder(self._plan.network.settings.host, is_aggregator=True))

    def address(self) -> str:
        self._needs("plan")
        host = self._plan.network.settings.host
        try:
            found = sorted({str(info[4][0]) for info in socket.getaddrinfo(host.strip("[]"), None)})
        except socket.gaierror:
            raise NeurofedError(
                f"{host} is unknown here. Correct agg_addr, or add it to DNS."
            ) from None
        local = ": only sites on this machine can use that" * (host in ("localhost", "127.0.0.1"))
        return f"{host} is {', '.join(found)}{local}"

    def sites(self) -> str:
        if not (sites := listed_sites()):
            raise NeurofedError(f"{COLS} lists no sites. `neurofed certs sign` adds one.")
        roster = Roster()
        known = [each for each in roster.certificates() if common_name(each) in sites]
        good = [c for c in known if not (date_fault(c) or roster.is_revoked(fingerprint(c)))]
        if shut_out := sorted({*map(common_name, known)} - {*map(common_name, good)}):
            raise NeurofedError(
                f"Every certificate of {', '.join(shut_out)} is expired or revoked. Renew it, sign "
                f"a new request, or take the site out of {COLS}."
            )
        return ", ".join(sites)

    def run(self) -> str:
        self._needs("weights")
        folder, port = Path(self._plan.rules.run_folder), self._plan.network.settings.agg_port
        try:
            held = lock(folder / LOCK)
        except NeurofedError:
            return "an aggregator is running here. See `neurofed status`"
        with held:
            state = Run(self._plan, listed_sites(), self._initial, write_state).state
        require_free_port(port)
        start = f"it resumes after round {state.round}" if state.steps else "a new run can start"
        return f"{start}, and port {port} is free"

    def disk(self) -> str:
        self._needs("weights", "sites")
        needed = _MODELS_ON_DISK * 4 * self._initial.size + len(listed_sites()) * self._upload()
        return self._disk(Path(self._plan.rules.run_folder), needed)

    def memory(self) -> str:
        self._needs("weights")
        needed = SHARED_LIBRARIES + aggregator_bytes(max(4 * self._initial.size, self._upload()))
        return _enough(psutil.virtual_memory().available, needed, "Close other programs.")

    def _upload(self) -> int:
        phases: list[PhaseName] = ["train", "moments"] if self._initial.head_shape else ["train"]
        task = Step(phase="join", round=0, serial="", sites=1, training={}, model_bytes=0)
        return max(largest_size(layout(task.but(phase=p), self._initial)) for p in phases)
