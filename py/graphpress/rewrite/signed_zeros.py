"""Drops the five ops by which Keras's argmax and argmin tell -0 from 0.

On an image of class scores they take longer than the network. Only scores that a layer with weights
computes are changed, since rounding those weights decides the sign of a zero anyway.
"""

import numpy as np
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.products import PRODUCTS
from graphpress.rewrite.edit import Edit

_WEIGHTED = ("Conv2D", "DepthwiseConv2dNative", "Conv2DBackpropInput", "Conv3D", *PRODUCTS)
# These make no -0 of their own from the values of their first input.
_PASSING = (
    *("BiasAdd", "Add", "AddV2", "Softmax", "Sigmoid", "Identity", "Reshape", "Squeeze"),
    *("Transpose", "DepthToSpace", "ResizeBilinear", "ResizeNearestNeighbor"),
)


def ignore_signs_of_zeros(edit: Edit, node: NodeDef) -> None:
    graph = edit.graph
    if node.op not in ("ArgMax", "ArgMin") or (select := graph[node.input[0]]).op != "SelectV2":
        return
    condition, scores = graph[select.input[0]], select.input[2]
    if condition.op != "LogicalAnd" or (equal := graph[condition.input[0]]).op != "Equal":
        return
    reads_signs = _source(graph, condition.input[1], ("Less", "BitwiseAnd", "Bitcast")) == scores
    is_of_zeros = equal.input[0] == scores and _is_nearly_zero(graph, equal.input[1])
    is_nudge = reads_signs and is_of_zeros and _is_nearly_zero(graph, select.input[1])
    is_fed = not edit.fed.isdisjoint(graph.ancestors([select.name], [scores]))
    if is_nudge and not is_fed and _come_from_weights(edit, scores):
        node.input[0] = scores


def _is_nearly_zero(graph: Graph, edge: str) -> bool:
    value = graph.constant(edge)
    return value is not None and not value.ndim and bool(abs(value) <= np.finfo(np.float32).tiny)


def _source(graph: Graph, edge: str, ops: tuple[str, ...]) -> str | None:
    """The input of a chain of these ops, last first, whose other operands are scalars."""
    for op in ops:
        node = graph[edge]
        others = [*map(graph.constant, node.input[1:])]
        if node.op != op or any(value is None or value.ndim for value in others):
            return None
        edge = node.input[0]
    return edge


def _come_from_weights(edit: Edit, edge: str) -> bool:
    node = edit.graph[edge]
    while node.op in _PASSING and node.name not in edit.fed:
        node = edit.graph[node.input[0]]
    return node.op in _WEIGHTED and node.name not in edit.fed
