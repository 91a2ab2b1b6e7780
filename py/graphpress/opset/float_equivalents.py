"""The 8-bit ops cannot infer shapes. Float ops of the same shapes and costs stand in for them."""

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.base.errors import refusing_malformed_nodes
from graphpress.graph import op_libraries
from graphpress.graph.index import Graph
from graphpress.graph.nodes import attribute, is_int8
from graphpress.rewrite.builder import Builder

# For each, the float op and the inputs that it takes.
_EQUIVALENTS = {
    "Int8Conv2D": ("Conv2D", (0, 3)),
    "Int8DepthwiseConv2D": ("DepthwiseConv2dNative", (0, 3)),
    **dict.fromkeys(("Int8MatMul", "Int8RowMatMul"), ("BatchMatMulV2", (0, 3))),
    "Int8BatchMatMul": ("BatchMatMulV2", (0, 1)),
    **dict.fromkeys(("Int8Add", "Int8Mul"), ("AddV2", (0, 2))),
    "Int8Arithmetic": ("AddV2", (0, 1)),
    **dict.fromkeys(("Int8MaxPool", "Int8AvgPool"), ("MaxPool", (0,))),
    **{f"Int8{op}": (op, (0,)) for op in ("Mean", "Pad", "Transpose", "Tile", "DepthToSpace")},
    **{
        f"Int8{name}": ("Identity", (0,))
        for name in ("Quantize", "Dequantize", "Activation", "Softmax", "LayerNorm")
    },
}
_COPIED = (
    *("strides", "dilations", "ksize", "padding", "explicit_paddings"),
    *("keep_dims", "block_size", "adj_x", "adj_y"),
)
_AS_INPUTS = ("axes", "paddings", "perm", "multiples")


@refusing_malformed_nodes()
def float_equivalent(graph: Graph) -> Graph:
    op_libraries.load_all()
    floats = graph.copy()
    for node in filter(is_int8, list(floats.nodes.values())):
        builder = Builder(floats, node.name)
        if result := _float_nodes(builder, node):
            builder.finish(result)
    return floats


def _float_nodes(builder: Builder, node: NodeDef) -> str | None:
    def floats(index: int) -> str:
        source = builder.graph[node.input[index]]
        if source.op not in ("Const", "Placeholder"):
            return node.input[index]
        return builder.op(
            "Cast", source.name, SrcT=attribute(source, "dtype"), DstT=tf.float32, T=None
        )

    def ints(name: str) -> str:
        value = attribute(node, name)
        return builder.ints(np.reshape(value, (-1, 2)) if name == "paddings" else value)

    match node.op:
        case "Int8Concat":
            count = attribute(node, "N")
            return builder.op("ConcatV2", *map(floats, range(count)), ints("axis"), N=count)
        case "Int8Slice":
            return builder.slice(
                floats(0), *(attribute(node, n) for n in ("begin", "end", "strides"))
            )
        case "Int8Embedding":
            types = {"Tparams": tf.float32, "Tindices": attribute(node, "Tids"), "T": None}
            return builder.op("Gather", floats(1), node.input[0], **types)
        case "Int8Reshape":
            kept, sizes = attribute(node, "kept_axes"), builder.graph.constant(node.input[1])
            if kept and sizes is not None:
                return builder.reshape(floats(0), kept, sizes.tolist())
            return builder.op("Reshape", floats(0), node.input[1])
        case "Int8ResizeNearest" | "Int8ResizeBilinear":
            if attribute(node, "relative"):
                return builder.op("Tile", floats(0), builder.ints([1, *attribute(node, "size"), 1]))
            return builder.op("ResizeBilinear", floats(0), ints("size"))
    if node.op not in _EQUIVALENTS:
        return None
    op, places = _EQUIVALENTS[node.op]
    inputs = [*map(floats, places), *(ints(name) for name in _AS_INPUTS if name in node.attr)]
    return builder.op(op, *inputs, **{n: attribute(node, n) for n in _COPIED if n in node.attr})
