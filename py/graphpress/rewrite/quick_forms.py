"""Respells ops that TensorFlow's CPU kernels run slowly, for graphs that are only measured."""

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.control_flow import guarded_nodes
from graphpress.graph.index import Graph
from graphpress.graph.nodes import Shape, attribute, constant_shape, control_inputs
from graphpress.graph.session import known_specs
from graphpress.rewrite.builder import Builder


def in_quick_forms(graph: Graph) -> Graph:
    """The result has the same tensors under the same names. `graph` stays as it is."""
    names = {node.name for node in graph.nodes.values() if _may_be_slow(graph, node)}
    if not names:  # Most graphs are spared the inference of their shapes.
        return graph
    specs, guarded, graph = known_specs(graph), guarded_nodes(graph), graph.light_copy()
    for node in [x for x in graph.nodes.values() if x.name in names and x.name not in guarded]:
        shape, weights_shape = (specs[x].shape if x in specs else None for x in node.input)
        if shape and weights_shape and all(weights_shape):
            _RESPELLINGS[node.op](graph, node, shape, weights_shape)
    return graph


def _may_be_slow(graph: Graph, node: NodeDef) -> bool:
    if node.op not in _RESPELLINGS or control_inputs(node) or attribute(node, "T") != tf.float32:
        return False
    weights = graph[node.input[1]]
    if weights.op != "Const":
        return False
    sizes = constant_shape(weights)
    return sizes[2:3] == [1] if node.op == "Conv2D" else len(sizes) == 2


def _as_depthwise(graph: Graph, node: NodeDef, shape: Shape, filter_shape: Shape) -> None:
    """Conv2D runs its groups one by one, and has no gradient for them."""
    strides, channels = attribute(node, "strides"), shape[-1] or 1
    # The depthwise kernel has one stride for both axes, and no dilation.
    is_plain = strides[1] == strides[2] and set(attribute(node, "dilations")) == {1}
    if not is_plain or channels == 1 or attribute(node, "data_format") != "NHWC":
        return
    if (weights := graph.constant(node.input[1])) is not None:
        add = Builder(graph, node.name)
        filter = add.floats(weights.reshape(*weights.shape[:2], channels, -1))
        window = {x: attribute(node, x) for x in ("strides", "padding", "explicit_paddings")}
        add.finish(add.op("DepthwiseConv2dNative", node.input[0], filter, **window))


def _as_one_product(graph: Graph, node: NodeDef, shape: Shape, matrix_shape: Shape) -> None:
    """BatchMatMul packs the weights anew, element by element, for each matrix of the batch."""
    if len(shape) < 3 or attribute(node, "adj_x"):
        return
    flips = attribute(node, "adj_y")
    inputs, outputs = matrix_shape[::-1] if flips else matrix_shape
    add, (x, weights) = Builder(graph, node.name), node.input
    rows = add.op("Reshape", x, add.ints([-1, inputs]))
    product = add.op("MatMul", rows, weights, transpose_b=flips)
    add.finish(add.reshape(product, len(shape) - 1, [outputs or 0], like=x))


_RESPELLINGS = {"Conv2D": _as_depthwise, "BatchMatMulV2": _as_one_product}
