"""Cutting a timm backbone into a frozen part, whose output is cached, and a trained tail."""

import inspect
import threading
from collections.abc import Callable, Container, Sequence
from fnmatch import fnmatchcase
from typing import Any

import torch
from timm.layers import get_notrace_functions, get_notrace_modules
from torch import fx, nn

from ..errors import NeurofedError
from ..settings.runner import LAST, STAGES, WHOLE_BACKBONE
from .pooling import Pool, Tap, spread

_STAGES_TAPPED = 3
_TAP = "neurofed_tap"

_tracing_lock = threading.RLock()


class _Tracer(fx.Tracer):
    """Tracing patches `nn.Module` for the whole process, so other threads must bypass it."""

    def trace(self, root: Any, concrete_args: dict[str, Any] | None = None) -> fx.Graph:
        self._thread_id = threading.get_ident()
        with _tracing_lock:
            return super().trace(root, concrete_args)

    def call_module(
        self,
        m: nn.Module,
        forward: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        if threading.get_ident() != self._thread_id:
            return forward(*args, **kwargs)
        return super().call_module(m, forward, args, kwargs)

    def getattr(self, attr: str, attr_val: Any, parameter_proxy_cache: dict[str, Any]) -> Any:
        if threading.get_ident() != self._thread_id:
            return attr_val
        return super().getattr(attr, attr_val, parameter_proxy_cache)

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        whole = isinstance(m, (nn.Conv2d, nn.BatchNorm2d, *get_notrace_modules()))
        return whole or super().is_leaf_module(m, module_qualified_name)


def cut_backbone(
    backbone: nn.Module,
    taps: Sequence[str],
    train_from: str | None,
    pool: Pool = spread,
    inside: bool = False,
) -> tuple[fx.GraphModule, fx.GraphModule]:
    """Return (frozen, tail), where `tail(*frozen(images))` is the pooled taps, side by side.

    Layers after the last tap are dropped. BatchNorm is folded into the convolutions, unless the
    whole backbone is trained. With `inside`, `frozen` also takes the region to pool in.
    """
    tracer = _Tracer(autowrap_functions=tuple(get_notrace_functions()))
    if {LAST, STAGES}.intersection(taps):
        tracer.traced_func_name = "forward_features"
    try:
        graph = tracer.trace(backbone.eval(), _defaults(getattr(backbone, tracer.traced_func_name)))
    except (fx.proxy.TraceError, TypeError, RuntimeError) as error:
        raise NeurofedError(f"torch.fx cannot trace this backbone: {error}") from None
    if train_from != WHOLE_BACKBONE:
        _fold_batch_norm(backbone, graph)
    layers: dict[str, list[fx.Node]] = {}
    for node in graph.nodes:
        for name, _ in node.meta.get("nn_module_stack", {}).values():
            layers.setdefault(name, []).append(node)

    patterns = [pattern for pattern in taps if pattern not in (LAST, STAGES)]
    if STAGES in taps:
        patterns += _stage_ends(backbone, layers)
    tapped = {layers[name][-1] for pattern in patterns for name in _matching(pattern, layers)}
    if LAST in taps or not tapped:
        tapped.update(graph.output_node().all_input_nodes)
    channels = 3 if getattr(backbone, "output_fmt", "") == "NHWC" else 1
    backbone.add_module(_TAP, Tap(pool, channels))
    region: list[fx.Node] = []
    if inside:
        with graph.inserting_after(next(iter(graph.nodes))):
            region.append(graph.placeholder("region"))
    pooled = []
    for node in [node for node in graph.nodes if node in tapped]:
        with graph.inserting_after(node):
            pooled.append(graph.call_module(_TAP, (node, *region)))
    with graph.inserting_after(pooled[-1]):
        features = graph.call_function(torch.cat, (pooled, 1))

    nodes, inputs = _needed_for(features), 1 + inside
    if train_from == WHOLE_BACKBONE:
        first_trained = nodes[inputs]
    else:
        first_trained = layers[_matching(train_from, layers)[0]][0] if train_from else features
    if first_trained not in nodes:
        raise NeurofedError(f"train_from: {train_from} comes after the last tap, so has no effect.")
    boundary = nodes.index(first_trained) + (train_from is None)
    before, after = nodes[:boundary], nodes[boundary:]
    crossing = [
        node for node in before if node is features or not set(after).isdisjoint(node.users)
    ]
    frozen = _module(backbone, before[:inputs], before[inputs:], tuple(crossing))
    tail = _module(backbone, crossing, after, features)
    return frozen.requires_grad_(False), tail.requires_grad_(True)


def _defaults(forward: Callable[..., object]) -> dict[str, object]:
    """Optional arguments, such as a transformer's attention mask, must not become inputs."""
    given = inspect.signature(forward).parameters.values()
    return {each.name: each.default for each in given if each.default is not each.empty}


def _stage_ends(backbone: nn.Module, layers: Container[str]) -> list[str]:
    stages = [stage["module"] for stage in getattr(backbone, "feature_info", [])]
    return [name for name in stages if name in layers][-_STAGES_TAPPED:]


def _fold_batch_norm(backbone: nn.Module, graph: fx.Graph) -> None:
    called = {n: backbone.get_submodule(str(n.target)) for n in graph.find_nodes(op="call_module")}
    for node, norm in called.items():
        source = node.all_input_nodes[0]
        conv = called.get(source)
        if isinstance(norm, nn.BatchNorm2d) and type(conv) is nn.Conv2d and len(source.users) == 1:
            backbone.set_submodule(str(source.target), nn.utils.fuse_conv_bn_eval(conv, norm))
            # timm's BatchNorm layers include their activation.
            backbone.set_submodule(str(node.target), getattr(norm, "act", nn.Identity()))


def _matching(pattern: str, layers: dict[str, list[fx.Node]]) -> list[str]:
    alike = [name for name in layers if name.count(".") == pattern.count(".")]
    if found := [name for name in alike if fnmatchcase(name, pattern)]:
        return found
    outline = ", ".join(name for name in layers if name.count(".") < 2)
    raise NeurofedError(
        f"The backbone has no layer called {pattern}. Its layers: {outline}. "
        f"As taps, {STAGES} and {LAST} suit any backbone."
    )


def _needed_for(result: fx.Node) -> list[fx.Node]:
    needed = {result}
    for node in reversed(result.graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    return [node for node in result.graph.nodes if node in needed]


def _module(
    backbone: nn.Module,
    inputs: list[fx.Node],
    body: list[fx.Node],
    output: fx.Node | tuple[fx.Node, ...],
) -> fx.GraphModule:
    graph = fx.Graph()
    copies = {node: graph.placeholder(f"input_{index}") for index, node in enumerate(inputs)}
    for node in body:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(fx.map_arg(output, copies.__getitem__))
    return fx.GraphModule(backbone, graph)
