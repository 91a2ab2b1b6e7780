"""The modes that need only TensorFlow's own ops, and the original's Python interface."""

import numpy as np
import pytest
import tensorflow as tf

from graphpress.quantize_graph import GraphRewriter, quantize_array
from support import build, decibels, inputs, ops, quantize, run, small_network, v1

DATA = inputs(4, 12, 12, 3)
NETWORK = build(small_network)
MODES = ["weights", "weights_rounded", "round", "quantize"]


@pytest.mark.parametrize("mode", MODES)
def test_the_result_is_near_float_and_needs_no_library(mode):
    result, summary = quantize(NETWORK, DATA[:1], mode=mode)
    assert not any(op.startswith("Int8") for op in ops(result))
    error = decibels(run(NETWORK, DATA[:1]), run(result, DATA[:1]))
    assert 25 < error < 80
    assert summary.errors["output"].decibels == pytest.approx(error, abs=0.05)


@pytest.mark.parametrize("mode", MODES)
def test_loops_and_special_constants_survive(mode):
    def function(x, w):
        _, x = tf.while_loop(lambda i, _: i < 2, lambda i, x: (i + 1, w.conv(x, 3)), (0, x))
        masked = tf.nn.relu(x + np.float32([0.5, -1e9, 2]))
        return tf.maximum(x + np.zeros(3, np.float32), [-np.inf, -np.inf, 0]) * 0.25 + masked

    v1.disable_control_flow_v2()
    try:
        graph_def = build(function)
    finally:
        v1.enable_control_flow_v2()
    assert decibels(run(graph_def, DATA), run(quantize(graph_def, mode=mode)[0], DATA)) > 30


def test_weights_gives_a_quarter_of_the_size():
    graph_def = build(lambda x, w: tf.matmul(x, tf.constant(w(200, 200), name="w")), (None, 200))
    result, _ = quantize(graph_def, mode="weights")
    assert ops(result)["Dequantize"] == 1
    assert result.ByteSize() < 0.27 * graph_def.ByteSize()
    assert quantize(result)[1].coverage.share_text == "100.0%"


def test_bitdepth_sets_the_number_of_levels():
    graph_def = build(lambda x, w: (w.conv(x, 8), tf.constant(w(500))))
    simulated, _ = quantize(graph_def, mode="round", bitdepth=3, max_error=np.inf)
    assert [len(np.unique(sample)) for sample in run(simulated, DATA)] == [8] * len(DATA)
    rounded, _ = quantize(graph_def, mode="weights_rounded", bitdepth=2, max_error=np.inf)
    assert len(np.unique(run(rounded, {}, "output_1"))) == 4


def test_quantize_array_gives_bucket_centres():
    assert quantize_array(np.array([0, 0.3, 0.6, 1]), 2).tolist() == [0.25, 0.25, 0.75, 0.75]
    assert quantize_array(np.array([0, 0.3, 1]), 1).tolist() == [0.5] * 3
    assert quantize_array(np.ones(3), 10).tolist() == [1] * 3
    with pytest.raises(ValueError, match="num_buckets"):
        quantize_array(np.ones(3), 0)


def test_graph_rewriter():
    before = NETWORK.SerializeToString(deterministic=True)
    result = GraphRewriter(NETWORK, "eightbit", None, [-6, 6]).rewrite(["output"])
    assert ops(result)["Int8Region"] == 1
    assert decibels(run(NETWORK, DATA), run(result, DATA)) > 25
    assert NETWORK.SerializeToString(deterministic=True) == before
    for arguments in (("eightbit", [1, 0]), ("weights", [0, 1]), ("eightbit", None, [2, 2])):
        with pytest.raises(ValueError, match="--quantized_"):
            GraphRewriter(NETWORK, *arguments)
    with pytest.raises(ValueError, match="two nodes are named"):
        GraphRewriter(v1.GraphDef(node=[*NETWORK.node, NETWORK.node[0]]), "round", None)
