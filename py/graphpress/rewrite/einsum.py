"""Rewrites an Einsum of two operands as a matrix product between transposes and reshapes."""

import math
from collections.abc import Mapping

from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import attribute
from graphpress.graph.session import TensorSpec
from graphpress.rewrite.builder import Builder
from graphpress.rewrite.stacked_weights import is_worth_splitting, multiply_each


def expand_einsum(
    graph: Graph, specs: Mapping[str, TensorSpec], node: NodeDef, may_broadcast: bool = False
) -> None:
    """Leaves alone all but dense layers and batched products of matrices.

    With `may_broadcast`, an axis of the batch may belong to one operand alone, as the groups of
    grouped queries do. Elsewhere that could turn one large product into many small ones.
    """
    tensors = [*node.input, node.name]
    shapes = [specs[tensor].shape for tensor in tensors]
    terms = attribute(node, "equation").replace("->", ",").split(",")
    if len(tensors) != 3 or None in shapes:
        return
    first, second, result = (_labels(t, len(s or ())) for t, s in zip(terms, shapes, strict=True))
    everywhere = first + second + result
    if any(len(set(term)) < len(term) for term in (first, second, result)) or any(
        everywhere.count(label) < 2 for label in everywhere
    ):
        return
    operands = [(node.input[0], first), (node.input[1], second)]
    if graph.constant(node.input[0]) is not None:
        operands.reverse()
    builder = Builder(graph, node.name)
    is_dense = graph.constant(operands[1][0]) is not None
    if is_dense:
        found = _dense(builder, specs, operands, result)
    else:
        found = _batched(builder, operands, result, may_broadcast)
    if found:
        product, labels = found
        builder.finish(builder.transpose(product, _order(labels, result)))


_Operands = list[tuple[str, str]]


def _labels(term: str, rank: int) -> str:
    """Gives each axis of an ellipsis a label, counting from its end."""
    count = rank - len(term) + len("...")
    return term.replace("...", "".join(chr(0x100 + i) for i in reversed(range(count))))


def _order(labels: str, wanted: str) -> list[int]:
    return [labels.index(label) for label in wanted]


def _among(labels: str, others: str, inside: bool = True) -> str:
    return "".join(label for label in labels if (label in others) == inside)


def _dense(
    builder: Builder, specs: Mapping[str, TensorSpec], operands: _Operands, result: str
) -> tuple[str, str] | None:
    (x, labels), (table, table_labels) = operands
    weights = builder.graph.constant(table)
    shared, rows = _among(labels, table_labels), _among(labels, table_labels, False)
    stacked, summed = _among(shared, result), _among(shared, result, False)
    columns = _among(result, labels, False)
    if weights is None or not (summed and rows and columns) or len(stacked) > 1:
        return None
    weights = weights.transpose(_order(table_labels, stacked + summed + columns))
    count, sizes = len(weights) if stacked else 1, weights.shape[-len(columns) :]
    depth = math.prod(weights.shape[len(stacked) : -len(columns)])
    matrices = weights.reshape(count, depth, math.prod(sizes))
    if stacked:  # An axis of size 1 would be repeated.
        is_matched = (specs[x].shape or ())[labels.index(stacked)] == count
        if not is_matched or not is_worth_splitting(matrices):
            return None
    kept = stacked + rows
    x = builder.transpose(x, _order(labels, kept + summed))
    if len(summed) > 1:
        x = builder.reshape(x, len(kept), [depth])
    if stacked:
        x = multiply_each(builder, x, matrices)
    else:
        x = builder.op("BatchMatMulV2", x, builder.floats(matrices[0]))
    return builder.reshape(x, len(kept), sizes) if len(sizes) > 1 else x, kept + columns


def _batch_labels(first: str, second: str, result: str, may_broadcast: bool) -> str:
    shared = _among(_among(result, first), second)
    # The scores of grouped queries have the shared axes, the groups, and then the matrix.
    for term in (result, first, second) if may_broadcast and shared else ():
        if len(term) == len(shared) + 3 and set(term[:-3]) == set(shared) and term[-3] in result:
            return term[:-2]
    return shared


def _in_order(builder: Builder, tensor: str, labels: str, wanted: str) -> str:
    """A label that the tensor lacks gets an axis of size 1, just before its last."""
    for label in _among(wanted, labels, False):
        tensor = builder.op("ExpandDims", tensor, builder.ints(-2))
        labels = labels[:-1] + label + labels[-1]
    return builder.transpose(tensor, _order(labels, wanted))


def _batched(
    builder: Builder, operands: _Operands, result: str, may_broadcast: bool
) -> tuple[str, str] | None:
    batch = _batch_labels(operands[0][1], operands[1][1], result, may_broadcast)
    matrices = [_among(labels, batch, False) for _, labels in operands]
    kept = _among(result, batch, False)
    if len(kept) != 2 or any(len(x) != 2 or len(_among(x, kept)) != 1 for x in matrices):
        return None
    if kept[0] not in matrices[0]:
        operands, matrices = operands[::-1], matrices[::-1]
    a, b = (
        _in_order(builder, tensor, labels, batch + matrix)
        for (tensor, labels), matrix in zip(operands, matrices, strict=True)
    )
    flips = {"adj_x": matrices[0][0] != kept[0], "adj_y": matrices[1][1] != kept[1]}
    return builder.op("BatchMatMulV2", a, b, **flips), batch + kept
