"""Folding keeps every output, and folds all that it should."""

import numpy as np
import pytest
import tensorflow as tf

from graphpress.graph.index import Graph
from graphpress.graph.nodes import is_large_constant, make_constant, make_node
from graphpress.rewrite.pipeline import simplify
from support import assert_same, build, check_forms, inputs, ops, outputs_of, run, transform, v1

SHAPE = (2, 8, 8, 8)  # Equal sizes, so that a factor on the wrong axis would still broadcast.
PLUMBING = {"Placeholder", "Const", "Identity"}


def simplified(graph_def):
    outputs = outputs_of(graph_def)
    result = simplify(Graph(graph_def), outputs).to_graph_def()
    for output in outputs:
        expected = run(graph_def, inputs(*SHAPE), output)
        np.testing.assert_allclose(run(result, inputs(*SHAPE), output), expected, atol=2e-5)
    return set(ops(result)) - PLUMBING


def fused(op):
    def apply(x, w):
        statistics = {"mean": w(8), "variance": w.positive(8), "is_training": False}
        return op(x=x, scale=w.positive(8), offset=w(8), **statistics)[0]

    return apply


def keras_arithmetic(x, w):
    def reshaped(values):
        return tf.reshape(tf.identity(values), [1] * (len(x.shape) - 1) + [8])

    inverse = tf.math.rsqrt(reshaped(w.positive(8)) + 1e-3) * reshaped(w.positive(8))
    return x * inverse + (reshaped(w(8)) - reshaped(w(8)) * inverse)


SPELLINGS = {
    "v1": fused(tf.raw_ops.FusedBatchNorm),
    "v2": fused(tf.raw_ops.FusedBatchNormV2),
    "v3": fused(tf.raw_ops.FusedBatchNormV3),
    "keras": keras_arithmetic,
    "textbook": lambda x, w: w(8) * ((x - w(8)) / tf.sqrt(w.positive(8))) + w(8),
    "after_bias": lambda x, w: w.batch_norm(tf.nn.bias_add(x, w(8))),
    "scalars": lambda x, w: 1.0 - (-x * 3.0),
}
CONVOLUTIONS = {
    "Conv2D": lambda x, w: w.conv(x, 8),
    "Conv2DBackpropInput": lambda x, w: tf.nn.conv2d_transpose(x, w(3, 3, 8, 8), (2, 16, 16, 8), 2),
    "DepthwiseConv2dNative": lambda x, w: tf.nn.depthwise_conv2d(
        x[..., :4], w(3, 3, 4, 2), [1] * 4, "SAME"
    ),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("layer", CONVOLUTIONS)
def test_batch_norm_folds(spelling, layer):
    graph_def = build(lambda x, w: SPELLINGS[spelling](CONVOLUTIONS[layer](x, w), w), SHAPE)
    assert simplified(graph_def) - {"StridedSlice"} == {layer, "BiasAdd"}


def flat(x):
    return tf.reshape(x, [-1, 8])


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x, w: keras_arithmetic(tf.matmul(flat(x), w(8, 8)), w), {"Reshape", "MatMul"}),
        (
            lambda x, w: keras_arithmetic(tf.matmul(flat(x), w(8, 8), transpose_b=True), w),
            {"Reshape", "MatMul"},
        ),
        (
            lambda x, w: keras_arithmetic(tf.nn.conv1d(x[0], w(3, 8, 8), 1, "SAME"), w),
            {"StridedSlice", "ExpandDims", "Conv2D", "Squeeze"},
        ),
        (
            lambda x, w: w.batch_norm(tf.nn.atrous_conv2d(x, w(3, 3, 8, 8), 3, "SAME")),
            {"SpaceToBatchND", "Conv2D", "BatchToSpaceND"},
        ),
        (
            lambda x, w: w.batch_norm(w.conv(x, 8, data_format="NCHW"), data_format="NCHW"),
            {"Conv2D"},
        ),
        (
            lambda x, w: tf.function(lambda y: w.batch_norm(w.conv(y, 8)), autograph=False)(x),
            {"Conv2D"},
        ),
        (
            lambda x, w: w.batch_norm(
                tf.debugging.check_numerics(tf.stop_gradient(w.conv(x, 8)), "")
            ),
            {"Conv2D"},
        ),
    ],
)
def test_batch_norm_folds_in_other_places(function, left):
    assert simplified(build(function, SHAPE)) == left | {"BiasAdd"}


