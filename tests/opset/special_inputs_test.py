"""The results that docs/engine.md gives for empty batches, single pixels, NaN and infinity.

The sweep in tests/engine shows that every kernel path agrees on such inputs.
"""

import numpy as np
import pytest
import tensorflow as tf

import graphpress
from graphpress.graph import engine
from support import (
    build,
    decibels,
    inputs,
    ops,
    quantize,
    run,
    small_network,
    small_transformer,
    token_ids,
)

NAN, INF = np.nan, np.inf
ANY_SIZE = (None, None, None, 3)
raw = graphpress.load_ops().raw


def in_both_runtimes(graph_def, x):
    result = run(graph_def, x)
    np.testing.assert_array_equal(engine.Model(graph_def)(x)[0], result, strict=True)
    return result


@pytest.fixture(scope="module", params=["calibrated", "run-time ranges", "lone layers"])
def graphs(request):
    graph_def = build(small_network, ANY_SIZE)
    samples = None if request.param == "run-time ranges" else inputs(200, 1, 1, 3)
    return graph_def, quantize(graph_def, samples, regions=request.param != "lone layers")[0]


def test_an_empty_batch_gives_an_empty_result(graphs):
    empty = inputs(0, 12, 12, 3)
    assert in_both_runtimes(graphs[1], empty).shape == (0, 10)
    assert engine.Model(graphs[0])(empty)[0].shape == (0, 10)


def test_an_empty_batch_of_tokens_gives_an_empty_result():
    graph_def = build(small_transformer, (None, 8), dtype=tf.int32)
    int8 = quantize(graph_def, token_ids(8, 8))[0]
    assert in_both_runtimes(int8, token_ids(0, 8)).shape == (0, 8, 32)


def test_one_pixel_is_an_image_like_any_other(graphs):
    x = inputs(5, 1, 1, 3, seed=2)
    assert decibels(run(graphs[0], x), in_both_runtimes(graphs[1], x)) > 20


def test_an_image_that_a_valid_filter_overhangs_is_empty_or_refused_as_in_float():
    graph_def = build(lambda x, w: w.conv(x, 16, 3, padding="VALID"), ANY_SIZE)
    int8 = quantize(graph_def, inputs(2, 8, 8, 3))[0]
    assert in_both_runtimes(int8, inputs(1, 2, 2, 3)).shape == (1, 0, 0, 16)
    with pytest.raises(tf.errors.InvalidArgumentError, match="is less than the filter's"):
        run(int8, inputs(1, 1, 1, 3))


def test_special_pixels_give_nan_and_leave_the_other_images_alone(graphs):
    special = inputs(2, 1, 1, 3)
    special[0] = [NAN, INF, -INF]
    if "Int8Region" not in ops(graphs[1]):
        with pytest.raises(tf.errors.InvalidArgumentError, match="holds NaN or infinity"):
            run(graphs[1], special)
        return
    result = in_both_runtimes(graphs[1], special)
    assert np.isnan(result[0]).all()
    np.testing.assert_array_equal(result[1:], run(graphs[1], special[1:]))


def test_nan_passes_through_an_activation_of_floats():
    x, unit = np.float32([NAN, INF, -INF, 0] * 10), [1, 0]
    for activation, expected in (("RELU6", [NAN, 6, 0, 0]), ("SIGMOID", [NAN, 1, 0, 0.5])):
        y = raw.int8_activation(x, unit, unit, [1], [0], activation=activation, out_type=tf.float32)
        np.testing.assert_allclose(y, expected * 10, atol=1e-6)


@pytest.mark.parametrize("length", [3, 40])
def test_the_float_layers_of_a_region_spread_nan_along_a_row(length):
    x = np.ones((4, length), np.float32)
    x[:3, 1] = NAN, INF, -INF
    shares = raw.int8_softmax(x).numpy()
    assert np.isnan(shares[:2]).all()
    np.testing.assert_allclose(shares[2], (x[2] == 1) / (length - 1), 1e-6, 1e-37)
    normed = raw.int8_layer_norm(x, [1.0], [0.0], 1e-3).numpy()
    assert np.isnan(normed[:3]).all() and not normed[3].any()
    np.testing.assert_array_equal(raw.int8_arithmetic(x, x, "SUB"), np.where(x == 1, 0, NAN))


def test_a_row_that_is_scaled_alone_gives_nan_if_it_is_not_finite():
    def product(*row):
        weights, ones = np.eye(4, dtype=np.int8), np.ones(4, np.float32)
        arguments = np.float32([row]), [1, 128], [1, 0], weights, ones, 0 * ones, [], []
        return raw.int8_row_mat_mul(*arguments, out_type=tf.float32).numpy()[0]

    assert all(np.isnan(product(special, 0, 0, 127)).all() for special in (NAN, INF, -INF))
    np.testing.assert_array_equal(product(1, 2, -128, 127), [1, 2, -128, 127])


def test_denormal_floats_count_as_zero():
    assert not raw.int8_arithmetic(np.float32([1e-40] * 50000), [1e30], "MUL").numpy().any()


def test_a_float_max_pool_in_the_engine_hands_on_nan():
    graph_def = build(lambda x, w: tf.nn.max_pool2d(x, 2, 2, "VALID"), (1, 2, 2, 2))
    x = np.float32([0, 0, 3, NAN, -INF, 2, 1, 1]).reshape(1, 2, 2, 2)
    np.testing.assert_array_equal(engine.Model(graph_def)(x)[0].ravel(), [3, NAN])
