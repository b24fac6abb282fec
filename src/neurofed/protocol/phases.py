"""Each phase of a run: what sites add to its sum, their work, and what the sum then does."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, Protocol, TypeVar

import numpy as np

from ..datasets.cases import SPLITS
from ..datasets.exclusions import REASONS
from ..evaluation.baselines import baseline_shapes
from ..evaluation.counts import count_shapes, probability_shapes
from ..evaluation.demographics import DEMOGRAPHIC_SUMS
from ..evaluation.gain import GAIN_SUMS
from ..evaluation.tempering import SLOPES
from ..models.stored import StoredModel
from ..strategies.closed_form import PENALTIES
from ..strategies.ridge import PRODUCT_HEADROOM, moment_shapes, spread_shapes
from ..strategies.scaling import scaling_shapes
from .disclosure import AS_GIVEN, CLINICAL
from .fixed_point import Field, Layout, Vectors
from .messages import SEEN_FIELDS, PhaseName, Step, prefixed, scored_prefix

S = TypeVar("S", contravariant=True)


class SiteWork(Protocol):
    """What a site's trainer can be asked for. Each gives some of a phase's fields.

    Those that count patients by class are added later, by the rule in disclosure.py.
    """

    def count(self) -> Vectors: ...
    def census(self, step: Step, by_demographics: bool) -> Vectors: ...
    def spreads(self, step: Step) -> Vectors: ...
    def statistics(self, step: Step, weights: np.ndarray) -> Vectors: ...
    def compare(self, step: Step, candidates: np.ndarray) -> Vectors: ...
    def temper(self, step: Step, weights: np.ndarray) -> Vectors: ...
    def validate(self, step: Step, weights: np.ndarray) -> Vectors: ...
    def update(self, step: Step, weights: np.ndarray) -> Vectors: ...
    def test(self, step: Step, weights: np.ndarray) -> Vectors: ...


class RunEffects(Protocol[S]):
    """What a sum can do to the aggregator's run. Those that end a phase name the next."""

    def register(self, summed: S) -> PhaseName: ...
    def note_classes(self, summed: S) -> PhaseName: ...
    def note_demographics(self, summed: S) -> PhaseName: ...
    def standardise(self, summed: S) -> PhaseName: ...
    def solve_heads(self, summed: S) -> PhaseName: ...
    def choose_head(self, summed: S) -> PhaseName: ...
    def keep_best(self, summed: S) -> bool: ...
    def record_round(self, summed: S) -> None: ...
    def apply_update(self, summed: S) -> None: ...
    def rank_best_again(self, summed: S) -> None: ...
    def next_round(self) -> PhaseName: ...
    def end_fit(self, summed: S) -> PhaseName: ...
    def calibrate(self, summed: S) -> None: ...
    def choose_threshold(self, summed: S) -> None: ...
    def write_results(self, summed: S) -> None: ...


class Phase:
    """Asks nothing of a site. The others say how they differ from this one."""

    # For `neurofed status`.
    activity = "Validating"
    # Which weights the sites are sent. Under cross-validation, `tested` is every fold's.
    weights: Literal["none", "current", "best", "tested", "candidates"] = "best"
    # Whether it waits for every listed site, and whether it only hands out the model.
    first = last = False
    # Whether a masked sum that a site has left is waited for, until the admin says to go on.
    awaited = False
    # Whether a sum that a drop-out has cost is asked for again, and has no effect.
    repeated_if_lost = False
    # Whether it must have the sites that validated before, as it scores the same weights again.
    same_validators = False
    # Whether, in cross-validation, it is about all patients and no one fold.
    of_everyone = False
    # Whose figures it adds up.
    counts: Literal["", "train", "validation", "test"] = ""
    # Which sites do the whole of it, and the phase that the others do instead.
    performers: Literal["all", "sampled", "present"] = "all"
    for_bystanders: PhaseName = "rest"
    draws_on_training = False

    def fields(self, step: Step, model: StoredModel) -> dict[str, Field]:
        return {}

    def work(self, site: SiteWork, step: Step, weights: np.ndarray) -> Vectors:
        return {}

    def effect(self, run: RunEffects[S], summed: S) -> PhaseName | Literal["done"]:
        return "done"


class Join(Phase):
    """Sites count their cases."""

    activity, weights = "Sites are preparing their data", "none"
    first = draws_on_training = of_everyone = repeated_if_lost = True

    def fields(self, step: Step, model: StoredModel) -> dict[str, Field]:
        # `unfolded` counts the sites whose folders fix their cases' splits.
        flags = dict.fromkeys(("synthetic", "unfolded"), Field((1,)))
        by_split = dict.fromkeys(("sizes", "patients"), Field((len(SPLITS),)))
        # A site adds a random number for each class that it has, and so does not count them.
        present = {"present": Field((len(model.metadata.classes),))}
        fields = by_split | present | {"training": Field((len(model.parts),))} | flags
        if model.metadata.round is not None:
            fields |= dict.fromkeys(SEEN_FIELDS, Field((1,)))
        return fields

    def work(self, site: SiteWork, step: Step, weights: np.ndarray) -> Vectors:
        return site.count()

    def effect(self, run: RunEffects[S], summed: S) -> PhaseName:
        return run.register(summed)


