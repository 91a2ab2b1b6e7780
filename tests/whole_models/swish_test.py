"""A float swish is one pass, with the bits of its separate ops."""

import numpy as np
import pytest
import tensorflow as tf

from engine_checks import Traced, check, values

X = np.float32([*values("float32", 200, low=-30, high=30), 0, np.inf, -200, 1e30, np.nan])


@pytest.mark.parametrize(
    "swish", [tf.nn.silu, lambda x: x * tf.sigmoid(x), lambda x: tf.sigmoid(x) * x]
)
def test_it_has_the_bits_of_a_sigmoid_and_a_product(swish):
    result, sigmoid = Traced(lambda x: [swish(x), tf.sigmoid(x)], [X]).model()(X)
    np.testing.assert_array_equal(result, X * sigmoid)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * tf.sigmoid(x * 1.7),
        lambda x: x * tf.tanh(x),
        lambda x: x * (tf.sigmoid(x) + 1),
        lambda x: [(y := x + 1) * 1.0 + 2, y],
        lambda x: [tf.nn.relu((y := x * 3) * 1.0), y * tf.sigmoid(y * 1.0)],
    ],
)
def test_other_products_and_other_readers_keep_their_values(function):
    check(function, values("float32", 3, 20))
