"""Computes ahead of time what depends on constants alone."""

import math
from collections.abc import Collection

import tensorflow as tf

from graphpress.graph import control_flow
from graphpress.graph.index import Graph
from graphpress.graph.nodes import constant_size, is_stateful, make_constant, node_name
from graphpress.graph.session import Runner, tensor_specs

# A result may outgrow the constants that it comes from, as a Fill does, only up to this size.
_MAX_GROWN_ELEMENTS = 1024
_FED = ("Placeholder", "PlaceholderV2", "PlaceholderWithDefault")


def fold_constants(graph: Graph, keep: Collection[str], feeds: Collection[str] = ()) -> None:
    specs = tensor_specs(graph)
    fed = {node_name(name) for name in feeds}
    source_sizes: dict[str, int] = {}  # For each foldable node, the elements that it comes from.
    for node in graph.in_order():
        if node.name in fed or node.name not in specs or is_stateful(node):
            continue
        if node.op in (*_FED, *control_flow.OPS):
            continue
        if any(node_name(edge) not in source_sizes for edge in node.input):
            continue
        dtype, shape = specs[node.name]
        if dtype == tf.string:  # A file's bytes stand in for the input of graphs that decode them.
            continue
        if node.op == "Const":
            source_sizes[node.name] = constant_size(node)
            continue
        size = sum(source_sizes[node_name(edge)] for edge in node.input)
        elements = math.prod(1 if length is None else length for length in shape or ())
        is_plain = dtype not in (tf.variant, tf.resource) and not dtype.is_quantized
        if is_plain and elements <= max(size, _MAX_GROWN_ELEMENTS):
            source_sizes[node.name] = size

    readers = [node for node in graph.nodes.values() if node.name not in source_sizes]
    read = dict.fromkeys([*(edge for node in readers for edge in node.input), *keep])
    tensors = [t for t in read if t in specs and node_name(t) in source_sizes]
    tensors = [t for t in tensors if graph[t].op != "Const"]
    if not tensors:
        return
    needed = graph.ancestors(tensors)
    subgraph = graph.to_graph_def(node for node in graph.in_order() if node.name in needed)
    renamed = {}
    for tensor, value in Runner(subgraph, tensors)({}).items():
        if ":" in tensor or f"{tensor}:1" in specs:  # One Const cannot stand for several outputs.
            renamed[tensor] = graph.put_constant(f"{tensor}_folded", value, specs[tensor].dtype)
        else:
            graph.put(make_constant(tensor, value, specs[tensor].dtype))
    for node in readers:
        node.input[:] = [renamed.get(edge, edge) for edge in node.input]
    graph.prune(keep)
