"""Shapes and multiply-adds of the 8-bit ops, which are those of their float equivalents.

TensorFlow's C API shows a shape function no attributes, so most of the ops cannot infer a shape.
"""

from typing import NamedTuple

import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.base.errors import InputError, refusing_malformed_nodes
from graphpress.graph import op_libraries
from graphpress.graph.index import Graph
from graphpress.graph.nodes import Shape, data_inputs, is_int8, make_node
from graphpress.graph.session import tensor_specs
from graphpress.graph.signatures import input_types, output_types
from graphpress.opset import int8
from graphpress.opset.float_builder import FloatBuilder
from graphpress.opset.spec import Role

_CODE_TYPES = (tf.uint8, tf.int8, tf.int16)


class FloatGraph(NamedTuple):
    """Its tensors have the names, types and shapes of an 8-bit graph's, but not the values."""

    graph: Graph
    origins: dict[str, str]  # For each new node, the 8-bit node that it stands for.


@refusing_malformed_nodes()
def float_graph(graph: Graph) -> FloatGraph:
    """Regions must be unwrapped first. A graph without 8-bit nodes is returned as it is."""
    if not any(map(is_int8, graph.nodes.values())):
        return FloatGraph(graph, {})
    op_libraries.load_all()  # For the attributes' defaults.
    graph, origins = graph.copy(), dict[str, str]()
    for node in list(graph.nodes.values()):
        if node.op in int8.OPS and int8.OPS[node.op].float_equivalent:
            origins |= dict.fromkeys(_replace(FloatBuilder(graph, node)), node.name)
    return FloatGraph(graph, origins)


def _replace(add: FloatBuilder) -> list[str]:
    """Returns the new nodes."""
    types = dict(zip(data_inputs(add.node), input_types(add.node, {}), strict=True))
    operands = [
        add.cast(x, tf.as_dtype(types[x]), tf.float32) if types[x] in _CODE_TYPES else x
        for x in add.edges(Role.OPERAND, Role.WEIGHTS)
    ]
    result_type = tf.as_dtype(output_types(add.node, {})[0])
    add.finish(add.cast(add.equivalent(*operands), tf.float32, result_type))
    return add.added[:-1]


@tf.autograph.experimental.do_not_convert
def output_shape(operation: tf.Operation) -> Shape | None:
    """Of an 8-bit op that is being traced. None if its inputs are wrong: running it says why."""
    graph = Graph(GraphDef())
    inputs = [
        graph.put(make_node("Placeholder", f"input_{i}", dtype=x.dtype.base_dtype, shape=x.shape))
        for i, x in enumerate(operation.inputs)
    ]
    graph.put(NodeDef(name="op", op=operation.type, input=inputs, attr=operation.node_def.attr))
    try:
        return tensor_specs(float_graph(graph).graph)["op"].shape
    except InputError:
        return None
