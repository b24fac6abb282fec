"""All of a report's figures for cases that are in one place, where nothing needs hiding."""

from collections.abc import Sequence

import numpy as np

from ..datasets.cases import Case, has_no_patient
from .baselines import versus_scores
from .counts import Reading, count
from .demographics import ClinicalModel, demographic_sums, describe
from .metrics import Figures, figures


def local_figures(
    cases: Sequence[Case],
    log_probabilities: np.ndarray,
    classes: Sequence[str],
    threshold: float | None,
) -> Figures:
    """The keys that an evaluation shares with a run's results. Leaked cases count only as given."""

    def figures_of(chosen: Sequence[bool]) -> Figures:
        kept = np.flatnonzero(chosen).tolist()
        counts = count(
            [cases[i] for i in kept], log_probabilities[kept], 0, Reading(None, threshold)
        )
        # One hospital's patients cannot show what knowing the hospital is worth.
        return figures(counts | {"pairs": 0 * counts["pairs"]}, classes, curves=True)

    unseen = [not case.leaked for case in cases]
    clean = [case for case in cases if not case.leaked]
    found: Figures = {
        "classes": classes,
        "threshold": threshold,
        "by_patient": not any(map(has_no_patient, cases)),
        "near_copies": len(cases) - len(clean),
        "test": figures_of(unseen),
        "test_as_given": figures_of([True] * len(cases)),
    }
    sums = demographic_sums(clean, len(classes))
    if clinical := ClinicalModel.fit(sums, len(clean)):
        scores = log_probabilities[unseen], clinical.log_scores(clean)
        found["age_and_sex"] = versus_scores(clean, *scores)
        found["demographics"] = [*map(describe, (*sums, sums.sum(axis=0)))]
        found["subgroups"] = {
            title: figures_of([not case.leaked and belongs(case.demographics) for case in cases])
            for title, belongs in clinical.subgroups().values()
        }
    return found