@pytest.mark.parametrize("scales", [True, False])
def test_the_batch_norm_of_2015_folds(scales):
    graph_def = build(lambda x, w: w.conv(x, 8), SHAPE)
    raw = run(graph_def, inputs(*SHAPE))
    mean, variance, beta, gamma = values = np.float32(np.linspace(0.5, 2, 32).reshape(4, 8))
    graph_def.node.extend(
        make_constant(name, value) for name, value in zip("mvbg", values, strict=True)
    )
    norm = make_node(
        "BatchNormWithGlobalNormalization",
        "norm",
        ["output", *"mvbg"],
        T=tf.float32,
        scale_after_normalization=scales,
        variance_epsilon=0.25,
    )
    graph_def.node.append(norm)
    graph_def.versions.producer = 8
    result = simplify(Graph(graph_def), ["norm"]).to_graph_def()
    expected = (raw - mean) / np.sqrt(variance + 0.25) * (gamma if scales else 1) + beta
    np.testing.assert_allclose(run(result, inputs(*SHAPE), "norm"), expected, atol=2e-5)
    assert set(ops(result)) - PLUMBING == {"Conv2D", "BiasAdd"}


def raw_result_is_read(x, w):
    y = w.conv(x, 8)
    return w.batch_norm(y) + y


def raw_result_is_an_output(x, w):
    y = w.conv(x, 8)
    return w.batch_norm(y), y


def in_training(x, w):
    return v1.nn.fused_batch_norm(w.conv(x, 8), w.positive(8), w(8), is_training=True)[0]


@pytest.mark.parametrize(
    ("function", "stays"),
    [
        (raw_result_is_read, "FusedBatchNormV3"),
        (raw_result_is_an_output, "FusedBatchNormV3"),
        (in_training, "FusedBatchNormV3"),
        (lambda x, w: w.conv(x, 8) * w(8, 1), "Mul"),
        (lambda x, w: w.conv(x, 1) * w(8), "Mul"),
        (lambda x, w: w.conv(x, 8) * w(1, 1, 1, 1, 8), "Mul"),
        (lambda x, w: w(8) / (tf.abs(w.conv(x, 8)) + 1), "RealDiv"),
        (lambda x, w: tf.reshape(w.conv(x, 4), [-1, 8]) * w(8), "Mul"),
    ],
)
def test_what_is_not_a_fixed_map_of_each_channel_stays(function, stays):
    assert stays in simplified(build(function, SHAPE))


def test_shared_weights_fold_apart():
    def towers(x, w):
        filter = tf.constant(w(3, 3, 8, 8))
        return tuple(w.batch_norm(tf.nn.conv2d(x, filter, 1, "SAME")) for _ in range(2))

    assert simplified(build(towers, SHAPE)) == {"Conv2D", "BiasAdd"}


def test_constants_fold_but_not_defaults_random_values_or_large_fills():
    def function(x, w):
        first, second = tf.split(tf.constant(w(16)), 2)
        noise = tf.random.uniform([]) * 0
        return x * tf.exp(first) + second + v1.placeholder_with_default(1.0, []) + noise, tf.fill(
            [99, 99], 2.0
        )

    left = simplified(build(function, SHAPE))
    assert left == {"Mul", "AddV2", "PlaceholderWithDefault", "RandomUniform", "Fill"}


def test_a_deep_chain_needs_no_recursion():
    graph_def = v1.GraphDef(node=[make_node("Placeholder", "0", dtype=tf.float32)])
    graph_def.node.extend(
        make_node("Identity", str(i + 1), [str(i)], T=tf.float32) for i in range(5000)
    )
    graph_def.node.reverse()
    assert list(simplify(Graph(graph_def), ["5000"])["5000"].input) == ["0"]


