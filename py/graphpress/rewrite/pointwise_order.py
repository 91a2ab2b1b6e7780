"""Puts a 1x1 convolution on the cheaper side of an average pool or a resize.

Those ops take weighted means of pixels, and treat all channels alike. So they give the same result
before or after a convolution that treats all pixels alike, with its bias.
"""

import math
from collections.abc import Collection

import numpy as np
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.nodes import attribute, constant_shape, constant_value
from graphpress.graph.session import tensor_specs
from graphpress.rewrite.builder import Builder
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.elementwise import ELEMENTWISE
from graphpress.rewrite.sizes import multiple_of, read_resize
from graphpress.rewrite.standard_forms import float_nodes

_BILINEAR, _NEAREST = "ResizeBilinear", "ResizeNearestNeighbor"
# The parts of a split convolution must be added up, so it must save this share of its work.
_LEAST_SAVING_TO_SPLIT = 0.6


def reorder_pointwise(edit: Edit, kept: Collection[str]) -> list[str]:
    """Nodes in `kept` keep their values. Returns the bilinear resizes that now come second."""
    # Most graphs are spared the inference of their shapes.
    if not any(node.op in ("AvgPool", _BILINEAR, _NEAREST) for node in edit.graph.nodes.values()):
        return []
    interpolations: list[str] = []
    while True:
        mover = _Mover(edit, kept)
        if not sum(mover.move(node) for node in mover.nodes.values() if node.op == "Conv2D"):
            return interpolations
        interpolations += mover.interpolations
        edit.prune()


class _Mover:
    """Moves each convolution past one op."""

    def __init__(self, edit: Edit, kept: Collection[str]) -> None:
        self._graph, self._specs, self._kept = edit.graph, tensor_specs(edit.graph), kept
        self.interpolations: list[str] = []
        self._readers, self._fed = edit.graph.readers(), edit.fed
        self.nodes = {node.name: node for node in float_nodes(edit)}

    def move(self, convolution: NodeDef) -> bool:
        if not self._is_pointwise(convolution):
            return False
        layer, bias = [convolution], self._next(convolution)
        if bias and bias.op == "BiasAdd" and attribute(bias, "data_format") == "NHWC":
            layer.append(bias)
        pool = self._next(layer[-1])
        if pool and pool.op == "AvgPool" and max(attribute(pool, "strides")) > 1:
            add = Builder(self._graph, pool.name)
            pooled = add.copy(pool, convolution.input[0])
            add.finish(_copied(add, layer, pooled))
            return True
        if not (before := self._only_for_its_reader(convolution.input[0])):
            return False
        if before.op == "ConcatV2":
            return self._split(layer, before)
        _, _, inputs, outputs = constant_shape(self._graph[convolution.input[1]])
        if before.op == "AvgPool":
            gains = max(attribute(before, "strides")) == 1 and 2 * outputs <= inputs
        else:
            gains = self._growth(before) > 1 and outputs <= inputs
        if gains:
            self._move_before(layer, before)
        return gains

    def _move_before(self, layer: list[NodeDef], before: NodeDef) -> None:
        if before.op == _NEAREST:  # It only copies, so an activation can move too.
            after = self._next(layer[-1])
            layer += [after] if after and after.op in ELEMENTWISE and len(after.input) == 1 else []
        add = Builder(self._graph, layer[-1].name)
        result = _copied(add, layer, before.input[0])
        sizes = [] if before.op == "AvgPool" else [self._size(add, before, result)]
        add.finish(add.copy(before, result, *sizes))
        self.interpolations += [add.name] if before.op == _BILINEAR else []

    def _is_pointwise(self, node: NodeDef) -> bool:
        return (
            node.input[1] not in self._fed
            and self._graph[node.input[1]].op == "Const"
            and constant_shape(self._graph[node.input[1]])[:2] == [1, 1]
            and max(attribute(node, "strides")) == 1
            and attribute(node, "padding") != "EXPLICIT"
        )

    def _only_for_its_reader(self, name: str) -> NodeDef | None:
        """None also for a node that an earlier move has replaced."""
        node = self.nodes.get(name)
        is_private = name not in self._kept and len(self._readers[name]) == 1
        return node if is_private and node is self._graph[name] else None

    def _next(self, node: NodeDef) -> NodeDef | None:
        is_private = self._only_for_its_reader(node.name)
        return self.nodes.get(self._readers[node.name][0].name) if is_private else None

    def _size(self, add: Builder, resize: NodeDef, image: str) -> str:
        """The resize's own may look at its old input."""
        return add.size_of_resize(image, *read_resize(self._graph, self._specs, resize))

    def _growth(self, node: NodeDef | None) -> float:
        """How many times as many pixels it gives, together with the resizes just before it.

        It is 0 unless each size is fixed, or each is a multiple of the input's.
        """
        growth = 1.0
        while node and node.op in (_BILINEAR, _NEAREST):
            given, own = read_resize(self._graph, self._specs, node)
            fixed = [size for size in (*given, *own) if isinstance(size, int) and size]
            if len(fixed) == 4:
                growth *= math.prod(fixed[:2]) / math.prod(fixed[2:])
            else:
                growth *= math.prod(map(multiple_of, given, own))
            node = self.nodes.get(node.input[0])
        return growth

    def _split(self, layer: list[NodeDef], concat: NodeDef) -> bool:
        """Gives each enlarged part of the input a convolution of its own, which can then move."""
        convolution, parts, axis = layer[0], concat.input[:-1], concat.input[-1]
        _, _, inputs, outputs = constant_shape(self._graph[convolution.input[1]])
        widths = [(self._specs[part].shape or (0,))[-1] or 0 for part in parts]
        is_by_channel = self._graph.constant(axis) in (3, -1)
        if not is_by_channel or not all(widths) or sum(widths) != inputs:
            return False
        growths = [
            self._growth(x) if x and x.op == _BILINEAR else 1
            for x in map(self._only_for_its_reader, parts)
        ]
        apart = [i for i, growth in enumerate(growths) if growth > 1 and widths[i] >= outputs]
        if sum(widths[i] * (1 - 1 / growths[i]) for i in apart) < _LEAST_SAVING_TO_SPLIT * inputs:
            return False
        rest = [i for i in range(len(parts)) if i not in apart]
        filters = np.split(
            constant_value(self._graph[convolution.input[1]]), np.cumsum(widths)[:-1], 2
        )
        add, terms = Builder(self._graph, layer[-1].name), []
        for group in [*([i] for i in apart), *([rest] if rest else [])]:
            x = parts[group[0]]
            if len(group) > 1:
                x = add.op("ConcatV2", *(parts[i] for i in group), axis, N=len(group))
            filter = add.floats(np.concatenate([filters[i] for i in group], 2))
            terms.append(add.copy(convolution, x, filter))
        terms[-1] = _copied(add, layer[1:], terms[-1])
        total = terms[0]
        for term in terms[1:]:
            total = add.op("AddV2", term, total)
        add.finish(total)
        return True


def _copied(add: Builder, layer: list[NodeDef], tensor: str) -> str:
    for node in layer:
        tensor = add.copy(node, tensor, *node.input[1:])
    return tensor
