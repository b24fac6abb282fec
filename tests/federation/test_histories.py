"""Seeded histories of sites that drop out, restart, join and leave at any stage of any step."""

import copy
import json
import os
import random
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy.linalg import null_space
from scipy.special import expit

from in_process import Federation, Waiting
from neurofed.errors import NeurofedError
from neurofed.evaluation.counts import LOG_ODDS_LIMIT
from neurofed.models.stored import read_arrays
from neurofed.pki.keys import is_signed_by, read_key
from neurofed.privacy.allocation import allocate, whole_budget
from neurofed.protocol.messages import FORGOTTEN
from neurofed.protocol.phases import phase_of
from neurofed.site.participant import Participant
from neurofed.tasks.registry import load_model
from numbers_task import PARTS, cohort, numbers_plan

HISTORIES, AT_ONCE, BINS = int(os.environ.get("NEUROFED_HISTORIES", 500)), 100, 128
STATISTICS = ("class_sums", "class_counts", "class_cases", "demographics", "scored.groups")


@pytest.fixture(autouse=True)
def quick(numbers, monkeypatch):
    """Short histograms, no flushing, and each signature is checked only once."""
    checked = {}

    def once(key, text, signature):
        if (text, signature) not in checked:
            checked[text, signature] = is_signed_by(key, text, signature)
        return checked[text, signature]

    monkeypatch.setattr("neurofed.protocol.secure_aggregation.is_signed_by", once)
    monkeypatch.setattr("neurofed.protocol.secure_aggregation.read_key", cache(read_key))
    monkeypatch.setattr(os, "fsync", lambda _: None)
    middles = expit((2 * (np.arange(BINS) + 0.5) / BINS - 1) * LOG_ODDS_LIMIT)
    for module in ("counts", "metrics", "baselines"):
        monkeypatch.setattr(f"neurofed.evaluation.{module}.BINS", BINS, raising=False)
        monkeypatch.setattr(f"neurofed.evaluation.{module}.BIN_MIDDLES", middles)


class Watched(Participant):
    """Keeps what it put under its masks, and what that would be with other secrets."""

    def _release(self, work, disclosure):
        released = super()._release(work, disclosure)
        others = []
        for number in range(3):
            ledger = copy.copy(self._ledger)
            ledger._kept = ledger._kept | {"secret": f"{self._site}{number}".encode().hex()}
            blurred = disclosure.changed or any(map(disclosure.stands_apart, PARTS))
            fresh = blurred or not others
            others.append(
                replace(work.release, ledger=ledger).sums(disclosure)[0] if fresh else others[0]
            )
        self.last = work.release.step, released, others
        return released