class Census(Phase):
    """Sites count their training patients by class."""

    activity, weights, counts, of_everyone = "Describing the patients", "none", "train", True
    repeated_if_lost = True

    def fields(self, step: Step, model: StoredModel) -> dict[str, Field]:
        return dict.fromkeys(
            ("class_cases", "class_patients"), Field((len(model.metadata.classes),))
        )

    def work(self, site: SiteWork, step: Step, weights: np.ndarray) -> Vectors:
        return site.census(step, False)

    def effect(self, run: RunEffects[S], summed: S) -> PhaseName:
        return run.note_classes(summed)


class Describe(Census):
    """If every class has enough patients, sites add up their ages and sexes by class."""

    def fields(self, step: Step, model: StoredModel) -> dict[str, Field]:
        return {"demographics": Field((len(model.metadata.classes), *DEMOGRAPHIC_SUMS))}

    def work(self, site: SiteWork, step: Step, weights: np.ndarray) -> Vectors:
        return site.census(step, True)

    def effect(self, run: RunEffects[S], summed: S) -> PhaseName:
        return run.note_demographics(summed)


class _Solving(Phase):
    activity, weights, counts = "Solving the closed-form head", "none", "train"
    draws_on_training = repeated_if_lost = True


class Scale(_Solving):
    """Sites sum their features and the squares, so that the products can be sent in fewer bits."""

    def fields(self, step: Step, model: StoredModel) -> dict[str, Field]:
        assert model.head_shape
        shapes = spread_shapes(model.head_shape[1]).items()
        return {p + name: Field(shape, signed=True) for p in model.parts for name, shape in shapes}

    def work(self, site: SiteWork, step: Step, weights: np.ndarray) -> Vectors:
        return site.spreads(step)

    def effect(self, run: RunEffects[S], summed: S) -> PhaseName:
        return run.standardise(summed)


class Moments(_Solving):
    """Sites sum their features, and the aggregator solves the closed-form heads."""

    def fields(self, step: Step, model: StoredModel) -> dict[str, Field]:
        assert model.head_shape
        exact, noisy = moment_shapes(*model.head_shape), scaling_shapes(model.head_shape[1])
        shapes = (noisy if step.private else exact).items()
        fields = {
            p + name: Field(shape, signed=True) for p in model.parts for name, shape in shapes
        }
        for part in step.training if step.product_bits else ():
            narrow = replace(fields[f"{part}products"], bits=step.product_bits or 0, clipped=True)
            largest = PRODUCT_HEADROOM * step.training[part]
            fields[f"{part}products"] = replace(narrow, step=largest / narrow.limit(step.sites))
        return fields

    def work(self, site: SiteWork, step: Step, weights: np.ndarray) -> Vectors:
        return site.statistics(step, weights)

    def effect(self, run: RunEffects[S], summed: S) -> PhaseName:
        return run.solve_heads(summed)


class Tune(Phase):
    """Sites score a ridge head for each penalty on their validation cases."""

    activity, weights, counts = "Choosing the ridge penalty", "candidates", "validation"

    def fields(self, step: Step, model: StoredModel) -> dict[str, Field]:
        return _tempered(len(PENALTIES))

    def work(self, site: SiteWork, step: Step, weights: np.ndarray) -> Vectors:
        return site.compare(step, weights)

    def effect(self, run: RunEffects[S], summed: S) -> PhaseName:
        return run.choose_head(summed)


class _Scoring(Phase):
    counts = "validation"

    def fields(self, step: Step, model: StoredModel) -> dict[str, Field]:
        gain = Field((len(model.parts), GAIN_SUMS), signed=True)
        return _scored(model) | ({"gain": gain} if step.gain else {})

    def work(self, site: SiteWork, step: Step, weights: np.ndarray) -> Vectors:
        return site.validate(step, weights)


class Train(_Scoring):
    """Sites score the last round's model on their validation cases, and then train it."""

    activity, weights, draws_on_training = "Training", "current", True
    performers, for_bystanders = "sampled", "validate"

    def fields(self, step: Step, model: StoredModel) -> dict[str, Field]:
        update = Field((model.size,), bits=32, signed=True)
        if step.update_step:
            update = replace(update, bits=16, step=step.update_step, clipped=True)
        per_part = ("weight", "trained", "train_loss", "train_correct", "length")
        # `length` is the root of an update's norm, weighted by cases.
        # `reach` is an update's largest value. `unnamed` counts sites with images of no patient.
        single = ("reach", "synthetic", *["unnamed"] * step.private)
        return (
            super().fields(step, model)
            | {"update": update, "statistics": Field(model.statistics.shape, signed=True)}
            | dict.fromkeys(per_part, Field((len(model.parts),)))
            | dict.fromkeys(single, Field((1,)))
        )

    def work(self, site: SiteWork, step: Step, weights: np.ndarray) -> Vectors:
        return site.validate(step, weights) | site.update(step, weights)

    def effect(self, run: RunEffects[S], summed: S) -> PhaseName:
        run.record_round(summed)
        comparable = run.keep_best(summed)
        run.apply_update(summed)
        following = run.next_round()
        return following if comparable else "rescore"


