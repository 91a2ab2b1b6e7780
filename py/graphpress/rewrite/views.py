"""Moves computation ahead of the ops that only rearrange values.

A bias or an activation then follows its convolution directly, and opposite transposes cancel.
"""

import math
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import Shape, attribute, make_node, node_name
from graphpress.graph.session import TensorSpec
from graphpress.rewrite.affine import BATCH_NORMS, match_affine
from graphpress.rewrite.builder import Builder
from graphpress.rewrite.elementwise import ELEMENTWISE, ROUNDINGS
from graphpress.rewrite.sizes import read_reshape

TO_NHWC, TO_NCHW = [0, 2, 3, 1], [0, 3, 1, 2]
_TRANSPOSED = "channels first"


@dataclass(frozen=True)
class View:
    """A tensor that holds the values of `inner` in another arrangement."""

    inner: str
    wrap: Callable[[Builder, str], str]
    # Takes a constant of the view's rank. Gives the one that acts alike on `inner`, or None.
    unwrap_constant: Callable[[np.ndarray], np.ndarray | None]
    kind: Hashable  # Views of one kind can be combined.

    @staticmethod
    def of_blocks(inner: str, wrap: Callable[[Builder, str], str], count: int, axis: int) -> "View":
        """The channels of `inner` are those on the view's `axis`, `count` times over."""

        def unwrap(value: np.ndarray) -> np.ndarray | None:
            return np.tile(value.ravel(), count) if value.size == value.shape[axis] else None

        return View(inner, wrap, unwrap, inner)


