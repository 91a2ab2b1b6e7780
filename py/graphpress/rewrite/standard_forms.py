"""Rewrites a float graph into the few ops, and the one layout, that the quantizer matches."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.branches import BRANCHING
from graphpress.graph.control_flow import guarded_nodes
from graphpress.graph.index import Graph
from graphpress.graph.loops import WHILE
from graphpress.graph.nodes import attribute, control_inputs, edge_to, set_attributes
from graphpress.graph.products import PRODUCTS, flips_of
from graphpress.graph.session import TensorSpec, tensor_specs
from graphpress.rewrite.bodies import move_weights_into_branches
from graphpress.rewrite.builder import Builder
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.einsum import expand_einsum
from graphpress.rewrite.recurrent import fill_without_trial_step, open_recurrent_layer
from graphpress.rewrite.scores import einsums_of_attention, join_reshaped_biases
from graphpress.rewrite.signed_zeros import ignore_signs_of_zeros
from graphpress.rewrite.sizes import TO_THE_END, multiple_of, read_bounds, read_sizes, sizes_of
from graphpress.rewrite.stacked_weights import split_stacked_product
from graphpress.rewrite.transposed_convolution import expand_transposed_convolution
from graphpress.rewrite.views import TO_NCHW, TO_NHWC, Sinker, View
from graphpress.rewrite.volumes import POOLS_3D, expand_volume_convolution, expand_volume_pool

_WINDOWED = ("Conv2D", "DepthwiseConv2dNative", "MaxPool", "AvgPool", "DepthToSpace")
_Specs = Mapping[str, TensorSpec]


def has_nchw_layers(graph: Graph) -> bool:
    """Such layers run on a CPU only with oneDNN."""
    ops = (*_WINDOWED, "Conv2DBackpropInput")
    return any(n.op in ops and attribute(n, "data_format") == "NCHW" for n in graph.nodes.values())


def standardize(edit: Edit) -> bool:
    """Returns whether anything changed."""
    graph, names = edit.graph, set(edit.graph.nodes)
    specs = tensor_specs(graph)

    def change(action: Callable[[NodeDef], object]) -> None:
        nonlocal specs
        count = len(graph.nodes)
        for node in float_nodes(edit):
            action(node)
        if len(graph.nodes) != count:
            edit.prune()
            specs = tensor_specs(graph)

    views: dict[str, View] = {}
    attending = einsums_of_attention(graph)

    def expand(node: NodeDef) -> None:
        if node.op == "Einsum":
            expand_einsum(graph, specs, node, may_broadcast=node.name in attending)
        elif node.op in PRODUCTS and node.input[0] in specs:
            split_stacked_product(graph, specs[node.input[0]].shape, node)
        elif node.op == "Conv2DBackpropInput":
            if view := expand_transposed_convolution(graph, specs, node):
                views[node.name] = view
        elif node.op == "Conv3D":
            expand_volume_convolution(graph, specs, node)
        elif node.op in POOLS_3D:
            expand_volume_pool(graph, specs, node)
        elif node.op in _WINDOWED and attribute(node, "data_format") == "NCHW":
            _use_nhwc(graph, node)
        elif node.op == "StridedSlice":
            _squeeze_apart(graph, specs, node)
        elif node.op == "Reshape" and edit.fed.isdisjoint(_chain(graph, node, 2)):
            _repeat_as_resize(graph, specs, node)
            _keep_rank(edit, specs, node)
        elif node.op in ("ExpandDims", "BatchToSpaceND") and node.input[0] not in edit.fed:
            _dilate_in_2d(graph, specs, node)

    def split(node: NodeDef) -> None:
        if node.op in ("Split", "SplitV"):
            _split_into_slices(edit, specs, node)

    change(lambda node: fill_without_trial_step(edit, specs, node))
    change(lambda node: open_recurrent_layer(edit, specs, node))
    change(lambda node: move_weights_into_branches(edit, node))
    change(lambda node: _settle_shape(graph, specs, node))
    change(lambda node: ignore_signs_of_zeros(edit, node))
    change(expand)
    change(split)
    change(lambda node: join_reshaped_biases(edit, specs, node))
    change(lambda node: _measure_operands(edit, specs, node))
    change(lambda node: _settle_shape(graph, specs, node))
    change(Sinker(graph, specs, views, edit.fed).visit)
    change(lambda node: _settle_shape(graph, specs, node))
    edit.prune()
    return graph.nodes.keys() != names


def float_nodes(edit: Edit) -> Iterator[NodeDef]:
    """Those that a rewrite may replace, in order."""
    graph = edit.graph
    free = graph.ancestors(edit.outputs, edit.inputs) - guarded_nodes(graph)
    for node in graph.in_order():
        is_float = attribute(node, "T") == tf.float32 or node.op.startswith("FakeQuant")
        is_float |= node.op in (*WHILE, *BRANCHING)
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


def _measure_operands(edit: Edit, specs: _Specs, node: NodeDef) -> None:
    """Keras makes a causal mask from the shape of the scores, which fused attention never holds."""
    graph = edit.graph
    if node.op != "Shape" or attribute(node, "out_type") != tf.int32:
        return
    product = graph[node.input[0]]
    while (
        product.op == "Mul" and specs[product.input[1]].shape == () and product.name not in edit.fed
    ):
        product = graph[product.input[0]]
    if product.op != "BatchMatMulV2" or product.name in edit.fed:
        return
    ranks = [len(specs[edge].shape or ()) for edge in product.input[:2]]
    if min(ranks) < 3:
        return
    add, ints = Builder(graph, node.name), {"T": tf.int32}
    batches, sizes = [], []
    backs = 1 if attribute(product, "adj_x") else 2, 2 if attribute(product, "adj_y") else 1
    for edge, rank, back in zip(product.input, ranks, backs, strict=False):
        shape = add.op("Shape", edge)
        batches.append(add.slice(shape, [0], [rank - 2], **ints))
        sizes.append(add.slice(shape, [rank - back], [rank - back + 1], **ints))
    batch = add.op("BroadcastArgs", *batches, **ints)
    add.finish(add.op("ConcatV2", batch, *sizes, add.ints(0), N=3, **ints))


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
    axis, shape = edit.graph.constant(axis_edge), specs[node.name].shape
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


def _chain(graph: Graph, node: NodeDef, length: int) -> list[str]:
    """The first input of a node, the first input of that, and so on."""
    names = list(node.input[:1])
    return names + _chain(graph, graph[names[0]], length - 1) if names and length > 1 else names


def _repeat_as_resize(graph: Graph, specs: _Specs, node: NodeDef) -> None:
    """Keras enlarges an image with tf.repeat, which is an ExpandDims, a Tile and a Reshape."""
    names = _chain(graph, node, 3)
    if len(names) < 3 or [graph[name].op for name in names[:2]] != ["Tile", "ExpandDims"]:
        return
    if names[2] not in specs or not {graph[name].input[1] for name in names[:2]} <= specs.keys():
        return
    multiples, place, sizes = (
        read_sizes(graph, specs, graph[n].input[1]) for n in (*names[:2], node.name)
    )
    own = sizes_of(specs, names[2])
    if sizes and sizes[0] == -1:  # If all else matches, that can only be the batch.
        sizes[:1] = own[:1]
    if len(own) != 4 or sizes is None or len(sizes) != 4 or place not in ([2], [3]):
        return
    factors = [multiple_of(*pair) for pair in zip(sizes, own, strict=True)]
    count = factors[1 if place == [2] else 2]
    wanted = [1, 1, count, 1, 1] if place == [2] else [1, 1, 1, count, 1]
    if count and multiples == wanted and factors == wanted[1:]:
        builder = Builder(graph, node.name)
        size = builder.size_of_resize(names[2], sizes[1:3], own[1:3])
        builder.finish(builder.op("ResizeNearestNeighbor", names[2], size, half_pixel_centers=True))


def _keep_rank(edit: Edit, specs: _Specs, node: NodeDef) -> None:
    """tf.tensordot flattens the first axes for a MatMul, and restores them by the input's shape."""
    graph, names = edit.graph, _chain(edit.graph, node, 5)
    bias = graph[names.pop(0)] if graph[names[0]].op == "BiasAdd" else None
    if [graph[name].op for name in names[:2]] != ["MatMul", "Reshape"] or edit.fed.intersection(
        names[:2]
    ):
        return
    product, x = graph[names[0]], names[2]
    weights = graph.constant(product.input[1])
    flips_x, flips_y = flips_of(product)
    if weights is None or flips_x:
        return
    weights = weights.T if flips_y else weights
    order = graph.constant(graph[x].input[1]) if graph[x].op == "Transpose" else None
    if order is not None and order.tolist() == sorted(order) and x not in edit.fed:
        x = names[3]
    own = sizes_of(specs, x) if x in specs else []
    if own[-1:] == [len(weights)] and read_sizes(graph, specs, node.input[1]) == [
        *own[:-1],
        weights.shape[1],
    ]:
        builder = Builder(graph, node.name)
        result = builder.op("BatchMatMulV2", x, product.input[1], adj_y=flips_y)
        builder.finish(builder.op("BiasAdd", result, bias.input[1]) if bias else result)


