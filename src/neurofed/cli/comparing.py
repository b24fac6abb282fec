"""The `compare` and `ensemble` commands."""

import itertools
import signal
from pathlib import Path

import click

from ..errors import NeurofedError
from .options import (
    FOLDER,
    NEW_FILE,
    NEW_FOLDER,
    data_option,
    device_option,
    init_option,
    labels_option,
    plan_option,
    rounds_option,
    set_option,
    sites_option,
    start_up_early,
)

_METRICS = click.Choice(["macro_f1", "accuracy", "auc", "loss"])


def _takes(strategy: str, change: str) -> bool:
    """A strategy's setting goes to those of the compared strategies that have it."""
    from ..api.plans import parse_change
    from ..strategies import strategy_named

    return parse_change(change)[0].rpartition(".")[2] in strategy_named(strategy).model_fields


@click.command()
@plan_option
@data_option
@labels_option
@sites_option
@click.option("--strategy", "strategies", multiple=True, help="Repeat it to compare strategies.")
@click.option("--model", "models", multiple=True, help="Repeat it to compare models.")
@click.option("--split", "splits", multiple=True, help="Repeat it to compare splits.")
@click.option("--vary", metavar="KEY=VALUE", multiple=True, help="Repeat it to compare values.")
@rounds_option
@set_option
@init_option
@click.option("--seeds", type=click.IntRange(1, 1000), default=3, help="How many, from the plan's.")
@click.option("--metric", type=_METRICS, help="[default: macro_f1, or auc for MGMT]")
@click.option("--as-given", is_flag=True, help="Score near-copies too, as the papers do.")
@click.option("--baselines/--no-baselines", default=True, help="Pooled, and each site alone.")
@click.option(
    "--out", type=NEW_FOLDER, default="runs/compare", help="Its finished runs are reused."
)
@device_option
def compare(
    plan_name: str | None,
    data: Path | None,
    labels: Path | None,
    sites: int | None,
    strategies: tuple[str, ...],
    models: tuple[str, ...],
    splits: tuple[str, ...],
    vary: tuple[str, ...],
    rounds: int | None,
    changes: tuple[str, ...],
    init: Path | None,
    seeds: int,
    metric: str | None,
    as_given: bool,
    baselines: bool,
    out: Path,
    device: str | None,
) -> None:
    """Simulate every combination of strategies, models and splits, over several seeds."""
    start_up_early()
    from ..api.plans import changed, parse_change, plan_for
    from ..files import write_json
    from ..outputs import replace_output
    from ..reporting.comparison import print_comparison
    from ..reporting.comparison_record import comparison_record
    from ..reporting.progress import ProgressDisplay
    from ..reporting.report import require_replaceable_report, write_report
    from ..runs.files import COMPARISON
    from ..settings.site import read_site_settings
    from ..simulation.comparing import Variant, run_comparison
    from ..simulation.partitioning import parse_split
    from ..simulation.run import Simulation
    from ..simulation.run_folder import claim_comparison
    from ..strategies import strategy_of

    named, site = plan_for(plan_name, data, ProgressDisplay()), read_site_settings(device, labels)
    # A site that trains alone is scored on everybody's test cases, which takes one test split.
    if baselines and named.data.folds == "auto":
        named = named.with_settings({"folds": 0})
    shared = [change for change in changes if not any(_takes(name, change) for name in strategies)]
    base = changed(named, dict(map(parse_change, shared)), rounds=rounds)
    axes = {"strategy": strategies, "model": models, "split": splits}
    for change in vary:
        key = f"set {parse_change(change)[0]}"
        axes[key] = (*axes.get(key, ()), change)
    axes = {key: tuple(dict.fromkeys(values)) for key, values in axes.items() if values}
    variants = []
    for values in itertools.product(*axes.values()):
        chosen = dict(zip(axes, values, strict=True))
        name = chosen.get("strategy", base.rules.strategy.name)
        settings = [change for change in changes if change in shared or _takes(name, change)]
        settings += [value for key, value in chosen.items() if key.startswith("set ")]
        plan = changed(
            named,
            dict(map(parse_change, settings)),
            model=chosen.get("model"),
            strategy=chosen.get("strategy"),
            rounds=rounds,
        )
        strategy_of(plan)
        if baselines and plan.data.folds:
            raise NeurofedError("Baselines need one test split. With folds, add --no-baselines.")
        split = parse_split(chosen.get("split", "iid"), sites, plan.rules.simulated_sites)
        variants.append(Variant(chosen, Simulation(plan, data, split, site, out, init=init)))

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    numbers = range(base.runner.seed, base.runner.seed + seeds)
    metric = metric or base.usual_metric
    with claim_comparison(out, data), ProgressDisplay() as display:
        require_replaceable_report(out)
        with replace_output(out / COMPARISON, "comparison") as staged_path:
            rows = run_comparison(
                variants, numbers, base.rules.strategy if baselines else None, display
            )
            record = comparison_record(rows, numbers, metric, as_given)
            write_json(staged_path, record)
        write_report(out)
    print_comparison(record)
    click.echo(f"The table, report.html and every run are in {out}")


@click.command()
@click.argument("runs", nargs=-1, required=True, type=FOLDER)
@click.option("--best", type=click.IntRange(2), default=3, help="How many of the runs to keep.")
@click.option("--metric", type=_METRICS, default="macro_f1", help="Ranks them, on validation.")
@click.option("--combine", type=click.Choice(["average", "vote"]), default="average")
@click.option("--out", type=NEW_FILE, required=True, help="The model file to write.")
def ensemble(runs: tuple[Path, ...], best: int, metric: str, combine: str, out: Path) -> None:
    """Make one model of the best of several finished runs on slices, or of a comparison's."""
    from ..models.stored import save_model
    from ..reporting.terminal import print_table
    from ..runs.files import MODEL
    from ..runs.results import read_results, runs_in
    from ..tasks.registry import load_model
    from ..tasks.slices.ensembles import join

    if out.exists() or out.is_symlink():
        raise NeurofedError(f"{out} exists. Choose another --out.")
    results = {run: read_results(run) for folder in runs for run in runs_in(folder)}
    if len({(result.seed, result.validation.n) for result in results.values()}) > 1:
        raise NeurofedError("The runs had different validation cases. Use one seed and data set.")
    scores = {
        run: s
        for run, result in results.items()
        if (s := result.validation.metric(metric)) is not None
    }
    if len(scores) < max(2, len(results)):
        raise NeurofedError(f"An ensemble needs two runs or more, each with a validation {metric}.")
    ranked = sorted(scores, key=scores.__getitem__, reverse=metric != "loss")
    save_model(out, join([load_model(run / MODEL) for run in ranked[:best]], combine))
    print_table(
        ["Run", "Backbone", f"Validation {metric}", "Kept"],
        ([r, results[r].backbone, scores[r], "yes" * (r in ranked[:best])] for r in ranked),
    )
    for caveat in dict.fromkeys(c for result in results.values() for c in result.caveats):
        click.echo(caveat)
    click.echo(f"Wrote {out}. `neurofed evaluate` scores it.")
