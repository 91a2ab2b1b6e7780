"""round_weights, quantize_weights, quantize_nodes and quantize_int8."""

import copy
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from graphpress.graph.index import Graph
from support import (
    Weights,
    assert_same,
    build,
    decibels,
    inputs,
    ops,
    quantize,
    run,
    small_network,
    transform,
    v1,
)

W = Weights()
BOTH = pytest.mark.parametrize("name", ["round_weights", "quantize_weights"])
SHAPE = (2, 8, 8, 8)
X = inputs(*SHAPE)
RECIPE = (
    "add_default_attributes quantize_weights(minimum_size=64) quantize_nodes strip_unused_nodes"
)


def stored(values, transforms):
    """What a constant becomes, and the size of its graph."""
    result = transform(build(lambda x, w: tf.constant(np.float32(values))), transforms)
    return run(result, {}), result.ByteSize()


def with_value(value, share=0.01):
    values = W(64, 64)
    values[W.random.random(values.shape) < share] = value
    return values


@BOTH
@pytest.mark.parametrize("scale", [1e-30, 1e-7, 1, 1e3])
@pytest.mark.parametrize("offset", [0, 5, -5])
def test_ordinary_weights_move_by_half_a_step(name, scale, offset):
    values = np.float32((W(64, 64) + offset) * scale)
    actual, size = stored(values, name)
    span = (
        np.ptp(values) if name == "round_weights" else max(values.max(), 0) - min(values.min(), 0)
    )
    assert 0 < np.abs(actual - values).max() <= span / 255 * 0.52
    assert len(np.unique(actual)) <= 256
    assert (size < 5000) == (name == "quantize_weights")


@BOTH
@pytest.mark.parametrize(
    "values",
    [
        np.zeros((64, 64)),
        np.full((64, 64), 0.3),
        np.zeros((0, 64)),
        W(15),
        *map(with_value, (np.inf, -np.inf, np.nan, -1e9, 3e38, 900)),
        with_value(-1e4, 0.95),
        np.logspace(-3, 0, 2048),
    ],
)
def test_values_that_rounding_would_ruin_survive(name, values):
    np.testing.assert_array_equal(stored(values, name)[0], np.float32(values))


@BOTH
def test_zeros_stay_zero(name):
    values = with_value(0, 0.5)
    assert not stored(values, name)[0][values == 0].any()


@BOTH
@pytest.mark.parametrize("axis", [0, 2, 3])
def test_small_channels_keep_their_precision(name, axis):
    shape = [1, 1, 1, 1]
    shape[axis] = 16
    scales = np.logspace(-4, 0, 16).reshape(shape)
    values = W(16, 2, 16, 16) * scales
    assert 30 < decibels(values / scales, stored(values, name)[0] / scales) < 60


@BOTH
def test_rows_and_columns_can_both_be_uneven(name):
    scales = np.logspace(-3, 0, 64)[:, None] * np.logspace(0, -3, 48)
    values = W(64, 48) * scales
    assert 35 < decibels(values / scales, stored(values, name)[0] / scales) < 60


@BOTH
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda x, w: x @ w(256, 32), (1, 256)),
        (lambda x, w: tf.matmul(x, w(32, 256), transpose_b=True), (1, 256)),
        (lambda x, w: w.conv(x, 32, padding="VALID"), (1, 3, 3, 32)),
        (lambda x, w: tf.nn.depthwise_conv2d(x, w(9, 9, 16, 2), [1] * 4, "VALID"), (1, 9, 9, 16)),
    ],
)
def test_a_channels_errors_cancel_on_a_level_input(name, layer, shape):
    graph_def, level = build(layer, shape), np.ones(shape, np.float32)
    assert 55 < decibels(run(graph_def, level), run(transform(graph_def, name), level)) < 90


@BOTH
def test_biases_are_left_alone(name):
    graph_def = build(
        lambda x, w: tf.nn.bias_add(x, w(2048)) + (x @ tf.eye(2048) + w(2048)), (1, 2048)
    )
    assert_same(graph_def, transform(graph_def, name), inputs(1, 2048))


@BOTH
def test_one_repeated_value_stays_small(name):
    assert (
        transform(build(lambda x, w: tf.constant(0.5, shape=[9999, 9999])), name).ByteSize() < 999
    )


@BOTH
def test_batch_norm_statistics_are_left_alone(name):
    variance = np.float32(np.r_[1e-4, np.linspace(0.002, 2, 2047)])
    graph_def = build(lambda x, w: tf.math.rsqrt(tf.identity(variance) + 1e-5))
    assert_same(graph_def, transform(graph_def, name), {})


