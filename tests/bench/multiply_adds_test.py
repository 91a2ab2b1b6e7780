"""benchmark_model and the Python tools count the same multiply-adds."""

import json
from pathlib import Path

import pytest
import tensorflow as tf

from graphpress.describe import summary
from graphpress.graph import cost
from graphpress.graph.index import Graph
from graphpress.graph.nodes import make_constant, set_attributes
from support import build, save, tool

raw = tf.raw_ops
PLAIN = {"strides": [1, 1, 1, 1], "padding": "VALID"}
PLAIN_3D = {"strides": [1, 1, 1, 1, 1], "padding": "VALID"}
MIRRORED = {"paddings": [[0, 0], [1, 1], [0, 0], [0, 0]], "mode": "REFLECT", **PLAIN}


def rows(x):
    return tf.reshape(x, [-1, 3])


def codes(x):
    return tf.quantization.quantize(x, -2, 2, tf.quint8).output


def ranges(*names):
    return {f"{end}_{name}": limit for name in names for end, limit in (("min", -2), ("max", 2))}


# Each takes an input of shape [1, 5, 7, 3].
CASES = {
    "MatMul": lambda x, w: tf.matmul(rows(x), w(2, 3), transpose_b=True),
    "BatchMatMul": lambda x, w: raw.BatchMatMul(x=x, y=w(1, 5, 3, 2)),
    "BatchMatMulV2": lambda x, w: raw.BatchMatMulV2(x=x, y=x, adj_y=True),
    "BatchMatMulV3": lambda x, w: raw.BatchMatMulV3(x=x, y=w(3, 2), Tout=tf.float32),
    "QuantizedMatMul": lambda x, w: raw.QuantizedMatMul(
        a=codes(rows(x)), b=codes(w(3, 2)), **ranges("a", "b")
    )[0],
    "Einsum": lambda x, w: (
        raw.Einsum(inputs=[x, w(7, 3, 2)], equation="...wc,wco->...o"),
        raw.Einsum(inputs=[w(5, 2), x], equation="ho,nh...->no..."),
    ),
    "Conv": lambda x, w: raw.Conv(input=x, filter=w(2, 2, 3, 4), **PLAIN),
    "Conv2D": lambda x, w: w.conv(x, 4, stride=2),
    "Conv3D": lambda x, w: raw.Conv3D(input=x[None], filter=w(1, 2, 2, 3, 4), **PLAIN_3D),
    "QuantizedConv2D": lambda x, w: raw.QuantizedConv2D(
        input=codes(x), filter=codes(w(2, 2, 3, 4)), **ranges("input", "filter"), **PLAIN
    )[0],
    "FusedPadConv2D": lambda x, w: raw.FusedPadConv2D(input=x, filter=w(2, 2, 3, 4), **MIRRORED),
    "FusedResizeAndPadConv2D": lambda x, w: raw.FusedResizeAndPadConv2D(
        input=x, size=[6, 6], filter=w(2, 2, 3, 4), **MIRRORED
    ),
    "DepthwiseConv2dNative": lambda x, w: tf.nn.depthwise_conv2d(x, w(2, 2, 3, 2), **PLAIN),
    "Conv2DBackpropInput": lambda x, w: tf.nn.conv2d_transpose(x, w(2, 2, 4, 3), [1, 10, 14, 4], 2),
    "Conv3DBackpropInputV2": lambda x, w: tf.nn.conv3d_transpose(
        x[None], w(2, 2, 2, 4, 3), [1, 2, 10, 14, 4], 2
    ),
}
# Python has no function for these, so each is made from the case of its plain op.
FUSED = ("_FusedMatMul", "_FusedConv2D", "_FusedDepthwiseConv2dNative")


def graph_with(op):
    plain = op.removeprefix("_Fused")
    graph_def = build(CASES[plain], (1, 5, 7, 3))
    (node, *_) = (node for node in graph_def.node if node.op == plain)
    if op in FUSED:
        channels = {"MatMul": 2, "Conv2D": 4, "DepthwiseConv2dNative": 6}[plain]
        graph_def.node.append(make_constant("bias", [0] * channels, tf.float32))
        node.op = op
        node.input.append("bias")
        set_attributes(node, num_args=1, fused_ops=["BiasAdd"])
        for name in ("grad_a", "grad_b", "explicit_paddings"):
            node.attr.pop(name, None)
        if plain == "Conv2D":
            set_attributes(node, TArgs=[tf.float32])
    return graph_def


@pytest.mark.parametrize("op", cost.OPS)
def test_both_count_each_op_alike(op):
    save(graph_def := graph_with(op), "graph.pb")
    outputs = ",".join(node.name for node in graph_def.node if node.name.startswith("output"))
    result = tool(
        "benchmark_model",
        *("--graph=graph.pb", f"--output_layer={outputs}", "--show_flops"),
        *("--max_num_runs=1", "--output_json=out.json"),
    )
    assert result.returncode == 0, result.stderr
    expected = summary.as_json(Graph(graph_def))["multiply_adds"]
    assert json.loads(Path("out.json").read_text())["flops"] == 2 * expected > 0
