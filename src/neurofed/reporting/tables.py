"""Results as tables for the terminal."""

from collections.abc import Mapping

from ..runs.schema import Evaluation, Results, SetFigures
from .sentences import METRIC_NAMES, describe_design, describe_privacy, describe_threshold
from .terminal import print_table, say
from .verdicts import findings, warnings_about

SYNTHETIC = "Synthetic phantoms: these figures say nothing about real scans."
_CLEAN, _AS_GIVEN = "Test, without near-copies", "Test, as given"


def print_run(results: Results) -> None:
    shown = ("accuracy", "macro_f1", "auc")
    print_table(
        ["Site", "Train", "Validation", "Test", *(METRIC_NAMES[name] for name in shown)],
        (
            [
                site.name,
                *site.counts(results.unit),
                *(site.test and site.test.metric(m) for m in shown),
            ]
            for site in results.sites
        ),
    )
    if results.sequences:
        sequences = (
            [name, kept.training_cases, kept.best_round, kept.test.n, _auc(kept.test)]
            for name, kept in results.sequences.items()
        )
        print_table(["Sequence", "Train", "Round kept", "Test", "AUC (95%)"], sequences)
    scored = {} if results.folds else {"Validation": results.validation}
    if results.near_copies:
        scored |= {_CLEAN: results.test, _AS_GIVEN: results.test_as_given}
    else:
        scored["Out of fold" if results.folds else "Test"] = results.test
    _print_scores(results, scored)
    for sentence in (*describe_design(results), *results.caveats):
        say(sentence)
    if privacy := results.privacy:
        say(describe_privacy(privacy))
    say(f"{results.seconds:.0f} s in all. Sites sent {results.bytes_sent / 1e6:.0f} MB.")


def print_evaluation(results: Evaluation) -> None:
    clean = {_CLEAN: results.test} if results.test else {}
    _print_scores(results, clean | {_AS_GIVEN: results.test_as_given})
    for caveat in results.caveats:
        say(caveat)


def _print_scores(results: Evaluation, scored: Mapping[str, SetFigures]) -> None:
    test, units = results.test or results.test_as_given, f"{results.unit.title()}s"
    print_table(
        [results.label or "Class", units, "Precision", "Recall", "Specificity", "F1", "AUC"],
        (
            [name, c.n, c.precision, c.recall, c.specificity, c.f1, c.auc]
            for name, c in test.per_class.items()
        ),
    )
    print_table(
        ["Synthetic" * results.synthetic, units, "Accuracy", "Macro-F1", "AUC (95%)"],
        ([name, f.n, f.accuracy, f.macro_f1, _auc(f)] for name, f in scored.items()),
    )
    if not (test.n or (isinstance(results, Results) and results.warm_start)):
        say(f"No test {results.unit} is left to score. Add some that are not copies of others.")
    if sentence := describe_threshold(results):
        say(sentence)
    if results.synthetic:
        say(SYNTHETIC)
    for line in (*map(str, findings(results)), *warnings_about(test)):
        say(line)


def _auc(figures: SetFigures) -> str | None:
    if figures.auc is None or figures.auc_interval is None:
        return None
    return "{:.3f} ({:.3f}-{:.3f})".format(figures.auc, *figures.auc_interval)