@pytest.mark.parametrize("steps", [1, 2, 16])
def test_num_steps(steps):
    assert len(np.unique(stored(W(64, 64), f"round_weights(num_steps={steps})")[0])) <= steps


def test_minimum_size():
    graph_def = build(lambda x, w: tf.constant(w(10, 10), name="w"))
    assert "Dequantize" not in ops(transform(graph_def, "quantize_weights"))
    names = {node.name for node in transform(graph_def, "quantize_weights(minimum_size=100)").node}
    assert {"w", "w_quantized_const", "w_quantized_min", "w_quantized_max"} <= names


@pytest.mark.parametrize("name", ["round_weights", "quantize_weights(minimum_size=9)", RECIPE])
def test_weights_in_loops_and_branches(name):
    def function(x, w):
        x = tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, w.conv(y, 8)), (0, x))[1]
        return tf.cond(tf.reduce_max(x) > 99, lambda: tf.constant(w(*SHAPE)), lambda: w.conv(x, 8))

    graph_def = build(function, SHAPE, flow=1)
    assert_same(graph_def, transform(graph_def, name), X, tolerance=0.03)


def test_folding_leaves_8_bit_weights_small():
    graph_def = transform(build(lambda x, w: w.conv(x, 64) * w(64), SHAPE), "quantize_weights")
    assert (
        transform(graph_def, "fold_constants fold_batch_norms").ByteSize() == graph_def.ByteSize()
    )


def classic_network(x, w):
    x = tf.nn.relu(tf.nn.bias_add(w.conv(x, 8), w(8)))
    x = tf.raw_ops.Concat(
        concat_dim=3, values=[tf.nn.max_pool2d(x, 2, 2, "SAME"), tf.nn.avg_pool2d(x, 2, 2, "SAME")]
    )
    x = tf.nn.relu6(tf.raw_ops.Add(x=w.conv(x, 8, 1) * w.positive(8), y=w(8)))
    x = v1.image.resize_bilinear(x, [3, 3])
    return tf.nn.bias_add(tf.matmul(tf.reshape(x, [-1, 72]), w(10, 72), transpose_b=True), w(10))


CLASSIC = build(classic_network, SHAPE)


def test_quantize_nodes_uses_the_built_in_ops_and_points_to_the_fast_way(log):
    result = transform(CLASSIC, RECIPE, verify=True)
    converted = {
        "Conv2D",
        "BiasAdd",
        "Relu",
        "Relu6",
        "MaxPool",
        "AvgPool",
        "Concat",
        "Add",
        "Mul",
        "Reshape",
        "MatMul",
        "ResizeBilinear",
    }
    assert {f"Quantized{op}" for op in converted} <= set(ops(result))
    assert not converted & set(ops(result)) - {"Reshape"}
    assert_same(CLASSIC, result, X, tolerance=0.06)
    assert "quantize_graph" in log.text
    assert "Error against the original" in log.text
    assert "MatMul" in ops(transform(CLASSIC, "quantize_nodes(ignore_op=MatMul)"))


def test_quantize_nodes_leaves_nothing_that_would_pass_for_an_output():
    assert Graph(transform(CLASSIC, "quantize_nodes")).likely_outputs() == ["output"]


def test_quantize_nodes_takes_a_graph_without_its_default_attributes():
    graph_def = copy.deepcopy(CLASSIC)
    for node in graph_def.node:
        for name in ("Tshape", "transpose_a", "align_corners"):
            node.attr.pop(name, None)
    assert_same(CLASSIC, transform(graph_def, "quantize_nodes"), X, tolerance=0.1)


def uneven_channels(x, w):
    scales = np.float32(np.logspace(-3, 0, 8))
    x = tf.nn.relu(tf.nn.conv2d(x, w(3, 3, 8, 8) * scales, 1, "SAME"))
    return tf.nn.conv2d(x, w(1, 1, 8, 8) / scales[:, None], 1, "SAME")


def masked(x, w):
    mask = np.float32(np.triu(np.full((8, 8), -1e9), 1))
    return tf.nn.softmax(tf.reshape(tf.raw_ops.Add(x=x, y=mask), [-1, 8]))