class History(Federation):
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        sites, private = "abcdef"[: rng.randint(3, 6)], rng.random() < 0.3
        cohorts = {site: self.draw_cohort(site) for site in sites}
        if len(sites) > 3 and rng.random() < 0.5:
            cohorts[sites[-1]] = cohort(sites[-1], 0, 0, rng.choice([4, 26]))
        # Each masked sum's terms, by site; and the sums for which any site gave up its seed.
        self.terms, self.opened, self.noised = defaultdict(dict), set(), defaultdict(set)
        self.mishaps, self.asked, self.newcomer = Counter(), 0, self.draw_cohort("g")
        self.when = {rng.randrange(26 * len(sites)) for _ in range(rng.randint(1, 4))}
        super().__init__(
            numbers_plan(epsilon=3 if private else None, rounds_to_train=rng.choice([1, 1, 2])),
            cohorts,
        )

    def draw_cohort(self, site):
        sizes = (self.rng.choice([3, 8, 26]) for _ in range(3))
        return cohort(site, *sizes, parts=PARTS[: 1 + (self.rng.random() < 0.75)])

    def start(self, site):
        return Watched(self.trainers[site], self.shared)

    def ask(self, site, step, weights=b""):
        self.asked += 1
        if self.asked in self.when:
            mishap = self.rng.choice(["drop", "drop", "restart", "add", "remove", "aggregator"])
            self.mishaps[mishap] += 1
            if mishap == "drop":
                self.silent[site] = step
            elif mishap == "restart":
                self.sites[site] = self.start(site)
            else:
                if mishap == "remove":
                    del self.cohorts[site]
                elif mishap == "add":
                    self.add("g", self.newcomer)
                raise InterruptedError
        content = super().ask(site, step, weights)
        if site not in self.silent and content != FORGOTTEN:
            if step.stage == "masked":
                self.terms[step.attempt][site] = self.sites[site].last
                if self.plan.private and phase_of(step).draws_on_training and step.training:
                    self.note_noise(site, step, self.sites[site].last[1].vectors)
            elif step.stage == "unmask":
                self.opened.add(step.attempt)
        return content

    def note_noise(self, site, step, vectors):
        for part, place in self.initial.parts.items():
            sent = vectors["update"][place] if "update" in vectors else vectors[f"{part}noisy_sum"]
            if sent.any():
                each = allocate(self.plan, len(step.training), True)
                cost = each.round if step.phase == "train" else each.scaling
                self.noised[site].add((cost, part, sent.tobytes()))

    def play(self):
        """Return how it ended. The admin runs only the commands that a wait or an error names."""
        stopped = False
        for _ in range(60):
            try:
                if stopped:
                    self.restart_aggregator()
                stopped = False
                self.step()
                if self.run.state.phase == "done":
                    return "finished early" if self.run.state.finishing else "finished"
                if self.silent and self.rng.random() < 0.3:
                    self.silent.popitem()
            except InterruptedError:
                stopped = True
            except Waiting as wait:
                assert set(wait.args) <= self.silent.keys()
                if self.rng.random() < 0.3:
                    self.silent.clear()
                elif self.hurried != self.run.state.steps:
                    self.proceed()
                elif not self.end(with_sites=True):
                    return "nothing to keep"
            except NeurofedError as error:
                if self.run.state.phase == "join":
                    assert "Add sites" in error.message
                    return "nothing to keep"
                assert "neurofed finish" in error.message
                self.restart_aggregator(ending=True)
                if not self.end(with_sites=False):
                    return "nothing to keep"
                stopped = True
        raise AssertionError("The run goes on for ever.")

    def end(self, with_sites):
        try:
            self.run.finish_early(with_sites)
        except NeurofedError as error:
            assert "before anything was trained" in error.message
            state = self.run.state
            assert state.phase in ("join", "census", "describe", "moments") or (
                self.plan.private and not state.round
            )
            return False
        return True

    def check_budgets(self):
        for site, sent in self.noised.items():
            cost = sum(cost for cost, _, _ in sent)
            kept = json.loads(read_arrays(Path(f"local_state/{site}/budget.safetensors"), "")[1])
            assert cost == pytest.approx(sum(kept["runs"].values()))
            assert cost <= whole_budget(self.plan) * (1 + 1e-9)

    def exposed(self):
        """The hidden vectors that some combination of all that the aggregator could read equals.

        Two vectors are one unknown if they are equal whatever the site's secret is. A sum counts as
        read if any site gave up its seed, as the others' could still arrive.
        """
        rows, shown = [], set()
        for attempt in self.opened:
            sums = defaultdict(set)
            for site, (step, released, others) in self.terms[attempt].items():
                for name, fixed in released.vectors.items():
                    if name.endswith(STATISTICS) and any(o.get(name, fixed).any() for o in others):
                        values = b"".join(o.get(name, fixed).tobytes() for o in others)
                        sums[name].add(unknown := (site, phase_of(step).counts, values))
                        if released.told.get("shown") and name == "scored.groups":
                            shown.add(unknown)
            rows += sums.values()
        rows += [{unknown} for unknown in shown]
        unknowns = list(set().union(*rows))
        if not unknowns:
            return []
        free = null_space([[float(unknown in row) for unknown in unknowns] for row in rows])
        known = (u for u, row in zip(unknowns, free, strict=True) if np.allclose(row, 0))
        return [unknown[:2] for unknown in known if unknown not in shown]


def history_in(folder, seed, certificates, monkeypatch):
    folder.mkdir()
    monkeypatch.chdir(folder)
    Path("cert").symlink_to(certificates)
    return History(seed)


@pytest.mark.parametrize("first", range(0, HISTORIES, AT_ONCE))
def test_every_history_ends_well_and_exposes_no_site(first, tmp_path, certificates, monkeypatch):
    endings, mishaps = Counter(), Counter()
    for seed in range(first, first + AT_ONCE):
        print("History", seed)
        history = history_in(tmp_path / str(seed), seed, certificates, monkeypatch)
        endings[ending := history.play()] += 1
        mishaps += history.mishaps
        if ending != "nothing to keep":
            model = load_model(Path("run/model.safetensors"))
            assert model.arrays["FLAIR.head.solved"].any() or history.plan.private
            for site in history.cohorts.keys() - history.silent.keys():
                assert load_model(history.sites[site].delivered).digest() == model.digest()
        history.check_budgets()
        assert history.exposed() == [], seed
    assert min(endings["finished"], endings["finished early"], *mishaps.values()) >= 3


def test_without_the_rule_for_changed_sites_histories_do_expose_one(
    tmp_path, certificates, monkeypatch
):
    monkeypatch.setattr("neurofed.site.ledger.Ledger.first_companies", lambda *_: [])

    def exposes(seed):
        history = history_in(tmp_path / str(seed), seed, certificates, monkeypatch)
        history.play()
        return history.exposed()

    assert any(map(exposes, range(AT_ONCE)))
