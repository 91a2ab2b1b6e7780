"""SpaceToBatchND, a convolution and BatchToSpaceND become one convolution with a sparse filter."""

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.limits import check_total, least_bytes
from graphpress.graph.nodes import attribute, control_inputs, make_node, node_name
from graphpress.rewrite.constants import Constants
from graphpress.rewrite.edit import Edit

_CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative")
_PLAIN = {"strides": [1] * 4, "dilations": [1] * 4, "padding": "VALID", "data_format": "NHWC"}


def flatten_atrous_conv(edit: Edit) -> None:
    graph, fed = edit.graph, edit.fed
    constants = Constants(graph, fed)
    with edit.dropping_orphans():
        for join in [node for node in graph.nodes.values() if node.op == "BatchToSpaceND"]:
            last = graph[join.input[0]]  # Folding a batch norm leaves its bias before the join.
            conv = graph[last.input[0]] if last.op == "BiasAdd" else last
            if (
                conv.op not in _CONVOLUTIONS
                or (split := graph[conv.input[0]]).op != "SpaceToBatchND"
            ):
                continue
            if fed & {split.name, conv.name, last.name}:
                edit.note("not flattened, having an input inside", conv.name)
            elif flat := _flattened(graph, constants, split, conv, join):
                if last is not conv:
                    flat.name = graph.free_name(f"{conv.name}_flat")
                    inputs = [graph.put(flat), *last.input[1:]]
                    flat = NodeDef(op=last.op, name=join.name, input=inputs, attr=last.attr)
                    flat.attr.pop("_output_shapes", None)
                graph.replace(flat)
            else:
                edit.note(
                    "not flattened, not being a plain dilation of a constant filter", conv.name
                )


def _flattened(
    graph: Graph, constants: Constants, split: NodeDef, conv: NodeDef, join: NodeDef
) -> NodeDef | None:
    rates, joined_rates, filter = (constants.get(node.input[1]) for node in (split, join, conv))
    if rates is None or joined_rates is None or filter is None:
        return None
    if len(rates) != 2 or not np.array_equal(rates, joined_rates):
        return None
    if any(attribute(conv, name) != value for name, value in _PLAIN.items()):
        return None
    reach = (np.array(filter.shape[:2]) - 1) * rates
    dtype, source, padding = attribute(conv, "T"), split.input[0], "VALID"
    waits = [f"^{node_name(source)}"] if graph[conv.input[1]].input else []

    def put(op: str, *inputs: str, **attributes: object) -> str:
        return graph.put(make_node(op, graph.free_name(f"{conv.name}_{op}"), inputs, **attributes))

    def constant(value: object, dtype: tf.DType = tf.int32) -> str:
        return graph.put_constant(f"{conv.name}_flat", value, dtype, waits)

    # The split pads for the window and to fill its blocks, and the join crops the latter away.
    paddings, crops = constants.get(split.input[2]), constants.get(join.input[2])
    if paddings is None or crops is None:
        if attribute(split, "Tpaddings") != tf.int32 or attribute(join, "Tcrops") != tf.int32:
            return None
        edges = put("Sub", split.input[2], join.input[2], T=tf.int32)
        source = put(
            "Pad", source, put("Pad", edges, constant([[1, 1], [0, 0]]), T=tf.int32), T=dtype
        )
    elif (paddings < crops).any():
        return None
    elif np.array_equal(paddings - crops, np.stack([reach // 2, reach - reach // 2], 1)):
        padding = "SAME"
    elif (paddings - crops).any():
        source = put("Pad", source, constant(np.pad(paddings - crops, [[1, 1], [0, 0]])), T=dtype)
    shape = [*(reach + 1).tolist(), *filter.shape[2:]]
    check_total({conv.name: least_bytes(dtype, shape)}, "the flat filter", "leave this step out")
    sparse = np.zeros(shape, filter.dtype)
    sparse[:: rates[0], :: rates[1]] = filter
    inputs = [source, constant(sparse, dtype)]
    inputs += [edge for node in (split, conv, join) for edge in control_inputs(node)]
    return make_node(conv.op, join.name, inputs, T=dtype, strides=[1] * 4, padding=padding)
