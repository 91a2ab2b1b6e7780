"""Recognizes a decoder's cache: one tensor that is taken apart, updated, and stacked again."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import attribute, control_inputs
from graphpress.graph.session import TensorSpec
from graphpress.rewrite.sizes import TO_THE_END, multiple_of, read_bounds, read_sizes, sizes_of

UPDATE = "XlaDynamicUpdateSlice"
KEPT = -1
Part = tuple[int, ...]  # For each axis of a cache, the index that it is fixed at, or KEPT.


class Cache(NamedTuple):
    old: str
    new: str
    writes: dict[str, Part]  # By the node that updates the part. Each follows those that it needs.


class _Piece(NamedTuple):
    """A part of a tensor, after these updates."""

    root: str
    part: Part
    writes: dict[str, Part]

    @property
    def kept_axes(self) -> list[int]:
        return [axis for axis, index in enumerate(self.part) if index == KEPT]


def find_caches(
    graph: Graph, specs: Mapping[str, TensorSpec], eligible: Collection[str]
) -> list[Cache]:
    order = [node for node in graph.in_order() if node.name in eligible]
    if all(node.op != UPDATE for node in order):
        return []
    search = _Search(graph, specs)
    for node in order:
        if attribute(node, "T") == tf.float32 and not control_inputs(node):
            search.visit(node)
    places = {node.name: place for place, node in enumerate(order)}
    return [
        Cache(
            root, name, {write: writes[write] for write in sorted(writes, key=places.__getitem__)}
        )
        for name, (root, part, writes) in search.pieces.items()
        if writes and set(part) == {KEPT}
    ]


class _Search:
    def __init__(self, graph: Graph, specs: Mapping[str, TensorSpec]) -> None:
        self._graph, self._specs = graph, specs
        self.pieces: dict[str, _Piece] = {}

    def visit(self, node: NodeDef) -> None:
        read = {"Squeeze": self._picked, UPDATE: self._updated, "Pack": self._stacked}.get(node.op)
        if read and (piece := read(node)):
            self.pieces[node.name] = piece

    def _untouched(self, tensor: str) -> _Piece:
        """A tensor that has been updated counts as a root of its own."""
        if tensor in self.pieces and not self.pieces[tensor].writes:
            return self.pieces[tensor]
        return _Piece(tensor, (KEPT,) * len(self._specs[tensor].shape or ()), {})

    def _picked(self, squeeze: NodeDef) -> _Piece | None:
        """In standard form, x[:, 3] is a slice and then a Squeeze."""
        node, dropped = self._graph[squeeze.input[0]], attribute(squeeze, "squeeze_dims")
        is_slice = node.op == "StridedSlice" and not control_inputs(node)
        bounds = read_bounds(self._graph, self._specs, node) if is_slice else None
        if not bounds or bounds.dropped or not dropped:
            return None
        source = self._untouched(node.input[0])
        part = list(source.part)
        for axis, (begin, end, stride) in enumerate(zip(*bounds[:3], strict=True)):
            if axis in dropped and begin >= 0 and end == begin + 1:
                part[source.kept_axes[axis]] = begin
            elif (begin, end, stride) != (0, TO_THE_END, 1):
                return None
        return source._replace(part=tuple(part))

    def _updated(self, node: NodeDef) -> _Piece | None:
        source = self._untouched(node.input[0])
        return source._replace(writes={node.name: source.part}) if source.part else None

    def _stacked(self, node: NodeDef) -> _Piece | None:
        """The pieces must be all those along one axis, in their order."""
        if any(edge not in self.pieces for edge in node.input):
            return None
        pieces = [self.pieces[edge] for edge in node.input]
        root, part, _ = pieces[0]
        place = attribute(node, "axis") % (part.count(KEPT) + 1)
        for axis, size in enumerate(self._specs[root].shape or ()):
            before, after = part[:axis], part[axis + 1 :]
            wanted = [(root, (*before, index, *after)) for index in range(len(pieces))]
            is_in_place = size == len(pieces) and before.count(KEPT) == place
            if is_in_place and [piece[:2] for piece in pieces] == wanted:
                writes = {name: each for piece in pieces for name, each in piece.writes.items()}
                return _Piece(root, (*before, KEPT, *after), writes)
        return None


def repeated_heads(
    graph: Graph, specs: Mapping[str, TensorSpec], tensor: str
) -> tuple[str, list[int]]:
    """For grouped queries, which repeat each head of keys [batch, tokens, heads, depth].

    Returns the tensor before that, and for each head of this one, the head that it is there. The
    list is empty if nothing is repeated. In standard form a repeat is a resize.
    """
    node = graph[tensor]
    if node.op == "ResizeNearestNeighbor" and attribute(node, "half_pixel_centers"):
        own, sizes = sizes_of(specs, node.input[0]), read_sizes(graph, specs, node.input[1])
        factors = [multiple_of(*pair) for pair in zip(sizes or (), own[1:3], strict=False)]
        if len(factors) == 2 and factors[0] == 1 and factors[1] and isinstance(own[2], int):
            return node.input[0], [head for head in range(own[2]) for _ in range(factors[1])]
    return tensor, []
