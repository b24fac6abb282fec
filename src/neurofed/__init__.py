"""Federated training of brain-tumour MRI models on OpenFL. docs/api.md describes these names."""

# Imports inside the package are relative: an exported workspace loads it as `src.neurofed`.

from importlib import import_module
from typing import TYPE_CHECKING

from .version import __version__

if TYPE_CHECKING:
    from .api.model import Model, load
    from .api.simulating import read_results, simulate
    from .errors import NeurofedError
    from .runs.schema import Evaluation, Results
    from .tasks.base import Prediction, Predictions

__all__ = [
    "Evaluation",
    "Model",
    "NeurofedError",
    "Prediction",
    "Predictions",
    "Results",
    "__version__",
    "load",
    "read_results",
    "simulate",
]

_MODULES = {
    **dict.fromkeys(("Model", "load"), ".api.model"),
    **dict.fromkeys(("read_results", "simulate"), ".api.simulating"),
    **dict.fromkeys(("Evaluation", "Results"), ".runs.schema"),
    **dict.fromkeys(("Prediction", "Predictions"), ".tasks.base"),
    "NeurofedError": ".errors",
}


def __getattr__(name: str) -> object:
    """They are imported when they are first used, so that the command line starts quickly."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)
