"""A group norm becomes one layer however it is spelt, and what only resembles one does not."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import graphpress
from graphpress.graph.index import Graph
from graphpress.quantize.lower.regions import unwrap_regions
from support import DATA, build, decibels, inputs, quantize, run

CHANNELS = 16


def inner_ops(graph_def):
    unwrap_regions(graph := Graph(graph_def))
    return [node.op for node in graph.nodes.values()]


def normalized(x, axes):
    mean, variance = tf.nn.moments(x, axes, keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 1e-3)


def by_groups(x, change=lambda y: normalized(y, [1, 2, 4]), back=None):
    return tf.reshape(change(tf.reshape(x, [-1, 12, 12, 4, 4])), back or tf.shape(x))


def by_mean_square(y):
    mean = tf.reduce_mean(y, [1, 2, 4], keepdims=True)
    variance = tf.reduce_mean(y * y, [1, 2, -1], keepdims=True) - mean * mean
    return (y - mean) / tf.sqrt(variance + 1e-3) * (2 + inputs(4, 4)) + inputs(4, 1)


def network(norm):
    return build(lambda x, w: w.conv(tf.nn.silu(norm(w.conv(x, CHANNELS))), 8))


SPELLINGS = {
    "moments": by_groups,
    "scaled after the join": lambda x: by_groups(x) * (2 + inputs(CHANNELS)) + inputs(CHANNELS),
    "mean square": lambda x: by_groups(x, by_mean_square, [-1, 12, 12, CHANNELS]),
    "instance norm": lambda x: normalized(x, [1, 2]) * (2 + inputs(CHANNELS)),
}
LOOKALIKES = {
    "over the batch": lambda x: by_groups(x, lambda y: normalized(y, [0, 1, 2, 4])),
    "over the groups": lambda x: by_groups(x, lambda y: normalized(y, [1, 2, 3])),
    "two kinds of mean": lambda x: by_groups(
        x, lambda y: normalized(y, [1, 2, 4]) + tf.reduce_mean(y, [1, 4], keepdims=True)
    ),
    "not centered": lambda x: x * tf.math.rsqrt(tf.reduce_mean(x * x, [1, 2], keepdims=True) + 1),
    "joined in another shape": lambda x: by_groups(x, back=[-1, 12, 6, 2 * CHANNELS]),
    "split into more samples": lambda x: tf.reshape(
        normalized(tf.reshape(x, [-1, 12, 12, 4, 2]), [1, 2, 4]), tf.shape(x)
    ),
    "split across pixels": lambda x: tf.reshape(
        normalized(tf.reshape(x, [-1, 12, 6, 4, 8]), [1, 2, 4]), tf.shape(x)
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_is_one_layer(name):
    graph_def, x = network(SPELLINGS[name]), inputs(4, 12, 12, 3, seed=5)
    int8, portable = (quantize(graph_def, DATA, portable=each)[0] for each in (False, True))
    found = inner_ops(int8)
    assert found.count("Int8GroupNorm") == 1 and not {"Mean", "Sigmoid", "Reshape"} & {*found}
    assert all(decibels(run(graph_def, x), run(each, x)) > 30 for each in (int8, portable))


@pytest.mark.parametrize("name", LOOKALIKES)
def test_a_lookalike_keeps_its_meaning(name):
    int8 = quantize(graph_def := network(LOOKALIKES[name]), DATA, max_error=np.inf)[0]
    assert decibels(run(graph_def, DATA), run(int8, DATA)) > 30


def test_a_layer_norm_of_one_token_stays_a_layer_norm():
    graph_def = build(lambda x, w: normalized(x @ w(64, 64), [2]) @ w(64, 64), (None, 1, 64))
    assert "Int8LayerNorm" in inner_ops(quantize(graph_def, inputs(32, 1, 64))[0])


@pytest.mark.parametrize(("rank", "groups"), [(1, 4), (2, 4), (2, 1), (2, -1)])
def test_keras_layers_at_any_size(rank, groups):
    keras.utils.set_random_seed(0)
    convolution = getattr(layers, f"Conv{rank}D")
    norm = layers.GroupNormalization(groups, gamma_initializer="normal", beta_initializer="normal")
    stack = [convolution(CHANNELS, 3), norm, layers.ReLU(), convolution(8, 3)]
    model = keras.Sequential([keras.Input((*[None] * rank, 3)), *stack])
    small = graphpress.load(model).quantize(inputs(32, *[24] * rank, 3), max_error=np.inf)
    assert inner_ops(small.graph_def).count("Int8GroupNorm") == 1
    x = inputs(2, *[31] * rank, 3, seed=5)
    assert decibels(model(x).numpy(), small(x)) > 28


def test_a_norm_after_upsampling():
    """Keras splits its channels by constant sizes, so the image's must stay known."""
    keras.utils.set_random_seed(0)
    stack = [layers.UpSampling2D(), layers.Conv2D(CHANNELS, 5), layers.GroupNormalization(4)]
    model = keras.Sequential([keras.Input((12, 12, 3)), *stack, layers.Conv2D(8, 3)])
    small = graphpress.load(model).quantize(DATA, max_error=np.inf)
    assert inner_ops(small.graph_def).count("Int8GroupNorm") == 1
    x = inputs(2, 12, 12, 3, seed=5)
    assert decibels(model(x).numpy(), small(x)) > 28