class Sinker:
    def __init__(
        self,
        graph: Graph,
        specs: Mapping[str, TensorSpec],
        views: dict[str, View],
        fed: Collection[str],
    ) -> None:
        self.graph, self.specs, self.views, self.fed = graph, specs, views, fed
        self.readers = graph.readers()
        self.cancelled: dict[str, str] = {}  # Transposes that cancelled, and what they equal.

    def visit(self, node: NodeDef) -> None:
        """Takes each float node after its inputs."""
        node.input[:] = [self.cancelled.get(edge, edge) for edge in node.input]
        view = self.views.get(node.name) or self._sink(node) or self._as_view(node)
        self.views.pop(node.name, None)
        if view and node.name not in self.fed and not self._is_normalized(node.name):
            self.views[node.name] = view

    def _is_normalized(self, tensor: str) -> bool:
        """True for a norm's input. That pattern must stay whole to be recognized."""
        rank = len(self.specs[tensor].shape or ()) or 1

        def is_of_channels(mean: NodeDef) -> bool:
            """Of all, or of a group's. A pool with channels first takes the last two axes."""
            axes = {axis % rank for axis in self._numbers(mean.input[1]) or ()}
            return rank - 1 in axes and rank - 2 not in axes

        squares = [
            n.name
            for n in self.readers[tensor]
            if n.op in ("Square", "Pow") or (n.op == "Mul" and n.input[0] == n.input[1])
        ]
        readers = (reader for name in (tensor, *squares) for reader in self.readers[name])
        return any(n.op == "Mean" and is_of_channels(n) for n in readers)

    def _numbers(self, edge: str) -> list[int] | None:
        value = self.graph.constant(edge)
        return None if value is None else value.ravel().tolist()

    def _as_view(self, node: NodeDef) -> View | None:
        if node.op not in ("Transpose", "Squeeze", "Reshape", "DepthToSpace"):
            return None
        inner, shape = node.input[0], self.specs[node.name].shape
        is_open = node.op == "Reshape" and self.graph[node.input[1]].op != "Const"
        reshape = (
            read_reshape(self.graph, self.specs, node) if is_open and inner in self.specs else None
        )

        def wrap(builder: Builder, tensor: str) -> str:
            if reshape:
                return builder.reshape(tensor, *reshape)
            return _copy(builder, node, [tensor, *node.input[1:]])

        if node.op == "Transpose":
            if self._numbers(node.input[1]) != TO_NCHW:
                return None
            return View(inner, wrap, lambda value: value.transpose(TO_NHWC), _TRANSPOSED)
        if node.op == "DepthToSpace":
            return View.of_blocks(inner, wrap, attribute(node, "block_size") ** 2, -1)
        inner_shape = self.specs[inner].shape if inner in self.specs else None
        tail = _last_axis_as(inner_shape, shape)
        if tail is None:
            return None

        def unwrap(value: np.ndarray) -> np.ndarray | None:
            last = value.shape[-len(tail) :]
            is_per_channel = value.size == math.prod(last)
            return np.broadcast_to(value.reshape(last), tail).ravel() if is_per_channel else None

        is_squeeze = node.op == "Squeeze" and attribute(node, "squeeze_dims")
        return View(inner, wrap, unwrap, (inner_shape, *is_squeeze) if is_squeeze else node.name)

    def _sink(self, node: NodeDef) -> View | None:
        views = [self.views[edge] for edge in node.input if edge in self.views]
        shape = self.specs[node.name].shape
        if not views or not shape or len({view.kind for view in views}) > 1:
            return None
        view, builder = views[0], Builder(self.graph, node.name)
        if node.op in (*ELEMENTWISE, *ROUNDINGS) and node.op != "Identity":
            inner = self._elementwise(builder, node, view, shape)
        elif node.op in ("BiasAdd", *BATCH_NORMS):
            inner = self._affine(builder, node, view, shape)
        else:
            inner = self._along_axes(builder, node, view) if view.kind == _TRANSPOSED else None
        if inner is None:
            return None
        builder.finish(view.wrap(builder, inner))
        return replace(view, inner=inner)

    def _elementwise(self, builder: Builder, node: NodeDef, view: View, shape: Shape) -> str | None:
        count = 1 if node.op in ROUNDINGS else len(node.input)
        if attribute(node, "axis") not in (None, -1):
            return None
        inputs = []
        for edge in node.input[:count]:
            value = self.graph.constant(edge)
            if edge in self.views:
                own = self.specs[edge].shape or ()
                if own != shape and (view.kind != _TRANSPOSED or len(own) != len(shape)):
                    return None
                inputs.append(self.views[edge].inner)
            elif value is None or (inner := _unwrapped(view, value, len(shape))) is None:
                return None
            else:
                inputs.append(builder.floats(inner))
        return _copy(builder, node, inputs + node.input[count:])

    def _affine(self, builder: Builder, node: NodeDef, view: View, shape: Shape) -> str | None:
        axis = 1 if (attribute(node, "data_format") or "").startswith("NC") else len(shape) - 1
        found = match_affine(self.graph.constant, node, len(shape), shape[axis], axis)
        edges = (edge for reader in self.readers[node.name] for edge in reader.input)
        if found is None or any(node_name(edge) == node.name != edge for edge in edges):
            return None
        sizes = [-1 if each == axis else 1 for each in range(len(shape))]
        scale, shift = (
            _unwrapped(view, x.reshape(sizes), len(shape)) for x in (found.scale, found.shift)
        )
        if scale is None or shift is None:
            return None
        inner = view.inner
        if node.op != "BiasAdd":
            inner = builder.op("Mul", inner, builder.floats(scale))
        return builder.op("AddV2", inner, builder.floats(shift))

    def _along_axes(self, builder: Builder, node: NodeDef, view: View) -> str | None:
        if node.op not in ("Transpose", "ConcatV2", "Pad", "Mean"):
            return None
        *tensors, last = node.input
        numbers = self._numbers(last)
        if numbers is None or not all(edge in self.views for edge in tensors):
            return None
        if node.op == "Transpose":
            if numbers == TO_NHWC:
                builder.finish(view.inner)
                if node.name not in self.fed:
                    self.cancelled[node.name] = view.inner
            return None
        if node.op == "Pad":
            return builder.op("Pad", view.inner, builder.ints(np.reshape(numbers, (4, 2))[TO_NHWC]))
        axes = [TO_NCHW[axis] for axis in numbers]
        if node.op == "ConcatV2":
            inners = [self.views[edge].inner for edge in tensors]
            return builder.op("ConcatV2", *inners, builder.ints(axes[0]), N=len(inners))
        if attribute(node, "keep_dims"):
            return builder.op("Mean", view.inner, builder.ints(axes), keep_dims=True)
        if sorted(axes) == [1, 2]:
            builder.finish(builder.op("Mean", view.inner, builder.ints(axes)))
        return None


def _copy(builder: Builder, node: NodeDef, inputs: list[str]) -> str:
    name = builder.op(node.op, *inputs)
    clone = make_node(node.op, name, inputs)
    for key, value in node.attr.items():
        clone.attr[key].CopyFrom(value)
    return builder.graph.put(clone)


def _unwrapped(view: View, value: np.ndarray, rank: int) -> np.ndarray | None:
    if value.size == 1:
        return value.reshape(())
    inner = view.unwrap_constant(value.reshape((1,) * (rank - value.ndim) + value.shape))
    return inner.ravel() if inner is not None and inner.size == inner.shape[-1] else inner


def _last_axis_as(inner: Shape | None, outer: Shape | None) -> list[int] | None:
    """The last sizes of `outer` that together are the last axis of `inner`."""
    tail: list[int] = []
    for size in reversed(outer or ()):
        if not size or not inner:
            break
        tail.insert(0, size)
        if math.prod(tail) == inner[-1]:
            return tail
    return None
