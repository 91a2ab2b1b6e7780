"""A float depthwise layer sums its rows for a mean, and every reduction stays right."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import graphpress
from engine_checks import Traced

raw = graphpress.load_ops().raw
REDUCTIONS = [
    (tf.reduce_mean, np.mean, (1, 2)),
    (tf.reduce_sum, np.sum, (1, 2)),
    (tf.reduce_max, np.max, (1, 2)),
    (tf.reduce_mean, np.mean, (1,)),
    (tf.reduce_mean, np.mean, (2,)),
]


def check(random, shape, size=3, stride=1, activation="HARD_SWISH", reductions=REDUCTIONS):
    channels = shape[-1]
    weights = np.int16(random.integers(-99, 100, (size, size, channels, 1)))

    def depthwise(x, stride):
        scales, bias = [0.01] * channels, [0.5] * channels
        window = {"strides": [1, stride, stride, 1], "padding": "SAME"}
        return raw.Int8FloatDepthwise(
            input=x,
            filter=weights,
            filter_scales=scales,
            bias=bias,
            activation=activation,
            **window,
        )

    def network(x):
        image = depthwise(depthwise(x, 1), stride)
        return [image, *(reduce(image, axes) for reduce, _, axes in reductions)]

    x = np.float32(random.normal(size=shape))
    traced = Traced(network, [x])
    image, *results = traced.model(threads=1)(x)
    for result, (_, reduce, axes) in zip(results, reductions, strict=True):
        bound = 1e-5 * reduce(np.abs(image), axes)
        assert (np.abs(result - reduce(np.float64(image), axes)) <= bound).all()
    for result, shared in zip(results, traced.model(threads=3)(x)[1:], strict=True):
        np.testing.assert_array_equal(shared, result)


@given(
    st.integers(0, 2**32).map(np.random.default_rng),
    st.sampled_from(["NONE", "RELU6", "HARD_SWISH", "FAST_SWISH", "TANH"]),
)
def test_any_window_and_activation(random, activation):
    shape = [random.integers(1, 3), *random.integers(1, 40, 2), random.integers(1, 70)]
    check(random, shape, random.choice([2, 3, 3, 5, 5]), int(random.integers(1, 3)), activation)


@pytest.mark.parametrize("shape", [(6, 60, 50, 64), (1, 2, 20000, 16)])
@pytest.mark.parametrize("reductions", [REDUCTIONS[:1], REDUCTIONS, REDUCTIONS[::-1]])
def test_a_sliced_batch_and_long_rows(shape, reductions):
    check(np.random.default_rng(0), shape, reductions=reductions)
