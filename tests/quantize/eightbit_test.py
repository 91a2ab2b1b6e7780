"""--mode=eightbit: what is converted, how faithfully, and what the summary says of it."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from support import (
    DATA,
    assert_same,
    build,
    check_forms,
    decibels,
    held_out,
    inputs,
    not_whole,
    ops,
    quantize,
    run,
    session,
    small_network,
    spread_decibels,
    transform,
    v1,
)

NETWORK = build(small_network)
BLACK_PNG = tf.io.encode_png(tf.zeros([12, 12, 3], tf.uint8)).numpy()


def test_a_network_becomes_one_region():
    wrapped, layers, summary = check_forms(NETWORK, least_decibels=35)
    assert ops(wrapped) == {"Placeholder": 1, "Int8Region": 1, "Identity": 1}
    assert {op: count for op, count in ops(layers).items() if op.startswith("Int8")} == {
        "Int8Quantize": 1,
        "Int8Conv2D": 4,
        "Int8MaxPool": 1,
        "Int8DepthwiseConv2D": 1,
        "Int8Mul": 1,
        "Int8AvgPool": 1,
        "Int8Add": 1,
        "Int8Concat": 1,
        "Int8Mean": 1,
        "Int8Reshape": 1,
        "Int8Activation": 1,
        "Int8RowMatMul": 1,
    }
    multiply_adds = 144 * 27 * 16 + 36 * (9 * 32 + 32 * 16 + 16 * 8 + 9 * 16 * 8) + 240
    assert f"Multiply-adds in 8 bits: 100.0% of {multiply_adds:,}\nStayed float: nothing" in str(
        summary
    )
    for graph_def in (wrapped, layers):
        assert session(graph_def).graph.get_tensor_by_name("output:0").shape.as_list() == [None, 10]


def test_the_summary_reports_the_true_error_and_size():
    result, summary = quantize(NETWORK, DATA)
    expected, actual = run(NETWORK, held_out(DATA)), run(result, held_out(DATA))
    error = summary.errors["output"]
    assert error.decibels == pytest.approx(
        spread_decibels(expected, actual, run(NETWORK, DATA)), abs=0.01
    )
    assert error.largest == pytest.approx(np.abs(expected - actual).max(), rel=1e-3)
    assert (error.same_top, error.rows) == (np.sum(expected.argmax(1) == actual.argmax(1)), 2)
    assert f"{NETWORK.ByteSize():,} -> {len(result.SerializeToString()):,} bytes" in str(summary)


def test_without_data_ranges_are_found_at_run_time():
    wrapped, _, summary = check_forms(NETWORK, None, 35)
    assert "With --calibration_data the graph would be faster" in str(summary)
    assert "on 8 generated inputs" in str(summary)
    assert decibels(run(NETWORK, DATA * 100), run(wrapped, DATA * 100)) > 30


def test_the_same_inputs_give_the_same_file():
    first, second = (quantize(NETWORK, DATA)[0].SerializeToString(deterministic=True) for _ in "12")
    assert first == second


def test_a_fallback_range_replaces_ranges_at_run_time():
    _, layers, _ = check_forms(NETWORK, None, fallback_range=(-6, 6))
    assert "Int8FindQuantization" not in ops(layers)


def test_redundant_quantization_can_be_kept():
    kept, _ = quantize(NETWORK, DATA, strip_redundant_quantization=False, regions=False)
    assert ops(kept)["Int8Quantize"] == 11
    np.testing.assert_array_equal(run(kept, DATA), run(quantize(NETWORK, DATA)[0], DATA))


def test_quantized_input():
    result, summary = quantize(NETWORK, DATA, input_range=(-2, 2))
    assert session(result).graph.get_tensor_by_name("input:0").dtype == tf.quint8
    codes = tf.quantization.quantize(DATA, -2, 2, tf.quint8, "MIN_FIRST").output.numpy()
    error = decibels(run(NETWORK, DATA), run(result, codes))
    assert error > 35
    largest = np.abs(held_out(run(NETWORK, DATA) - run(result, codes))).max()
    assert summary.errors["output"].largest == pytest.approx(largest, rel=1e-3)


@pytest.mark.parametrize(("low", "high"), [(-1, 0.5), (0.5, 2), (0, 6)])
def test_fake_quant_gives_the_ranges(low, high):
    def function(x, w):
        x = tf.quantization.fake_quant_with_min_max_args(x, -2, 2.1)
        return tf.quantization.fake_quant_with_min_max_vars(w.conv(x, 8), float(low), float(high))

    graph_def = build(function)
    wrapped, layers, _ = check_forms(graph_def, None, 35)
    assert "Int8FindQuantization" not in ops(layers)
    steps = (run(wrapped, DATA) - run(graph_def, DATA)) / ((high - low) / 255)
    np.testing.assert_allclose(steps, np.rint(steps), atol=1e-3)


def test_what_stays_float_is_named_with_its_reason_and_share():
    def function(x, w):
        y = tf.reshape(tf.sin(w.conv(x, 4, 1), name="wave"), [-1, 144, 4])
        return tf.matmul(y, y, transpose_a=True, name="gram")

    text = str(check_forms(build(function))[2])
    assert "Multiply-adds in 8 bits: 42.8% of 4,032" in text
    assert "no 8-bit kernel: Sin 'wave'" in text
    assert "its input is float: BatchMatMulV2 'gram' (57.1% of" in text


def around_a_float_op(x, w):
    y = w.conv(x, 8)
    return w.conv(w.conv(tf.sin(y), 8) + w.conv(y, 8), 4)


def around_a_loop(x, w):
    y = w.conv(x, 8)
    _, z = tf.while_loop(
        lambda i, _: i < 2,
        lambda i, z: (i + 1, w.conv(z, 8) + y),
        (0, tf.pad(x, [[0, 0]] * 3 + [[0, 5]])),
    )
    return w.conv(w.conv(z, 8) + y, 4)


def around_a_branch(x, w):
    y = w.conv(x, 8)
    z = tf.cond(tf.reduce_sum(x) > -1e9, lambda: w.conv(y, 8), lambda: w.conv(-y, 8))
    return w.conv(w.conv(z, 8) + y, 4)


@pytest.mark.parametrize("function", [around_a_float_op, around_a_loop, around_a_branch])
@pytest.mark.parametrize("control_flow_v2", [False, True])
@pytest.mark.parametrize("is_whole", [False, True])
def test_regions_are_convex_and_leave_control_flow_alone(function, control_flow_v2, is_whole):
    if not control_flow_v2:
        v1.disable_control_flow_v2()
    try:
        graph_def = build(function if is_whole else not_whole(function))
    finally:
        v1.enable_control_flow_v2()
    wrapped, _, summary = check_forms(graph_def)
    assert ops(wrapped)["Int8Region"] == (1 if is_whole else 2)
    # Only TensorFlow 1's loops and branches stay float.
    stays_float = function is not around_a_float_op and not control_flow_v2
    assert ("in a loop or a branch" in str(summary)) == stays_float


def test_an_output_needs_no_input_that_it_did_not_need():
    def function(x, w):
        y = w.conv(x, 8)
        return w.conv(y, 4), w.conv(y + w.conv(v1.placeholder(tf.float32, x.shape, "other"), 8), 4)

    graph_def = build(function)
    wrapped, _, _ = check_forms(graph_def, {"input": DATA, "other": -DATA})
    assert decibels(run(graph_def, DATA), run(wrapped, DATA)) > 30


def test_calibration_can_enter_at_an_inner_tensor():
    graph_def = build(lambda x, w: w.conv(tf.multiply(w.conv(x, 3), 2.0, name="inner") + 1, 8))
    result, summary = quantize(graph_def, {"inner:0": DATA})
    assert decibels(run(graph_def, {"inner": DATA}), run(result, {"inner": DATA})) > 35
    assert "the calibration data enters after it" in str(summary)


def test_inner_outputs_and_second_ports():
    graph_def = build(
        lambda x, w: w.conv(tf.split(tf.nn.relu(w.conv(x, 8), name="hidden"), 2, 3)[1], 4)
    )
    result, _ = quantize(graph_def, DATA, ["output:0", "hidden", "split:1"])
    for output in ("output", "hidden"):
        assert decibels(run(graph_def, DATA, output), run(result, DATA, output)) > 30


def test_a_dead_layer_and_a_masked_output_survive():
    def function(x, w):
        dead = tf.nn.relu(w.conv(x, 8) * 0 - 1)
        return tf.nn.softmax(w.conv(w.conv(dead, 4) + w.conv(x, 4), 3) + np.float32([0, -1e9, 0]))

    check_forms(build(function))


def channel_padding(count):
    return [[0, 0], [0, 0], [0, 0], [count, 0]]


BLOCKS = [
    lambda x, w: tf.nn.relu(w.batch_norm(w.conv(x, 8))),
    lambda x, w: w.conv(tf.pad(x, [[0, 0], [1, 2], [2, 1], [0, 0]]), 5, 3, 2, "VALID"),
    lambda x, w: w.conv(x, 6, dilations=2) + w(6),
    lambda x, w: tf.nn.conv2d(tf.concat([x, x], 3), w(3, 3, x.shape[-1], 6), 1, "SAME"),
    lambda x, w: tf.nn.conv2d(x, w(3, 3, 1, x.shape[-1] * 2), 1, "SAME"),
    lambda x, w: tf.nn.relu6(
        tf.nn.depthwise_conv2d(x, w(3, 3, x.shape[-1], 1) * 3, [1] * 4, "SAME")
    ),
    lambda x, w: tf.nn.relu(x + w.conv(x, x.shape[-1], 1)),
    lambda x, w: x + tf.nn.relu(w.conv(x, x.shape[-1])),
    lambda x, w: w.conv(x, x.shape[-1]) + w(x.shape[-1]) + tf.reduce_mean(x, [1, 2], keepdims=True),
    lambda x, w: x * tf.sigmoid(w.conv(tf.reduce_mean(x, [1, 2], keepdims=True), x.shape[-1], 1)),
    lambda x, w: tf.concat([x, w.conv(x, 3), tf.concat([tf.tanh(x), w.conv(x, 2, 1)], 3)], -1),
    lambda x, w: tf.nn.max_pool2d(x, 2, 1, "SAME"),
    lambda x, w: tf.nn.avg_pool2d(x, 2, 1, "SAME"),
    lambda x, w: tf.nn.relu(w.batch_norm(x) + 0.5),
    lambda x, w: tf.pad(x, channel_padding(2)),
    lambda x, w: tf.pad(x, channel_padding(1), constant_values=1),
    lambda x, w: tf.reshape(x, [-1, x.shape[2], x.shape[1], x.shape[3]]),
    lambda x, w: tf.matmul(x, w(x.shape[-1], 7)),
    lambda x, w: x + x,
    lambda x, w: tf.nn.atrous_conv2d(x, w(3, 3, x.shape[-1], 5), 3, "SAME"),
]


@settings(max_examples=40)
@given(st.lists(st.sampled_from(BLOCKS), min_size=2, max_size=5), st.booleans(), st.booleans())
def test_random_networks_stay_near_float(blocks, calibrated, has_inner_output):
    def function(x, w):
        inner = x = blocks[0](w.conv(x, 8), w)
        for block in blocks[1:]:
            x = block(x, w)
        return (w.conv(x, 8), inner) if has_inner_output else w.conv(x, 8)

    check_forms(build(function), DATA if calibrated else None, 22)


def test_a_very_deep_layer_gets_a_scale_at_which_its_sums_fit():
    signs = np.resize(np.float32([1, -1]), (200_000, 1))
    graph_def = build(lambda x, w: tf.matmul(x, signs), (None, len(signs)))
    check_forms(graph_def, np.float32(signs.T > 0))


def test_a_graph_that_decodes_a_built_in_file_can_still_be_fed():
    def function(_, w):
        contents = tf.constant(BLACK_PNG, name="contents")
        image = tf.reshape(tf.cast(tf.io.decode_png(contents), tf.float32), [1, 12, 12, 3])
        return w.conv(tf.multiply(image - 128, 1 / 64, name="Mul"), 8)

    graph_def = build(function)
    result, summary = quantize(graph_def)
    assert summary.coverage.share_text == "100.0%"
    assert decibels(run(graph_def, {"Mul": DATA[:1]}), run(result, {"Mul": DATA[:1]})) > 35


def test_a_convolution_that_keras_compiles_with_xla_is_converted():
    def function(x, w):
        filter = w(3, 3, 4, 6)
        grouped = tf.function(
            lambda y: tf.nn.conv2d(y, filter, 1, "SAME"), jit_compile=True, autograph=False
        )
        return grouped(w.conv(x, 8))

    assert ops(check_forms(build(function))[1])["Int8Conv2D"] == 2


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_an_atrous_depthwise_becomes_one_dilated_layer(padding):
    def function(x, w):
        x = tf.nn.depthwise_conv2d(
            w.conv(x, 8), w(3, 3, 8, 2) * 3, [1] * 4, padding, dilations=[2, 5]
        )
        return w.conv(tf.nn.relu(w.batch_norm(x)), 4)

    graph_def = build(function)
    assert "SpaceToBatchND" in ops(graph_def)
    assert "Stayed float: nothing" in str(check_forms(graph_def, least_decibels=30)[2])


@pytest.mark.parametrize(
    ("activation", "edge", "pads"), [(tf.nn.relu, 1, 0), (tf.nn.relu, 3, 1), (tf.identity, 1, 1)]
)
def test_a_max_pool_takes_in_zeros_that_cannot_be_its_result(activation, edge, pads):
    def function(x, w):
        x = tf.pad(activation(w.conv(x, 8) - 0.5), [[0, 0], [edge, 0], [1, 2], [0, 0]])
        return w.conv(tf.nn.max_pool2d(x, 3, 2, "VALID"), 4)

    counts = ops(check_forms(build(function), least_decibels=30)[1])
    assert (counts["Int8Pad"], counts["Int8MaxPool"]) == (pads, 1)


@pytest.mark.parametrize("steps", ["fold_batch_norms", "inline_partitionedcall"])
def test_grouped_convolutions_still_run_without_onednn(steps):
    def function(x, w):
        filter = w(3, 3, 2, 8)
        grouped = tf.function(lambda y: tf.nn.conv2d(y, filter, 1, "SAME"), jit_compile=True)
        return tf.nn.bias_add(grouped(x), w(8)), tf.nn.conv2d(x, filter, 1, "SAME") * w(8) + w(8)

    graph_def, data = build(function, (None, 6, 6, 4)), inputs(2, 6, 6, 4)
    assert_same(graph_def, transform(graph_def, steps), data)
    result, summary = quantize(graph_def, data)
    assert_same(graph_def, result, data, tolerance=0.03)
    assert not summary.coverage.floats


def depthwise(x, w, size, stride):
    return tf.nn.depthwise_conv2d(x, w(size, size, x.shape[-1], 1), [1, stride, stride, 1], "SAME")


def dense(x, w, channels):
    return tf.matmul(x, w(x.shape[-1], channels)) + w(channels)


@pytest.mark.parametrize(
    ("shape", "layers", "calibrated", "loses"),
    [
        ((1, 4), lambda x, w: dense(x, w, 4), True, True),
        ((1, 64), lambda x, w: dense(x, w, 64), True, False),
        ((1024, 256), lambda x, w: dense(x, w, 1), True, True),
        ((1024, 256), lambda x, w: dense(dense(x, w, 256), w, 1), True, False),
        ((1024, 256), lambda x, w: dense(x, w, 8), True, False),
        ((1024, 256), lambda x, w: dense(x, w, 8), False, True),
        ((1, 64, 64, 1), lambda x, w: w.conv(x, 64, 1), True, True),
        ((1, 64, 64, 1), lambda x, w: w.conv(x, 64, 3), True, False),
        ((1, 64, 64, 32), lambda x, w: depthwise(x, w, 1, 1), True, True),
        ((1, 64, 64, 32), lambda x, w: depthwise(x, w, 3, 1), True, False),
        ((1, 64, 64, 32), lambda x, w: depthwise(x, w, 3, 2), True, False),
    ],
)
def test_layers_that_would_be_slower_in_8_bits_stay_float(shape, layers, calibrated, loses):
    graph_def, data = build(lambda x, w: tf.sin(layers(tf.sin(x), w)), shape), inputs(*shape)
    result, summary = quantize(graph_def, data if calibrated else None)
    assert ops(result)["Int8Region"] == (not loses)
    assert ("8 bits would be slower" in str(summary)) == loses
    assert decibels(run(graph_def, data), run(result, data)) > (100 if loses else 25)


def test_inputs_whose_sizes_depend_on_each_other_need_no_data():
    def enlarge(x, w):
        large = v1.placeholder(tf.float32, [None, None, None, 4], "large")
        return tf.nn.depth_to_space(w.conv(x, 16), 2) + large

    graph_def = build(enlarge, (None, None, None, 3))
    result, _ = quantize(graph_def)
    feeds = {"input": DATA, "large": inputs(8, 24, 24, 4)}
    assert ops(result)["Int8Region"] == 1
    assert decibels(run(graph_def, feeds), run(result, feeds)) > 30
