"""All that the aggregator needs to go on after a restart, in one file."""

import json
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median_low
from typing import Any, Literal
from uuid import uuid4

import numpy as np
from pydantic import BaseModel, Field, SerializeAsAny, SkipValidation, ValidationError

from ..errors import NeurofedError
from ..evaluation.demographics import ClinicalModel
from ..files import check_format
from ..models.calibration import Calibration
from ..models.metadata import TestRecord
from ..models.stored import StoredModel, read_arrays, write_arrays
from ..protocol.messages import PhaseName, SeenCounts, prefixed
from ..runs.files import CHECKPOINT, MODEL
from ..settings.plan import AnyPlan
from ..strategies import strategy_of
from ..strategies.base import State

CHECKPOINT_FORMAT = 4
REMEDY = "Move that folder away to start a new run."
_STRATEGY, _FOLD, _CANDIDATE = "strategy.", "fold.", "candidate."
_WRITER = ThreadPoolExecutor(1)


class Best(BaseModel):
    """The round that leads on validation."""

    round: int
    # Larger is better: the named metric, then the negative loss to break ties.
    rank: tuple[float, float] | None
    scored_by: list[str] | None = None


class RunState(BaseModel):
    """Where a run stands, apart from its arrays."""

    format: int = CHECKPOINT_FORMAT
    plan: SerializeAsAny[SkipValidation[AnyPlan]]
    sites: list[str]
    run: str = Field(default_factory=lambda: uuid4().hex[:8])
    # How many steps have ended.
    steps: int = 0
    # The sites that answered in the last of them, and how many rounds each has missed.
    present: list[str] = []
    missed: dict[str, int] = {}
    # Digest of the initial model.
    initial: str
    # `done`: the results are written. `closed`: sites have also been told.
    phase: PhaseName | Literal["done", "closed"] = "join"
    # The round that made the current weights.
    round: int = 0
    # Whether the cohort is too small for any round to be trained.
    closed_form_only: bool = False
    # In cross-validation: the number of folds, the round that each finished one kept for each
    # part, and the sites whose statistics the last fit was solved from.
    folds: int = 0
    fold_rounds: list[dict[str, int]] = []
    solvers: list[str] = []
    # How often the present step has ended with nothing, and how many steps have in all.
    retries: int = 0
    all_retries: int = 0
    # The parts that the last round did not train, and the usual length of each part's update.
    unchanged: list[str] = []
    usual_update: dict[str, float] = {}
    # The round in which each site first trained.
    trained_from: dict[str, int] = {}
    # The sites whose training cases were in any sum, in any fit.
    contributors: list[str] = []
    # None without a warm start, and in a warm start that release 0.4 began.
    seen: SeenCounts | None = None
    # Whether the delivered model's arrays equal the initial model's.
    is_model_unchanged: bool = False
    # Whether it is one fold's model, because the run was ended early.
    is_fold_model: bool = False
    # The sites whose own data the model does not fit, and whether any count was blurred.
    doubting: list[str] = []
    blurred: bool = False
    # Whether the admin has ended the run, and what the results are to say of that.
    finishing: bool = False
    cut_short: str = ""
    # Under privacy: the rounds whose noise an earlier release chose, if it began the run.
    released_rounds: int | None = None
    # Patients in each split.
    patients: list[int] = []
    # Training cases, for each part of the model that has any.
    training: dict[str, int] = {}
    synthetic: bool = False
    # Under privacy: whether any site has trained on images without a patient id.
    by_image: bool = False
    train_loss: float | None = None
    train_accuracy: float | None = None
    # The largest values of the sites' last updates, added up.
    largest_update: float = Field(default=0.0, alias="reach")
    part_losses: dict[str, float] = {}
    best: dict[str, Best] = {}
    # The sites on whose validation cases those ranks were won.
    validators: list[str] = Field(default=[], alias="judges")
    # Under masking: rounds since then that other sites scored, whether the last sum was lost, the
    # parts that too few sites have cases for, and the sites that have cases for none.
    passed_over: int = 0
    lost: bool = False
    thinly_held: list[str] = []
    without_data: list[str] = []
    # All sites' training cases in each class, the fewest patients in any, and their age and sex.
    class_counts: list[int] = []
    rarest: int = 0
    demographics: list[dict[str, Any]] = []
    clinical: ClinicalModel | None = None
    # What validation chose for the ridge head: its penalty, and by how much its logits grew.
    penalty: float | None = None
    softening: float = 1.0
    # Set once the features' mean and scale are known, in a fit that asks for them first.
    product_bits: int | None = None
    # Of the best model.
    calibration: Calibration | None = None
    # Whether its slope is the initial model's.
    is_calibration_inherited: bool = False
    threshold: float | None = None
    threshold_from: Literal["validation", "prevalence"] | None = None
    validation: dict[str, Any] | None = None
    test: TestRecord | None = None
    caveats: list[str] = []
    # How much of metrics.jsonl belongs to finished rounds.
    metrics_bytes: int = 0
    seconds: float = 0.0
    bytes_sent: int = 0
    bytes_received: int = 0

    @property
    def fold(self) -> int | None:
        """The fold that is held out now. None in the fit that makes the delivered model."""
        return len(self.fold_rounds) if len(self.fold_rounds) < self.folds else None

    @property
    def refitting(self) -> bool:
        """Whether all folds are done, and the delivered model is being trained on everyone."""
        return bool(self.folds) and self.fold is None

    @property
    def rounds(self) -> int:
        rules = self.plan.rules
        return 0 if self.closed_form_only or rules.external_validation else rules.rounds_to_train

    @property
    def prevalence(self) -> list[float]:
        """Rounded, as sites and model files get it. Empty if it is not known."""
        counts = np.array(self.class_counts)
        if not counts.any():
            return []
        shares = np.maximum(np.round(50 * counts / counts.sum()), 0.5)
        return (shares / shares.sum()).round(4).tolist()

    def count_scored_patients(self, split: str) -> int:
        """Return the number of patients at all sites that may be scored in `split`."""
        # A run from before format 4 has counted only its training cases.
        counts = self.patients or [max(self.training.values(), default=0)] * 3
        if split == "validation":
            return counts[1] - (self.seen.validation_patients if self.seen else 0)
        patient_count = sum(counts) if self.folds else counts[2]
        return patient_count - (self.seen.test_patients if self.seen else 0)

    def rounds_of_refit(self, part: str) -> int:
        return median_low(kept.get(part, 0) for kept in self.fold_rounds)

    @property
    def last_round(self) -> int:
        if self.refitting:
            return max(map(self.rounds_of_refit, self.training))
        patience = self.plan.rules.stop_after
        ranked = any(best.rank for best in self.best.values())
        return min(self.rounds, self.best_round + patience) if patience and ranked else self.rounds

    @property
    def best_round(self) -> int:
        return max((best.round for best in self.best.values()), default=0)


