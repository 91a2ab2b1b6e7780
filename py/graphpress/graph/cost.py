"""Counting multiply-adds."""

import math
from collections.abc import Mapping

from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import attribute, data_inputs
from graphpress.graph.session import TensorSpec

MATMULS = (
    "MatMul",
    "BatchMatMul",
    "BatchMatMulV2",
    "BatchMatMulV3",
    "_FusedMatMul",
    "QuantizedMatMul",
)
_CONVOLUTIONS = ("Conv2D", "Conv3D", "Conv", "_FusedConv2D", "QuantizedConv2D")
_TRANSPOSED_CONVOLUTIONS = ("Conv2DBackpropInput", "Conv3DBackpropInputV2")
_DEPTHWISE = ("DepthwiseConv2dNative", "_FusedDepthwiseConv2dNative")
_FILTER_LAST = ("FusedPadConv2D", "FusedResizeAndPadConv2D")
OPS = (*MATMULS, *_FILTER_LAST, *_CONVOLUTIONS, *_TRANSPOSED_CONVOLUTIONS, *_DEPTHWISE, "Einsum")


def one_sample(graph: Graph, specs: Mapping[str, TensorSpec]) -> dict[str, TensorSpec]:
    """The inputs with an open batch as 1. Sizes that a Reshape merges with it are then known."""
    inputs = {node.name: specs[node.name] for node in graph.placeholders()}
    return {
        name: TensorSpec(dtype, (1, *shape[1:]))
        for name, (dtype, shape) in inputs.items()
        if shape and shape[0] is None
    }


def multiply_adds(node: NodeDef, specs: Mapping[str, TensorSpec]) -> int:
    """The multiply-adds of one run of a node. A size that is not known counts as 1."""
    if node.op not in OPS:
        return 0

    def sizes(tensor: str) -> list[int]:
        return [1 if size is None else size for size in specs[tensor].shape or (1, 1)]

    outputs = math.prod(sizes(node.name))
    if node.op == "Einsum":
        operands, _, result = attribute(node, "equation").partition("->")
        before, _, after = operands.split(",")[0].partition("...")
        first = sizes(node.input[0])
        labelled = [*zip(before, first, strict=False), *zip(after[::-1], first[::-1], strict=False)]
        summed = {label: size for label, size in labelled if label not in result}
        return outputs * math.prod(summed.values())
    weights = sizes(data_inputs(node)[-1] if node.op in _FILTER_LAST else node.input[1])
    if node.op in MATMULS:
        transposed = attribute(node, "transpose_b") or attribute(node, "adj_y")
        return outputs * weights[-1 if transposed else -2]
    if node.op in _TRANSPOSED_CONVOLUTIONS:
        return math.prod(sizes(node.input[2])) * math.prod(weights[:-1])
    return outputs * math.prod(weights[:2] if node.op in _DEPTHWISE else weights[:-1])
