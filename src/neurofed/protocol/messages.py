"""What the aggregator asks of sites, and what they answer."""

from collections.abc import Mapping
from typing import Any, Literal

import pydantic
from pydantic import BaseModel, NonNegativeInt

from ..evaluation.counts import Reading
from ..evaluation.demographics import ClinicalModel
from ..models.calibration import Calibration

PROTOCOL = 6
# Models and contributions travel in pieces of this many bytes, several at a time.
PIECE = 2 * 2**20
# What a site sends in a masked sum when a restart has cost it its keys.
FORGOTTEN = b"forgotten"

PhaseName = Literal[
    "join",
    "census",
    "describe",
    "scale",
    "moments",
    "tune",
    "train",
    "rescore",
    "validate",
    "confirm",
    "calibrate",
    "test",
    "deliver",
    "rest",
]
# A masked sum takes three exchanges: signed keys, masked contributions, and self-mask seeds.
Stage = Literal["plain", "offer", "masked", "unmask"]


class Standing(BaseModel, frozen=True):
    """What a site says openly of the patients behind its contribution. No class is counted."""

    # For the whole model, under "", and for each part.
    patients: dict[str, NonNegativeInt] = {}
    # The fewest patients in a class whose figures it lets be shown, and whether it has that many
    # in every class. `ample` is enough that its total does not give away each class's number.
    minimum: NonNegativeInt = 0
    per_class: Literal["few", "enough", "ample"] = "few"
    # Changes when its patients do, and says nothing else.
    cohort: str = ""
    # The sets of sites and cohorts with which it first added up such figures.
    first: list[str] = []


class SeenCounts(BaseModel):
    """How much of the data a trained initial model has seen. Sites add these up in `join`."""

    # Patients that are withheld from validation, and from the test.
    validation_patients: int
    test_patients: int
    # This run's training cases that also trained the initial model.
    training_cases: int
    # Sites without a record, which assumed that their patients were seen, or that they were new.
    assumed_seen_sites: int
    assumed_new_sites: int


SEEN_PREFIX = "seen."
SEEN_FIELDS = tuple(SEEN_PREFIX + name for name in SeenCounts.model_fields)


class Offer(BaseModel, frozen=True):
    """A site has its contribution ready. The aggregator shows this to the other sites."""

    site: str
    # An X25519 key for this attempt alone, in hex.
    key: str = pydantic.Field(pattern="^[0-9a-f]{64}$")
    # The parts of the model for which its contribution draws on training cases.
    holds: list[str]
    # The only sites that it will unmask with, if it has already unmasked in this step.
    bound: list[str]
    standing: Standing
    certificate: str = ""
    signature: str = ""


