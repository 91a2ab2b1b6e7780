"""Recurrent layers become 8-bit, hold their weights once, and stay near float on long inputs."""

import keras
import numpy as np
import pytest
from keras import layers

import graphpress
from graphpress.base.errors import InputError
from graphpress.graph import engine
from graphpress.graph.index import Graph
from graphpress.quantize.lower.regions import unwrap_regions
from support import decibels, inputs

UNITS, CHANNELS = 128, 96
RECURRENT = {
    "lstm": lambda x: layers.LSTM(UNITS)(x),
    "gru": lambda x: layers.GRU(UNITS, return_sequences=True)(x),
    "gru that resets first": lambda x: layers.GRU(UNITS, reset_after=False)(x),
    "simple": lambda x: layers.SimpleRNN(2 * UNITS, go_backwards=True)(x),
    "both directions": lambda x: layers.Bidirectional(layers.LSTM(UNITS, return_sequences=True))(x),
    "masked": lambda x: layers.GRU(UNITS, return_sequences=True)(layers.Masking()(x)),
    "given state": lambda x: layers.GRU(UNITS)(x, initial_state=layers.Dense(UNITS)(x[:, 0])),
    "hard gates": lambda x: layers.LSTM(UNITS, recurrent_activation="hard_sigmoid")(x),
    "sigmoid state": lambda x: layers.SimpleRNN(2 * UNITS, activation="sigmoid")(x),
    "masked in both directions": lambda x: layers.Bidirectional(
        layers.GRU(UNITS, return_sequences=True, bias_initializer="normal")
    )(layers.Masking()(x)),
    "encoder and decoder": lambda x: layers.LSTM(UNITS, return_sequences=True)(
        x, initial_state=layers.LSTM(UNITS, return_state=True)(layers.Masking()(x))[1:]
    ),
    "cell": lambda x: layers.RNN(layers.LSTMCell(UNITS))(x),
}

KEEP_THEIR_LOOPS = ("gru that resets first", "hard gates", "sigmoid state")


def model_of(layer):
    keras.utils.set_random_seed(0)
    x = keras.Input((None, CHANNELS))
    return keras.Model(x, layer(x))


def sequences(count, steps, seed=1):
    x = inputs(count, steps, CHANNELS, seed=seed) / 2
    x[::2, 1::3] = 0  # These steps are masked, where there is a mask.
    return x


@pytest.mark.parametrize("name", RECURRENT)
def test_each_kind_is_8_bit_and_its_error_does_not_build_up(name):
    big = graphpress.load(model := model_of(RECURRENT[name]))
    small = big.quantize(sequences(32, 20), max_error=np.inf)
    assert "in 8 bits: 100.0%" in str(small.result)
    assert small.size < 0.4 * big.size
    unwrap_regions(graph := Graph(small.graph_def))
    assert any("While" in node.op for node in graph.nodes.values()) == (name in KEEP_THEIR_LOOPS)
    alone = engine.Model(small.graph_def)
    for count, steps in ((3, 1), (5, 20), (1, 20), (2, 1000)):
        x = sequences(count, steps, seed=2)[::-1]
        assert decibels(big(x), small(x)) > 28, steps
        np.testing.assert_array_equal(alone(x)[0], small(x))
    assert decibels(model(x[:, :9]).numpy(), small(x[:, :9])) > 28


@pytest.mark.parametrize("regions", [True, False])
def test_a_layer_that_keeps_its_state_carries_it_from_call_to_call(regions):
    keras.utils.set_random_seed(0)
    x = keras.Input((5, CHANNELS), batch_size=2)
    big = graphpress.load(keras.Model(x, layers.LSTM(UNITS, stateful=True)(x)))
    small = big.quantize(sequences(32, 5), regions=regions)
    assert b"Int8Recurrent" in small.graph_def.SerializeToString()
    for x in np.split(sequences(8, 5, seed=2), 4):
        assert decibels(big(x), small(x)) > 28


def test_a_sample_does_not_depend_on_the_rest_of_its_batch():
    small = graphpress.load(model_of(RECURRENT["lstm"])).quantize(sequences(32, 20))
    x = sequences(7, 20, seed=2)
    np.testing.assert_array_equal(small(x), np.concatenate([small(each[None]) for each in x]))


def test_a_state_that_is_not_squashed_is_multiplied_in_float():
    big = graphpress.load(model_of(layers.SimpleRNN(UNITS, activation="relu")))
    small = big.quantize(sequences(32, 20), max_error=np.inf)
    assert "in 8 bits: 42.8%" in str(small.result)  # The input's share of the weights.


def test_an_unrolled_layer_holds_each_matrix_once():
    keras.utils.set_random_seed(0)
    x = keras.Input((6, CHANNELS))
    big = graphpress.load(keras.Model(x, layers.LSTM(2 * UNITS, unroll=True)(x)))
    small = big.quantize(sequences(64, 6))
    assert "in 8 bits: 100.0%" in str(small.result) and small.size < 0.33 * big.size
    unseen = sequences(8, 6, seed=2)
    assert decibels(big(unseen), small(unseen)) > 28


def test_a_head_of_few_classes_stays_float():
    def classify(x):
        return layers.Dense(1)(layers.GRU(UNITS)(layers.Dense(4 * UNITS)(x)))

    small = graphpress.load(model_of(classify)).quantize(sequences(32, 20))
    assert "too small to gain from 8 bits: MatMul" in str(small.result)


def test_the_portable_form_runs_the_loop_with_tensorflows_ops():
    big = graphpress.load(model_of(RECURRENT["lstm"]))
    small = big.quantize(sequences(32, 20), portable=True)
    assert b"Int8" not in small.graph_def.SerializeToString()
    assert decibels(big(x := sequences(2, 30, seed=2)), small(x)) > 30


def test_tensorflows_own_loop_runs_the_8_bit_product_and_is_not_quantized_twice():
    big = graphpress.load(model_of(RECURRENT["hard gates"]))
    small = big.quantize(sequences(32, 9), regions=False)
    assert decibels(big(x := sequences(2, 30, seed=2)), small(x)) > 30
    with pytest.raises(InputError, match="8-bit already"):
        small.quantize(sequences(8, 9))
