"""Turns SpaceToBatchND, a convolution and BatchToSpaceND into one dilated convolution."""

from collections.abc import Collection

from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import attribute, control_inputs, set_attributes

_UNIT = [1, 1, 1, 1]


def fuse_dilations(graph: Graph, keep: Collection[str]) -> None:
    for join in graph.in_order():
        if join.op != "BatchToSpaceND" or not _is_plain_convolution(layer := graph[join.input[0]]):
            continue
        split = graph[layer.input[0]]
        if split.op != "SpaceToBatchND" or layer.name in keep or split.name in keep:
            continue
        constants = [graph.constant(edge) for edge in (*split.input[1:], *join.input[1:])]
        values = [value for value in constants if value is not None]
        if len(values) != 4 or any(control_inputs(node) for node in (split, layer, join)):
            continue
        rates, paddings, joined_rates, crops = values
        if len(rates) != 2 or rates.tolist() != joined_rates.tolist() or (paddings < crops).any():
            continue
        fused = NodeDef()
        fused.CopyFrom(layer)
        fused.name, fused.input[0] = join.name, split.input[0]
        set_attributes(
            fused,
            dilations=[1, *rates.tolist(), 1],
            padding="EXPLICIT",
            explicit_paddings=[0, 0, *(paddings - crops).ravel().tolist(), 0, 0],
        )
        graph.put(fused)
    graph.prune(keep)


def _is_plain_convolution(node: NodeDef) -> bool:
    settings = [
        attribute(node, name) for name in ("strides", "dilations", "padding", "data_format")
    ]
    is_convolution = node.op in ("Conv2D", "DepthwiseConv2dNative")
    return is_convolution and settings == [_UNIT, _UNIT, "VALID", "NHWC"]
