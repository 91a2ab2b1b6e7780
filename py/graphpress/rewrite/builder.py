"""Adds float nodes to a graph, for rewrites that spell one op with several."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import make_node, set_attributes
from graphpress.rewrite.sizes import Size, multiple_of


class Builder:
    """Adds nodes under the scope `name`. After `finish`, the node `name` gives the result."""

    def __init__(self, graph: Graph, name: str) -> None:
        self.graph, self.name = graph, name
        self._last = ""

    def op(self, op: str, *inputs: str, **attributes: Any) -> str:
        """`T` is float32, unless it is given, or None."""
        name = self.graph.free_name(f"{self.name}/{op}")
        given = {k: v for k, v in ({"T": tf.float32} | attributes).items() if v is not None}
        self._last = self.graph.put(make_node(op, name, inputs, **given))
        return self._last

    def copy(self, node: NodeDef, *inputs: str, **changes: Any) -> str:
        """The same op on other inputs, with some attributes changed."""
        name = self.graph.free_name(f"{self.name}/{node.op}")
        copied = NodeDef(name=name, op=node.op, input=inputs, attr=node.attr)
        set_attributes(copied, **changes)
        self._last = self.graph.put(copied)
        return self._last

    def finish(self, tensor: str) -> None:
        if tensor != self._last:
            self.op("Identity", tensor)
        node = self.graph.nodes.pop(self._last)
        node.name = self.name
        self.graph.put(node)

    def floats(self, value: np.ndarray) -> str:
        return self.graph.put_constant(f"{self.name}/value", value, tf.float32)

    def ints(self, value: object) -> str:
        return self.graph.put_constant(f"{self.name}/sizes", value, tf.int32)

    def transpose(self, tensor: str, order: Sequence[int]) -> str:
        if list(order) == sorted(order):
            return tensor
        return self.op("Transpose", tensor, self.ints(order))

    def reshape(self, tensor: str, kept_axes: int, sizes: Sequence[int], like: str = "") -> str:
        """The first axes keep their sizes, or take those of `like`. They need not be known."""
        first = self.slice(self.op("Shape", like or tensor), [0], [kept_axes], T=tf.int32)
        shape = self.op("ConcatV2", first, self.ints(sizes), self.ints(0), N=2, T=tf.int32)
        return self.op("Reshape", tensor, shape)

    def enlarged_size(self, image: str, factors: Sequence[int]) -> str:
        """Its height and width, times the factors."""
        size = self.slice(self.op("Shape", image), [1], [3], T=tf.int32)
        return self.op("Mul", size, self.ints(factors), T=tf.int32)

    def size_of_resize(self, image: str, wanted: Sequence[Size], own: Sequence[Size]) -> str:
        """`wanted` is fixed, or a multiple of `own`. A constant keeps the later shapes static."""
        fixed = [size for size in wanted if isinstance(size, int)]
        if len(fixed) == len(wanted):
            return self.ints(fixed)
        return self.enlarged_size(image, [*map(multiple_of, wanted, own)])

    def slice(
        self,
        tensor: str,
        begin: Sequence[int],
        end: Sequence[int],
        strides: Sequence[int] = (),
        **attributes: Any,
    ) -> str:
        bounds = map(self.ints, (begin, end, strides or [1] * len(begin)))
        return self.op("StridedSlice", tensor, *bounds, Index=tf.int32, **attributes)
