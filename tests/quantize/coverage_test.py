"""The layers beyond plain convolutions: each must join a region, and keep its answers."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import graphpress
from graphpress.graph.index import Graph
from graphpress.graph.session import tensor_specs
from graphpress.quantize.match.formulas import find_formulas
from graphpress.quantize.match.layers import CLAMPS
from graphpress.rewrite.affine import Affine
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.standard_forms import standardize
from support import (
    DATA,
    assert_same,
    build,
    check_forms,
    decibels,
    inputs,
    load,
    ops,
    outputs_of,
    quantize,
    run,
    save,
    small_transformer,
    token_ids,
    tool,
    v1,
)

keras = tf.keras.layers


def assert_one_region(graph_def):
    assert ops(graph_def) == {"Placeholder": 1, "Int8Region": 1, "Identity": 1}


def standardized(graph_def):
    edit = Edit(Graph(graph_def), [], outputs_of(graph_def))
    standardize(edit)
    return edit.graph.to_graph_def()


def frozen(model, shape, dtype=tf.float32):
    call = tf.function(lambda x: tf.identity(model(x), name="output"), autograph=False)
    traced = call.get_concrete_function(tf.TensorSpec(shape, dtype, "input"))
    return convert_variables_to_constants_v2(traced).graph.as_graph_def()


ACTIVATIONS = [
    ("SWISH", lambda x, w: tf.nn.silu(x)),
    ("SWISH", lambda x, w: x * tf.sigmoid(x)),
    ("HARD_SWISH", lambda x, w: x * tf.nn.relu6(x + 3) * 0.16667),
    ("HARD_SWISH", lambda x, w: tf.keras.activations.hard_silu(x)),
    ("HARD_SIGMOID", lambda x, w: tf.clip_by_value(x / 6 + 0.5, 0, 1)),
    ("HARD_SIGMOID", lambda x, w: tf.clip_by_value(x * 0.2 + 0.5, 0, 1)),
    ("HARD_SIGMOID", lambda x, w: tf.clip_by_value(x * 9, 0, 20)),
    ("SWISH", lambda x, w: x * tf.sigmoid(x * 1.702)),
    ("SIGMOID", lambda x, w: tf.sigmoid(x)),
    ("TANH", lambda x, w: tf.tanh(x) * 2),
    ("GELU", lambda x, w: tf.nn.gelu(x)),
    ("GELU_TANH", lambda x, w: tf.nn.gelu(x, approximate=True)),
    ("ELU", lambda x, w: tf.nn.elu(x)),
    ("ELU", lambda x, w: tf.nn.selu(x)),
    ("ELU", lambda x, w: tf.keras.activations.elu(x, 0.3)),
    ("SOFTPLUS", lambda x, w: tf.nn.softplus(x)),
    ("MISH", lambda x, w: tf.keras.activations.mish(x)),
    ("PRELU", lambda x, w: tf.nn.leaky_relu(x, 0.1)),
    ("PRELU", lambda x, w: tf.maximum(x, x * 0.3)),
    ("PRELU", lambda x, w: tf.nn.relu(x) + w(16) * (x - tf.abs(x)) * 0.5),
    ("PRELU", lambda x, w: tf.nn.relu(x) - w(1, 1, 16) * tf.nn.relu(-x)),
    ("RELU6", lambda x, w: tf.minimum(tf.maximum(x, 0.0), 6.0)),
]


@pytest.mark.parametrize(("name", "activation"), ACTIVATIONS)
def test_an_activation_joins_the_layer_before_it_however_it_is_spelled(name, activation):
    graph_def = build(lambda x, w: w.conv(activation(w.conv(x, 16) + w(16), w), 8))
    wrapped, layers, _ = check_forms(graph_def, DATA, 35)
    assert_one_region(wrapped)
    found = [n.attr["activation"].s.decode() for n in layers.node if n.op == "Int8Conv2D"]
    fast = {"GELU": "FAST_GELU", "GELU_TANH": "FAST_GELU", "SWISH": "FAST_SWISH"}
    assert sorted(found) == sorted([fast.get(name, name), "NONE"])


def test_an_activation_passes_a_reshape_that_takes_its_batch_from_elsewhere():
    def network(x, w):
        tokens = tf.reshape(w.conv(x, 16), [tf.shape(x)[0], -1, 16])
        return w.conv(tf.nn.gelu(tokens, approximate=True)[:, None], 8, 1)

    _, layers, _ = check_forms(build(network), DATA, 35)
    found = [n.attr["activation"].s for n in layers.node if n.op == "Int8Conv2D"]
    assert sum(b"GELU" in name for name in found) == 1 and not ops(layers)["Tanh"]


def test_norms_and_long_activations_stay_fused_after_a_float_op():
    def network(x, w):
        normal = keras.LayerNormalization(center=False, scale=False)(tf.roll(w.conv(x, 16), 1, 1))
        return w.conv(tf.nn.gelu(tf.roll(w.conv(normal, 16), 1, 2), approximate=True), 8)

    counts = ops(check_forms(build(network), DATA, 30)[1])
    assert counts["Int8LayerNorm"] == 1 and not counts["Mean"] and not counts["Tanh"]


@pytest.mark.parametrize(
    "lookalike",
    [
        lambda x: x * tf.sigmoid(x + 1),
        lambda x: tf.clip_by_value(x, -1, 1),
        lambda x: tf.clip_by_value(x, 0, 1) ** 2,
        lambda x: tf.clip_by_value(-x, 0, 1),
        lambda x: x * tf.tanh(tf.nn.softplus(x - 1)),
        lambda x: tf.nn.relu(x + 0.5),
        lambda x: tf.nn.relu(x) * 0.5,
        lambda x: tf.clip_by_value(x, 0, 1e7),
        tf.nn.elu,
        tf.abs,
    ],
)
def test_other_activations_are_not_mistaken_for_those(lookalike):
    check_forms(build(lambda x, w: w.conv(lookalike(w.conv(x, 16) * 2), 8)), DATA, 30)


NUMBERS = st.sampled_from([-3, -1, 0, 1 / 6, 0.5, 1, 3, 6, 1e6])
STEPS = st.one_of(
    st.sampled_from([tf.nn.relu, tf.nn.relu6, tf.sigmoid, tf.tanh, tf.abs, tf.negative]).map(
        lambda op: lambda y, x: op(y)
    ),
    st.sampled_from([tf.add, tf.multiply, tf.maximum]),
    st.tuples(st.sampled_from([tf.add, tf.multiply, tf.minimum, tf.maximum]), NUMBERS).map(
        lambda pair: lambda y, x: pair[0](y, pair[1])
    ),
)


@settings(max_examples=200)
@given(st.lists(STEPS, min_size=1, max_size=5))
def test_whatever_is_taken_for_an_activation_is_that_activation(steps):
    def function(x, w):
        return functools.reduce(lambda y, step: step(y, x), steps, x)

    graph = Graph(build(function, (None, 1)))
    found = find_formulas(graph, tensor_specs(graph), graph.nodes, ["output"])
    x = np.float32(np.linspace(-9, 9, 401)[:, None])
    for layer in found.values():
        source, expected = (run(graph.to_graph_def(), x, n) for n in (*layer.inputs, layer.name))
        affine, unit = layer.affine or Affine.identity(""), np.float32([1, 0])
        actual = graphpress.load_ops().raw.Int8Activation(
            input=source,
            input_quantization=unit,
            output_quantization=unit,
            multiplier=np.float32(affine.scale),
            offset=np.float32(affine.shift),
            out_type=tf.float32,
            gains=[] if layer.activation in CLAMPS else layer.curve_gains.tolist(),
            **layer.attributes,
        )
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-4 * np.abs(expected).max() + 1e-6)


def squeeze_and_excite(x, w):
    means = tf.reduce_mean(x, [1, 2], keepdims=True)
    return x * tf.sigmoid(w.conv(tf.nn.silu(w.conv(means, 4, 1)), x.shape[-1], 1))


def transposed_convolution(x, w, size=3, stride=2):
    shape = [tf.shape(x)[0], x.shape[1] * stride, x.shape[2] * stride, 8]
    return tf.nn.conv2d_transpose(x, w(size, size, 8, x.shape[-1]) * 2, shape, stride) + w(8)


def doubled(x, w):
    y = v1.image.resize_bilinear(x, tf.shape(x)[1:3] * 2, align_corners=True)
    y.set_shape([None, x.shape[1] * 2, x.shape[2] * 2, x.shape[3]])
    return y


def shuffle_channels(x, w):
    height, width = x.shape[1:3]
    groups = tf.reshape(w.conv(x, 8, 1), [-1, height, width, 2, 4])
    return tf.reshape(tf.transpose(groups, [0, 1, 2, 4, 3]), [-1, height, width, 8])


def gate(x, w):
    values, gates = tf.split(w.conv(x, 16, 1), 2, -1)
    return values * tf.sigmoid(gates)


def one_dimensional(x, w):
    rows = tf.reshape(x, [-1, x.shape[1] * x.shape[2], x.shape[3]])
    rows = tf.nn.relu(tf.nn.conv1d(rows, w(5, x.shape[3], 8), 1, "SAME") + w(8))
    rows = tf.nn.max_pool1d(
        tf.nn.convolution(rows, w(3, 8, 8), 1, "SAME", dilations=2), 2, 1, "SAME"
    )
    return tf.reshape(rows, [-1, *x.shape[1:3], 8])


def channels_first(x, w):
    x = tf.transpose(x, [0, 3, 1, 2])
    y = tf.nn.conv2d(x, w(3, 3, x.shape[1], 8), 1, "SAME", "NCHW")
    y = tf.nn.relu(w.batch_norm(tf.nn.bias_add(y, w(8), "NCHW"), data_format="NCHW"))
    y = tf.concat([tf.nn.max_pool2d(y, 2, 1, "SAME", "NCHW") * w.positive(8, 1, 1), x], 1)
    return tf.transpose(y, [0, 2, 3, 1])


BLOCKS = {
    "squeeze and excite": squeeze_and_excite,
    "transposed": transposed_convolution,
    "transposed with a curve": lambda x, w: tf.nn.leaky_relu(transposed_convolution(x, w, 4)),
    "nearest": lambda x, w: tf.image.resize(x, [13, 17], "nearest"),
    "bilinear": lambda x, w: tf.image.resize(x, [15, 9]),
    "doubled": doubled,
    "repeated": lambda x, w: tf.repeat(tf.repeat(x, 2, 1), 2, 2),
    "tiled": lambda x, w: tf.tile(x, [1, 2, 1, 2]),
    "depth to space": lambda x, w: tf.nn.depth_to_space(w.conv(x, 16), 2),
    "slices": lambda x, w: tf.slice(x[:, 1:, :, ::2], [0, 0, 1, 0], [-1, -1, -1, -1]),
    "uneven split": lambda x, w: tf.concat(tf.split(w.conv(x, 8), [3, 5], 3)[::-1], 3),
    "gate": gate,
    "shuffle": shuffle_channels,
    "softmax": lambda x, w: tf.nn.softmax(w.conv(x, 8) * 2),
    "lone batch norm": lambda x, w: tf.nn.relu(w.batch_norm(tf.concat([x, w.conv(x, 4)], 3))),
    "1-D": one_dimensional,
    "NCHW": channels_first,
}


@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_stays_inside_the_region(name):
    graph_def = build(lambda x, w: w.conv(BLOCKS[name](tf.nn.relu(w.conv(x, 16)), w), 8))
    assert_one_region(check_forms(graph_def, DATA, 30)[0])


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from(list(BLOCKS)), min_size=2, max_size=3),
    st.sampled_from(ACTIVATIONS[:14]),
    st.booleans(),
    st.booleans(),
)
def test_random_networks_with_uneven_channels(names, activation, calibrated, has_inner_output):
    """Uneven channels get gains, which every block must hand on or undo."""

    def function(x, w):
        sizes = np.float32(np.geomspace(0.1, 1, 16) if calibrated else 1)
        inner = x = BLOCKS[names[0]](activation[1](w.conv(x, 16) * sizes, w), w)
        for name in names[1:]:
            x = BLOCKS[name](x, w)
        return (w.conv(x, 8), inner) if has_inner_output else w.conv(x, 8)

    graph_def = build(function)
    assert_same(graph_def, standardized(graph_def), DATA)
    check_forms(graph_def, DATA if calibrated else None, 22)


axes = st.tuples(st.integers(1, 5), st.integers(1, 5), st.integers(1, 4), st.integers(0, 3))


@given(axes, axes, st.sampled_from(["SAME", "VALID"]))
def test_a_transposed_convolution_becomes_a_plain_one(down, across, padding):
    def length(size, taps, stride, extra):
        first = (size - 1) * stride + (1 if padding == "SAME" else taps)
        return first + extra % stride

    sizes, taps, strides, _ = zip(down, across, strict=True)
    shape = [2, length(*down), length(*across), 3]
    graph_def = build(
        lambda x, w: tf.nn.relu(
            tf.nn.conv2d_transpose(x, w(*taps, 3, 4), shape, strides, padding) + w.positive(3)
        ),
        (2, *sizes, 4),
    )
    result = standardized(graph_def)
    assert "Conv2DBackpropInput" not in ops(result)
    assert_same(graph_def, result, inputs(2, *sizes, 4))


SIZES = dict(zip("abcde", (2, 3, 4, 5, 6), strict=True))
terms = st.lists(st.sampled_from("abcde"), min_size=1, max_size=4, unique=True).map("".join)


@settings(max_examples=150)
@given(terms, terms, st.data(), st.booleans())
def test_any_einsum_keeps_its_result(first, second, data, is_dense):
    shared = [label for label in first if label in second]
    assume(shared)
    labels = [label for label in SIZES if label in first + second and label != shared[-1]]
    equation = f"{first},{second}->{''.join(data.draw(st.permutations(labels)))}"
    shapes = [[SIZES[label] for label in term] for term in (first, second)]

    def function(x, w):
        other = w(*shapes[1])
        return tf.einsum(equation, x, other if is_dense else other * tf.reduce_max(x))

    graph_def = build(function, shapes[0])
    assert_same(graph_def, standardized(graph_def), inputs(*shapes[0]))


STACKED = {
    "einsum": lambda x, w: tf.einsum("eti,eih->eth", x, w(3, 64, 64)),
    "stack in the middle": lambda x, w: tf.einsum(
        "tei,hie->the", tf.transpose(x, [1, 0, 2]), w(64, 64, 3)
    ),
    "several axes": lambda x, w: tf.einsum(
        "etab,eabcd->etcd", tf.reshape(x, [3, 20, 8, 8]), w(3, 8, 8, 4, 16)
    ),
    "matmul": lambda x, w: tf.matmul(x, w(3, 64, 80)),
    "flipped": lambda x, w: tf.matmul(x, w(3, 80, 64), adjoint_b=True),
}


@pytest.mark.parametrize("spelling", STACKED)
def test_a_stack_of_matrices_becomes_a_dense_layer_for_each(spelling):
    graph_def, x = build(STACKED[spelling], (3, 20, 64)), inputs(3, 20, 64)
    assert_same(graph_def, standardized(graph_def), x)
    int8 = quantize(graph_def, regions=False)[0]
    assert ops(int8)["Int8RowMatMul"] == 3
    assert decibels(run(graph_def, x), run(int8, x)) > 35


def test_a_stack_that_may_repeat_its_input_stays_whole():
    graph_def = build(STACKED["matmul"], (None, 20, 64))
    assert_same(graph_def, standardized(graph_def), inputs(1, 20, 64))


@pytest.mark.parametrize("onednn", ["0", "1"])
def test_an_nchw_graph_needs_no_onednn(onednn):
    def function(x, w):
        x = tf.nn.relu(tf.nn.conv2d(x, w(3, 3, 3, 16), 2, "SAME", "NCHW") + w(16, 1, 1))
        x = tf.nn.conv2d(
            tf.pad(x, [[0, 0], [0, 0], [1, 1], [1, 0]]), w(3, 3, 16, 16), 1, "VALID", "NCHW"
        )
        return tf.matmul(
            tf.reduce_mean(tf.nn.avg_pool2d(x, 2, 1, "SAME", "NCHW"), [2, 3]), w(16, 5)
        )

    graph_def, data = build(function, (None, 3, 12, 12)), inputs(8, 3, 12, 12)
    save(graph_def, "float.pb")
    np.save("data.npy", data)
    flags = "--input=float.pb --output=int8.pb --output_node_names=output --mode=eightbit"
    result = tool(
        "quantize_graph",
        *flags.split(),
        "--calibration_data=data.npy",
        TF_ENABLE_ONEDNN_OPTS=onednn,
    )
    assert "Multiply-adds in 8 bits: 100.0%" in result.stdout, result.stderr
    assert decibels(run(graph_def, data), run(load("int8.pb"), data)) > 35


@pytest.mark.parametrize("mode", ["eightbit", "weights"])
def test_measuring_the_error_avoids_onednns_slow_convolution(mode):
    def function(x, w):
        return tf.nn.conv2d(x, tf.identity(w(3, 3, 32, 32)), 1, "SAME")

    save(build(function, (None, 12, 12, 32)), "float.pb")
    np.save("data.npy", inputs(1, 12, 12, 32))
    flags = f"--input=float.pb --output=out.pb --output_node_names=output --mode={mode}"
    result = tool(
        "quantize_graph", *flags.split(), "--calibration_data=data.npy", ONEDNN_VERBOSE="1"
    )
    assert "signal-to-noise" in result.stdout, result.stderr
    assert ",convolution," in result.stdout and ",convolution,ref:" not in result.stdout


def u_net(size):
    x = first = keras.Input((size, size, 3))
    skips = []
    for channels in (8, 16):
        skips.append(keras.Conv2D(channels, 3, padding="same", activation="relu")(x))
        x = keras.MaxPool2D()(skips[-1])
    x = keras.Conv2DTranspose(16, 2, 2, padding="same", activation="relu")(x)
    x = keras.Conv2D(16, 3, padding="same")(keras.Concatenate()([x, skips.pop()]))
    x = keras.Concatenate()([keras.UpSampling2D()(keras.LeakyReLU()(x)), skips.pop()])
    return tf.keras.Model(first, keras.Conv2D(4, 1, activation="softmax")(x))


@pytest.mark.parametrize("size", [12, None])
def test_a_keras_u_net_is_one_region(size):
    tf.keras.utils.set_random_seed(0)
    graph_def = frozen(u_net(size), (None, size, size, 3))
    wrapped, _, _ = check_forms(graph_def, DATA, 35)
    assert_one_region(wrapped)
    other = inputs(1, size or 20, size or 8, 3)
    assert decibels(run(graph_def, other), run(wrapped, other)) > 35


@pytest.mark.parametrize("name", ["EfficientNetB0", "MobileNetV3Small", "DenseNet121"])
def test_a_keras_application_is_one_region(name):
    tf.keras.utils.set_random_seed(0)
    shape = (32, 32, 3)
    model = getattr(tf.keras.applications, name)(weights=None, input_shape=shape)
    result, summary = quantize(frozen(model, (None, *shape)), inputs(2, *shape), effort="fast")
    assert ops(result)["Int8Region"] == 1
    coverage = summary.coverage
    floats = {node: op for each in coverage.floats.values() for node, op in each.items()}
    others = {floats[node] for node in coverage.multiply_adds.keys() - coverage.int8_nodes}
    assert others == (set() if name == "DenseNet121" else {"DepthwiseConv2D"})


@pytest.mark.parametrize("length", [16, None])
def test_a_keras_transformer_is_one_region(length):
    tf.keras.utils.set_random_seed(0)
    ids = keras.Input((length,), dtype="int32")
    x = keras.Embedding(100, 32, embeddings_initializer="normal")(ids)
    x = keras.LayerNormalization()(x + keras.MultiHeadAttention(4, 8)(x, x))
    x = keras.LayerNormalization()(x + keras.Dense(32)(keras.Dense(64, "gelu")(x)))
    graph_def = frozen(tf.keras.Model(ids, x), (None, length), tf.int32)
    wrapped, layers, _ = check_forms(graph_def, token_ids(8, 16), 33)
    assert ops(wrapped)["Int8Region"] == 1
    assert not ops(wrapped).keys() & {"Einsum", "Softmax", "MatMul", "BatchMatMulV2", "GatherV2"}
    assert (ops(layers)["Int8LayerNorm"], ops(layers)["Int8Attention"]) == (2, 1)
    other = token_ids(3, length or 5, seed=5)
    assert decibels(run(graph_def, other), run(wrapped, other)) > 30


@pytest.mark.parametrize("calibrated", [True, False])
def test_padding_does_not_reach_a_transformer_s_answers(calibrated):
    graph_def = build(small_transformer, (None, 16), dtype=tf.int32)
    result, _ = quantize(graph_def, token_ids(16, 16) if calibrated else None)
    ids = token_ids(4, 16, seed=3)
    ids[:, 5:] = 0  # Which calibration never saw.
    assert decibels(run(graph_def, ids), run(result, ids)) > 28
    np.testing.assert_array_equal(run(result, ids)[:1], run(result, ids[:1]))
