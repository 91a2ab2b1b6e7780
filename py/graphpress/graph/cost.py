"""Counting multiply-adds."""

import math
from collections.abc import Mapping

from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.base.errors import InputError
from graphpress.graph.index import Graph
from graphpress.graph.nodes import attribute, data_inputs
from graphpress.graph.session import TensorSpec, tensor_specs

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
# The height, width or length that work is counted at, when neither the graph nor data gives one.
_NOMINAL_SIZE = 256


def one_sample(graph: Graph, specs: Mapping[str, TensorSpec]) -> dict[str, TensorSpec]:
    """The inputs with an open batch as 1. Sizes that a Reshape merges with it are then known."""
    inputs = {node.name: specs[node.name] for node in graph.placeholders()}
    return {
        name: TensorSpec(dtype, (1, *shape[1:]))
        for name, (dtype, shape) in inputs.items()
        if shape and shape[0] is None
    }


def call_specs(
    graph: Graph, specs: dict[str, TensorSpec], feeds: Mapping[str, TensorSpec]
) -> dict[str, TensorSpec]:
    """The tensors of a call on `feeds`, or without any, on one sample of a nominal size."""
    try:
        return tensor_specs(graph, feeds or _nominal_inputs(graph, specs))
    except InputError:  # The sizes do not suit the graph. If they are data's, running it says so.
        return specs


def _nominal_inputs(graph: Graph, specs: Mapping[str, TensorSpec]) -> dict[str, TensorSpec]:
    inputs = one_sample(graph, specs)
    for node in graph.placeholders():
        dtype, shape = inputs.get(node.name, specs[node.name])
        if shape and len(shape) > 2 and shape[1:-1].count(None) == len(shape) - 2:
            inputs[node.name] = TensorSpec(
                dtype, (shape[0], *[_NOMINAL_SIZE] * (len(shape) - 2), shape[-1])
            )
    return inputs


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
