"""What the aggregator writes down: a line each round, the results, and a model's facts."""

import json
import logging
import os
from pathlib import Path
from typing import Any

import numpy as np

from ..datasets.cases import SPLITS
from ..datasets.exclusions import REASONS
from ..evaluation.baselines import hospital_auc_from_spread, versus
from ..evaluation.counts import count
from ..evaluation.metrics import figures, macro_auc
from ..models.lineage import Lineage, hash_site_name
from ..models.stored import StoredModel
from ..protocol.disclosure import AS_GIVEN, CLINICAL
from ..protocol.messages import scored_prefix
from ..runs.files import METRICS, RESULTS_FORMAT
from ..runs.schema import Results, RoundRecord, provenance
from ..runs.verdict import with_verdict
from .caveats import caveats, privacy_spent
from .running_sum import RunningSum
from .state import RunState
from .warm_start import count_absent_cases

logger = logging.getLogger(__name__)


def _sequences(state: RunState) -> dict[str, str]:
    """The trained sequences, each with its arrays' prefix."""
    return {prefix.rstrip("."): prefix for prefix in state.training if prefix}


def model_facts(state: RunState, initial: StoredModel) -> dict[str, Any]:
    """What the best model's file says of its run. A model that was only tested stays as it is."""
    if state.plan.rules.external_validation:
        return {}
    return {
        "round": state.best_round,
        "synthetic": state.synthetic,
        "sequences": list(_sequences(state)),
        "threshold": state.threshold,
        "calibration": state.calibration,
        "test": state.test and state.test.model_dump(),
        "caveats": state.caveats,
        "privacy": privacy_spent(state, initial),
        "lineage": _build_lineage(state, initial).model_dump(mode="json"),
        # For the sites' records, and not for the model's file.
        "from_fold": state.is_fold_model,
        **state.plan.facts(),
    }


def _build_lineage(state: RunState, initial: StoredModel) -> Lineage:
    inherited, case_count = initial.metadata.get_lineage(), max(state.training.values())
    parents = [] if initial.metadata.round is None else [state.initial]
    sites = {*state.contributors, *state.solvers, *state.trained_from} - {*state.without_data}
    if state.seen:
        case_count += count_absent_cases(initial, state.seen, case_count)
    return Lineage(
        ancestors=(*parents, *inherited.ancestors),
        site_hashes=tuple(sorted({*inherited.site_hashes, *map(hash_site_name, sites)})),
        complete=inherited.complete,
        training_case_count=case_count,
    )


def append_round(folder: Path, state: RunState, initial: StoredModel, summed: RunningSum) -> int:
    """Return the size of metrics.jsonl with this round."""
    rules, pooled = state.plan.rules, summed.pooled("scored.")
    logger.info(
        "Round %d: validation %s %s", state.round, rules.best_metric, pooled[rules.best_metric]
    )
    line = {
        "format": RESULTS_FORMAT,
        "synthetic": state.synthetic,
        "round": state.round,
        "seconds": state.seconds,
        "bytes_sent": state.bytes_sent,
        "bytes_received": state.bytes_received,
        "train_loss": state.train_loss,
        "train_accuracy": state.train_accuracy,
        "validation": pooled,
        "sites": summed.per_site(rules.min_cases_shown),
        "missing": sorted(summed.missing),
        "lost": summed.lost,
    }
    if state.folds:
        line["fold"] = None if state.fold is None else state.fold + 1
    if privacy := privacy_spent(state, initial):
        line["privacy"] = privacy
    if sequences := _sequences(state):
        line["sequences"] = {
            name: {
                "train_loss": state.part_losses.get(prefix),
                "validation": summed.pooled(scored_prefix(prefix)),
            }
            for name, prefix in sequences.items()
        }
    with (folder / METRICS).open("ab") as file:
        # Drops a line that was written just before a crash, or what is left of a damaged file.
        file.truncate(start := state.metrics_bytes * (file.tell() >= state.metrics_bytes))
        text = json.dumps(RoundRecord.model_validate(line).as_json(), allow_nan=False)
        written = file.write(text.encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())
    return start + written


def _per_split(sizes: np.ndarray) -> dict[str, int]:
    return dict(zip(SPLITS, map(int, sizes), strict=True))


def _hospital_alone(state: RunState, summed: RunningSum) -> dict[str, Any]:
    """Exact where every site's counts are shown, and otherwise estimated from a blurred sum."""
    between, exact = summed.totals("between")[""], macro_auc(summed.totals("hospital")[""])
    # The estimate describes the training patients, of whom a warm start tests only the new ones.
    if exact is not None or not between.any() or (state.seen and state.seen.test_patients):
        return {"hospital_alone_auc": exact}
    auc = hospital_auc_from_spread(between, state.prevalence, sum(state.class_counts))
    return {"hospital_alone_auc": round(auc, 2), "hospital_alone_is_estimate": True}


