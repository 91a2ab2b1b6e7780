"""Recognizes group norms and instance norms by what they compute, however spelt."""

from collections.abc import Collection, Mapping

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import attribute, control_inputs
from graphpress.graph.session import TensorSpec
from graphpress.opset import int8
from graphpress.quantize.match.dependents import Dependents, evaluate
from graphpress.quantize.match.formulas import NORM_SCALES, fit_norm
from graphpress.quantize.match.layers import Layer
from graphpress.rewrite import elementwise
from graphpress.rewrite.sizes import Size, read_sizes, sizes_of

_PIXELS, _MEAN_AXES = 5, (1, 3)


def find_group_norms(
    graph: Graph, specs: Mapping[str, TensorSpec], eligible: Collection[str], keep: Collection[str]
) -> dict[str, Layer]:
    """Returns the matches by their last node. Nothing outside a match reads its other nodes."""
    readers, found = graph.readers(), {}
    free = set(eligible)
    means = (node for node in graph.in_order() if node.op == "Mean" and node.name in free)
    for mean in means:
        source = mean.input[0]
        shape = specs[source].shape or ()
        axes = _axes(graph, mean, len(shape))
        if specs[source].dtype != tf.float32 or len(shape) < 3 or not shape[-1]:
            continue
        # Without an axis of pixels, it would be a layer norm.
        is_split = len(shape) > 3 and axes == {*range(1, len(shape) - 2), len(shape) - 1}
        if not (is_split or axes == set(range(1, len(shape) - 1))):
            continue
        # A single group has all the channels as it is.
        needs_reshapes = is_split and shape[-2] != 1
        if needs_reshapes and not _splits_channels(graph, specs, source, free, keep):
            continue
        search = _Search(graph, specs, source, axes, is_split, free)
        for nodes in Dependents(source, readers, search.can_follow).closed_parts(keep):
            layer = search.recognize(nodes)
            if layer and (
                not needs_reshapes or _take_reshapes(layer, graph, specs, readers, free, keep)
            ):
                found[layer.name] = layer
                free -= set(layer.nodes)
                break
    return found


def _axes(graph: Graph, mean: NodeDef, rank: int) -> set[int]:
    axes = graph.constant(mean.input[1]) if attribute(mean, "keep_dims") and rank else None
    return set() if axes is None else set((axes.ravel() % rank).tolist())


def _is_reshape_to(
    graph: Graph, specs: Mapping[str, TensorSpec], node: NodeDef, wanted: list[Size]
) -> bool:
    """One size of -1 is right if all the others are."""
    is_plain = node.op == "Reshape" and not control_inputs(node)
    sizes = read_sizes(graph, specs, node.input[1]) if is_plain else None
    if sizes is None or len(sizes) != len(wanted):
        return False
    return all(size in (-1, other) for size, other in zip(sizes, wanted, strict=True))


def _splits_channels(
    graph: Graph,
    specs: Mapping[str, TensorSpec],
    tensor: str,
    free: Collection[str],
    keep: Collection[str],
) -> bool:
    node, (*_, groups, width) = graph[tensor], specs[tensor].shape or ()
    if node.op != "Reshape" or tensor not in free or tensor in keep or not (groups and width):
        return False
    whole = sizes_of(specs, node.input[0])
    is_of_channels = whole[-1:] == [groups * width]
    return is_of_channels and _is_reshape_to(graph, specs, node, [*whole[:-1], groups, width])


def _take_reshapes(
    layer: Layer,
    graph: Graph,
    specs: Mapping[str, TensorSpec],
    readers: Mapping[str, list[NodeDef]],
    free: Collection[str],
    keep: Collection[str],
) -> bool:
    """Adds the nodes that split the channels into groups, and that join them again."""
    split, (join, *others) = graph[layer.inputs[0]], readers[layer.name] or [graph[layer.name]]
    is_private = not others and layer.name not in keep and join.name in free
    if not is_private or any(reader.name not in layer.nodes for reader in readers[split.name]):
        return False
    if not _is_reshape_to(graph, specs, join, sizes_of(specs, split.input[0])):
        return False
    layer.nodes, layer.inputs = [split.name, *layer.nodes, join.name], [split.input[0]]
    return True


class _Search:
    """It evaluates the nodes on arrays of [samples, pixels, groups, channels of a group]."""

    def __init__(
        self,
        graph: Graph,
        specs: Mapping[str, TensorSpec],
        source: str,
        axes: set[int],
        is_split: bool,
        free: Collection[str],
    ) -> None:
        self._graph, self._source, self._axes, self._free = graph, source, axes, free
        shape = [size or 0 for size in specs[source].shape or ()]
        self._rank, self._tail = len(shape), tuple(shape[-2 if is_split else -1 :])

    def can_follow(self, node: NodeDef, found: Collection[str]) -> bool:
        if node.name not in self._free:
            return False
        if node.op == "Mean":
            return node.input[0] in found and _axes(self._graph, node, self._rank) == self._axes
        return node.op in elementwise.ELEMENTWISE and all(
            edge in found or self._factor(edge) is not None for edge in node.input
        )

    def _factor(self, edge: str) -> np.ndarray | None:
        """A constant that is the same for all samples and pixels."""
        value, tail = self._graph.constant(edge), self._tail
        if value is None or value.ndim > self._rank:
            return None
        sizes = (1,) * (self._rank - value.ndim) + value.shape
        own = sizes[-len(tail) :]
        if np.prod(own) != value.size or any(
            a not in (1, b) for a, b in zip(own, tail, strict=True)
        ):
            return None
        return value.astype(np.float64).reshape(own[0], -1)

    def recognize(self, nodes: list[str]) -> Layer | None:
        def function(x: np.ndarray) -> np.ndarray:
            return evaluate(self._graph, nodes, self._source, x, self._factor, _MEAN_AXES)

        groups, *rest = self._tail
        shape = (len(NORM_SCALES), _PIXELS, groups, *(rest or [1]))
        x = np.random.default_rng(0).normal(0.5, 1, shape) * NORM_SCALES[:, None, None, None]
        factors = (self._factor(edge) for name in nodes for edge in self._graph[name].input)
        with np.errstate(all="ignore"):
            fit = fit_norm(function, x, factors, _MEAN_AXES, channel_axes=2, centerings=(True,))
        if fit is None:
            return None
        attributes = {"epsilon": fit.epsilon, "groups": groups}
        layer = Layer(int8.GROUP_NORM, nodes, [self._source], attributes)
        layer.constants = {"gamma": fit.gamma, "beta": fit.beta}
        return layer
