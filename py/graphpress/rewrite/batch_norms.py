"""Folds what scales and shifts a layer's channels into its weights and one bias.

(x · W) * scale + shift = x · (W * scale) + shift, where scale runs along W's output channels.
"""

import itertools
from collections.abc import Collection, Mapping

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import attribute, control_inputs, make_node, node_name, set_attributes
from graphpress.graph.session import TensorSpec, tensor_specs
from graphpress.rewrite.affine import Affine, match_affine

_LAYERS = ("Conv2D", "DepthwiseConv2dNative", "MatMul", "BatchMatMulV2")
_RESHAPES = ("Reshape", "Squeeze", "ExpandDims", "BatchToSpaceND")


def fold_batch_norms(graph: Graph, keep: Collection[str]) -> None:
    specs, readers = tensor_specs(graph), graph.readers()
    # A node's result is pinned if anything but one plain reader needs it, or its other outputs.
    pinned = {node_name(name) for name in keep}
    pinned |= {name for name, nodes in readers.items() if len(nodes) > 1}
    edges = [*keep, *(edge for node in graph.nodes.values() for edge in node.input)]
    with_side_outputs = {node_name(edge) for edge in edges if ":" in edge}
    sole_readers = {
        name: nodes[0]
        for name, nodes in readers.items()
        if name not in pinned and nodes[0].name not in with_side_outputs
    }
    for layer in graph.in_order():
        if layer.op in _LAYERS and attribute(layer, "T") == tf.float32:
            _fold_into(graph, layer, sole_readers, specs)
    graph.prune(keep)


def _fold_into(
    graph: Graph,
    layer: NodeDef,
    sole_readers: Mapping[str, NodeDef],
    specs: Mapping[str, TensorSpec],
) -> None:
    weights = graph.constant(layer.input[1])
    if weights is None or control_inputs(layer) or ("MatMul" in layer.op and weights.ndim != 2):
        return
    if attribute(layer, "transpose_b") or attribute(layer, "adj_y"):
        factor_shape: tuple[int, ...] = (len(weights), 1)
    else:
        factor_shape = weights.shape[2:] if "Depthwise" in layer.op else weights.shape[-1:]
    channels = int(np.prod(factor_shape))
    data_format = attribute(layer, "data_format") or "NHWC"
    axis = 1 if data_format == "NCHW" else -1

    # A dense layer of high rank, or a 1-D or atrous convolution, is reshaped before its batch norm.
    folded, tail = Affine.identity(layer.name), layer.name
    chain: list[NodeDef] = []
    length = 0
    while (reader := sole_readers.get(tail)) and (shape := specs[tail].shape):
        if affine := match_affine(graph, reader, len(shape), channels, axis):
            folded, length = folded.then(affine), len(chain) + 1
        elif not (axis == -1 and _keeps_channels(reader, specs, channels)):
            break
        chain.append(reader)
        tail = reader.name
    chain = chain[:length]
    scale = np.broadcast_to(folded.scale, channels).reshape(factor_shape)
    with np.errstate(all="ignore"):
        scaled = (weights * scale).astype(np.float32)
    if not chain or not np.isfinite(scaled).all():
        return

    if "Depthwise" in layer.op and attribute(layer, "padding") == "EXPLICIT":
        _move_padding_out(graph, layer)
    if (scale != 1).any():
        layer.input[1] = graph.put_constant(f"{layer.name}_weights", scaled)
    shift = graph.put_constant(
        f"{layer.name}_bias", np.broadcast_to(folded.shift, channels), tf.float32
    )
    add = make_node(
        "BiasAdd",
        graph.free_name(f"{layer.name}_biased"),
        [layer.name, shift],
        T=tf.float32,
        data_format=data_format,
    )
    rebuilt = [add, *(node for node in chain if node.op in _RESHAPES)]
    for before, reshape in itertools.pairwise(rebuilt):
        reshape.input[0] = before.name
    last = NodeDef()
    last.CopyFrom(rebuilt.pop())
    last.name = chain[-1].name
    for node in (*rebuilt, last):
        graph.put(node)


def _move_padding_out(graph: Graph, layer: NodeDef) -> None:
    """With oneDNN, TensorFlow aborts on a depthwise that has explicit padding and a BiasAdd."""
    edges = np.reshape(attribute(layer, "explicit_paddings"), (4, 2))
    inputs = [layer.input[0], graph.put_constant(f"{layer.name}_paddings", edges, tf.int32)]
    pad = make_node("Pad", graph.free_name(f"{layer.name}_pad"), inputs, T=tf.float32)
    layer.input[0] = graph.put(pad)
    set_attributes(layer, padding="VALID", explicit_paddings=[])


def _keeps_channels(node: NodeDef, specs: Mapping[str, TensorSpec], channels: int) -> bool:
    if node.op not in _RESHAPES or control_inputs(node):
        return False
    shape = specs[node.name].shape or ()
    if node.op == "BatchToSpaceND":  # It moves the axes that its block shape covers.
        return len(shape) > 1 and specs[node.input[1]].shape == (len(shape) - 2,)
    return shape[-1:] == (channels,)