class Rescore(_Scoring):
    """Without masks, the best model is scored anew when the sites have changed."""

    # Otherwise a site that is always too slow to train would keep every round from counting.
    performers = "present"

    def effect(self, run: RunEffects[S], summed: S) -> PhaseName:
        run.rank_best_again(summed)
        return run.next_round()


class Validate(_Scoring):
    """Sites score the last round's model, which ends a fit."""

    weights = "current"

    def effect(self, run: RunEffects[S], summed: S) -> PhaseName:
        if not run.keep_best(summed):
            return "rescore"
        run.record_round(summed)
        return run.end_fit(summed)


class Confirm(_Scoring):
    """Sites score the best model on their validation cases, to calibrate it."""

    same_validators = True

    def fields(self, step: Step, model: StoredModel) -> dict[str, Field]:
        return super().fields(step, model) | _tempered(1)

    def effect(self, run: RunEffects[S], summed: S) -> PhaseName:
        run.calibrate(summed)
        run.choose_threshold(summed)
        return "test"


class Calibrate(Phase):
    """In cross-validation, the out-of-fold scores calibrate the model."""

    activity, weights, counts = "Calibrating", "tested", "test"

    def fields(self, step: Step, model: StoredModel) -> dict[str, Field]:
        return _tempered(1)

    def work(self, site: SiteWork, step: Step, weights: np.ndarray) -> Vectors:
        return site.temper(step, weights)

    def effect(self, run: RunEffects[S], summed: S) -> PhaseName:
        run.calibrate(summed)
        return "test"


class Test(Phase):
    """Sites score their test cases, once."""

    activity, weights, awaited = "Testing the best model", "tested", True
    counts = "test"

    def fields(self, step: Step, model: StoredModel) -> dict[str, Field]:
        classes = len(model.metadata.classes)
        counts, more = count_fields(classes), _fields(probability_shapes(classes))
        fields = _scored(model) | prefixed("scored.", more) | prefixed(AS_GIVEN, counts | more)
        fields |= {"sizes": Field((len(SPLITS),)), "near_copies": Field((1,))}
        fields["unnamed"] = Field((1,))
        fields |= {"excluded": Field((len(REASONS),)), "hospital": counts["histogram"]}
        # The sum of squares of each class's share between the sites, less the variance of its blur.
        fields["between"] = Field((classes,), signed=True)
        if step.clinical:
            fields |= prefixed(CLINICAL, _fields(baseline_shapes(classes)))
            for name in step.clinical.subgroups():
                fields |= prefixed(f"{name}.", counts)
        return fields

    def work(self, site: SiteWork, step: Step, weights: np.ndarray) -> Vectors:
        return site.test(step, weights)

    def effect(self, run: RunEffects[S], summed: S) -> PhaseName:
        run.write_results(summed)
        return "deliver"


class Deliver(Phase):
    """Sites keep the best model. They send nothing, so it needs neither masks nor a quorum."""

    activity, last = "Leaving the model at the sites", True


PHASES: dict[str, Phase] = {
    kind.__name__.lower(): kind()
    for kind in (
        Join,
        Census,
        Describe,
        Scale,
        Moments,
        Tune,
        Train,
        Rescore,
        Validate,
        Confirm,
        Calibrate,
        Test,
        Deliver,
    )
} | {"rest": Phase()}


def phase_of(step: Step) -> Phase:
    return PHASES[step.phase]


def for_site(step: Step, site: str) -> Step:
    return step.but(phase=phase_of(step).for_bystanders) if site in step.bystanders else step


def layout(step: Step, model: StoredModel) -> Layout:
    """Everything that a site adds to a step's sum."""
    # Masks that do not cancel would show in the count of sites.
    check = {} if step.stage == "plain" else {"sites": Field((1,))}
    return phase_of(step).fields(step, model) | check


def count_fields(classes: int) -> dict[str, Field]:
    return _fields(count_shapes(classes))


def _fields(shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Field]:
    return {name: Field(shape) for name, shape in shapes.items()}


def _tempered(models: int) -> dict[str, Field]:
    """Each model's loss at each slope, and the numbers of cases and patients behind those."""
    return {"tempered": Field((models, len(SLOPES))), "held_out": Field((2,))}


def _scored(model: StoredModel) -> dict[str, Field]:
    counts = count_fields(len(model.metadata.classes)).items()
    scored = {scored_prefix(p) + name: field for p in ("", *model.parts) for name, field in counts}
    # 1 from a site whose own data the model does not fit.
    return scored | {"doubt": Field((1,))}
