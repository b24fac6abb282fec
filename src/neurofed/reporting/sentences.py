"""What the terminal and the report both say of a run."""

from collections.abc import Sequence

from ..runs.schema import Evaluation, PrivacySpent, Results

METRIC_NAMES = {"macro_f1": "Macro-F1", "accuracy": "Accuracy", "auc": "AUC", "loss": "Loss"}


def describe_design(results: Results) -> list[str]:
    """What the model saw, how it was tested, and which round was kept."""
    sentences, folds = [], results.folds
    if results.unit == "image" and results.test.patients and not results.by_patient:
        sentences.append(
            "Some images have no patient folder. Look-alikes count as one patient, but other "
            "slices of a tested patient can be in training, so expect less on new patients."
        )
    if covariates := results.covariates:
        sentences.append(f"Beside the scans, the model uses {', '.join(covariates)}.")
    if folds and results.test.n:
        design = "leaving one hospital out at a time" if folds == "hospital" else f"{folds} folds"
        scored = "each tested patient" if results.warm_start else "each patient"
        sentence = (
            f"The test figures are from cross-validation by patient, {design}: {scored} was "
            "scored by a model that had not seen them."
        )
        if not results.warm_start or results.warm_start.model_changed:
            sentence += " The delivered model is trained on all."
        sentences.append(sentence)
    if results.rounds:
        kept = "Each sequence's round" if results.sequences else f"Round {results.best_round}"
        sentences.append(f"{kept} of {results.rounds} was kept: {_choice(results)}.")
    return sentences


def _choice(results: Results) -> str:
    if results.keep == "last":
        return "the last, as the plan asks"
    if results.folds:
        return "the median of those that the folds kept"
    if results.keep == "significant" and results.warm_start:
        return "round 0, unless validation showed a gain beyond chance"
    if results.keep == "significant":
        return "the first linear classifier, unless validation showed a gain beyond chance"
    if metric := results.best_metric:
        return f"the best by validation {METRIC_NAMES[metric].replace('Loss', 'loss')}"
    return "the last, as there was too little validation data to choose by"


def describe_doubt(sites: Sequence[str]) -> str:
    return (
        f"The data at {', '.join(sites)} should be checked: the shared model does not fit it, "
        "as with swapped classes or another modality. Each such site's own log says why."
    )


def describe_search(results: Results) -> str:
    """Where near-copies were sought."""
    if results.split:
        return "All sites' data was searched together."
    return "Each site searched only its own data, so a copy at another site would not be found."


def describe_threshold(results: Evaluation) -> str:
    if not (threshold := results.threshold):
        return ""
    how = {
        "validation": ", which gave the largest sum of sensitivity and specificity on validation",
        "prevalence": ": that is its prevalence, where sensitivity and specificity weigh the same",
        None: "",
    }[results.threshold_from]
    return f"Scores from {threshold:.3f} up are called {results.classes[1]}{how}."


def describe_calibration(results: Evaluation) -> str:
    if not results.calibration:
        return "The scores are not calibrated: they rank cases, and are no probabilities."
    if results.kind == "external":
        return "The probabilities were calibrated on the patients of the model's own federation."
    warm_start = results.warm_start if isinstance(results, Results) else None
    if warm_start and warm_start.calibration_inherited:
        return (
            "The probabilities are calibrated by the initial model's number, because too few "
            "patients were held out to fit one."
        )
    on = "these out-of-fold scores" if results.folds else "the validation cases"
    return f"The probabilities are calibrated by one number, which was fitted to {on}."


def describe_privacy(privacy: PrivacySpent) -> str:
    return (
        f"Trained with differential privacy, at epsilon {privacy.epsilon:.3g} and delta "
        f"{privacy.delta:g}. Replacing one {privacy.unit}'s data by any other changes the odds of "
        "any result by a factor of at most e to the power of epsilon, "
        "apart from a chance of delta. "
        + "A patient with several images is protected much less. " * (privacy.unit == "image")
        + f"Not covered: {'; '.join(privacy.not_covered)}."
    )
