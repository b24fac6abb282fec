"""A hospital's own report, which stays on site."""

import logging
from pathlib import Path

import numpy as np

from ..datasets.cases import by_split, labels_in
from ..datasets.synthetic import is_synthetic
from ..evaluation.baselines import versus_scores
from ..evaluation.local import local_figures
from ..evaluation.tempering import FEWEST_TO_CHOOSE
from ..models.calibration import calibrated
from ..protocol.messages import Step
from ..reporting.patient_rows import patient_rows
from ..reporting.report import write_evaluation
from ..runs.schema import Evaluation, provenance
from ..sheets import write_sheet
from .alone import scores_alone
from .trainer import Trainer

REPORTS = Path("reports")

logger = logging.getLogger(__name__)


def write_local_report(trainer: Trainer, step: Step) -> None:
    """`step` is the test. The sheet of patients is written however few they are."""
    assert trainer.tested
    (cases, log_scores), plan = trainer.tested, trainer.plan
    if not cases:
        if trainer.seen.get_excluded("test"):
            logger.info(
                "There is no report: the initial model has seen all the test patients here."
            )
        return
    classes, scores = plan.data.classes, calibrated(log_scores, step.calibration)
    patients = len({case.group for case in cases if not case.leaked})
    enough = patients >= FEWEST_TO_CHOOSE
    by_itself = scores_alone(trainer, step) if enough else {}
    # Where its own data has taught it nothing, a site can only guess.
    guess = np.full(len(classes), -np.log(len(classes)))
    alone = np.array([by_itself.get(case, guess) for case in cases]) if by_itself else None
    rows = patient_rows(cases, scores, alone, classes, step.reading)
    REPORTS.mkdir(mode=0o700, exist_ok=True)
    name = f"{trainer.site}-{step.run}"
    write_sheet(REPORTS / f"{name}-patients.csv", rows.headings, rows.rows)
    if not enough:
        logger.info("%d test patients are too few for a report. See %s/.", patients, REPORTS)
        return
    unseen = [not case.leaked for case in cases]
    content = local_figures(cases, scores, classes, step.threshold) | provenance()
    content |= {"kind": "site", "site": trainer.site, "task": plan.task_name, "unit": plan.unit}
    content |= {"label": plan.facts().get("label"), "calibration": step.calibration}
    content |= {"synthetic": is_synthetic(cases[0].path), "folds": step.folds or None}
    if not step.folds:
        content["class_counts"] = {
            split: np.bincount(
                labels_in(trainer.seen.filter_cases(members, split)), minlength=len(classes)
            ).tolist()
            for split, members in by_split([c for c in trainer.cohort if not c.leaked]).items()
        }
    if seen_count := len(trainer.seen.get_excluded("test")):
        content["caveats"] = [
            f"The initial model has seen {seen_count} of this hospital's patients. None of them "
            "is tested here."
        ]
    if alone is not None:
        clean = [case for case in cases if not case.leaked]
        content["alone"] = versus_scores(clean, scores[unseen], alone[unseen])
        content["test_alone"] = local_figures(cases, alone, classes, None)["test"]
    write_evaluation(Evaluation.model_validate(content), REPORTS / f"{name}.html", rows)
    logger.info("This hospital's own report is %s", REPORTS / f"{name}.html")
