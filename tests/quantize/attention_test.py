"""Attention becomes one layer however it is spelt, and is left alone where that would be wrong."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import graphpress
from graphpress.graph.index import Graph
from graphpress.quantize.lower.regions import unwrap_regions
from support import build, decibels, inputs, not_whole, quantize, run

TOKENS, WIDTH = 12, 64
DATA = inputs(24, TOKENS, WIDTH)
CAUSAL = np.tri(TOKENS, dtype=bool)


def attention_nodes(graph_def):
    unwrap_regions(graph := Graph(graph_def))
    return [node for node in graph.nodes.values() if node.op == "Int8Attention"]


def network(mix, wrap=lambda function: function):
    def function(x, w):
        def heads():
            projected = tf.reshape(tf.matmul(x, w(WIDTH, WIDTH)), [-1, TOKENS, 4, 16])
            return tf.transpose(projected, [0, 2, 1, 3])

        mixed = tf.transpose(mix(heads(), heads(), heads()), [0, 2, 1, 3])
        return tf.matmul(tf.reshape(mixed, [-1, TOKENS, WIDTH]), w(WIDTH, WIDTH))

    return build(wrap(function), (None, TOKENS, WIDTH))


def with_scores(change):
    return lambda q, k, v: tf.nn.softmax(change(tf.matmul(q, k, transpose_b=True))) @ v


def by_einsum(q, k, v):
    shares = tf.nn.softmax(tf.einsum("bhkd,bhqd->bhqk", k, q * 0.25))
    return tf.einsum("bhqk,bhkd->bhqd", shares, v)


def by_groups(q, k, v):
    """As in Gemma, where the two queries of a group share a key."""
    q = tf.reshape(tf.transpose(q, [0, 2, 1, 3]), [-1, TOKENS, 2, 2, 16])
    k, v = (tf.transpose(x[:, :2], [0, 2, 1, 3]) for x in (k, v))
    shares = tf.nn.softmax(tf.where(CAUSAL, tf.einsum("btkgh,bskh->bkgts", q / 4, k), -1e9))
    mixed = tf.reshape(tf.einsum("bkgts,bskh->btkgh", shares, v), [-1, TOKENS, 4, 16])
    return tf.transpose(mixed, [0, 2, 1, 3])


def on_a_grid(scores, terms_of):
    grid = tf.reshape(scores / 4, [-1, 4, TOKENS, 3, 4])
    return tf.reshape(functools.reduce(tf.add, terms_of(grid), grid), [-1, 4, TOKENS, TOKENS])


def by_rows_and_columns(q, k, v):
    """As in ViTDet, where each query gives a term for each row of keys, and each column."""
    terms = [q[..., :3, None], q[..., None, 3:7]]
    return with_scores(lambda s: on_a_grid(s, lambda _: terms))(q, k, v)


SPELLINGS = {
    "scaled": with_scores(lambda s: 0.25 * s),
    "divided": with_scores(lambda s: s / 4),
    "added mask": with_scores(lambda s: np.float32(~CAUSAL * -1e9) + s / 4),
    "subtracted mask": with_scores(lambda s: s / 4 - np.float32(~CAUSAL * 1e9)),
    "selected": with_scores(lambda s: tf.where(CAUSAL, s / 4, -1e9)),
    "selected the other way": with_scores(lambda s: tf.where(~CAUSAL, -np.inf, s / 4)),
    "bias and mask": with_scores(lambda s: tf.where(CAUSAL, s / 4 + inputs(4, 1, TOKENS), -1e9)),
    "transposed keys": lambda q, k, v: tf.nn.softmax(q @ tf.transpose(k, [0, 1, 3, 2]) / 4) @ v,
    "einsum": by_einsum,
    "grouped einsum": by_groups,
    "capped": with_scores(lambda s: tf.where(CAUSAL, 2 * tf.tanh(s / 8) + inputs(TOKENS), -1e9)),
    "capped by a negative factor": with_scores(lambda s: -2 * tf.tanh(s / 8)),
    "terms for rows and columns": by_rows_and_columns,
    "scaled after the bias": with_scores(lambda s: (s - 3 * inputs(TOKENS)) / 4),
    "two biases": with_scores(lambda s: (s + 3 * inputs(TOKENS)) / 4 + np.float32(~CAUSAL * -1e9)),
    "scaled by its own depth": lambda q, k, v: (
        tf.nn.softmax(
            tf.matmul(q, k, transpose_b=True) * (1 / tf.sqrt(tf.cast(tf.shape(k)[-1], "float32")))
        )
        @ v
    ),
    "between float ops": lambda *operands: tf.roll(
        with_scores(lambda s: s / 4)(*(tf.roll(x, 1, 2) for x in operands)), 1, 2
    ),
    "operands of open sizes": lambda *operands: with_scores(lambda s: s / 4)(
        *(tf.reshape(x, [tf.shape(operands[0])[0], 4, -1, 16]) for x in operands)
    ),
}
# Each resembles attention, with its steps in an order that the op does not have.
LOOKALIKES = {
    "scaled after the mask": with_scores(lambda s: tf.where(CAUSAL, s, -4.0) / 4),
    "scores regrouped": with_scores(
        lambda s: tf.reshape(
            tf.reshape(s / 4, [-1, 2, 2, 6, 24]) + inputs(2, 1, 6, 24), [-1, 4, 12, 12]
        )
    ),
    "bias after the mask": with_scores(lambda s: tf.where(CAUSAL, s / 4, -1.0) + inputs(TOKENS)),
    "scores subtracted": with_scores(lambda s: inputs(TOKENS) - s / 4),
    "capped after the bias": with_scores(lambda s: 2 * tf.tanh(s / 8 + inputs(TOKENS))),
    "capped twice": with_scores(lambda s: 2 * tf.tanh(2 * tf.tanh(s / 8))),
    "a term for each row alone": with_scores(lambda s: on_a_grid(s, lambda x: [x[..., :1] / 9])),
    "transposed shares": lambda q, k, v: tf.matmul(
        tf.nn.softmax(tf.matmul(q, k, transpose_b=True) / 4), v, transpose_a=True
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_is_one_layer_in_8_bits(name):
    graph_def = network(SPELLINGS[name])
    int8, summary = quantize(graph_def, DATA, max_error=np.inf)
    (node,) = attention_nodes(int8)
    assert node.attr["rounds"].b and "in 8 bits: 100.0%" in str(summary)
    x = inputs(4, TOKENS, WIDTH, seed=5)
    assert decibels(run(graph_def, x), run(int8, x)) > 30


@pytest.mark.parametrize("name", LOOKALIKES)
def test_a_lookalike_keeps_its_meaning(name):
    graph_def = network(LOOKALIKES[name])
    int8 = quantize(graph_def, DATA, max_error=np.inf)[0]
    assert decibels(run(graph_def, DATA), run(int8, DATA)) > 30


def by_index(joined):
    return [tf.transpose(joined[:, :, i], [0, 2, 1, 3]) for i in (2, 0, 1)]


def by_unstacking(joined):
    return tf.unstack(tf.transpose(joined, [2, 0, 3, 1, 4]))


def in_windows(scores):
    windows = tf.reshape(scores + inputs(4, TOKENS, TOKENS), [-1, 3, 4, TOKENS, TOKENS])
    masks = np.float32(inputs(3, 1, TOKENS, TOKENS, seed=3) > 0.5) * -100
    return tf.reshape(windows + masks, [-1, 4, TOKENS, TOKENS])


@pytest.mark.parametrize("change", [tf.identity, in_windows])
@pytest.mark.parametrize("split", [by_index, by_unstacking])
def test_the_operands_of_one_product_are_read_where_they_lie(split, change):
    def function(x, w):
        joined = tf.reshape(x, [-1, TOKENS, WIDTH]) @ w(WIDTH, 3 * WIDTH)
        q, k, v = split(tf.reshape(joined, [-1, TOKENS, 3, 4, 16]))
        mixed = tf.nn.softmax(change(q * 0.25 @ tf.transpose(k, [0, 1, 3, 2]))) @ v
        mixed = tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), [-1, 3 * TOKENS, WIDTH])
        return mixed @ w(WIDTH, WIDTH)

    graph_def, x = build(function, (None, 3 * TOKENS, WIDTH)), inputs(28, 3 * TOKENS, WIDTH)
    for portable in (True, False):
        int8, summary = quantize(graph_def, x[4:], max_error=np.inf, portable=portable)
        assert decibels(run(graph_def, x[:4]), run(int8, x[:4])) > 30
    (node,) = attention_nodes(int8)
    assert len(set(node.input[:3])) == 1 and "in 8 bits: 100.0%" in str(summary)


def test_keep_float_reaches_attention_behind_ops_of_open_sizes():
    graph_def = network(SPELLINGS["operands of open sizes"])
    (softmax,) = (node.name for node in graph_def.node if node.op == "Softmax")
    assert not attention_nodes(quantize(graph_def, DATA, keep_float=softmax)[0])


@pytest.mark.parametrize("square", [tf.square, lambda x: x**2.0, lambda x: x * x])
def test_each_heads_norm_and_rotary_positions_are_one_layer_each(square):
    cosines, sines = (f(inputs(TOKENS, 1, 16)) for f in (np.cos, np.sin))

    def function(x, w):
        x = tf.reshape(x @ w(WIDTH, WIDTH), [-1, TOKENS, 4, 16])
        x *= tf.math.rsqrt(tf.reduce_mean(square(x), -1, keepdims=True) + 1e-6)
        turned = tf.reshape(tf.stack([-x[..., 8:], x[..., :8]], -2), [-1, TOKENS, 4, 16])
        return tf.reshape(x * cosines + turned * sines, [-1, TOKENS, WIDTH]) @ w(WIDTH, WIDTH)

    int8 = quantize(graph_def := build(function, (None, TOKENS, WIDTH)), DATA)[0]
    assert decibels(run(graph_def, DATA), run(int8, DATA)) > 30
    unwrap_regions(graph := Graph(int8))
    ops = {node.op for node in graph.nodes.values()}
    assert {"Int8LayerNorm", "Int8Rotary"} <= ops and not {"Mean", "Pack", "Square", "Pow"} & ops


def test_each_heads_norm_is_one_layer_at_any_length():
    def function(x, w):
        x = tf.einsum("btc,chd->bthd", x, w(WIDTH, 4, 16))
        x *= tf.math.rsqrt(tf.reduce_mean(x**2.0, -1, keepdims=True) + 1e-6)
        return tf.einsum("bthd,hdc->btc", x * inputs(16), w(4, 16, WIDTH))

    int8 = quantize(graph_def := build(function, (None, None, WIDTH)), DATA)[0]
    assert decibels(run(graph_def, DATA[:, :5]), run(int8, DATA[:, :5])) > 30
    unwrap_regions(graph := Graph(int8))
    assert not {"Mean", "Pow"} & {node.op for node in graph.nodes.values()}


def test_shares_that_are_an_output_are_still_computed():
    def mix(q, k, v):
        shares = tf.nn.softmax(tf.matmul(q, k, transpose_b=True) / 4)
        return tf.identity(shares, "output_shares") @ v

    int8 = quantize(graph_def := network(mix), DATA, max_error=np.inf)[0]
    assert not attention_nodes(int8)
    assert decibels(*(run(x, DATA, "output_shares") for x in (graph_def, int8))) > 30


def test_scores_too_large_for_8_bits_stay_in_float():
    int8 = quantize(network(with_scores(lambda s: s * 40)), DATA, max_error=np.inf)[0]
    assert [node.attr["rounds"].b for node in attention_nodes(int8)] == [False]


def test_attention_that_is_little_of_the_work_stays_in_float():
    def then_wide_layers(function):
        return lambda x, w: tf.nn.relu(function(x, w) @ w(WIDTH, 2048)) @ w(2048, WIDTH)

    int8 = quantize(network(SPELLINGS["scaled"], then_wide_layers), DATA, max_error=np.inf)[0]
    assert [node.attr["rounds"].b for node in attention_nodes(int8)] == [False]


def test_it_runs_beside_ops_that_the_engine_lacks():
    def mix(q, k, v):
        keeps = tf.sign(k[..., :1, :TOKENS]) < 2  # It is true, but only at run time.
        return with_scores(lambda s: tf.where(keeps & CAUSAL, s / 4, -1e9))(q, k, v)

    int8 = quantize(graph_def := network(mix, not_whole), DATA)[0]
    assert len(attention_nodes(int8)) == 1
    assert decibels(run(graph_def, DATA), run(int8, DATA)) > 30


@pytest.mark.parametrize("name", ["bias and mask", "capped"])
def test_the_portable_form_has_only_tensorflows_ops(name):
    int8 = quantize(graph_def := network(SPELLINGS[name]), DATA, portable=True)[0]
    assert not any(node.op.startswith("Int8") for node in int8.node)
    assert decibels(run(graph_def, DATA), run(int8, DATA)) > 30


KERAS = {
    "self": lambda x: layers.MultiHeadAttention(4, 16)(x, x),
    "causal": lambda x: layers.MultiHeadAttention(4, 16)(x, x, use_causal_mask=True),
    "cross": lambda x: layers.MultiHeadAttention(4, 16, 24)(x[:, :5], x),
    "grouped queries": lambda x: layers.GroupQueryAttention(16, 4, 2)(x, x),
    "one head": lambda x: layers.Attention()([x, x]),
}


@pytest.mark.parametrize("masks", [False, True])
@pytest.mark.parametrize("name", KERAS)
def test_keras_layers_at_any_length(name, masks):
    keras.utils.set_random_seed(0)
    ids = keras.Input((None,), dtype="int32")
    x = layers.Embedding(50, WIDTH, "normal", mask_zero=masks)(ids) * 10
    model = keras.Model(ids, layers.Dense(WIDTH)(KERAS[name](layers.Dense(WIDTH)(x))))
    tokens = np.random.default_rng(0).integers(1, 50, (36, 150), np.int32)
    tokens[::2, 9:] = 0
    small = graphpress.load(model).quantize(tokens[4:, :24], max_error=np.inf)
    assert len(attention_nodes(small.graph_def)) == 1
    for length in (1, 24, 150):
        assert decibels(model(tokens[:4, :length]).numpy(), small(tokens[:4, :length])) > 28
