"""Models as people train them: in mixed precision, with fake quantization, on volumes, in loops."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers

import graphpress
from graphpress.graph import engine
from graphpress.graph.index import Graph
from graphpress.graph.nodes import make_node
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.standard_forms import standardize
from support import build, decibels, inputs, ops, quantize, run


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
@pytest.mark.parametrize("is_recurrent", [False, True])
def test_mixed_precision_becomes_8_bit_and_keeps_the_type_of_its_output(policy, is_recurrent):
    keras.utils.set_random_seed(0)
    x = keras.Input((12, 64))
    y = layers.Conv1D(64, 3, activation="relu", dtype=policy)(x)
    y = (layers.GRU(64, dtype=policy) if is_recurrent else layers.Flatten(dtype=policy))(y)
    big = graphpress.load(keras.Model(x, layers.Dense(32, dtype=policy)(y)))
    small, unseen = big.quantize(inputs(40, 12, 64)), inputs(8, 12, 64, seed=2)
    assert "in 8 bits: 100.0%" in small.result
    assert small(unseen).dtype == big(unseen).dtype != np.float32
    assert decibels(np.float32(big(unseen)), np.float32(small(unseen))) > 28


def test_an_input_of_half_floats_stays_one():
    def network(x, w):
        return tf.cast(tf.nn.relu(x @ tf.cast(w(128, 128), tf.float16)), tf.float32)

    graph_def, x = build(network, (None, 128), dtype=tf.float16), np.float16(inputs(40, 128))
    small, summary = quantize(graph_def, x)
    assert summary.coverage.share_text == "100.0%"
    assert decibels(run(graph_def, x), run(small, x)) > 30


@pytest.mark.parametrize("data", [None, inputs(16, 12, 12, 3)])
def test_a_network_trained_with_fake_quantization_keeps_its_grids(data):
    fake = tf.quantization

    def layer(x, weights, by_channel):
        largest = np.abs(weights).max((0, 1, 2) if by_channel else None) + np.zeros(32, "f")
        weights = fake.fake_quant_with_min_max_vars_per_channel(
            weights, -largest, largest, narrow_range=True
        )
        y = tf.nn.relu(tf.nn.conv2d(x, weights, 1, "SAME") * np.linspace(0.5, 2, 32, dtype="f"))
        return fake.fake_quant_with_min_max_args(y, 0, 30)

    def network(x, w):
        x = layer(fake.fake_quant_with_min_max_args(x, -2, 2), inputs(3, 3, 3, 32) / 3, True)
        return layer(x, inputs(3, 3, 32, 32) / 20, False)

    graph_def, x = build(network), inputs(4, 12, 12, 3, seed=2)
    small, summary = quantize(graph_def, data)
    assert summary.coverage.share_text == "100.0%"
    assert np.mean(np.abs(run(graph_def, x) - run(small, x)) > 1e-4) < 0.002


def triples(most):
    return st.tuples(*[st.integers(1, most)] * 3)


@settings(max_examples=30)
@given(triples(3), triples(3), triples(4), st.sampled_from(["SAME", "VALID"]))
def test_a_3d_convolution_is_spelled_with_a_2d_one(taps, strides, sizes, padding):
    x = inputs(2, *np.add(sizes, 2), 3)
    graph_def = build(
        lambda x, w: tf.nn.conv3d(x, w(*taps, 3, 4), [1, *strides, 1], padding) + w(4),
        (None, *x.shape[1:]),
    )
    standardize(edit := Edit(Graph(graph_def), [], ["output"]))
    changed = edit.graph.to_graph_def()
    assert "Conv3D" not in ops(changed)
    np.testing.assert_allclose(run(changed, x), run(graph_def, x), 0, 1e-5, strict=True)


@settings(max_examples=30)
@given(triples(3), triples(3), triples(4), st.sampled_from(["SAME", "VALID"]), st.booleans())
def test_a_3d_pool_is_spelled_with_2d_ones(taps, strides, sizes, padding, averages):
    x, pool = inputs(2, *np.add(sizes, 2), 3), tf.nn.avg_pool3d if averages else tf.nn.max_pool3d
    graph_def = build(lambda x, _: pool(x, taps, strides, padding), (None, *x.shape[1:]))
    standardize(edit := Edit(Graph(graph_def), [], ["output"]))
    changed = edit.graph.to_graph_def()
    assert not any(op.endswith("3D") for op in ops(changed))
    np.testing.assert_allclose(run(changed, x), run(graph_def, x), 0, 1e-5, strict=True)


def test_a_network_of_volumes_becomes_8_bit_and_takes_an_outlier():
    keras.utils.set_random_seed(0)
    x = y = keras.Input((6, 10, 10, 2))
    for options in ({}, {"strides": 2}, {"use_bias": False}):
        y = layers.Conv3D(32, 3, padding="same", activation="relu", **options)(y)
        y = y if options else layers.MaxPooling3D((2, 1, 1))(y)
    big = graphpress.load(keras.Model(x, y))
    small, unseen = big.quantize(inputs(20, 6, 10, 10, 2)), inputs(3, 6, 10, 10, 2, seed=2)
    assert "in 8 bits: 100.0%" in small.result and small.size < 0.33 * big.size
    unseen[1] *= 50
    for wanted, got in zip(big(unseen), small(unseen), strict=True):
        assert decibels(wanted, got) > 28


def refine(x, filter):
    return tf.nn.relu(tf.nn.conv2d(x, filter, 1, "SAME"))


def in_loop(x, filter):
    return tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, refine(y, filter)), (0, x))[1]


def in_branch(x, filter):
    return tf.cond(x[0, 0, 0, 0] > 0, lambda: refine(x, filter), lambda: x * 2)


CONTROL_FLOW = {
    "loop": in_loop,
    "branch": in_branch,
    "case": lambda x, filter: tf.switch_case(
        tf.cast(x[0, 0, 0, 0] > 0, tf.int32), [lambda: -x, lambda: refine(x, filter)]
    ),
    "map": lambda x, filter: tf.map_fn(lambda image: refine(image[None], filter)[0], x),
    "loop in a branch": lambda x, filter: tf.cond(
        x[0, 0, 0, 0] > 0, lambda: in_loop(x, filter), lambda: x
    ),
}


@pytest.mark.parametrize("name", CONTROL_FLOW)
def test_layers_in_loops_and_branches_become_8_bit(name):
    def network(x, w):
        return CONTROL_FLOW[name](x, tf.constant(w(3, 3, 64, 64)))

    graph_def = build(network, (None, 8, 8, 64), flow=2)
    small, summary = quantize(graph_def, inputs(20, 8, 8, 64))
    assert summary.coverage.share_text == "100.0%"
    assert small.ByteSize() < 0.33 * graph_def.ByteSize()
    for first in (-1, 1):
        x = inputs(3, 8, 8, 64, seed=2) * np.float32([1, 100, 0.01])[:, None, None, None]
        x[0, 0, 0, 0] = first
        np.testing.assert_array_equal(engine.Model(small)(x)[0], result := run(small, x))
        for wanted, got in zip(run(graph_def, x), result, strict=True):
            assert decibels(wanted, got) > 28


def test_a_module_that_jax_compiled_is_refused_with_the_way_to_export_it():
    graph = Graph(build(lambda x, w: tf.identity(x, name="module")))
    shapes, types = [tf.TensorShape(None)], [tf.float32]
    graph.put(
        make_node(
            "XlaCallModule",
            "module",
            ["input"],
            version=9,
            module=b"",
            Sout=shapes,
            Tin=types,
            Tout=types,
        )
    )
    with pytest.raises(graphpress.Error, match=r"XlaCallModule.*KERAS_BACKEND=tensorflow"):
        graphpress.load(graph.to_graph_def()).quantize()