def behind_a_control_edge(x, w):
    with tf.control_dependencies([tf.Assert(True, [x])]):
        return tf.nn.relu(x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: w.conv(x, 8, dilations=2),
        lambda x, w: w.conv(x, 8, stride=(1, 2)),
        lambda x, w: w.conv(x, 8, padding=[[0, 0], [1, 0], [0, 2], [0, 0]]),
        lambda x, w: tf.nn.conv2d(x, w(3, 3, 4, 8), 1, "SAME"),
        lambda x, w: tf.nn.bias_add(w.conv(x, 8, data_format="NCHW"), w(8) * 9, "NCHW"),
        lambda x, w: tf.nn.max_pool2d(x, 2, 2, "SAME", "NCHW"),
        lambda x, w: tf.nn.avg_pool2d(x, (2, 3), (1, 2), "SAME"),
        lambda x, w: v1.image.resize_bilinear(x, [11, 13], half_pixel_centers=True),
        lambda x, w: x * x[:, :1, :1],
        lambda x, w: x[0, 0] * x[1, 0, :, :1],
        lambda x, w: tf.raw_ops.Add(x=x[0, 0], y=w(8, 1) * 9),
        lambda x, w: x * x,
        lambda x, w: tf.subtract(*map(tf.nn.relu, tf.split(x, 2))),
        lambda x, w: tf.reshape(x, tf.shape(x, tf.int64)[::-1] * 1),
        lambda x, w: w.conv(x * 1e-6, 8),
        lambda x, w: w.conv(tf.abs(x) + 1, 8),
        lambda x, w: tf.nn.relu(x) + 0 * (tf.random.normal([]) - tf.random.normal([])),
        lambda x, w: tf.function(lambda y: y + 1)(tf.nn.relu(x)),
        lambda x, w: tf.quantization.fake_quant_with_min_max_vars(w.conv(x, 8), -1.0, 1.0, 4),
        lambda x, w: w.conv(
            tf.quantization.fake_quant_with_min_max_vars(tf.nn.relu(w.conv(x, 8)), 0.0, 2.0), 8
        ),
        uneven_channels,
        masked,
        behind_a_control_edge,
    ],
)
def test_quantize_nodes_is_right_or_leaves_a_node_alone(function):
    graph_def = build(function, SHAPE)
    assert decibels(run(graph_def, X), run(transform(graph_def, RECIPE), X)) > 22


def test_quantize_nodes_keeps_equal_placeholders_apart():
    graph_def = build(
        lambda x, w: tf.nn.relu(x) - tf.nn.relu(v1.placeholder(x.dtype, SHAPE, "b")), SHAPE
    )
    assert_same(
        graph_def, transform(graph_def, "quantize_nodes", []), {"input": X, "b": -X}, tolerance=0.02
    )


def test_fixed_input_and_fallback_ranges(log):
    ranges = "input_min=-2, input_max=2, fallback_min=-6, fallback_max=6"
    result = transform(CLASSIC, f"quantize_nodes({ranges}) strip_unused_nodes", verify=True)
    assert "RequantizationRange" not in ops(result)
    codes = tf.quantization.quantize(X, -2, 2, tf.quint8, "MIN_FIRST").output.numpy()
    assert decibels(run(CLASSIC, X), run(result, codes)) > 15
    assert "signal-to-noise" in log.text


def with_frozen_ranges(capfd):
    quantized = transform(CLASSIC, RECIPE)
    logging = 'insert_logging(op=RequantizationRange, show_name=true, message="__requant_min_max:")'
    logged = transform(quantized, logging)
    for seed in range(3):
        run(logged, inputs(*SHAPE, seed=seed))
    Path("ranges log.txt").write_text(capfd.readouterr().err, newline="\r\n")
    return transform(quantized, 'freeze_requantization_ranges(min_max_log_file="ranges log.txt")')


def test_logged_ranges_freeze(capfd):
    result = with_frozen_ranges(capfd)
    assert "RequantizationRange" not in ops(result)
    assert_same(CLASSIC, result, X, tolerance=0.08)


@pytest.mark.parametrize("calibrated", [True, False])
@pytest.mark.parametrize(
    "old", ["quantize_weights(minimum_size=16)", "quantize_nodes", RECIPE, "frozen"]
)
def test_quantize_graph_takes_what_the_old_tools_quantized(old, calibrated, capfd):
    graph_def = with_frozen_ranges(capfd) if old == "frozen" else transform(CLASSIC, old)
    result, summary = quantize(graph_def, X if calibrated else None)
    assert summary.coverage.share_text == "100.0%"
    assert not [op for op in ops(result) if "uantiz" in op or op == "BiasAdd"]
    assert decibels(run(CLASSIC, X), run(result, X)) > 25


def test_quantize_int8_is_quantize_graph_in_a_pipeline(log):
    network, data = build(small_network), inputs(4, 12, 12, 3)
    np.savez("my data.npz", input=data)
    result = transform(network, 'quantize_int8(calibration_data="my data.npz")', verify=True)
    assert result == quantize(network, data)[0]
    assert "100.0% of the multiply-adds" in log.text
    assert "Error against the original" in log.text
