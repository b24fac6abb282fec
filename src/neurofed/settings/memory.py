"""About how much memory a party needs, beyond the libraries that all processes share."""

from .plan import AnyPlan
from .runner import WHOLE_BACKBONE

SHARED_LIBRARIES = 1_000_000_000
_A_PROCESS = 500_000_000
# What a batch takes, when a whole backbone is trained on a CPU.
_A_WHOLE_BACKBONE = 3_000_000_000
# The products of 6,144 features, in the forms in which they are summed, masked and sent.
_WIDE_MOMENTS = 700_000_000
# The initial model, the network, its gradients, Adam's two moments, and what is sent and received.
_COPIES_AT_A_SITE = 8
_COPIES_AT_THE_AGGREGATOR = 5


def site_bytes(plan: AnyPlan, model_bytes: int) -> int:
    whole = plan.runner.model.train_from == WHOLE_BACKBONE
    work = max(whole * _A_WHOLE_BACKBONE, _moments_bytes(plan))
    return _A_PROCESS + work + _COPIES_AT_A_SITE * model_bytes


def _moments_bytes(plan: AnyPlan) -> int:
    """The plan does not say how many features its taps give, so this is for the default's."""
    wide = getattr(plan.runner.model, "pooling", "") == "lesion" and not plan.private
    return wide * _WIDE_MOMENTS


def gpu_bytes(plan: AnyPlan, model_bytes: int) -> int:
    """A process's CUDA context, and a batch that is twelve times a processor's, in 16 bits."""
    whole = plan.runner.model.train_from == WHOLE_BACKBONE
    return 3 * _A_PROCESS + whole * 3 * _A_WHOLE_BACKBONE + _COPIES_AT_A_SITE * model_bytes


def aggregator_bytes(model_bytes: int) -> int:
    return _A_PROCESS + _COPIES_AT_THE_AGGREGATOR * model_bytes
