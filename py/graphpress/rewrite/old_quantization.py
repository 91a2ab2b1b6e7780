"""Turns TensorFlow's own Quantized* ops back into the float ops that they stand for."""

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.base.errors import InputError
from graphpress.graph.index import Graph
from graphpress.graph.nodes import attribute, control_inputs, data_inputs, make_node, node_name
from graphpress.graph.signatures import input_types
from graphpress.rewrite.constants import Constants
from graphpress.rewrite.edit import Edit

_WINDOW = ("ksize", "strides", "padding")
_PAIR = ((0, 2, 3), (1, 4, 5))
_ONE = ((0, 1, 2),)
_ONE_AND_SIZE = ((0, 2, 3), (1,))
# The float op; for each of its inputs, where the codes and their range are; what else carries over.
_FLOAT_FORMS = {
    "QuantizedConv2D": ("Conv2D", _PAIR, ("strides", "padding")),
    "QuantizedMatMul": ("MatMul", _PAIR, ("transpose_a", "transpose_b")),
    "QuantizedBiasAdd": ("BiasAdd", _PAIR, ()),
    "QuantizedAdd": ("AddV2", _PAIR, ()),
    "QuantizedMul": ("Mul", _PAIR, ()),
    "QuantizedRelu": ("Relu", _ONE, ()),
    "QuantizedRelu6": ("Relu6", _ONE, ()),
    "QuantizedMaxPool": ("MaxPool", _ONE, _WINDOW),
    "QuantizedAvgPool": ("AvgPool", _ONE, _WINDOW),
    "QuantizedReshape": ("Reshape", _ONE_AND_SIZE, ("Tshape",)),
    "QuantizedResizeBilinear": (
        "ResizeBilinear",
        _ONE_AND_SIZE,
        ("align_corners", "half_pixel_centers"),
    ),
    "QuantizedConcat": ("Concat", (), ("N",)),
    "QuantizedBatchNormWithGlobalNormalization": ("FusedBatchNorm", (), ()),
    "QuantizeV2": ("Identity", ((0,),), ()),
    "Requantize": ("Identity", _ONE, ()),
    "QuantizeDownAndShrinkRange": ("Identity", _ONE, ()),
}


def restore_float_ops(edit: Edit) -> None:
    graph = edit.graph
    if not any(
        node.op in _FLOAT_FORMS and node.op != "QuantizeV2" for node in graph.nodes.values()
    ):
        return
    old = graph.copy()
    restored = {name for name, node in old.nodes.items() if node.op in _FLOAT_FORMS}
    for node in old.nodes.values():
        if node.name in restored:
            graph.replace(_float_form(graph, node, restored))
        elif node.op == "Dequantize" and node.input[0] in restored:
            edges = [node.input[0], *control_inputs(node)]
            graph.replace(make_node("Identity", node.name, edges, T=tf.float32))
            restored.add(node.name)
    edit.prune()
    for name in edit.outputs:
        if node_name(name) in restored and old[name].op != "Dequantize":
            raise InputError(f"the output {name!r} is 8-bit: name the Dequantize after it")
    for node in graph.nodes.values():
        sources = (
            e for e in data_inputs(node) if node_name(e) in restored and old[e].op != "Dequantize"
        )
        if node.name not in restored and next(sources, None):
            raise InputError(
                f"node {node.name!r} ({node.op}) reads 8-bit codes and has no float form: "
                "give the float graph"
            )
    _keep_fixed_ranges(edit, old)


def _float_form(graph: Graph, node: NodeDef, restored: set[str]) -> NodeDef:
    op, places, carried = _FLOAT_FORMS[node.op]
    attributes = {name: attribute(node, name) for name in carried}
    if op == "Concat":
        count = attributes["N"]
        places = ((0,), *((i, i + count, i + 2 * count) for i in range(1, count + 1)))
    elif op == "FusedBatchNorm":  # From input, mean, variance, beta and gamma.
        places = tuple((i, i + 1, i + 2) for i in (0, 12, 9, 3, 6))
        attributes = {"epsilon": attribute(node, "variance_epsilon"), "is_training": False}
    types = input_types(node, graph.functions)
    inputs = []
    for place in places:
        edges = [node.input[index] for index in place]
        if len(edges) > 1 and edges[0] not in restored:  # Stored weights, or an 8-bit input.
            name, dtype = graph.free_name(f"{edges[0]}_float"), tf.as_dtype(types[place[0]])
            edges = [graph.put(make_node("Dequantize", name, edges, T=dtype, mode="MIN_FIRST"))]
        inputs.append(edges[0])
    if op == "FusedBatchNorm" and not attribute(node, "scale_after_normalization"):
        ones = make_node(
            "OnesLike", graph.free_name(f"{node.name}_ones"), inputs[2:3], T=tf.float32
        )
        inputs[1] = graph.put(ones)
    return make_node(op, node.name, [*inputs, *control_inputs(node)], T=tf.float32, **attributes)


def _keep_fixed_ranges(edit: Edit, old: Graph) -> None:
    """A trained or frozen range becomes a FakeQuant, after the bias and ReLU that a layer fuses."""
    graph, constants = edit.graph, Constants(old, edit.fed)
    readers, named = graph.readers(), edit.named
    for node in old.nodes.values():
        if node.op != "Requantize" or node.name not in graph.nodes:
            continue
        first, second = (constants.get(edge) for edge in node.input[3:5])
        if first is None or second is None:
            continue
        low, high = float(first), float(second)
        last = after = graph[node.name]
        while len(readers[after.name]) == 1 and after.name not in named:
            after = readers[after.name][0]
            if after.op not in ("Identity", "Relu", "Relu6"):
                break
            if after.op != "Identity":
                last, low = after, max(low, 0.0)
                high = min(high, 6.0) if after.op == "Relu6" else high
        if (after.op == "BiasAdd" and last.name == node.name) or not low <= 0 < high:
            continue
        inner = NodeDef()
        inner.CopyFrom(last)
        inner.name = graph.free_name(f"{last.name}_unrounded")
        bounds = {"min": low, "max": high}
        graph.put(make_node("FakeQuantWithMinMaxArgs", last.name, [graph.put(inner)], **bounds))