def test_a_depthwise_with_explicit_padding_folds_and_still_runs():
    def function(x, w):
        edges = [[0, 0], [1, 2], [1, 0], [0, 0]]
        return tf.nn.depthwise_conv2d(x, w(3, 3, 8, 1), [1] * 4, edges) * w(8) + w(8)

    assert simplified(build(function, SHAPE)) == {"Pad", "DepthwiseConv2dNative", "BiasAdd"}


def folded(function, flow=2, tolerance=2e-5):
    """With no fold_constants before it."""
    graph_def = build(function, SHAPE, flow=flow)
    result = transform(graph_def, "fold_batch_norms")
    assert_same(graph_def, result, inputs(*SHAPE), tolerance=tolerance)
    return set(ops(result)) - PLUMBING


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_transform_needs_no_constants_folded_first(spelling):
    assert folded(lambda x, w: SPELLINGS[spelling](w.conv(x, 8, dilations=2), w)) == {
        "Conv2D",
        "BiasAdd",
    }


def half_conv(x, w):
    return tf.nn.conv2d(tf.cast(x, tf.float16), np.float16(w(3, 3, 8, 8)), 1, "SAME")


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: half_conv(x, w) * np.float16(w(8)) + np.float16(w(8)),
        lambda x, w: w.batch_norm(half_conv(x, w)),
        lambda x, w: keras_arithmetic(tf.cast(half_conv(x, w), tf.float32), w),
    ],
)
def test_float16_folds(function):
    assert folded(function, tolerance=0.01) == {"Cast", "Conv2D", "BiasAdd"}


def test_a_scale_alone_adds_no_bias():
    assert folded(lambda x, w: w.conv(x, 8) * w(8)) == {"Conv2D"}


def test_three_dimensions_fold():
    left = folded(lambda x, w: tf.nn.conv3d(x[None], w(2, 2, 2, 8, 8), [1] * 5, "SAME") * w(8))
    assert left == {"StridedSlice", "Conv3D"}


@pytest.mark.parametrize(("axis", "widths"), [(3, (3, 5)), (-1, (4, 4)), (1, (8, 8))])
def test_a_batch_norm_after_a_concat_folds_into_each_part(axis, widths):
    def function(x, w):
        parts = [w.conv(x, widths[0]), w.conv(x, widths[1]) + w(widths[1])]
        return w.batch_norm(tf.concat(parts, axis))

    assert folded(function) == {"Conv2D", "BiasAdd", "ConcatV2"}


@pytest.mark.parametrize("inside", [True, False])
def test_batch_norms_fold_in_loops_and_branches(inside):
    def function(x, w):
        outer = tf.constant(w(3, 3, 8, 8))

        def layer(y):
            return w.batch_norm(tf.nn.conv2d(y, w(3, 3, 8, 8) if inside else outer, 1, "SAME"))

        x = tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, layer(y)), (0, x))[1]
        return tuple(
            tf.cond(tf.reduce_max(x) > top, lambda: layer(x), lambda: x) for top in (0, 99)
        )

    assert "FusedBatchNormV3" not in folded(function, flow=1)


def statistics_are_read(x, w):
    y, mean, _ = v1.nn.fused_batch_norm(w.conv(x, 8), *[w.positive(8)] * 4, is_training=False)
    return y + mean


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (raw_result_is_read, "raw result is used elsewhere"),
        (raw_result_is_an_output, "raw result is used elsewhere"),
        (in_training, "training mode"),
        (statistics_are_read, "statistics are read"),
        (lambda x, w: w.batch_norm(tf.nn.relu(w.conv(x, 8))), "follows no layer"),
        (lambda x, w: w.batch_norm(tf.nn.conv2d(x, x[:, :2], 1, "SAME")), "weights are not"),
        (lambda x, w: w.conv(x, 8) * w(8, 1), "one for each channel"),
        (lambda x, w: half_conv(x * 1e-3, w) * np.float16(6e4) * np.float16(60), "not be finite"),
    ],
)
def test_a_refusal_gives_its_reason(function, reason, log):
    assert folded(function, tolerance=0.01) & {"FusedBatchNormV3", "Mul"}
    assert reason in log.text


