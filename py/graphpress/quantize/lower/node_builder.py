"""Adds float nodes that work on one tensor."""

import tensorflow as tf

from graphpress.graph.index import Graph
from graphpress.graph.nodes import make_node, node_name


class NodeBuilder:
    def __init__(self, graph: Graph, scope: str, tensor: str, is_guarded: bool = True) -> None:
        """If the tensor may be in a loop or a branch, constants wait for it, to be there too."""
        self.graph, self.scope, self.tensor = graph, scope, tensor
        self._waits = [f"^{node_name(tensor)}"] if is_guarded else []

    def op(self, op: str, *inputs: str, **attributes: object) -> str:
        """T is float32, unless it is given. An attribute that is None is left out."""
        name = self.graph.free_name(f"{self.scope}_{op.lower()}")
        given = {k: v for k, v in ({"T": tf.float32} | attributes).items() if v is not None}
        return self.graph.put(make_node(op, name, inputs, **given))

    def constant(self, value: object, dtype: tf.DType = tf.float32) -> str:
        return self.graph.put_constant(f"{self.scope}_const", value, dtype, self._waits)

    def axes_from(self, first: int) -> str:
        start, step = (self.constant(value, tf.int32) for value in (first, 1))
        return self.op("Range", start, self.op("Rank", self.tensor), step, T=None)

    def range(self, axes: str) -> tuple[str, str]:
        """The least and the greatest values along `axes`, which broadcast to the tensor."""
        low, high = (self.op(op, self.tensor, axes, keep_dims=True) for op in ("Min", "Max"))
        return low, high
