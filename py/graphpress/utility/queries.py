"""Questions about a GraphDef, which leave it as it is."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.base.errors import InputError
from graphpress.graph.control_flow import ENTER
from graphpress.graph.index import Graph
from graphpress.graph.limits import check_nodes, within_limits
from graphpress.graph.nodes import (
    constant_value,
    data_inputs,
    is_int8,
    node_name,
    tensor_name,
)
from graphpress.graph.session import load_needed_ops
from graphpress.graph.signatures import input_named
from graphpress.utility.checks import find_node

CONSTANTS = ("Const", "HostConst")
_STORED = (*CONSTANTS, "Variable", "VariableV2")
_QUEUES = (
    *("FIFOQueueV2", "QueueDequeueV2", "QueueDequeueUpToV2"),
    *("OneShotIterator", "IteratorV2", "IteratorGetNext"),
)
_NO_RESULT = re.compile(r"Assign|Assert|NoOp|[A-Za-z]+Dataset.*")


def get_input_output_node_names(graph_def: GraphDef) -> tuple[list[str], list[str]]:
    """The sources and the sinks. If queues are the only sources, their readers are the inputs."""
    graph = Graph(graph_def)
    readers = graph.readers()
    inputs, outputs, queues = [], [], []
    for name, node in graph.nodes.items():
        if node.op in _STORED or not (node.input or readers[name]):
            continue
        if not node.input and node.op in _QUEUES:
            queues.append(name)
        elif not node.input or node.op == "Placeholder":
            inputs.append(name)
        elif not readers[name] and not _NO_RESULT.fullmatch(node.op):
            outputs.append(name)
    reached = set()
    while queues:
        for reader in readers[queues.pop()]:
            if reader.op in _QUEUES and reader.name not in reached:
                queues.append(reader.name)
            reached.add(reader.name)
    dequeued = [name for name in graph.nodes if name in reached and graph[name].op not in _QUEUES]
    return inputs or dequeued, outputs


def get_model_input_shape(model: Any) -> int:
    """The batch size of the first Placeholder in `model.graph_def` that fixes one, or else 1."""
    for node in model.graph_def.node:
        if node.op == "Placeholder" and "shape" in node.attr:
            sizes = [dim.size for dim in node.attr["shape"].shape.dim]
            if len(sizes) > 1 and sizes[0] >= 0:
                return sizes[0]
    return 1


def get_tensor_val_from_graph_node(
    graph_node_name_mapping: Mapping[str, NodeDef], node_name: str
) -> np.ndarray:
    """The value of a Const."""
    node = find_node(node_name, graph_node_name_mapping)
    if "value" not in node.attr:
        raise InputError(f"node {node.name!r} ({node.op}) holds no value: name a Const")
    check_nodes([node])
    return constant_value(node)


def int8_node_name_reverse(node: NodeDef) -> str:
    """The name of the float node that an 8-bit node stands for. Other nodes give their own."""
    if "Quantized" not in node.op and not is_int8(node):
        return node.name
    name = node.name.partition("_eightbit")[0]
    # A node's name cannot hold a colon, so one that quantizes "x:1" starts with "x_1".
    ports = (edge for edge in node.input if is_int8(node) and edge.replace(":", "_") == name)
    return node_name(next(ports, name))


def get_weight_from_input_tensor(
    model: Any, input_tensor_names: Iterable[str], op_types: Collection[str]
) -> tuple[dict[str, dict[str, np.ndarray]], dict[str, dict[str, NodeDef]]]:
    """For each tensor, the weights of its readers of those types: as arrays, and as Consts.

    The Consts are those of `model.graph_def`, so that a caller can rescale them in place.
    """
    load_needed_ops(graph_def := within_limits(model.graph_def))
    nodes = {node.name: node for node in graph_def.node}
    weights_by_source = defaultdict(list)
    for node in nodes.values():
        if node.op in op_types and (weight := _weight_of(node, nodes)):
            for edge in data_inputs(node):
                weights_by_source[node_name(edge)].append((tensor_name(edge), weight))
    constants = {
        name: {
            weight.name: weight
            for edge, weight in weights_by_source[find_node(name, nodes).name]
            if ":" not in name or edge == tensor_name(name)
        }
        for name in input_tensor_names
    }
    arrays = {
        name: {key: constant_value(node) for key, node in weights.items()}
        for name, weights in constants.items()
    }
    return arrays, constants


def _weight_of(layer: NodeDef, nodes: Mapping[str, NodeDef]) -> NodeDef | None:
    second = next(iter(data_inputs(layer)[1:]), None)
    edge = input_named(layer, {}, "filter") if is_int8(layer) else second
    passed = set()
    while edge and edge not in passed:
        if (source := find_node(edge, nodes)).op not in ("Identity", *ENTER):
            return source if source.op in CONSTANTS else None
        passed.add(edge)
        edge = source.input[0]
    return None