def test_a_tensor_that_is_fed_is_no_constant():
    graph_def = build(lambda x, w: w.conv(x, 8) * tf.exp(tf.constant(w(8), name="gain")), SHAPE)
    result = transform(graph_def, "fold_constants fold_batch_norms", ["input", "gain"])
    assert_same(graph_def, result, {"input": inputs(*SHAPE), "gain": inputs(8)})


@pytest.mark.parametrize(
    ("arguments", "left"),
    [
        ("", set()),
        ("(exclude_op=Exp)", {"Exp", "Neg"}),
        ("(exclude_node=Neg)", {"Neg"}),
        ("(max_constant_size_in_bytes=100)", {"Fill"}),
    ],
)
def test_fold_constants_and_its_arguments(arguments, left):
    def function(x, w):
        return (
            x * -tf.exp(w(8))
            + tf.fill(tf.raw_ops.Shape(input=tf.tile(x, [64, 1, 1, 1])), 2.0)[:2] * x
        )

    graph_def = build(function, SHAPE)
    result = transform(graph_def, f"fold_constants{arguments}")
    assert_same(graph_def, result, inputs(*SHAPE))
    assert set(ops(result)) - PLUMBING - {"StridedSlice"} == {"Mul", "AddV2"} | left


def test_a_folded_fill_stays_small_and_an_open_batch_stays_open():
    graph_def = build(lambda x, w: (tf.fill([999, 999], 2.0), tf.reshape(x, [tf.shape(x)[0], -1])))
    result = transform(graph_def, "fold_constants")
    assert "Fill" not in ops(result)
    assert result.ByteSize() < 1000
    assert_same(graph_def, result, inputs(5, 12, 12, 3))


def test_a_shape_that_grows_in_a_loop_is_not_folded():
    def function(x, w):
        invariants = tf.TensorShape([]), tf.TensorShape([None, 8, 8, 8])
        grow = lambda i, y: (i + 1, tf.concat([y, y], 0))  # noqa: E731
        return tf.raw_ops.Shape(
            input=tf.while_loop(lambda i, y: i < 2, grow, (0, x), invariants)[1]
        )

    for flow in (1, 2):
        result = transform(build(function, SHAPE, flow=flow), "fold_constants")
        assert run(result, inputs(*SHAPE)).tolist() == [8, 8, 8, 8]


@pytest.mark.parametrize("spelling", ["matmul", "flipped", "batch", "tensordot"])
def test_a_tied_matrix_is_not_copied_for_its_transpose(spelling):
    def network(x, w):
        table = tf.constant(w(512, 512))
        hidden, turned = tf.matmul(tf.reshape(x, [-1, 512]), table), tf.transpose(table)
        return {
            "matmul": lambda: tf.matmul(hidden, turned),
            "flipped": lambda: tf.matmul(hidden, turned, transpose_b=True),
            "batch": lambda: tf.matmul(hidden[None], turned),
            "tensordot": lambda: tf.tensordot(hidden[None], turned, 1),
        }[spelling]()

    simplified(graph_def := build(network, SHAPE))
    result = simplify(Graph(graph_def), ["output"])
    assert sum(map(is_large_constant, result.nodes.values())) == 1


def test_a_tied_matrix_is_quantized_for_both_of_its_layers():
    def network(x, w):
        table = tf.constant(w(128, 600))
        hidden = tf.nn.relu(tf.tensordot(x, table, 1))
        return tf.tensordot(hidden, tf.transpose(table), 1) + w(128)

    _, layers, _ = check_forms(build(network, (None, 5, 128)), inputs(32, 5, 128))
    assert sum(count for op, count in ops(layers).items() if "MatMul" in op) == 2
    assert not ops(layers).keys() & {"MatMul", "BatchMatMulV2"}
