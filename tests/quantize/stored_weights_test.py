"""Plain TensorFlow runs weights that are stored in 8 bits, and decodes them only once."""

import numpy as np
import pytest
import tensorflow as tf

from graphpress.graph.engine import Model
from support import (
    build,
    decibels,
    inputs,
    ops,
    python,
    quantize,
    run,
    save,
    session,
    transform,
    v1,
)

SHAPE = (1, 6, 6, 64)
X = inputs(*SHAPE)
GAINS = np.float32(np.geomspace(1, 100, 64))
UNEVEN = build(lambda x, w: tf.nn.conv2d(x, w(3, 3, 64, 64) * GAINS, 1, "SAME"), SHAPE)
SHRINK = {
    "portable": lambda graph_def, x: quantize(graph_def, x, portable=True)[0],
    "weights": lambda graph_def, x: quantize(graph_def, x, mode="weights")[0],
    "quantize": lambda graph_def, x: quantize(graph_def, x, mode="quantize")[0],
    "transform": lambda graph_def, x: transform(graph_def, "quantize_weights"),
}


def executed_nodes(graph_def, x):
    """What is left after TensorFlow's own rewrites."""
    metadata = v1.RunMetadata()
    with session(graph_def) as opened:
        opened.run(
            "output:0", {"input:0": x}, v1.RunOptions(output_partition_graphs=True), metadata
        )
    return metadata.partition_graphs[0].node


@pytest.mark.parametrize("way", SHRINK)
def test_onednn_is_told_that_a_large_filter_is_constant(way):
    graph_def = build(lambda x, w: w.conv(tf.nn.relu(w.conv(x, 64)), 64), SHAPE)
    result = SHRINK[way](graph_def, X)
    layers = [node for node in executed_nodes(result, X) if "Conv2D" in node.op]
    assert [node.attr["is_filter_const"].b for node in layers] == [True, True]
    assert decibels(run(graph_def, X), run(result, X)) > 28


@pytest.mark.parametrize("flow", [1, 2])
def test_a_filter_in_a_loop_is_constant_too(flow):
    def function(x, w):
        filter = w(3, 3, 64, 64)

        def body(i, y):
            return i + 1, tf.nn.conv2d(y, filter, 1, "SAME")

        return tf.while_loop(lambda i, y: i < 2, body, (0, x))[1]

    graph_def = build(function, SHAPE, flow=flow)
    result = transform(graph_def, "quantize_weights")
    assert result.ByteSize() < 0.3 * graph_def.ByteSize()
    (layer,) = (node for node in executed_nodes(result, X) if "Conv2D" in node.op)
    assert layer.attr["is_filter_const"].b
    assert decibels(run(graph_def, X), run(result, X)) > 35


def test_a_matrix_of_over_10_mib_is_decoded_only_once():
    graph_def, x = build(lambda x, w: x @ w(2700, 1000), (1, 2700)), inputs(1, 2700)
    result = transform(graph_def, "quantize_weights")
    assert result.ByteSize() < 0.255 * graph_def.ByteSize()
    assert not {"Dequantize", "ConcatV2", "Mul"} & {node.op for node in executed_nodes(result, x)}
    assert decibels(run(graph_def, x), run(result, x)) > 40


def test_the_other_tools_take_weights_in_pieces():
    small = transform(UNEVEN, "quantize_weights")
    assert ops(small)["Dequantize"] > 1
    again = "fold_constants fold_batch_norms quantize_weights(minimum_size=1) round_weights"
    np.testing.assert_array_equal(run(transform(small, again), X), run(small, X))
    assert transform(small, again).ByteSize() <= small.ByteSize()
    assert ops(transform(small, "quantize_nodes"))["QuantizedConv2D"] == 1
    assert quantize(small, X)[1].coverage.share_text == "100.0%"


def test_the_engine_alone_runs_weights_in_pieces():
    small = transform(UNEVEN, "quantize_weights")
    (result,) = Model(small)(X)
    assert decibels(run(small, X), result) > 80


def test_a_portable_depthwise_layer_with_unequal_strides_runs_without_onednn():
    def function(x, w):
        return w.conv(tf.nn.conv2d(w.conv(x, 32), w(3, 3, 1, 32), (2, 1), "SAME") + w(32), 32)

    graph_def = build(function, SHAPE)
    save(SHRINK["portable"](graph_def, X), "small.pb"), np.save("x.npy", X)
    python(
        "import graphpress, numpy as np\n"
        "np.save('y.npy', graphpress.load('small.pb')(np.load('x.npy')))",
        TF_ENABLE_ONEDNN_OPTS="0",
    )
    assert decibels(run(graph_def, X), np.load("y.npy")) > 25
