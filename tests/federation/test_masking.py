"""Real maskers and the aggregator's masked sum, with uploads carried by hand."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load, save
from scipy.sparse.csgraph import connected_components

from builders import make_cases, small_plan
from neurofed.errors import NeurofedError
from neurofed.evaluation.counts import count
from neurofed.models.stored import StoredModel
from neurofed.pki.holders import Holder
from neurofed.pki.throwaway import issue_certificates
from neurofed.protocol.disclosure import standing_of
from neurofed.protocol.fixed_point import decode, encode
from neurofed.protocol.messages import FORGOTTEN, Offer, Standing, Step, prefixed
from neurofed.protocol.phases import for_site, layout
from neurofed.protocol.secure_aggregation import NEIGHBOURS, neighbours, signed
from neurofed.server.masked_sum import collect_sum
from neurofed.server.running_sum import RunningSum
from neurofed.server.steps import OpenStep
from neurofed.site.masking import Masker, Released
from neurofed.tasks.registry import task_of

SITES = list("abcdef")
SIZE = 50_000
MODEL = StoredModel(
    task_of(small_plan(classes=["x", "y"])).metadata(), {"head.w": np.zeros(SIZE, "f4")}
)
TASK = Step(
    phase="train",
    round=0,
    run="r",
    serial="2",
    sites=len(SITES),
    training={"": 99},
    model_bytes=0,
    stage="offer",
)


@pytest.fixture(scope="module", autouse=True)
def workspace(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("masking"))
        issue_certificates(folder / "cert", "localhost", SITES)
        issue_certificates(folder / "foreign", "localhost", SITES)
        yield


@cache
def update_of(site):
    return np.random.default_rng(ord(site)).normal(0, 0.1 * (1 + SITES.index(site)), SIZE)


def vectors_of(site, step, cases=12):
    labels = np.arange(2 * cases) % 2
    counts = count(make_cases(labels), np.log(np.full((len(labels), 2), 0.5)))
    fields = layout(for_site(step, site), MODEL)
    values = {name: np.ones(each.shape) for name, each in fields.items()}
    values |= prefixed("scored.", counts) | prefixed("as_given.", counts)
    values |= {"update": update_of(site) * (not step.idle)}
    return encode(values, fields, step.sites)


def offer_of(masker, step, vectors, holds, site="", cases=12):
    def release(disclosure):
        told = {n: v for n, v in decode(vectors).items() if n.startswith("scored.")}
        return Released(
            vectors, {}, told | {"shown": np.ones(1)} if site in disclosure.shown else {}
        )

    per_class = standing_of(np.array([cases, cases]), 10)
    standing = Standing(patients={"": 2 * cases}, minimum=10, per_class=per_class)
    return masker.offer(step, holds, standing, release)[0]


@dataclass
class Federation:
    """Stands for the network. `drops` and `restarts` name the stage at which a site fails."""

    folder: object
    sites: list = field(default_factory=lambda: list(SITES))
    drops: dict = field(default_factory=dict)
    restarts: dict = field(default_factory=dict)
    cases: dict = field(default_factory=dict)
    empty: str = ""
    quorum: int = 3

    def __post_init__(self):
        self.maskers = {site: self.start(site) for site in self.sites}
        self.received = []

    def start(self, site):
        return Masker(Holder(site), MODEL, self.folder / f"{site}.jsonl")

    def answer(self, site, step):
        if self.restarts.get(site) == step.stage:
            self.maskers[site], self.restarts[site] = self.start(site), None
        if self.drops.get(site) == step.stage:
            self.maskers.pop(site, None)
        if site not in self.maskers:
            return FORGOTTEN
        if step.stage != "offer":
            return self.maskers[site].go_on(step)[0]
        holds = [] if site in (*self.empty, *step.bystanders) else step.active
        vectors = vectors_of(site, step, self.cases.get(site, 12))
        return offer_of(self.maskers[site], step, vectors, holds, site, self.cases.get(site, 12))

    def gather_all(self, step, sites, take, _=None):
        answers = {site: self.answer(site, step) for site in sites}
        for site, content in answers.items():
            if content != FORGOTTEN:
                self.received.append((step.stage, site, content))
                (self.folder / "upload").write_bytes(content)
                take(site, self.folder / "upload")
        return FORGOTTEN not in answers.values()

    def gather(self, step, _, take, __, needed):
        self.gather_all(step, self.sites, take)
        self.needed = needed(False)

    def sum(self, step=TASK):
        return collect_sum(self, OpenStep(step, b"", MODEL, SITES))


STAGES = st.sampled_from(["offer", "masked", "unmask"])


@settings(max_examples=25)
@given(
    st.dictionaries(st.sampled_from("def"), STAGES),
    st.dictionaries(st.sampled_from(SITES), STAGES, max_size=2),
    st.lists(st.sampled_from("def"), unique=True),
)
def test_the_sum_is_exact_or_lost_whoever_drops_out(tmp_path_factory, drops, restarts, bystanders):
    federation = Federation(tmp_path_factory.mktemp("sum"), drops=drops, restarts=restarts)
    summed = federation.sum(TASK.but(bystanders=bystanders))
    assert summed.lost == ("unmask" in drops.values())
    assert summed.missing == set(drops)
    counted = [] if summed.lost else summed.present
    plain = sum((update_of(site) for site in counted if site not in bystanders), np.zeros(SIZE))
    np.testing.assert_allclose(summed.update(slice(None)), plain, atol=6 * 2**-25)
    assert summed.pooled("scored.")["n"] == 24 * len(counted)


@pytest.mark.parametrize("masking", [True, False])
def test_only_masks_keep_what_arrives_from_correlating_with_an_update(tmp_path, masking):
    """Round 2 has twice the update of round 1, so their difference is the update too."""
    federation, seen = Federation(tmp_path, SITES[:3]), []
    for number in (1, 2):
        step = TASK.but(round=number, attempt="x")
        vectors = {site: vectors_of(site, step) for site in federation.sites}
        vectors["a"]["update"] *= number
        if not masking:
            seen.append(load(save(vectors["a"]))["update"])
            continue
        maskers = federation.maskers
        offers = [
            Offer.model_validate_json(offer_of(m, step, vectors[s], [""]))
            for s, m in maskers.items()
        ]
        summed = RunningSum(layout(step, MODEL), SITES, ["x", "y"])
        federation.gather_all(step.but(stage="masked", offers=offers), "a", summed.add_masked)
        masked = load(bytes(federation.received[-1][2]))["update"]
        # The aggregator knows the self-mask too, and takes it off.
        federation.gather_all(step.but(stage="unmask"), "a", summed.unmask)
        seen += [masked, np.rint(summed.update(slice(None)) * 2**24).astype(np.int32)]
    half = len(seen) // 2
    for each in [*seen, *(late - early for early, late in zip(seen, seen[half:], strict=False))]:
        assert (abs(np.corrcoef(each, update_of("a"))[0, 1]) < 0.03) == masking


def test_after_unmasking_a_site_adds_to_no_other_set_even_if_restarted(tmp_path):
    Federation(tmp_path, SITES[:4]).sum()
    assert Federation(tmp_path, SITES[:3]).sum().lost
    assert Federation(tmp_path).sum().present == SITES[:4]

    insistent = Federation(tmp_path, SITES[:3])
    with pytest.raises(NeurofedError, match="second set of sites"):
        step = TASK.but(attempt="x")
        offers = [Offer.model_validate_json(insistent.answer(site, step)) for site in "abc"]
        insistent.answer("a", step.but(stage="masked", offers=offers))
        insistent.answer("a", step.but(stage="unmask"))


def test_the_test_counts_wait_for_a_site_that_was_unmasked_with(tmp_path):
    federation = Federation(tmp_path, drops={"f": "unmask"})
    federation.sum(TASK.but(phase="test"))
    assert federation.needed == {"f"}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("two sites", "fewer than 3 sites"),
        ("a site twice", "lists a site twice"),
        ("a swapped key", "does not bear its signature"),
        ("an old offer", "does not bear its signature"),
        ("a foreign certificate", "foreign authority"),
        ("two without data", "have training data"),
        ("without us", "leaves out or alters our key"),
    ],
)
def test_a_site_refuses_a_list_that_would_not_hide_it(tmp_path, fault, message):
    federation, step = Federation(tmp_path, empty="ef"), TASK.but(attempt="x")
    old = Offer.model_validate_json(federation.answer("c", step.but(attempt="w")))
    a, b, c, d, e, f = (Offer.model_validate_json(federation.answer(s, step)) for s in SITES)
    offers = {
        "two sites": [a, b],
        "a site twice": [a, b, b],
        "a swapped key": [a, b, c.model_copy(update={"key": d.key})],
        "an old offer": [a, b, old],
        "a foreign certificate": [a, b, signed(c, step, Holder("c", folder=Path("foreign")))],
        "two without data": [a, e, f],
        "without us": [b, c, d],
    }[fault]
    with pytest.raises(NeurofedError, match=message):
        federation.answer("a", step.but(stage="masked", offers=offers))


def test_a_site_sends_nothing_under_terms_that_it_has_not_signed(tmp_path):
    """With the others named as bystanders, a's update would have no mask but its own."""
    federation, step = Federation(tmp_path, SITES[:3]), TASK.but(attempt="x")
    offers = [Offer.model_validate_json(federation.answer(site, step)) for site in "abc"]
    altered = step.but(bystanders=["b", "c"])
    assert federation.answer("a", altered.but(stage="masked", offers=offers)) == FORGOTTEN
    offers[0] = Offer.model_validate_json(federation.answer("a", altered))
    with pytest.raises(NeurofedError, match="fewer than 3 sites"):
        federation.answer("a", altered.but(stage="masked", offers=offers))


