"""Respells ops that TensorFlow's CPU kernels run slowly, for graphs that are only measured."""

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.control_flow import guarded_nodes
from graphpress.graph.index import Graph
from graphpress.graph.nodes import Shape, attribute, control_inputs
from graphpress.graph.session import known_specs
from graphpress.rewrite.builder import Builder


def in_quick_forms(graph: Graph) -> Graph:
    """The result has the same tensors under the same names. `graph` stays as it is."""
    guarded = guarded_nodes(graph)
    names = [
        node.name
        for node in graph.nodes.values()
        if node.op in _RESPELLINGS and node.name not in guarded and not control_inputs(node)
        if attribute(node, "T") == tf.float32 and graph[node.input[1]].op == "Const"
    ]
    if not names:
        return graph
    specs, graph = known_specs(graph), graph.light_copy()
    for node in map(graph.nodes.__getitem__, names):
        shape, weights_shape = (specs[x].shape if x in specs else None for x in node.input)
        if shape and weights_shape and all(weights_shape):
            _RESPELLINGS[node.op](graph, node, shape, weights_shape)
    return graph


def _as_depthwise(graph: Graph, node: NodeDef, shape: Shape, filter_shape: Shape) -> None:
    """Conv2D runs its groups one by one, and has no gradient for them."""
    strides, channels = attribute(node, "strides"), shape[-1] or 1
    # The depthwise kernel has one stride for both axes, and no dilation.
    is_plain = strides[1] == strides[2] and set(attribute(node, "dilations")) == {1}
    if not is_plain or attribute(node, "data_format") != "NHWC":
        return
    weights = graph.constant(node.input[1]) if channels > 1 and filter_shape[2] == 1 else None
    if weights is not None:
        weights = weights.reshape(*weights.shape[:2], channels, -1)
        inputs = node.input[0], graph.put_constant(f"{node.name}/filter", weights)
        window = {x: attribute(node, x) for x in ("strides", "padding", "explicit_paddings")}
        add = Builder(graph, node.name)
        add.finish(add.op("DepthwiseConv2dNative", *inputs, **window))


def _as_one_product(graph: Graph, node: NodeDef, shape: Shape, matrix_shape: Shape) -> None:
    """BatchMatMul packs the weights anew, element by element, for each matrix of the batch."""
    if len(shape) < 3 or len(matrix_shape) != 2 or attribute(node, "adj_x"):
        return
    flips = attribute(node, "adj_y")
    inputs, outputs = matrix_shape[::-1] if flips else matrix_shape
    add, (x, weights) = Builder(graph, node.name), node.input
    rows = add.op("Reshape", x, add.ints([-1, inputs]))
    product = add.op("MatMul", rows, weights, transpose_b=flips)
    batch = add.slice(add.op("Shape", x), [0], [len(shape) - 1], T=tf.int32)
    sizes = add.op("ConcatV2", batch, add.ints([outputs]), add.ints(0), N=2, T=tf.int32)
    add.finish(add.op("Reshape", product, sizes))


_RESPELLINGS = {"Conv2D": _as_depthwise, "BatchMatMulV2": _as_one_product}
