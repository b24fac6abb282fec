"""Whether a model is better than chance, than knowing the hospital, and than age and sex."""

from .schema import Answer, Baseline, Evaluation, Verdict


def answer(interval: list[float] | None, bar: float, also: bool = True) -> Answer:
    """Yes only if the whole 95% interval lies above the bar."""
    if interval is None:
        return "not checked"
    return "yes" if interval[0] > bar and also else "no"


def beats(baseline: Baseline | None, also: bool = True) -> Answer:
    return answer(baseline.difference_interval if baseline else None, 0, also)


def verdict_of(results: Evaluation) -> Verdict:
    """A model that is no better than chance is better than nothing else."""
    test = results.headline
    chance = answer(test.auc_interval, 0.5)
    within = test.within_site_auc_interval if results.has_real_sites else None
    ahead = (test.auc or 0) > (test.hospital_alone_auc or 0)
    return Verdict(
        chance=chance,
        hospital=answer(within, 0.5, chance == "yes" and ahead),
        age_and_sex=beats(results.age_and_sex, chance == "yes"),
    )


def with_verdict[E: Evaluation](results: E) -> E:
    results.verdict = verdict_of(results)
    return results
