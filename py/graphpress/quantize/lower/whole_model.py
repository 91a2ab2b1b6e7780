"""Makes a whole model one region, float ops and loops included, where the engine can run it all."""

from collections.abc import Mapping, Sequence

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph import engine, op_libraries
from graphpress.graph.index import Graph
from graphpress.graph.library import callees, prune_library, with_bodies
from graphpress.graph.nodes import (
    PLACEHOLDERS,
    edge_to,
    is_int8,
    make_node,
    node_name,
    port_of,
)
from graphpress.graph.regions import FORMAT_OF_WHOLE_MODEL
from graphpress.graph.session import TensorSpec
from graphpress.graph.signatures import op_definition, output_types
from graphpress.opset import int8

_INPUTS = (*PLACEHOLDERS, "PlaceholderWithDefault")
_NO_WORK = (*_INPUTS, "Const", "Identity")


def wrap_whole_model(graph: Graph, keep: Sequence[str], specs: Mapping[str, TensorSpec]) -> bool:
    """Returns False, and changes nothing, if a part must stay with TensorFlow.

    `keep` are the tensors that users fetch or feed.
    """
    outputs = [tensor for tensor in keep if graph[tensor].op not in _INPUTS]
    inputs = [node.name for node in graph.nodes.values() if _is_input(graph, node)]
    names = graph.ancestors(outputs, inputs)
    nodes = [node for node in graph.in_order() if node.name in names]
    if not _gains(list(with_bodies(nodes, graph.functions))):
        return False
    op_libraries.load_all()
    if not _keeps_its_meaning(graph, nodes, outputs, inputs):
        return False
    # An output's node stays under its name, so it needs all ports up to the last one wanted.
    counts: dict[str, int] = {}
    for tensor in outputs:
        counts[node_name(tensor)] = max(counts.get(node_name(tensor), 0), port_of(tensor) + 1)
    results = [edge_to(name, port) for name, count in counts.items() for port in range(count)]
    fed = sorted(_inputs_of(graph, outputs, inputs), key=inputs.index)
    types = {edge: _type_of(graph, edge) for edge in (*fed, *results)}
    placeholders = [make_node("Placeholder", name, dtype=types[name]) for name in fed]
    inner = Graph(graph.to_graph_def([*placeholders, *nodes]), in_place=True)
    prune_library(inner)
    inner_def = inner.to_graph_def(inner.nodes.values())
    if engine.unsupported_ops(inner_def, results) != []:
        return False
    region = graph.put(
        make_node(
            int8.REGION,
            graph.free_name("int8_region"),
            fed,
            format_version=FORMAT_OF_WHOLE_MODEL,
            graph=inner_def.SerializeToString(deterministic=True),
            input_names=fed,
            output_names=results,
            input_types=[types[name] for name in fed],
            output_types=[types[edge] for edge in results],
        )
    )
    for name, count in counts.items():
        own = [edge_to(name, port) for port in range(count)]
        edges = [edge_to(region, results.index(edge)) for edge in own]
        shapes = [tf.TensorShape(specs[edge].shape if edge in specs else None) for edge in own]
        op, dtypes = (
            ("IdentityN", [*map(types.get, own)]) if count > 1 else ("Identity", types[name])
        )
        graph.put(make_node(op, name, edges, T=dtypes, _output_shapes=shapes))
    graph.prune(keep)
    prune_library(graph)
    return True


def _is_input(graph: Graph, node: NodeDef) -> bool:
    """The Dequantize of an 8-bit input stays outside too, where callers can read its range."""
    return (graph[node.input[0]] if node.op == "Dequantize" else node).op in _INPUTS


def _type_of(graph: Graph, edge: str) -> tf.DType:
    return tf.as_dtype(output_types(graph[edge], graph.functions)[port_of(edge)])


def _inputs_of(graph: Graph, outputs: Sequence[str], inputs: Sequence[str]) -> set[str]:
    read = {
        node_name(edge) for name in graph.ancestors(outputs, inputs) for edge in graph[name].input
    }
    return read.intersection(inputs)


def _gains(nodes: Sequence[NodeDef]) -> bool:
    """True if there are 8-bit layers, and other work that their own regions would leave out."""
    return any(map(is_int8, nodes)) and not all(is_int8(n) or n.op in _NO_WORK for n in nodes)


def _keeps_its_meaning(
    graph: Graph, nodes: Sequence[NodeDef], outputs: Sequence[str], inputs: Sequence[str]
) -> bool:
    """A region needs all its inputs for any output, and has no state, checks or logs."""
    for node in with_bodies(nodes, graph.functions):
        definition = op_definition(node, graph.functions)
        # A loop or an array is marked as stateful, but leaves nothing behind.
        is_local = callees(node, graph.functions) or node.op.startswith("TensorArray")
        if definition is None or (definition.is_stateful and not is_local):
            return False
        if _is_ambiguous(node):
            return False
    return len({frozenset(_inputs_of(graph, [output], inputs)) for output in outputs}) == 1


def _is_ambiguous(node: NodeDef) -> bool:
    """The engine's result is as right as TensorFlow's, but not what the model was trained with."""
    flag = {"SelfAdjointEigV2": "compute_v", "Svd": "compute_uv"}.get(node.op)
    return node.op == "Eig" or (flag is not None and (flag not in node.attr or node.attr[flag].b))
