"""A report's sections on who was tested and how the model did. Every kind of report has them."""

from collections.abc import Mapping

from ..evaluation.curves import BANDS, DECISION_THRESHOLDS, FEWEST_AVERAGED
from ..runs.schema import ClassFigures, Evaluation, Results, SetFigures
from .blocks import Cell, Section, Table
from .charts import GREY, Chart, Series, colour, series
from .sentences import describe_calibration, describe_threshold

# With more classes than this, each has no chart of its own.
MOST_CHARTED = 6
_DIAGONAL = [0, 1], [0, 1], GREY, True


def patients_section(results: Evaluation) -> Section:
    units, classes, test = f"{results.unit}s", results.classes, results.headline
    counts = dict(results.class_counts) or {"test": [each.n for each in test.per_class.values()]}
    names = (
        {"test": "Tested out of fold", "train": "All, for the final model"} if results.folds else {}
    )
    by_split: list[list[Cell]] = [
        [names.get(s, s.title()), *numbers, sum(numbers)] for s, numbers in counts.items()
    ]
    flow: list[list[Cell]] = []
    if results.kind != "site":
        flow += [
            [f"Left out: {reason.lower()}", number] for reason, number in results.excluded.items()
        ]
        used = results.cases_used
        flow = [["Found", used + sum(results.excluded.values())], *flow, ["Used", used]]
    if isinstance(results, Results) and results.untested_case_count:
        flow.append(["Not scored: seen by the initial model", results.untested_case_count])
    if results.near_copies:
        flow.append(
            ["Not scored: a near-copy or the same patient was in training", results.near_copies]
        )
    people = zip([*classes, "All"], results.demographics, strict=False)
    return Section(
        "Patients",
        tables=[
            Table(
                "flow",
                f"The flow of {units}",
                ["Step", units.title()],
                [*flow, ["Scored in the test", test.n]],
            ),
            Table(
                "classes",
                f"{units.title()} by split and class",
                ["Split", *classes, "All"],
                by_split,
            ),
            Table(
                "age-and-sex",
                "Age and sex"
                + " of the training patients"
                * (results.kind == "federation" and not results.folds),
                ["Class", "Age known", "Mean age", "SD of age", "Sex known", "Female"],
                [
                    [
                        name,
                        p.with_age,
                        _years(p.mean_age),
                        _years(p.age_deviation),
                        p.with_sex,
                        p.female,
                    ]
                    for name, p in people
                ],
            ),
        ],
    )


def _years(value: float | None) -> Cell:
    return None if value is None else f"{value:.1f}"


def scores_section(results: Evaluation) -> Section:
    test = results.headline
    if not test.n:
        return Section("The test")
    rows = zip(results.classes, test.confusion, strict=True)
    return Section(
        "The test",
        [describe_threshold(results), describe_calibration(results), _describe_probabilities(test)],
        [
            Table(
                "figures",
                "Each class against the rest, with 95% intervals",
                ["Class", "Patients", *_RATES, "Precision", "F1"],
                [
                    [name, c.patients, *_rates(c), c.precision, c.f1]
                    for name, c in test.per_class.items()
                ],
            ),
            Table(
                "confusion",
                "Confusion matrix",
                ["True class", *(f"Called {name}" for name in results.classes)],
                [[name, *counts] for name, counts in rows],
            ),
            _subgroups(results),
        ],
        _charts(results),
    )


_RATES = ["AUC", "AUC 95%", "Sensitivity", "Sensitivity 95%", "Specificity", "Specificity 95%"]


def _rates(of: ClassFigures) -> list[Cell]:
    sensitivity = of.sensitivity, of.sensitivity_interval
    return [of.auc, of.auc_interval, *sensitivity, of.specificity, of.specificity_interval]


def _describe_probabilities(test: SetFigures) -> str:
    if test.brier is None or test.calibration_error is None:
        return ""
    shares = [each.n / test.n for each in test.per_class.values()]
    guessing = sum(share * (1 - share) for share in shares) / len(shares)
    return (
        f"The Brier score is {test.brier:.3f}, where lower is better and answering with the "
        f"prevalence gives {guessing:.3f}. The expected calibration error is "
        f"{test.calibration_error:.3f}."
    )


