"""Finds where the queries, keys and values of attention lie, so that it can read them in place."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import attribute, constant_size, node_name, port_of
from graphpress.graph.session import TensorSpec
from graphpress.rewrite.sizes import TO_THE_END, read_bounds, read_sizes

_SCALAR_OPS: dict[str, Callable[..., np.float32]] = {
    "Sqrt": np.sqrt,
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "Mul": np.multiply,
    "RealDiv": np.divide,
    "Pow": np.power,
}
_DEEPEST_SCALAR = 4


class Operand(NamedTuple):
    """A part of a tensor, and the order of that part's axes that ends with tokens and channels."""

    tensor: str
    order: tuple[int, ...]
    part: tuple[int, ...] = ()  # An index for each axis, or -1 for all of it. Empty for the whole.

    @property
    def axes(self) -> list[int]:
        """The order, as axes of the whole tensor."""
        kept = [axis for axis, index in enumerate(self.part) if index < 0]
        return [kept[axis] if kept else axis for axis in self.order]

    def read(self, whole: np.ndarray) -> np.ndarray:
        return whole[tuple(slice(None) if i < 0 else i for i in self.part)].transpose(self.order)


def swapped(order: tuple[int, ...]) -> tuple[int, ...]:
    return (*order[:-2], *order[:-3:-1])


class Sources:
    """Looks behind the nodes for which `is_plain` is true."""

    def __init__(
        self, graph: Graph, specs: Mapping[str, TensorSpec], is_plain: Callable[[str], bool]
    ) -> None:
        self._graph, self._specs, self._is_plain = graph, specs, is_plain

    def rank(self, tensor: str) -> int:
        return len(self._specs[tensor].shape or ())

    def order(self, node: NodeDef) -> tuple[int, ...] | None:
        order = self._graph.constant(node.input[1]) if node.op == "Transpose" else None
        return None if order is None else tuple((order % len(order)).tolist())

    def scalar(self, edge: str, depth: int = 0) -> float | None:
        """Of a constant, or of one that is computed from a known size, such as a head's depth."""
        node = self._graph[edge]
        if node.op == "Const":
            value = self._graph.constant(edge) if constant_size(node) == 1 else None
            return None if value is None else float(value.item())
        if not self._is_plain(edge) or self._specs[edge].shape != () or depth > _DEEPEST_SCALAR:
            return None
        if node.op == "Cast":
            (size,) = read_sizes(self._graph, self._specs, node.input[0]) or [None]
            return float(size) if isinstance(size, int) else None
        if node.op not in _SCALAR_OPS:
            return None
        values = [self.scalar(source, depth + 1) for source in node.input]
        with np.errstate(all="ignore"):
            return None if None in values else float(_SCALAR_OPS[node.op](*np.array(values, "f")))

    def scaling(self, node: NodeDef) -> tuple[str, float] | None:
        """The tensor that a node multiplies by a number, and that number."""
        for index in {"Mul": (1, 0), "RealDiv": (1,)}.get(node.op, ()):
            source, number = node.input[1 - index], self.scalar(node.input[index])
            if number and self.rank(source) == self.rank(node.name):
                return source, number if node.op == "Mul" else 1 / number
        return None

    def operand(self, tensor: str, is_flipped: bool, may_scale: bool) -> tuple[Operand, float]:
        """Also returns the factor that the operand still lacks."""
        order = tuple(range(self.rank(tensor)))
        order = swapped(order) if is_flipped else order
        if part := self._part(tensor, order, may_scale):
            return part
        if self._is_plain(tensor) and (before := self.order(self._graph[tensor])):
            tensor, order = self._graph[tensor].input[0], swapped(before) if is_flipped else before
        return Operand(tensor, order), 1

    def _part(
        self, tensor: str, order: tuple[int, ...], may_scale: bool
    ) -> tuple[Operand, float] | None:
        """For one product that gives the queries, keys and values side by side."""
        axes, factor, index = list(order), 1.0, None  # The fixed axis will follow the others.
        while axes and self._is_plain(node_name(tensor)):
            node = self._graph[tensor]
            if before := self.order(node):
                tensor, axes = node.input[0], [before[axis] for axis in axes]
            elif index is not None:
                break
            elif may_scale and (scaling := self.scaling(node)):
                tensor, factor = scaling[0], factor * scaling[1]
            elif choice := self._choice(tensor):
                tensor, fixed, index = choice
                axes = [*(axis + (axis >= fixed) for axis in axes), fixed]
            else:
                break
        if index is None or axes[-2] != len(axes) - 1:  # The channels must lie in one run.
            return None
        fixed = axes.pop()
        part = tuple(index if axis == fixed else -1 for axis in range(len(axes) + 1))
        return Operand(tensor, tuple(axis - (axis > fixed) for axis in axes), part), factor

    def _choice(self, edge: str) -> tuple[str, int, int] | None:
        """For an edge that is one index of a tensor: that tensor, the axis and the index."""
        node, rank = self._graph[edge], self.rank(edge) + 1
        if node.op == "Unpack":
            return node.input[0], attribute(node, "axis") % rank, port_of(edge)
        axes = attribute(node, "squeeze_dims") if node.op == "Squeeze" else None
        if not axes or len(axes) != 1 or not self._is_plain(node.input[0]):
            return None
        cut, axis = self._graph[node.input[0]], axes[0] % rank
        bounds = read_bounds(self._graph, self._specs, cut) if cut.op == "StridedSlice" else None
        if not bounds or bounds.dropped or (index := bounds.begin[axis]) < 0:
            return None
        spans = list(zip(bounds.begin, bounds.end, bounds.strides, strict=True))
        del spans[axis]
        return (cut.input[0], axis, index) if set(spans) == {(0, TO_THE_END, 1)} else None
