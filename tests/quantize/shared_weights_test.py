"""Weights that several layers or signatures use are stored once."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import graphpress
from graphpress import runtime
from support import FIXTURES, Weights, build, decibels, inputs, quantize, run, token_ids


def tower(x, filters):
    for filter in filters:
        x = tf.nn.relu(tf.nn.conv2d(x, filter, 1, "SAME"))
    return x


def test_the_towers_of_a_siamese_network_share_their_filters():
    def network(x, w):
        filters = [tf.constant(w(3, 3, 64, 64)) for _ in range(2)]
        return tower(x[:, :4], filters) + tower(x[:, 4:] * 0.5, filters)

    graph_def, x = build(network, (None, 8, 8, 64)), inputs(4, 8, 8, 64, seed=2)
    small, _ = quantize(graph_def, inputs(20, 8, 8, 64))
    assert small.ByteSize() < 0.29 * graph_def.ByteSize()
    assert decibels(run(graph_def, x), run(small, x)) > 28


@pytest.mark.parametrize("data", [None, token_ids(40, 6)])
def test_an_embedding_shares_its_table_with_the_logits(data):
    def network(ids, w):
        table = tf.constant(w(2000, 64))
        hidden = tf.tanh(tf.gather(table, ids) * 40) * np.geomspace(0.5, 2, 64, dtype="f")
        return tf.matmul(hidden, table, transpose_b=True)

    graph_def, ids = build(network, (None, 6), dtype=tf.int32), token_ids(4, 6, seed=2) * 20
    small, _ = quantize(graph_def, data)
    assert small.ByteSize() < 0.3 * graph_def.ByteSize()
    assert decibels(run(graph_def, ids), run(small, ids)) > 28


class TwoWays(tf.Module):
    def __init__(self, width=64):
        self.filters = [
            tf.Variable(Weights(1)(3, 3, 8, width)),
            tf.Variable(Weights(2)(3, 3, width, width)),
        ]
        self.dense = tf.Variable(Weights(3)(width, 8 * width))

    @tf.function(input_signature=[tf.TensorSpec([None, 8, 8, 8])])
    def of_floats(self, x):
        return {"y": tower(x, self.filters) @ self.dense}

    @tf.function(input_signature=[tf.TensorSpec([None, 6, 6, 8], tf.uint8)])
    def of_bytes(self, pixels):
        return {"y": tower(tf.cast(pixels, tf.float32) / 64 - 2, self.filters) @ self.dense}


FLOATS = inputs(20, 8, 8, 8)
BYTES = np.random.default_rng(0).integers(256, size=(20, 6, 6, 8), dtype=np.uint8)


@pytest.fixture
def two_ways():
    module = TwoWays()
    tf.saved_model.save(module, "big", {"serving_default": module.of_floats, "b": module.of_bytes})
    return module


def size_of(folder):
    return Path(folder, "saved_model.pb").stat().st_size


@pytest.mark.parametrize("signature_data", [{}, {"b": BYTES[4:]}])
def test_signatures_share_their_weights_wherever_the_model_runs(two_ways, signature_data):
    big = graphpress.load("big")
    small = big.quantize(FLOATS[4:], signature_data=signature_data)
    assert ("Signature b:" in small.result) == bool(signature_data)
    small.save("small")
    graphpress.load("small").save("again")
    assert max(size_of("small"), size_of("again")) < 0.4 * big.size
    graphpress.load_ops()
    for name, x in (("serving_default", FLOATS[:4]), ("b", BYTES[:4])):
        result = small.function(name)(x)
        assert decibels(big.function(name)(x), result) > 28
        for folder in ("small", "again"):
            served = tf.saved_model.load(folder).signatures[name](tf.constant(x))["y"]
            np.testing.assert_array_equal(served, result)
            np.testing.assert_array_equal(graphpress.load(folder).function(name)(x), result)
            np.testing.assert_array_equal(runtime.load(folder, signature=name)(x), result)


@pytest.mark.parametrize(
    ("name", "cure"), [("c", "use 'b'"), ("serving_default", "calibration_data serves it")]
)
def test_samples_must_be_for_a_signature_with_inputs_of_its_own(two_ways, name, cure):
    with pytest.raises(graphpress.Error, match=cure):
        graphpress.load("big").quantize(FLOATS, signature_data={name: BYTES})


def test_a_region_of_format_3_gives_what_it_gave():
    """Never regenerate it."""
    model = graphpress.load(FIXTURES / "format_3_shared_weights.pb")
    arrays = np.load(FIXTURES / "format_3_shared_weights.npz")
    np.testing.assert_allclose(model(arrays["input"]), arrays["output"], 0, 1e-5)
