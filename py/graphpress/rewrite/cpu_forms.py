"""Rewrites ops that only XLA or a GPU computes correctly into ops that have CPU kernels."""

from collections.abc import Collection, Iterable

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.kernel_def_pb2 import KernelDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.python.framework import kernels

from graphpress.graph import cost
from graphpress.graph.index import Graph
from graphpress.graph.library import callees, with_bodies
from graphpress.graph.nodes import (
    attribute,
    control_inputs,
    data_inputs,
    is_compiled,
    make_node,
    set_attributes,
)

CALLS = ("PartitionedCall", "StatefulPartitionedCall")

_WINDOWED = ("Conv2D", "Conv3D", "DepthwiseConv2dNative", "MaxPool", "AvgPool")
_ANY_LAYOUT = ("BiasAdd", "FusedBatchNorm")  # Prefixes.
# The CPU kernels keep the running total in 16 bits, and XLA keeps it in 32.
_REDUCTIONS = ("Mean", "Sum", "Prod", "Cumsum")


def needs_xla(graph: Graph, call: NodeDef) -> bool:
    """Whether a compiled call must stay one, since `use_cpu_forms` cannot stand in for XLA."""
    nodes = [n for name in callees(call, graph.functions) for n in graph.functions[name].node_def]
    ops = {node.op for node in with_bodies(nodes, graph.functions)}
    # Only its shapes tell whether a Conv3D has groups. Alone, it hides nothing worth quantizing.
    if ops.intersection([*cost.OPS, "Conv3D"]) == {"Conv3D"}:
        return True
    for node in nodes:
        if node.op in CALLS:
            is_fine = is_compiled(node) or not needs_xla(graph, node)
        elif callees(node, graph.functions):  # The body of a loop or a branch is not rewritten.
            inner = with_bodies([node], graph.functions)
            is_fine = all(_has_kernel(x) and not _is_narrow(x) and not _is_nchw(x) for x in inner)
        else:
            is_fine = _has_kernel(node) and (node.op in _WINDOWED or not _is_nchw(node))
        if not is_fine:
            return True
    return False


def use_cpu_forms(graph: Graph, nodes: Collection[NodeDef], are_guarded: bool) -> None:
    for node in nodes:
        if _is_narrow(node):
            _reduce_in_float32(graph, node)
    use_channels_last(graph, nodes, are_guarded)


def use_channels_last(graph: Graph, nodes: Iterable[NodeDef], are_guarded: bool = False) -> None:
    """`are_guarded` says that the nodes are in a loop or a branch of TensorFlow 1."""
    for node in [node for node in nodes if node.op in _WINDOWED and _is_nchw(node)]:
        layout = attribute(node, "data_format")
        order = [0, *range(2, len(layout)), 1]
        for name in ("strides", "dilations", "ksize", "explicit_paddings"):
            if name in node.attr and (sizes := attribute(node, name)):
                moved = np.reshape(sizes, (len(order), -1))[order].ravel().tolist()
                set_attributes(node, **{name: moved})
        set_attributes(node, data_format="".join(layout[axis] for axis in order))
        waits = [f"^{graph[node.input[0]].name}"] if are_guarded else []
        dtype = attribute(node, "T") or tf.float32
        there, back = (
            graph.put_constant(f"{node.name}/order", each, tf.int32, waits)
            for each in (order, np.argsort(order))
        )
        _between(graph, node, ("Transpose", there, {"T": dtype}), ("Transpose", back, {"T": dtype}))


def _reduce_in_float32(graph: Graph, node: NodeDef) -> None:
    dtype = attribute(node, "T")
    set_attributes(node, T=tf.float32)
    wider, narrower = {"SrcT": dtype, "DstT": tf.float32}, {"SrcT": tf.float32, "DstT": dtype}
    _between(graph, node, ("Cast", wider), ("Cast", narrower))


def _between(graph: Graph, node: NodeDef, before: tuple, after: tuple) -> None:
    """Puts an op on a node's first input and one on its result: each is (op, *inputs, attributes).

    The last takes over the node's name.
    """
    name = node.name
    first = graph.free_name(f"{name}/input")
    graph.put(make_node(before[0], first, [node.input[0], *before[1:-1]], **before[-1]))
    node.name = graph.free_name(f"{name}/{node.op}")
    node.input[:] = [first, *data_inputs(node)[1:], *control_inputs(node)]
    node.attr.pop("_output_shapes", None)
    graph.put(node)
    graph.put(make_node(after[0], name, [node.name, *after[1:-1]], **after[-1]))


def _is_nchw(node: NodeDef) -> bool:
    is_first = "data_format" in node.attr and node.attr["data_format"].s.startswith(b"NC")
    return is_first and not node.op.startswith(_ANY_LAYOUT)


def _is_narrow(node: NodeDef) -> bool:
    return node.op in _REDUCTIONS and attribute(node, "T") in (tf.float16, tf.bfloat16)


def _has_kernel(node: NodeDef) -> bool:
    def allows(constraint: KernelDef.AttrConstraint) -> bool:
        given = node.attr.get(constraint.name)
        return not given or not given.type or given.type in constraint.allowed_values.list.type

    return any(
        kernel.device_type in ("CPU", "DEFAULT") and all(map(allows, kernel.constraint))
        for kernel in kernels.get_registered_kernels_for_op(node.op).kernel
    )
