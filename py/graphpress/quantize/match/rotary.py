"""Recognizes rotary positions: x * cos + [-second half of x, first half of x] * sin."""

import itertools
from collections.abc import Collection, Mapping
from typing import NamedTuple

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import attribute, control_inputs
from graphpress.graph.session import TensorSpec
from graphpress.rewrite.sizes import TO_THE_END, Size, read_bounds, read_sizes, sizes_of


class Rotary(NamedTuple):
    nodes: list[str]  # The last one names the result.
    inputs: list[str]  # The tensor, the cosines and the sines.


def find_rotaries(
    graph: Graph, specs: Mapping[str, TensorSpec], eligible: Collection[str]
) -> list[Rotary]:
    found = []
    for node in graph.nodes.values():
        is_sum = node.op == "AddV2" and attribute(node, "T") == tf.float32
        if is_sum and (rotary := _read(graph, specs, node)):
            is_plain = (x in eligible and not control_inputs(graph[x]) for x in rotary.nodes)
            found += [rotary] * all(is_plain)
    return found


def _read(graph: Graph, specs: Mapping[str, TensorSpec], total: NodeDef) -> Rotary | None:
    products = [graph[edge] for edge in total.input[:2]]
    if any(each.op != "Mul" for each in products):
        return None
    for straight, turned in itertools.permutations(products):
        orders = (itertools.permutations(each.input[:2]) for each in (straight, turned))
        for (x, cosines), (swapped, sines) in itertools.product(*orders):
            shape, table = specs[x].shape or (), specs[cosines].shape or ()
            suits = shape and shape[-1] and shape[-1:] == table[-1:] and table == specs[sines].shape
            if suits and (nodes := _swap_of(graph, specs, graph[swapped], x)):
                return Rotary([*nodes, straight.name, turned.name, total.name], [x, cosines, sines])
    return None


def _settled(sizes: list[Size]) -> list[Size]:
    """As a Reshape in standard form has them, if only one is open."""
    return [size if isinstance(size, int) else -1 for size in sizes]


def _swap_of(graph: Graph, specs: Mapping[str, TensorSpec], node: NodeDef, x: str) -> list[str]:
    """The nodes that swap the halves of x, if this is the last of them."""
    own = sizes_of(specs, x)
    rank, depth = len(own), (specs[x].shape or (0,))[-1] or 0
    if node.op == "Reshape" and read_sizes(graph, specs, node.input[1]) in (own, _settled(own)):
        join = graph[node.input[0]]
        is_join = join.op == "Pack" and attribute(join, "axis") in (-2, rank - 1)
    else:
        join = node
        is_join = join.op == "ConcatV2" and read_sizes(graph, specs, join.input[-1]) in (
            [-1],
            [rank - 1],
        )
    if not is_join or attribute(join, "N") != 2 or graph[join.input[0]].op != "Neg" or depth % 2:
        return []
    halves = graph[join.input[1]], graph[graph[join.input[0]].input[0]]
    for first, half in zip((0, depth // 2), halves, strict=True):
        is_slice = half.op == "StridedSlice" and half.input[0] == x
        bounds = read_bounds(graph, specs, half) if is_slice else None
        if not bounds or bounds.dropped or set(bounds.strides) != {1}:
            return []
        ends = [*bounds.end[:-1], min(bounds.end[-1], depth)]
        wanted = [0] * (rank - 1) + [first], [TO_THE_END] * (rank - 1) + [first + depth // 2]
        if (bounds.begin, ends) != wanted:
            return []
    return [*(half.name for half in halves), join.input[0], join.name, node.name]