def _dilate_in_2d(graph: Graph, specs: _Specs, node: NodeDef) -> None:
    """A dilated 1-D convolution is SpaceToBatchND, ExpandDims, Conv2D, Squeeze and BatchToSpaceND.

    With each outer pair swapped, it looks like a 2-D one.
    """
    before, builder = graph[node.input[0]], Builder(graph, node.name)
    if (before.op, node.op) == ("SpaceToBatchND", "ExpandDims"):
        blocks, axis = before, graph.constant(node.input[1])
    elif (before.op, node.op) == ("Squeeze", "BatchToSpaceND"):
        blocks, axis = node, attribute(before, "squeeze_dims")
    else:
        return
    is_3d = len(specs[node.input[0]].shape or ()) == 3
    rates, edges = (graph.constant(edge) for edge in blocks.input[1:3])
    if rates is None or edges is None or len(rates) != 1 or control_inputs(before):
        return
    if axis is None or np.ravel(axis).tolist() not in ([1], [-3]) or not is_3d:
        return
    arguments = builder.ints([1, *rates]), builder.ints([[0, 0], *edges])
    if blocks is before:
        wider = builder.op("ExpandDims", before.input[0], builder.ints(1))
        builder.finish(builder.op("SpaceToBatchND", wider, *arguments))
    else:
        joined = builder.op("BatchToSpaceND", before.input[0], *arguments)
        builder.finish(builder.op("Squeeze", joined, squeeze_dims=[1]))
