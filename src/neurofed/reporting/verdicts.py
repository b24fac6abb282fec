"""What a run has shown, and what it has not, in plain sentences."""

from typing import NamedTuple

from ..runs.schema import Answer, Baseline, Evaluation, Results, SetFigures
from ..runs.verdict import beats, verdict_of

_WORDS = {"yes": "Yes.", "no": "No.", "not checked": "Could not be checked."}
MEANING = (
    "Yes means that the whole 95% interval lies on the better side. No means that this was not "
    "shown, which can also be for lack of patients. An AUC of 0.5 is chance, and 1 is perfect."
)


class Finding(NamedTuple):
    """One question, with its answer and the figures behind that."""

    question: str
    answer: Answer
    evidence: str

    @property
    def word(self) -> str:
        return _WORDS[self.answer]

    def __str__(self) -> str:
        return f"{self.question} {self.word} {self.evidence}"


def _estimate(value: float | None, interval: list[float] | None, sign: str = "") -> str:
    assert value is not None and interval
    return f"{value:{sign}.2f} (95% interval {interval[0]:{sign}.2f} to {interval[1]:{sign}.2f})"


def findings(results: Evaluation) -> list[Finding]:
    test, verdict = results.headline, verdict_of(results)
    if isinstance(results, Results) and results.warm_start and not test.n:
        # The run's caveats give the cause.
        return []
    chance = "The test needs cases of two classes."
    if test.auc_interval:
        chance = (
            f"The AUC is {_estimate(test.auc, test.auc_interval)}, on {describe_size(results)}."
        )
    found = [Finding("Is the model better than chance?", verdict.chance, chance)]
    if results.kind != "site":
        found.append(
            Finding("Is it better than knowing the hospital?", verdict.hospital, _hospital(results))
        )
    fitted = ", fitted to these same patients," * bool(
        results.folds or results.kind != "federation"
    )
    clinical = _against(results.age_and_sex, f"Age and sex alone{fitted} score") or (
        "That needs a label sheet with age or sex, enough patients in every class, and no epsilon."
    )
    found.append(Finding("Is it better than age and sex alone?", verdict.age_and_sex, clinical))
    if results.kind == "site":
        alone = _against(
            results.alone, "The linear classifier, fitted to this hospital alone, scores"
        )
        found.append(
            Finding(
                "Is it better than a model of this hospital alone?",
                beats(results.alone),
                alone or "That needs a linear classifier, no warm start, and two classes here.",
            )
        )
    return found


def describe_size(results: Evaluation) -> str:
    test, cases = results.headline, f"{results.headline.n:,} {results.unit}s"
    if test.patients is None:
        return cases
    patients = f"{test.patients:,} patients"
    if not results.by_patient:
        return f"{cases} in {test.patients:,} groups of similar images"
    return patients if test.patients == test.n else f"{cases} of {patients}"


def _hospital(results: Evaluation) -> str:
    test = results.headline
    if not results.has_real_sites:
        return "That needs several real hospitals: in `sim`, --split column:NAME."
    if not test.within_site_auc_interval:
        return "No hospital has test cases of two classes."
    within = _estimate(test.within_site_auc, test.within_site_auc_interval)
    text = f"Within sites, where knowing the hospital scores 0.5, the AUC is {within}."
    if (alone := test.hospital_alone_auc) is None:
        return text
    about = "about " * test.hospital_alone_is_estimate
    return f"{text} Across sites, knowing only the hospital scores {about}{alone:.2f}."


def _against(baseline: Baseline | None, scores: str) -> str:
    if not baseline:
        return ""
    difference = _estimate(baseline.difference, baseline.difference_interval, "+")
    return f"{scores} {baseline.auc:.2f}. The model's AUC differs from that by {difference}."


def commonest_class(test: SetFigures) -> tuple[str, float]:
    """With the accuracy of always answering it."""
    name = max(test.per_class, key=lambda name: test.per_class[name].n)
    return name, test.per_class[name].n / max(1, test.n)


def warnings_about(test: SetFigures) -> list[str]:
    """What an AUC alone would hide."""
    if not test.n:
        return []
    called = dict(zip(test.per_class, map(sum, zip(*test.confusion, strict=True)), strict=True))
    if never := [name for name, each in test.per_class.items() if each.n and not called[name]]:
        return [
            f"The model never answers {' or '.join(never)}. Whatever its AUC, do not rely on it."
        ]
    name, share = commonest_class(test)
    if (test.accuracy or 0) > share:
        return []
    return [
        f"Always answering {name} would be right as often or more ({share:.0%} against "
        f"{test.accuracy:.0%}). Judge the predictions by their sensitivity and specificity."
    ]
