"""Takes out of a recurrent layer's loop what need not be in it.

The product of the input and its weights then runs once for all steps, as an ordinary dense layer.
"""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.library import prune_library
from graphpress.graph.loops import WHILE, Loop
from graphpress.graph.nodes import attribute, control_inputs, make_node, node_name, set_attributes
from graphpress.graph.session import TensorSpec
from graphpress.rewrite.bodies import has_products, move_weights_into_loop
from graphpress.rewrite.builder import Builder
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.elementwise import ELEMENTWISE

_Specs = Mapping[str, TensorSpec]


def open_recurrent_layer(edit: Edit, specs: _Specs, node: NodeDef) -> None:
    """Also moves the other weights into the body, where a rewrite can see them."""
    graph = edit.graph
    if node.op not in WHILE or node.name in edit.named or not has_products(graph, node):
        return
    loop = Loop(graph, node)
    captures = {name: x for name, x in loop.captures().items() if node_name(x) not in edit.fed}
    move_weights_into_loop(loop, captures)
    readers = loop.body.graph.readers()
    for argument, edge in captures.items():
        if graph[edge].op == "TensorListFromTensor" and len(readers[argument]) == 1:
            item = readers[argument][0]
            if item.op == "TensorListGetItem" and len(readers[item.name]) == 1:
                _hoist(edit, specs, loop, item, readers[item.name][0], graph[edge])
    loop.store()
    prune_library(graph)


def _hoist(
    edit: Edit, specs: _Specs, loop: Loop, item: NodeDef, product: NodeDef, steps: NodeDef
) -> None:
    graph, body, sequence = loop.graph, loop.body.graph, steps.input[0]
    weights = body.constant(product.input[1]) if product.op == "MatMul" else None
    if weights is None or weights.dtype != np.float32 or attribute(product, "transpose_a"):
        return
    if item.name in loop.body.results or len(specs[sequence].shape or ()) != 3:
        return
    weights = weights.T if attribute(product, "transpose_b") else weights
    # The product goes before the moves that put time first, where samples are still apart.
    moves: list[NodeDef] = []
    while sequence not in edit.fed and _keeps_channels(graph, graph[sequence]):
        moves.insert(0, graph[sequence])
        sequence = graph[sequence].input[0]
    add = Builder(graph, f"{loop.node.name}/input")
    sequence = add.op("BatchMatMulV2", sequence, add.floats(weights))
    if (bias := _take_bias(loop, product, weights.shape[1])) is not None:
        sequence = add.op("BiasAdd", sequence, add.floats(bias))
    for move in moves:
        sequence = add.op(move.op, sequence, move.input[1], **_index_type(move))
    shape = [-1, weights.shape[1]]
    types = {"T": None, "element_dtype": tf.float32, "shape_type": tf.int32}
    loop.feed(item.input[0], add.op(steps.op, sequence, add.ints(shape), **types))
    item.input[2] = body.put_constant(f"{item.name}/shape", shape, tf.int32)
    set_attributes(item, _output_shapes=[tf.TensorShape([None, shape[1]])])
    inputs = [item.name, *control_inputs(product)]
    body.put(make_node("Identity", product.name, inputs, T=tf.float32))


def _take_bias(loop: Loop, product: NodeDef, channels: int) -> np.ndarray | None:
    """Removes the bias that follows a product, or follows its sum with the state's product."""
    body, readers = loop.body.graph, loop.body.graph.readers()
    node = product
    while len(readers[node.name]) == 1 and node.name not in loop.body.results:
        source, node = node.name, readers[node.name][0]
        if node.op not in ("BiasAdd", "Add", "AddV2") or attribute(node, "data_format") == "NCHW":
            break
        bias = body.constant(node.input[1])
        if bias is not None and bias.shape == (channels,):
            body.put(
                make_node("Identity", node.name, [source, *control_inputs(node)], T=tf.float32)
            )
            return bias
    return None


def _keeps_channels(graph: Graph, node: NodeDef) -> bool:
    axes = graph.constant(node.input[1]) if node.op in ("Transpose", "ReverseV2") else None
    if axes is None or control_inputs(node):
        return False
    return bool(axes[-1] % 3 == 2 if node.op == "Transpose" else (axes % 3 != 2).all())


def _index_type(move: NodeDef) -> dict[str, tf.DType]:
    name = "Tperm" if move.op == "Transpose" else "Tidx"
    return {name: attribute(move, name)}


def fill_without_trial_step(edit: Edit, specs: _Specs, node: NodeDef) -> None:
    """Keras runs a cell once before its loop, only to get zeros of its output's shape.

    That step would keep a second copy of all the weights.
    """
    graph, shape = edit.graph, specs[node.name].shape or ()
    if node.op != "ZerosLike" or len(shape) != 2 or shape[1] is None:
        return
    stack, seen, sources = [node.input[0]], set(), []
    while stack:
        if (tensor := stack.pop()) not in seen:
            seen.add(tensor)
            found = None if node_name(tensor) in edit.fed else _row_sources(graph, specs, tensor)
            stack += found or ()
            sources += [] if found else [tensor]
    if all(graph[tensor].op != "MatMul" for tensor in seen - {*sources}):
        return
    add, ints = Builder(graph, node.name), {"T": tf.int32}
    rows, *others = (add.slice(add.op("Shape", x), [0], [1], **ints) for x in sources)
    for other in others:
        rows = add.op("BroadcastArgs", rows, other, **ints)
    sizes = add.op("ConcatV2", rows, add.ints(shape[1:]), add.ints(0), N=2, **ints)
    add.finish(add.op("Fill", sizes, add.floats(np.zeros(()))))


def _row_sources(graph: Graph, specs: _Specs, tensor: str) -> list[str] | None:
    """The matrices whose counts of rows broadcast to that of this one."""
    node = graph[tensor]
    if control_inputs(node) or attribute(node, "T") != tf.float32:
        return None
    if node.op in ("Split", "SplitV"):
        data, axis = node.input[1::-1] if node.op == "Split" else node.input[::2]
        return [data] if graph.constant(axis) in (1, -1) else None
    if node.op == "StridedSlice":
        steps = graph.constant(node.input[3])
        others = (attribute(node, f"{x}_mask") for x in ("ellipsis", "new_axis", "shrink_axis"))
        is_whole = attribute(node, "begin_mask") & attribute(node, "end_mask") & 1
        keeps_rows = is_whole and not any(others) and steps is not None and steps[0] == 1
        return node.input[:1] if keeps_rows else None
    if node.op == "MatMul":
        return None if attribute(node, "transpose_a") else node.input[:1]
    if node.op not in (*ELEMENTWISE, "BiasAdd") or any(specs[x].shape is None for x in node.input):
        return None
    return [x for x in node.input if len(specs[x].shape or ()) == 2]
