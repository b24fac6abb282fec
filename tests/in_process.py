"""The real aggregator's run and real sites in one process, with uploads carried by hand.

Only the network and the clock are left out. It works in the current folder, as a workspace.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from safetensors.numpy import load

from builders import small_mgmt_plan
from neurofed.models.stored import save_model
from neurofed.pki.throwaway import issue_certificates
from neurofed.protocol.fixed_point import decode
from neurofed.protocol.messages import FORGOTTEN
from neurofed.protocol.phases import phase_of
from neurofed.server.attendance import Attendance
from neurofed.server.masked_sum import collect_sum
from neurofed.server.run import Run
from neurofed.server.state import Checkpoint
from neurofed.settings.plan import FEWEST_MASKED
from neurofed.settings.site import SiteSettings
from neurofed.site.participant import Participant
from neurofed.site.private_trainer import PrivateTrainer
from neurofed.site.shared_model import SharedModel
from neurofed.site.standard_trainer import StandardTrainer
from neurofed.tasks.registry import pretrained_model

SHALLOW = {"taps": ["blocks.1.0.bn2"]}


class Waiting(Exception):
    """The real aggregator would now wait for these sites, for as long as it takes."""


@dataclass(frozen=True)
class Drop:
    """A site falls silent when it is first asked for this, or restarts and answers."""

    site: str
    phase: str
    stage: str = "offer"
    round: int = 0
    restarts: bool = False


@dataclass
class Federation:
    plan: object
    cohorts: dict
    trainer: type | None = None
    drops: list = field(default_factory=list)
    initial: object = None
    reporting: bool = False

    def __post_init__(self):
        Path(self.plan.rules.run_folder).mkdir(parents=True)
        if self.plan.rules.masking and not Path("cert").exists():
            issue_certificates(Path("cert"), "localhost", list(self.cohorts))
        self.initial = self.initial or pretrained_model(self.plan)
        self.shared = SharedModel(self.initial, SiteSettings(device="cpu"))
        self.cohorts, self.trainers, self.sites = dict(self.cohorts), {}, {}
        for site, cases in self.cohorts.items():
            self.add(site, cases)
        # Each silent site with the step that it has not answered, and all that the aggregator got.
        self.silent, self.received = {}, []
        # The step in which the admin has run `neurofed proceed`.
        self.hurried = None
        self.restart_aggregator()

    def add(self, site, cases):
        """Start a site, or start it again with other data."""
        kind = self.trainer or (PrivateTrainer if self.plan.private else StandardTrainer)
        shared = self.shared
        self.trainers[site] = kind(
            site, self.plan, shared.model, cases, shared.settings, lambda _: None
        )
        self.cohorts[site], self.sites[site] = cases, self.start(site)

    def start(self, site):
        return Participant(self.trainers[site], self.shared)

    def restart_aggregator(self, ending=False):
        rules, sites = self.plan.rules, list(self.cohorts)
        fewest = FEWEST_MASKED if rules.masking else 1
        self.quorum = Attendance(sites, [], rules.patience, fewest=fewest).quorum
        self.run = Run(self.plan, sites, self.initial, save_model, ending, self.reporting)

    def step(self):
        """Return the sum, or None after the last."""
        if work := self.run.begin_step():
            self.run.end_step(summed := collect_sum(self, work))
            return summed
        return None

    def until(self, phase, round=0):
        while (self.run.state.phase, self.run.state.round) != (phase, round):
            assert self.step()
        return self

    def finish(self, restarting=False):
        while self.step():
            if restarting:
                self.restart_aggregator()
        return self

    def proceed(self):
        self.hurried = self.run.state.steps
        return self

    def finish_early(self):
        self.run.finish_early(with_sites=True)
        return self.finish()

    def told(self, phase):
        """What each site said in the open as it unmasked, the last time in this phase."""
        return {
            site: decode(load(content))
            for step, site, content in self.received
            if (step.phase, step.stage) == (phase, "unmask")
        }

    @property
    def checkpoint(self):
        return Checkpoint.load(self.run.folder / "checkpoint.safetensors", type(self.plan))

    @property
    def results(self):
        return json.loads((self.run.folder / "results.json").read_text())

    def ask(self, site, step, weights=b""):
        for drop in self.drops:
            if (drop.site, drop.phase, drop.stage, drop.round) == (
                site,
                step.phase,
                step.stage,
                step.round,
            ):
                self.drops.remove(drop)
                if drop.restarts:
                    self.sites[site] = self.start(site)
                else:
                    self.silent.setdefault(site, step)
        if site in self.silent:
            return FORGOTTEN
        return bytes(self.sites[site].answer(step, lambda _: np.frombuffer(weights, "<f4"))[0])

    def carry(self, step, sites, take, weights=b""):
        """Return the sites that gave no usable answer."""
        missing = set()
        for site in sites:
            if (content := self.ask(site, step, weights)) == FORGOTTEN:
                missing.add(site)
                continue
            self.received.append((step, site, content))
            (upload := self.run.folder / "upload").write_bytes(content)
            take(site, upload)
        return missing

    # What `collect_sum` calls.

    def gather(self, step, weights, take, largest, needed=lambda hurry: ()):
        missing, state = self.carry(step, self.cohorts, take, weights), self.run.state
        if state.finishing or phase_of(step).last:
            return
        hurry = self.hurried == state.steps
        opening = phase_of(step).first and step.opening and not hurry
        short = len(self.cohorts) - len(missing) < self.quorum
        if awaited := missing if short or (opening and missing) else needed(hurry):
            raise Waiting(*sorted(awaited))

    def gather_all(self, step, sites, take, largest):
        return not self.carry(step, sites, take)


def federate(folder, cohorts, restarting=False, trainer=None, **changes):
    """A finished run of the small volume plan, in `folder`."""
    paths = {f"{kind}_state_path": f"{folder}/{kind}" for kind in ("best", "last")}
    plan = small_mgmt_plan(run_folder=str(folder), **paths, **SHALLOW | changes)
    federation = Federation(plan, cohorts, trainer).finish(restarting)
    return federation.initial, federation.checkpoint
