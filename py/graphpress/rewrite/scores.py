"""Standard forms for the scores of attention, on their way between two products."""

import math
from collections.abc import Mapping

from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import control_inputs, data_inputs, node_name
from graphpress.graph.session import TensorSpec
from graphpress.rewrite.builder import Builder
from graphpress.rewrite.edit import Edit

_SUMS = ("Add", "AddV2")
_CHANGES_OF_SCORES = (*_SUMS, "Sub", "Mul", "RealDiv", "SelectV2", "Tanh")
_MOST_CHANGES = 6


def einsums_of_attention(graph: Graph) -> set[str]:
    """Those that give a Softmax its scores, or read its result."""

    def sources(node: NodeDef, op: str, reach: int = _MOST_CHANGES) -> set[str]:
        found = set()
        for source in (graph[node_name(edge)] for edge in data_inputs(node)):
            if source.op == op:
                found.add(source.name)
            elif reach and source.op in _CHANGES_OF_SCORES:
                found |= sources(source, op, reach - 1)
        return found

    nodes = graph.nodes.values()
    readers = {node.name for node in nodes if node.op == "Einsum" and sources(node, "Softmax")}
    return readers.union(*(sources(node, "Einsum") for node in nodes if node.op == "Softmax"))


def join_reshaped_biases(edit: Edit, specs: Mapping[str, TensorSpec], softmax: NodeDef) -> None:
    """Makes one bias of the terms that are added to reshaped scores.

    ViTDet splits both axes of its scores into rows and columns, and adds a term for each.
    """
    graph = edit.graph

    def is_plain(tensor: str, *ops: str) -> bool:
        node = graph[tensor]
        return node.op in ops and node.name not in edit.fed and not control_inputs(node)

    if softmax.op != "Softmax" or not is_plain(softmax.input[0], "Reshape"):
        return
    back, terms = graph[softmax.input[0]], []
    tensor = back.input[0]
    while is_plain(tensor, *_SUMS):
        tensor, term = graph[tensor].input
        terms.append(term)
    if not is_plain(tensor, "Reshape") or not terms:
        return
    scores, split = graph[tensor].input[0], specs[tensor].shape or ()
    shapes = [specs[term].shape or () for term in terms]
    # Together the terms must span every axis of the scores, and none may widen one.
    is_spanned = all(len(shape) == len(split) and shape[0] == split[0] for shape in shapes) and all(
        size and {size} <= {*sizes} <= {1, size}
        for size, *sizes in list(zip(split, *shapes, strict=True))[1:]
    )
    before, after = (specs[name].shape or () for name in (scores, back.name))
    counts = {math.prod(size or 0 for size in shape[1:]) for shape in (before, split)}
    if not (is_spanned and len(before) > 2 and before == after and len(counts) == 1):
        return
    add = Builder(graph, back.name)
    bias = terms.pop()
    for term in reversed(terms):
        bias = add.op("AddV2", bias, term)
    bias = add.op("Reshape", bias, add.ints([-1, *before[1:]]))
    add.finish(add.op("AddV2", scores, bias))
