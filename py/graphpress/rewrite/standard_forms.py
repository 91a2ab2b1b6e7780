"""Spells a float graph with the few ops, in the one layout, that 8-bit layers are made from."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.control_flow import guarded_nodes
from graphpress.graph.index import Graph
from graphpress.graph.nodes import attribute, control_inputs, edge_to, set_attributes
from graphpress.graph.session import TensorSpec, tensor_specs
from graphpress.rewrite.builder import Builder
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.einsum import expand_einsum
from graphpress.rewrite.sizes import TO_THE_END, read_bounds, read_sizes
from graphpress.rewrite.transposed_convolution import expand_transposed_convolution
from graphpress.rewrite.views import TO_NCHW, TO_NHWC, Sinker, View

_WINDOWED = ("Conv2D", "DepthwiseConv2dNative", "MaxPool", "AvgPool", "DepthToSpace")
_Specs = Mapping[str, TensorSpec]


def has_nchw_layers(graph: Graph) -> bool:
    """TensorFlow runs those on a CPU only with oneDNN."""
    ops = (*_WINDOWED, "Conv2DBackpropInput")
    return any(n.op in ops and attribute(n, "data_format") == "NCHW" for n in graph.nodes.values())


def standardize(edit: Edit) -> bool:
    """Returns whether anything changed."""
    graph, names = edit.graph, set(edit.graph.nodes)
    specs = tensor_specs(graph)

    def change(action: Callable[[NodeDef], object]) -> None:
        nonlocal specs
        count = len(graph.nodes)
        for node in _float_nodes(edit):
            action(node)
        if len(graph.nodes) != count:
            edit.prune()
            specs = tensor_specs(graph)

    views: dict[str, View] = {}

    def expand(node: NodeDef) -> None:
        if node.op == "Einsum":
            expand_einsum(graph, specs, node)
        elif node.op == "Conv2DBackpropInput":
            if view := expand_transposed_convolution(graph, specs, node):
                views[node.name] = view
        elif node.op in _WINDOWED and attribute(node, "data_format") == "NCHW":
            _use_nhwc(graph, node)
        elif node.op in ("Split", "SplitV"):
            _split_into_slices(edit, specs, node)
        elif node.op == "StridedSlice":
            _squeeze_apart(graph, specs, node)

    change(lambda node: _settle_shape(graph, specs, node))
    change(expand)
    change(Sinker(graph, specs, views, edit.fed).visit)
    change(lambda node: _settle_shape(graph, specs, node))
    edit.prune()
    return graph.nodes.keys() != names


def _float_nodes(edit: Edit) -> Iterator[NodeDef]:
    graph = edit.graph
    free = graph.ancestors(edit.outputs, edit.inputs) - guarded_nodes(graph)
    for node in graph.in_order():
        is_float = attribute(node, "T") == tf.float32 or node.op.startswith("FakeQuant")
        if is_float and node.name in free and not control_inputs(node):
            yield node


def _settle_shape(graph: Graph, specs: _Specs, node: NodeDef) -> None:
    """A Reshape with at most one open size need not look at any tensor's shape."""
    if node.op != "Reshape" or graph[node.input[1]].op == "Const":
        return
    given, inferred = read_sizes(graph, specs, node.input[1]), specs[node.name].shape
    if given is None:
        return
    pairs = zip(given, inferred or [None] * len(given), strict=True)
    sizes = [known or (size if isinstance(size, int) else -1) for size, known in pairs]
    if sizes.count(-1) <= 1 and 0 not in sizes:
        node.input[1] = Builder(graph, node.name).ints(sizes)
        set_attributes(node, Tshape=tf.int32)


def _use_nhwc(graph: Graph, node: NodeDef) -> None:
    builder = Builder(graph, node.name)
    attributes = {name: attribute(node, name) for name in node.attr if name[0] != "_"}
    for name in attributes.keys() & {"strides", "dilations", "ksize", "explicit_paddings"}:
        if attributes[name]:
            attributes[name] = np.reshape(attributes[name], (4, -1))[TO_NHWC].ravel().tolist()
    inputs = [builder.transpose(node.input[0], TO_NHWC), *node.input[1:]]
    result = builder.op(node.op, *inputs, **attributes | {"data_format": "NHWC"})
    builder.finish(builder.transpose(result, TO_NCHW))


def _split_into_slices(edit: Edit, specs: _Specs, node: NodeDef) -> None:
    x, axis_edge = node.input[::-1] if node.op == "Split" else node.input[::2]
    axis, shape = edit.graph.constant(axis_edge), specs[x].shape
    if axis is None or shape is None or node.name in edit.fed:
        return
    parts = [edge_to(node.name, port) for port in range(attribute(node, "num_split"))]
    lengths = [(specs[part].shape or [None] * len(shape))[axis.item()] for part in parts]
    if None in lengths:
        return
    builder, slices = Builder(edit.graph, node.name), {}
    begin, end = [0] * len(shape), [TO_THE_END] * len(shape)
    for part, length in zip(parts, lengths, strict=True):
        end[axis.item()] = begin[axis.item()] + (length or 0)
        slices[part] = builder.slice(x, begin, end)
        begin[axis.item()] = end[axis.item()]
    edit.rewire(slices)


def _squeeze_apart(graph: Graph, specs: _Specs, node: NodeDef) -> None:
    if (bounds := read_bounds(graph, specs, node)) and bounds.dropped:
        builder = Builder(graph, node.name)
        part = builder.slice(node.input[0], bounds.begin, bounds.end, bounds.strides)
        builder.finish(builder.op("Squeeze", part, squeeze_dims=bounds.dropped))
