"""Grad-CAM: where in an image the taps found evidence for the predicted class.

Gradient and activation are multiplied place by place (Draelos and Carin 2020). That equals
Grad-CAM under mean pooling, and still works under the others, where Grad-CAM's mean gradient fails.
"""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch.nn.functional import interpolate, one_hot

from ...models.layers import SolvedHead
from ...models.pooling import Tap, as_grid, spread, spread_in_regions
from .classifier import Classifier
from .network import combine


def evidence(
    classifier: Classifier, greys: Sequence[np.ndarray], labels: Sequence[int]
) -> Iterator[np.ndarray]:
    """From 0 to 1, for each pixel of each image."""
    network, seen = classifier.network.eval(), list[tuple[Tap, torch.Tensor]]()

    def watch(tap: Tap, given: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        seen.append((tap, given[0].detach().clone().requires_grad_()))
        return seen[-1][1], *given[1:]

    with ExitStack() as hooks:
        for tap in (module for module in network.modules() if isinstance(module, Tap)):
            hooks.enter_context(tap.register_forward_pre_hook(_bind_to_current_thread(watch)))
        for head in (module for module in network.modules() if isinstance(module, SolvedHead)):
            hook = _bind_to_current_thread(_credit_the_unusual)
            hooks.enter_context(head.register_forward_pre_hook(hook))
        views = classifier.views_of([*map(classifier.prepare, greys)])
        logits = network.logits(network.features(network.frozen(views.flatten(0, 1))))
    scores = combine(logits.unflatten(0, views.shape[:2]).mean(dim=1))
    called = one_hot(torch.tensor(labels), classifier.classes).to(scores.device).bool()
    # Log-odds keep their slope where the probability is as good as 1.
    odds = scores[called] - scores.masked_fill(called, -math.inf).logsumexp(dim=1)
    slopes = torch.autograd.grad(odds.sum(), [given for _, given in seen])
    by_size: dict[torch.Size, torch.Tensor] = {}
    for (tap, given), slope in zip(seen, slopes, strict=True):
        maps = as_grid(tap.as_maps(given.detach()))
        if tap.pool in (spread, spread_in_regions):
            maps = maps - maps.mean((2, 3), keepdim=True)
        shares = (maps * as_grid(tap.as_maps(slope))).sum(dim=1).unflatten(0, views.shape[:2])
        upright = shares[:, :1] + shares[:, 1:].flip(-1).sum(dim=1, keepdim=True)
        size = maps.shape[2:]
        by_size[size] = by_size.get(size, 0) + size.numel() * upright.cpu()
    for index, grey in enumerate(greys):
        scaled = [
            interpolate(m[index, None], grey.shape, mode="bilinear") for m in by_size.values()
        ]
        heat = torch.cat(scaled).sum(dim=0)[0].relu()
        yield (heat / heat.max().clamp(min=1e-12)).numpy()


def _bind_to_current_thread(hook: Callable[..., Any]) -> Callable[..., Any]:
    """Return a hook that ignores other threads' forward passes through the shared network."""
    thread_id = threading.get_ident()
    return lambda *arguments: hook(*arguments) if threading.get_ident() == thread_id else None


def _credit_the_unusual(head: SolvedHead, given: tuple[torch.Tensor]) -> None:
    """The head reads how far a feature is above its mean. The rest is in every image alike."""
    features = given[0].detach()
    above = torch.where(features > 0, (1 - head.mean / features).clamp(0, 1), 0)
    given[0].register_hook(lambda slope: slope * above)
