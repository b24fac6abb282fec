"""What a site would have had without the federation: the closed-form head, on its data alone."""

import numpy as np

from ..datasets.cases import Case, labels_in
from ..datasets.folds import for_fit
from ..protocol.messages import Step
from ..strategies import ridge
from ..strategies.closed_form import solve_heads
from .trainer import Trainer


def scores_alone(trainer: Trainer, step: Step) -> dict[Case, np.ndarray]:
    """Each test case's log-scores, with the run's own splits or folds. None of it is sent."""
    stored, found = trainer.model.stored, dict[Case, np.ndarray]()
    if not stored.head_shape or stored.metadata.round is not None:
        return {}
    plan = trainer.plan.with_settings({"epsilon": None})
    for fold in range(step.folds or 1):
        trainer.use(for_fit(trainer.cohort, fold, False) if step.folds else trainer.cohort)
        weights, trained = stored.vector(), []
        trainer.model.set_weights(weights)
        for part in step.training:
            labels = labels_in(trainer.data.cases("train", part))
            if len(set(labels)) > 1:
                features = trainer.data.features(part, len(labels))
                [head] = solve_heads(
                    plan, ridge.moments(features, labels, *stored.head_shape), False
                )
                stored.put_head(weights, part, head)
                trained.append(part)
        if trained:
            trainer.model.set_weights(weights)
            found |= dict(zip(*trainer.data.score("test", trained)[""], strict=True))
    return found
