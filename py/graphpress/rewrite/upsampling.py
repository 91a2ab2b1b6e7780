"""Turns a convolution of an image with repeated pixels into a transposed one of the image itself.

Taps that fall on copies of one pixel become one tap. After doubling, a 3x3 filter then needs four
multiplies in place of nine, but 16 weights.
"""

import itertools
from collections.abc import Collection, Mapping

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import attribute, constant_shape, constant_size, constant_value
from graphpress.graph.session import TensorSpec, tensor_specs
from graphpress.rewrite.builder import Builder
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.sizes import multiple_of, read_resize
from graphpress.rewrite.standard_forms import float_nodes

_NEAREST = "ResizeNearestNeighbor"
_FACTOR = 2
# The model may grow by this share of its weights, or by this many.
_SPARE_SHARE, _SPARE_WEIGHTS = 0.1, 32768


def merge_upsampling(edit: Edit, kept: Collection[str]) -> bool:
    """Returns whether anything changed. The smallest filters come first, since they gain most."""
    graph, nodes = edit.graph, {node.name: node for node in float_nodes(edit)}
    found = [
        x for x in nodes.values() if _is_centered(edit, x) and graph[x.input[0]].op == _NEAREST
    ]
    if not found:
        return False
    specs, count = tensor_specs(graph), len(graph.nodes)
    readers = graph.readers()
    resizes = {
        name
        for name, node in nodes.items()
        if node.op == _NEAREST
        and name not in kept
        and sum(x.op != "Shape" for x in readers[name]) == 1
    }
    weights = sum(constant_size(node) for node in graph.nodes.values() if node.op == "Const")
    spare = max(_SPARE_SHARE * weights, _SPARE_WEIGHTS)
    for node in sorted(found, key=lambda node: constant_size(graph[node.input[1]])):
        image = _doubled_image(graph, specs, node.input[0], resizes)
        filter = constant_value(graph[node.input[1]])
        if image and (specs[image].shape or ())[3:] == filter.shape[2:3]:
            merged = _merged(filter)
            if (spare := spare - (merged.size - filter.size)) >= 0:
                _transpose(Builder(graph, node.name), image, merged)
    has_changed = len(graph.nodes) > count
    edit.prune()
    return has_changed


def _is_centered(edit: Edit, node: NodeDef) -> bool:
    """True for a plain convolution with an odd filter of several taps, which keeps the size."""
    if node.op != "Conv2D" or edit.graph[node.input[1]].op != "Const" or node.input[1] in edit.fed:
        return False
    sizes = constant_shape(edit.graph[node.input[1]])
    return (
        attribute(node, "padding") == "SAME"
        and attribute(node, "strides") == attribute(node, "dilations") == [1] * 4
        and all(taps > 1 and taps % 2 for taps in sizes[:2])
    )


def _doubled_image(
    graph: Graph, specs: Mapping[str, TensorSpec], tensor: str, resizes: Collection[str]
) -> str | None:
    """The image that `tensor` is a double of. Keras doubles one axis at a time."""
    factors = np.ones(2, int)
    while tensor in resizes and (factors < _FACTOR).any():
        node = graph[tensor]
        if attribute(node, "align_corners"):
            return None
        factors *= [*map(multiple_of, *read_resize(graph, specs, node))]
        tensor = node.input[0]
    return tensor if (factors == _FACTOR).all() else None


def _merged(filter: np.ndarray) -> np.ndarray:
    """As Conv2DBackpropInput takes it: backwards, and with the outputs before the inputs."""
    height, width, inputs, outputs = filter.shape
    merged = np.zeros((height + _FACTOR - 1, width + _FACTOR - 1, outputs, inputs), np.float32)
    for y, x in itertools.product(range(_FACTOR), repeat=2):
        merged[y : y + height, x : x + width] += filter[::-1, ::-1].swapaxes(2, 3)
    return merged


def _transpose(add: Builder, image: str, filter: np.ndarray) -> None:
    batch = add.slice(add.op("Shape", image), [0], [1], T=tf.int32)
    sizes = batch, add.enlarged_size(image, [_FACTOR] * 2), add.ints([filter.shape[2]])
    shape = add.op("ConcatV2", *sizes, add.ints(0), N=3, T=tf.int32)
    window = {"strides": [1, _FACTOR, _FACTOR, 1], "padding": "SAME"}
    add.finish(add.op("Conv2DBackpropInput", shape, add.floats(filter), image, **window))