def _from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had one part, waited for every site, and went from `validate` straight to `test`."""
    best = {"round": content["best_round"], "rank": content["best_rank"]}
    return content | {
        "phase": "confirm" if content["phase"] == "test" else content["phase"],
        "training": {"": content["training_images"]},
        "best": {"": best} if content["metrics_bytes"] else {},
        "present": content["sites"],
        "judges": content["sites"],
    }


def _from_format_3(content: dict[str, Any]) -> dict[str, Any]:
    """It did not record who had trained. Before it, no run was masked."""
    content["plan"]["aggregator"]["settings"].setdefault("masking", False)
    noised = content["round"] if content["phase"] not in ("join", "moments") else None
    return content | {"trained_from": dict.fromkeys(content["sites"], 0), "released_rounds": noised}


@dataclass
class Checkpoint:
    """All that a restarted aggregator needs."""

    state: RunState
    weights: np.ndarray
    best: np.ndarray
    strategy: State
    # The kept weights of each finished fold.
    folds: list[np.ndarray] = field(default_factory=list)
    candidates: list[np.ndarray] = field(default_factory=list)
    _writing: Future[None] | None = None

    def save(self, path: Path, on_fault: Callable[[OSError], None] | None = None) -> None:
        """With `on_fault` it goes on in the background: change no array until `wait` returns."""
        self.wait()
        arrays = {"weights": self.weights, "best": self.best, **prefixed(_STRATEGY, self.strategy)}
        arrays |= {f"{_FOLD}{fold}": weights for fold, weights in enumerate(self.folds)}
        arrays |= {f"{_CANDIDATE}{n}": weights for n, weights in enumerate(self.candidates)}
        write = partial(write_arrays, path, arrays, self.state.model_dump_json(by_alias=True))
        if on_fault is None:
            write()
            return

        def write_or_report() -> None:
            try:
                write()
            except OSError as fault:
                on_fault(fault)
                raise

        self._writing = _WRITER.submit(write_or_report)

    def wait(self) -> None:
        """Until the last save is on the disk. Raises what that save raised."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    @classmethod
    def load(cls, path: Path, plan_type: type[AnyPlan]) -> "Checkpoint":
        arrays, description = read_arrays(path, "checkpoint")
        content = json.loads(description)
        check_format(path, content.get("format"), CHECKPOINT_FORMAT)
        if content["format"] == 1:
            content = _from_format_1(content)
        if content["format"] < 4:
            content = _from_format_3(content)
        try:
            content["plan"] = plan_type.model_validate(content["plan"])
        except ValidationError:
            raise NeurofedError(f"{path.parent} holds a run with another plan. {REMEDY}") from None
        weights, best = arrays.pop("weights"), arrays.pop("best")
        folds = [arrays.pop(f"{_FOLD}{n}") for n in range(len(content.get("fold_rounds", ())))]
        choices = sum(name.startswith(_CANDIDATE) for name in arrays)
        candidates = [arrays.pop(f"{_CANDIDATE}{n}") for n in range(choices)]
        strategy = {name.removeprefix(_STRATEGY): array for name, array in arrays.items()}
        state = RunState(**content | {"format": CHECKPOINT_FORMAT})
        return cls(state, weights, best, strategy, folds, candidates)


