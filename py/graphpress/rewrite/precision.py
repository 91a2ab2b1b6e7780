"""Makes a network of mixed precision compute in float32, the one type that the quantizer reads."""

from collections.abc import Iterator

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph import cost
from graphpress.graph.index import Graph
from graphpress.graph.library import with_bodies
from graphpress.graph.nodes import (
    FEEDABLE,
    PLACEHOLDERS,
    VARIABLES,
    attribute,
    constant_value,
    edge_to,
    make_constant,
    make_node,
)
from graphpress.graph.signatures import op_definition, output_types
from graphpress.rewrite.builder import Builder
from graphpress.rewrite.edit import Edit

_HALVES = (tf.float16, tf.bfloat16)
_FLOAT = tf.float32.as_datatype_enum
# Their types describe bytes, or what lies outside the graph.
_BOUND_TO_TYPE = (
    *("Bitcast", "DecodeRaw", "DecodePaddedRaw", "ParseTensor", "SerializeTensor"),
    *("PlaceholderWithDefault", "XlaCallModule", *VARIABLES),
)


def widen_half_precision(edit: Edit) -> None:
    """The inputs and outputs keep their types."""
    graph = edit.graph
    everything = list(with_bodies(graph.nodes.values(), graph.functions))
    narrow = [node for node in everything if any(x in _HALVES for x in _types_of(node))]
    if not any(node.op in cost.OPS for node in narrow) or not _may_widen(edit, narrow):
        return
    ends = {name: _output_types(graph, name) for name in edit.named - edit.fed}
    inputs = [node for node in narrow if node.op in PLACEHOLDERS]
    for node in narrow:
        if node.op not in PLACEHOLDERS:
            _widen(node)
    for function in graph.functions.values():
        for end in (*function.signature.input_arg, *function.signature.output_arg):
            end.type = _FLOAT if end.type in _HALVES else end.type
            end.ClearField("handle_data")
    for node in inputs:
        wide = graph.free_name(f"{node.name}/wide")
        edit.rewire({node.name: wide})
        types = {"SrcT": attribute(node, "dtype"), "DstT": tf.float32}
        graph.put(make_node("Cast", wide, [node.name], **types))
    for name, dtypes in ends.items():
        if graph[name].op not in FEEDABLE and any(dtype in _HALVES for dtype in dtypes):
            _narrow_output(edit, graph[name], dtypes)


def _may_widen(edit: Edit, narrow: list[NodeDef]) -> bool:
    return all(
        node.op not in _BOUND_TO_TYPE
        and op_definition(node, edit.graph.functions)
        and (node.op in PLACEHOLDERS or node.name not in edit.fed)
        for node in narrow
    )


def _output_types(graph: Graph, name: str) -> list[tf.DType]:
    return [tf.as_dtype(dtype) for dtype in output_types(graph[name], graph.functions)]


def _types_of(node: NodeDef) -> Iterator[int]:
    for value in node.attr.values():
        yield from (value.type, *value.list.type)


def _widen(node: NodeDef) -> None:
    if node.op == "Const":
        wide = make_constant(node.name, constant_value(node), tf.float32)
        node.attr["value"].CopyFrom(wide.attr["value"])
    for value in node.attr.values():
        if value.type in _HALVES:
            value.type = _FLOAT
        elif types := value.list.type:
            types[:] = [_FLOAT if dtype in _HALVES else dtype for dtype in types]
    node.ClearField("experimental_type")


def drop_idle_casts(graph: Graph) -> None:
    """Makes an Identity of each Cast to the type that it has."""
    for node in list(graph.nodes.values()):
        if node.op == "Cast" and attribute(node, "SrcT") == attribute(node, "DstT") == tf.float32:
            graph.put(make_node("Identity", node.name, node.input, T=tf.float32))


def _narrow_output(edit: Edit, node: NodeDef, dtypes: list[tf.DType]) -> None:
    graph, name = edit.graph, node.name
    node.name = graph.free_name(f"{name}/wide")
    graph.put(node)
    graph.put(make_node("NoOp", name))
    edges = {edge_to(name, port): edge_to(node.name, port) for port in range(len(dtypes))}
    edit.rewire(edges)
    add = Builder(graph, name)
    results = [
        add.op("Cast", edge, T=None, SrcT=tf.float32, DstT=dtype) if dtype in _HALVES else edge
        for edge, dtype in zip(edges.values(), dtypes, strict=True)
    ]
    add.finish(results[0] if len(results) == 1 else add.op("IdentityN", *results, T=dtypes))
