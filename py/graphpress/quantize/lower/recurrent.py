"""Writes the 8-bit products inside a recurrent layer's loop."""

from collections.abc import Mapping

import tensorflow as tf

from graphpress.graph import op_libraries
from graphpress.graph.index import Graph
from graphpress.graph.loops import Loop
from graphpress.graph.nodes import control_inputs, make_node, write_out_defaults
from graphpress.opset import int8
from graphpress.quantize.plan.plan import RowScaling, Weights


def put_recurrent_products(graph: Graph, name: str, products: Mapping[str, Weights]) -> None:
    """Each step's state gets a scale of its own, and is itself kept in float."""
    op_libraries.load_all()  # A function names its nodes' outputs as their ops do.
    loop = Loop(graph, graph[name])
    body = loop.body.graph
    for product, weights in products.items():
        constants = {
            "unit": ([1, RowScaling().zero_point], tf.float32),
            "quantization": ([1, 0], tf.float32),
            "filter": (weights.filter, tf.int8),
            "scales": (weights.scales, tf.float32),
            "bias": (weights.bias, tf.float32),
        }
        inputs = [
            body[product].input[0],
            *(body.put_constant(f"{product}_eightbit_{x}", *each) for x, each in constants.items()),
            *control_inputs(body[product]),
        ]
        body.put(make_node(int8.ROW_MATMUL, product, inputs, residuals=0, out_type=tf.float32))
        write_out_defaults(body[product])
    loop.store()