def _subgroups(results: Evaluation) -> Table:
    note = (
        "" if results.kind != "federation" else "Scores have few levels here, which lowers the AUC."
    )
    if len(results.classes) == 2:
        scored = results.classes[1]
        rows = [[n, s.patients, *_rates(s.per_class[scored])] for n, s in results.subgroups.items()]
        return Table(
            "subgroups", f"Subgroups, for {scored}", ["Subgroup", "Patients", *_RATES], rows, note
        )
    rows = [
        [name, s.patients, s.auc, s.auc_interval, s.accuracy, s.accuracy_interval]
        for name, s in results.subgroups.items()
    ]
    headings = ["Subgroup", "Patients", *_RATES[:2], "Accuracy", "Accuracy 95%"]
    return Table("subgroups", "Subgroups", headings, rows, note)


def _charts(results: Evaluation) -> list[Chart]:
    per_class = results.headline.per_class
    # With two classes, one's curves mirror the other's. A class has one colour throughout.
    shown = dict(enumerate(per_class.items()))
    shown = {1: shown[1]} if len(shown) == 2 else shown
    rocs = _rocs(shown)
    if results.test_alone:
        alone = dict(enumerate(results.test_alone.per_class.items()))
        alone = {index: (f"{alone[index][0]}, alone", alone[index][1]) for index in shown}
        rocs += _rocs(alone, dashed=True)
    calibration = [line for index, each in shown.items() for line in _calibration(index, *each)]
    charts = [
        Chart(
            "roc",
            "ROC",
            "1 - specificity",
            "Sensitivity",
            rocs and [*rocs, Series("Chance", *_DIAGONAL)],
        ),
        Chart(
            "calibration",
            "Calibration",
            "Predicted probability",
            "Observed share",
            calibration and [*calibration, Series("Perfect", *_DIAGONAL)],
        ),
    ]
    for index, (name, figures) in shown.items() if len(shown) <= MOST_CHARTED else ():
        charts += [
            _decisions(index, name, figures, results.headline.n),
            _scores(index, name, figures, results.unit),
        ]
    return charts


def _rocs(classes: Mapping[int, tuple[str, ClassFigures]], dashed: bool = False) -> list[Series]:
    return [
        Series(name, roc.false_positive_rate, roc.true_positive_rate, colour(index), dashed)
        for index, (name, figures) in classes.items()
        if (roc := figures.roc)
    ]


def _calibration(index: int, name: str, figures: ClassFigures) -> list[Series]:
    """Bands with only a few cases would be noise."""
    bands = figures.scores
    rows = zip(bands.others, bands.own, bands.mean, strict=True) if bands else ()
    points = (
        (mean or 0, hits / (hits + rest))
        for rest, hits, mean in rows
        if hits + rest >= FEWEST_AVERAGED
    )
    return series(name, points, colour(index))


def _decisions(index: int, name: str, figures: ClassFigures, cases: int) -> Chart:
    share, cuts, lines = figures.n / cases, DECISION_THRESHOLDS.tolist(), []
    if figures.net_benefit and 0 < share < 1:
        lines = [
            Series("Act on the model", cuts, figures.net_benefit, colour(index)),
            Series(
                "Act for all", cuts, [share - (1 - share) * c / (1 - c) for c in cuts], GREY, True
            ),
            Series("Act for none", cuts, [0] * len(cuts), GREY),
        ]
    title, limits = f"Decision curve for {name}", (-0.2 * share - 0.01, 1.1 * share + 0.01)
    return Chart(
        f"decision-{index + 1}", title, "Threshold probability", "Net benefit", lines, limits=limits
    )


def _scores(index: int, name: str, figures: ClassFigures, unit: str) -> Chart:
    edges, bars = [band / BANDS for band in range(BANDS)], []
    if bands := figures.scores:
        bars = [
            Series("Other classes", edges, bands.others, GREY),
            Series(name, edges, bands.own, colour(index)),
        ]
    return Chart(
        f"scores-{index + 1}", f"Scores for {name}", "Score", f"{unit.title()}s", bars, "bars"
    )