def test_a_tiny_site_takes_part_and_cannot_be_had_by_subtraction(tmp_path):
    federation = Federation(tmp_path, SITES[:4], cases={"a": 1, "b": 30, "c": 12, "d": 40})
    summed = federation.sum()
    assert summed.pooled("scored.")["n"] == 2 * 83
    opened = {site: load(c) for stage, site, c in federation.received if stage == "unmask"}
    assert [site for site, own in opened.items() if own["scored.confusion"].any()] == ["b", "d"]
    assert [site for site, own in summed.per_site(10).items() if own] == ["b", "d"]


def test_a_faulty_sum_is_never_used(tmp_path):
    class Damaging(Federation):
        def answer(self, site, step):
            content = super().answer(site, step)
            if (site, step.stage) != ("b", "unmask"):
                return content
            return save(load(content) | {"seed": np.zeros(32, np.int64)})

    with pytest.raises(NeurofedError, match="masks did not cancel"):
        Damaging(tmp_path).sum()


@given(st.integers(1, 200))
def test_neighbours_are_few_and_mutual_and_link_every_site(size):
    sites = [f"s{number}" for number in range(size)]
    near = {site: neighbours(site, sites) for site in sites}
    linked = np.array([[other in near[site] for other in sites] for site in sites])
    assert set(linked.sum(axis=1)) == {min(size - 1, NEIGHBOURS)}
    assert np.array_equal(linked, linked.T)
    assert connected_components(linked)[0] == 1


def test_masks_cancel_when_each_site_has_only_some_neighbours(tmp_path, monkeypatch):
    monkeypatch.setattr("neurofed.protocol.secure_aggregation.NEIGHBOURS", 2)
    summed = Federation(tmp_path).sum(TASK.but(bystanders=["b", "e"]))
    np.testing.assert_allclose(summed.update(slice(None)), sum(map(update_of, "acdf")), atol=1e-6)