def resume(plan: AnyPlan, sites: list[str], initial: StoredModel) -> Checkpoint:
    """The run that the plan's folder holds, or else a new one."""
    folder, names = Path(plan.rules.run_folder), strategy_of(plan).state_names
    saved = (
        Checkpoint.load(folder / CHECKPOINT, type(plan)) if (folder / CHECKPOINT).exists() else None
    )
    if saved.state.phase == "closed" if saved else (folder / MODEL).exists():
        raise NeurofedError(f"{folder} holds a finished run. {REMEDY}")
    if plan.rules.external_validation and initial.metadata.round is None:
        raise NeurofedError(
            "external_validation needs a trained model. Give it to `fx plan initialize -i`, or to "
            "`neurofed sim --init`."
        )
    if saved is None:
        state = RunState(plan=plan, sites=sites, initial=initial.digest())
        state.synthetic, folds = initial.metadata.synthetic, plan.data.folds
        state.folds = len(sites) if folds == "hospital" else 0 if folds == "auto" else folds
        weights = initial.vector()
        return Checkpoint(
            state, weights, weights.copy(), {n: np.zeros_like(weights) for n in names}
        )
    state = saved.state
    if plan.rules.was_unmasked and not state.plan.rules.masking:
        if state.phase == "join":
            state.plan = state.plan.with_settings({"masking": True})
        else:
            plan = plan.with_settings({"masking": False})
    for what, same in (
        ("plan", _experiment(state.plan) == _experiment(plan)),
        ("initial model", state.initial == initial.digest()),
    ):
        if not same:
            raise NeurofedError(f"{folder} holds a run with another {what}. {REMEDY}")
    # Hospitals may be added and withdrawn between two steps.
    saved.strategy = {name: saved.strategy[name] for name in names}
    state.plan, state.sites = plan, sites
    state.present = [site for site in state.present if site in sites]
    return saved


def _experiment(plan: AnyPlan) -> object:
    """All of a plan but the aggregator's address and its patience, which may change in a run."""
    aside: Any = {"network": True, "aggregator": {"settings": {"patience", "strategy"}}}
    return plan.model_dump(exclude=aside), strategy_of(plan)
