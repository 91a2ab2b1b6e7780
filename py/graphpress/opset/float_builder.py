"""Reads an 8-bit node through the op table, and adds the float nodes that stand for it."""

import itertools
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import attribute, data_inputs
from graphpress.opset import int8
from graphpress.opset.spec import Role
from graphpress.rewrite.builder import Builder


class FloatBuilder(Builder):
    # For float_equivalents.py, which cannot import TensorFlow or NumPy.
    INT32 = tf.int32
    LOWEST = float(np.finfo(np.float32).min)

    def __init__(self, graph: Graph, node: NodeDef) -> None:
        super().__init__(graph, node.name)
        self.node, self.spec = node, int8.OPS[node.op]
        self.added: list[str] = []  # The nodes, apart from constants.

    def op(self, op: str, *inputs: str, **attributes: Any) -> str:
        self.added.append(super().op(op, *inputs, **attributes))
        return self.added[-1]

    def __getitem__(self, name: str) -> Any:
        return attribute(self.node, name)

    def attributes(self, *names: str) -> dict[str, Any]:
        return {name: self[name] for name in names}

    def inputs(self) -> dict[str, list[str]]:
        """The node's edges, by the names that the table gives them."""
        edges = iter(data_inputs(self.node))
        return {
            each.name: list(itertools.islice(edges, self[each.length] if each.length else 1))
            for each in self.spec.inputs
        }

    def input(self, name: str) -> str:
        return self.inputs()[name][0]

    def edges(self, *roles: Role) -> list[str]:
        inputs = self.inputs()
        return [x for each in self.spec.inputs if each.role in roles for x in inputs[each.name]]

    def equivalent(self, *operands: str) -> str:
        assert self.spec.float_equivalent
        return self.spec.float_equivalent(self, *operands)

    def scalar(self, value: float) -> str:
        return self.floats(np.array(value))

    def pairs(self, name: str) -> str:
        """An attribute that lists [before, after] for each axis."""
        return self.ints(np.reshape(self[name], (len(self[name]) // 2, 2)))

    def cast(self, x: str, source: tf.DType, target: tf.DType) -> str:
        return self.op("Cast", x, T=None, SrcT=source, DstT=target)

    def gather(self, table: str, ids: str, dtype: str, axis: int = 0) -> str:
        types = {"Tparams": tf.as_dtype(dtype), "Tindices": self["Tids"] or tf.int32}
        return self.op("GatherV2", table, ids, self.ints(axis), T=None, Taxis=tf.int32, **types)

    def padded(self, x: str, value: float = 0) -> tuple[str, str]:
        """Returns the input and the padding for a window op that takes no explicit padding."""
        if self["padding"] != "EXPLICIT":
            return x, self["padding"]
        edges = self.pairs("explicit_paddings")
        if value:
            return self.op("PadV2", x, edges, self.scalar(value)), "VALID"
        return self.op("Pad", x, edges), "VALID"