def _patients(state: RunState, summed: RunningSum, test: dict[str, Any]) -> dict[str, Any]:
    """Who was left out and who was used, and how the model does by their age and sex."""
    counts = {"train": state.class_counts * (not state.plan.rules.external_validation)}
    for split, scored in (
        ("validation", None if state.folds else state.validation),
        ("test", test),
    ):
        counts[split] = list(map(sum, scored["confusion"])) if scored else []
    excluded = zip(REASONS, summed.totals("excluded")[""].astype(int).tolist(), strict=True)
    found: dict[str, Any] = {
        "class_counts": {split: numbers for split, numbers in counts.items() if any(numbers)},
        "excluded": {reason: number for reason, number in excluded if number},
        "demographics": state.demographics,
        "by_patient": not summed.totals("unnamed")[""].any(),
    }
    if state.clinical:
        found["age_and_sex"] = versus(summed.totals("scored."), summed.totals(CLINICAL))
        each = ((title, f"{name}.") for name, (title, _) in state.clinical.subgroups().items())
        subgroups = {title: summed.pooled(prefix) for title, prefix in each}
        found["subgroups"] = {title: scored for title, scored in subgroups.items() if scored["n"]}
    return found


def _settings(state: RunState) -> dict[str, Any]:
    """All that decides the result, and no address or path."""
    plan = state.plan
    aside = {"format", "patience", "run_folder", "simulated_sites"}
    aside |= {f"{kind}_state_path" for kind in ("init", "best", "last")}
    return {
        "aggregator": plan.rules.model_dump(mode="json", exclude=aside),
        "data_loader": plan.data.model_dump(mode="json"),
        "task_runner": plan.runner.model_dump(mode="json", exclude={"weights"}),
    }


def _get_keep_rule(state: RunState, initial: StoredModel) -> str:
    """Return the rule that chose the round. No gain is asked over a head on random features."""
    if state.plan.private:
        return "last"
    keep = state.plan.rules.keep
    return "best" if keep == "significant" and initial.metadata.needs_rounds else keep


def results_of(state: RunState, initial: StoredModel, summed: RunningSum) -> Results:
    plan, rules = state.plan, state.plan.rules
    test, as_given = (summed.pooled(name, curves=True) for name in ("scored.", AS_GIVEN))
    test |= _hospital_alone(state, summed)
    nothing = np.empty((0, len(plan.data.classes)))
    results: dict[str, Any] = (
        provenance()
        | _patients(state, summed, test)
        | {
            "kind": "external" if rules.external_validation else "federation",
            "settings": _settings(state),
            "calibration": state.calibration,
            "ridge_penalty": state.penalty,
            "task": plan.task_name,
            "unit": plan.unit,
            "synthetic": state.synthetic,
            "classes": plan.data.classes,
            "seed": plan.runner.seed,
            "strategy": rules.strategy.name,
            "backbone": plan.runner.model.backbone,
            "masking": rules.masking,
            "caveats": caveats(state, initial, summed.lost or not summed.present, test["n"]),
            "rounds": state.rounds if state.folds else state.round,
            "folds": "hospital" if plan.data.folds == "hospital" else state.folds or None,
            "keep": _get_keep_rule(state, initial),
            "best_round": state.best_round,
            "best_metric": rules.best_metric
            if any(each.rank for each in state.best.values())
            else None,
            "seconds": state.seconds,
            "bytes_sent": state.bytes_sent,
            "bytes_received": state.bytes_received,
            "untested_sites": sorted(summed.missing),
            "near_copies": int(summed.totals("near_copies")[""].item()),
            "validation": state.validation or figures(count([], nothing), plan.data.classes),
            "test": test,
            "test_as_given": as_given,
            "sites": [
                {
                    "name": site,
                    f"{plan.unit}s": _per_split(summed.sizes[site])
                    if site in summed.sizes
                    else None,
                    "missed_rounds": state.missed.get(site, 0),
                    "test": shown,
                }
                for site, shown in summed.per_site(rules.min_cases_shown).items()
            ],
        }
    )
    if initial.metadata.is_warm_start(rules):
        results["warm_start"] = {
            "model_changed": not state.is_model_unchanged,
            "calibration_inherited": state.is_calibration_inherited,
        }
    if privacy := privacy_spent(state, initial):
        results["privacy"] = privacy
    if sequences := _sequences(state):
        facts: dict[str, Any] = plan.facts()
        results |= {"label": facts.get("label"), "covariates": list(facts.get("covariates", ()))}
        results |= {"threshold": state.threshold, "threshold_from": state.threshold_from}
        results["sequences"] = {
            name: {
                "training_cases": state.training[prefix],
                "best_round": state.best[prefix].round,
                "test": summed.pooled(scored_prefix(prefix)),
            }
            for name, prefix in sequences.items()
        }
    return with_verdict(Results.model_validate(results))