class Step(BaseModel, frozen=True):
    """One sum that the aggregator asks the sites for."""

    phase: PhaseName
    # The round that made the model which comes with the step.
    round: int
    run: str = ""
    # Differs for every step and list of sites, and stays the same through a restart.
    serial: str
    sites: int
    # All sites' training cases, for each part of the model that has any.
    training: dict[str, int]
    # In cross-validation: the number of folds, and the one that this fit holds out, if any.
    folds: int = 0
    fold: int | None = None
    # Whether this fit keeps its validation cases out of training.
    validating: bool = True
    # Whether validation also measures the gain over the closed-form head.
    gain: bool = False
    # The sites that only validate in `train`, or do nothing in `rescore`.
    bystanders: list[str] = []
    # Parts that too few of the sites present have cases for, and that sit this step out.
    idle: list[str] = []
    # False if the model is not to be scored.
    scored: bool = True
    # Parts whose weights other sites have scored already.
    unscored: list[str] = []
    # How often this step has ended with nothing, and been started again.
    retries: int = 0
    # Whether it opens the run, and so waits for every listed site.
    opening: bool = True
    # The patients that all sites score in it. Under masking, the sites' offers say so.
    patients: int = 0
    # As in `Reading`. Until the test, the calibration has only its offsets.
    calibration: Calibration | None = None
    threshold: float | None = None
    softening: float = 1.0
    # All sites' rounded share of each class, and the fewest patients in any class.
    prevalence: list[float] = []
    rarest: int = 0
    clinical: ClinicalModel | None = None
    # Whether the run only tests its initial model.
    external: bool = False
    # Whether sites check the model against their own data, and its accuracy on validation.
    checking: bool = False
    accuracy: float | None = None
    # For each part, the usual length of a site's update in the last round.
    usual_update: dict[str, float] = {}
    # Whether the plan trains with differential privacy.
    private: bool = False
    # If set, updates have 16 bits, and this is the value of the integer 1 at every site.
    update_step: float | None = None
    # If set, features are standardised by the head that is sent, and products have so many bits.
    product_bits: int | None = None
    # What the delivered model's file says of its run.
    facts: dict[str, Any] = {}
    model_bytes: int
    stage: Stage = "plain"
    # Differs for every try at a masked sum.
    attempt: str = ""
    # For the `masked` stage: those that take part.
    offers: list[Offer] = []

    @property
    def name(self) -> str:
        step = f"round {self.round + 1}" if self.phase == "train" else f"the {self.phase} phase"
        return step if self.fold is None else f"{step} of fold {self.fold + 1}"

    @property
    def place(self) -> str:
        """Where it stands in its run, however often it is tried."""
        fit = f":{self.fold}/{self.folds}" if self.folds else ""
        return f"{self.phase}:{self.round}:{self.run}{fit}"

    @property
    def occasion(self) -> str:
        """A site unmasks with one set of sites for each of these."""
        return self.place + f"+{self.retries}" * bool(self.retries)

    @property
    def terms(self) -> str:
        """All that decides what sites send and how they mask it. Every offer signs this."""
        return self.model_dump_json(exclude={"stage", "offers"})

    @property
    def work(self) -> str:
        """The same for steps that one contribution answers."""
        return ":".join([f"{self.occasion}-{self.serial}", *self.idle])

    @property
    def id(self) -> str:
        return f"{self.work}:{self.stage}:{self.attempt}" if self.attempt else self.work

    @property
    def active(self) -> list[str]:
        return [part for part in self.training if part not in self.idle]

    @property
    def reading(self) -> Reading:
        return Reading(self.calibration, self.threshold, self.softening)

    def but(self, **changes: Any) -> "Step":
        return self.model_copy(update=changes)


class Request(BaseModel):
    """A message from a site to the aggregator."""

    verb: Literal["hello", "alive", "poll", "fetch", "send", "leave"]
    protocol: int = PROTOCOL
    # Digest of the site's initial model.
    initial: str = ""
    # What the aggregator gave in answer to `hello`.
    token: str = ""
    step: str = ""
    # Bytes for `send` and `fetch`; cached cases for `alive`.
    offset: NonNegativeInt = 0
    total: NonNegativeInt = 0
    # For `send`: the SHA-256 of the whole contribution.
    digest: str = ""
    # For `hello`.
    challenge: str = ""
    signature: str = ""
    certificate: str = ""


class Reply(BaseModel):
    """The aggregator's answer to a request."""

    # `stale`: the step has passed or the aggregator restarted, so the site should poll again.
    # `challenge`: it should say `hello`. `outage`: it should wait, as for one.
    status: Literal["ok", "wait", "stale", "challenge", "outage", "done", "error"]
    step: Step | None = None
    error: str = ""
    challenge: str = ""
    # For `hello`: the site's token, and digests of the aggregator's code and initial model.
    token: str = ""
    code: str = ""
    initial: str = ""


def prefixed[T](prefix: str, named: Mapping[str, T]) -> dict[str, T]:
    return {prefix + name: value for name, value in named.items()}


def scored_prefix(part: str) -> str:
    """How the names of a part's evaluation counts begin. The part "" is the whole model."""
    return f"{part}scored."
