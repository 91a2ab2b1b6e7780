"""At run time: inputs outside the calibrated range, NaN, and the other samples of a batch."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from graphpress.graph import engine
from support import DATA, build, decibels, inputs, ops, quantize, run, small_network


def dense(x, w, channels):
    return tf.matmul(x, w(x.shape[-1], channels)) + w(channels)


def around_a_float_op(x, w):
    y = tf.nn.relu(w.conv(x, 16))
    return w.conv(tf.nn.relu(w.conv(tf.nn.elu(w.conv(y, 16)), 16) + y), 8)


def rows_into_a_sequence(x, w):
    """Each row is rounded alone, and a reshape then joins the rows of a sample."""
    rows = tf.nn.relu(dense(tf.reshape(x, [-1, 36]), w, 64))
    return tf.nn.conv1d(tf.reshape(rows, [-1, 12, 64]), w(3, 64, 32), 1, "SAME")


def flattened(x, w):
    x = tf.nn.max_pool2d(tf.pad(w.conv(x, 16), [[0, 0], [1, 1], [1, 1], [0, 0]]), 2, 2, "VALID")
    return dense(tf.nn.relu(dense(tf.reshape(x, [-1, 49 * 16]), w, 64)), w, 32)


def joined(x, w):
    x = tf.nn.relu(w.conv(x, 16))
    x = tf.concat([tf.nn.avg_pool2d(x, 2, 1, "SAME"), tf.nn.swish(w.conv(x, 8))], 3)
    x = tf.image.resize(tf.transpose(x, [0, 2, 1, 3])[:, 2:], [20, 24])
    return w.conv(tf.nn.depthwise_conv2d(x, w(3, 3, 24, 1), [1] * 4, "SAME"), 8)


def capped(x, w):
    """Its small channels get gains, and an outlier takes them up to the cap."""
    sizes = np.float32(np.logspace(-2, 0, 32))
    x = tf.nn.relu6(tf.nn.conv2d(x, w(3, 3, 3, 32) * sizes, 1, "SAME"))
    return tf.nn.depthwise_conv2d(x, w(3, 3, 32, 1) / sizes[:, None] ** 0.5, [1] * 4, "SAME")


NETWORKS = [capped, around_a_float_op, rows_into_a_sequence, flattened, joined]


@pytest.fixture(scope="module", params=NETWORKS, ids=lambda function: function.__name__)
def network(request):
    return build(request.param)


@pytest.fixture(scope="module", params=[True, False], ids=["calibrated", "run-time ranges"])
def int8(request, network):
    result, summary = quantize(network, inputs(60, 12, 12, 3) if request.param else None)
    assert summary.coverage.share_text == "100.0%"
    return result


@settings(max_examples=5)
@given(st.lists(st.sampled_from([1, 1, 3, -40, 1e6]), min_size=2, max_size=5))
def test_each_sample_is_near_float_and_the_same_as_alone(network, int8, factors):
    x = inputs(len(factors), 12, 12, 3, seed=2) * np.float32(factors)[:, None, None, None]
    together, expected = run(int8, x), run(network, x)
    for index in range(len(x)):
        assert decibels(expected[index], together[index]) > 20
        np.testing.assert_array_equal(run(int8, x[index, None])[0], together[index])


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_gives_nan_for_its_sample_alone(int8, special):
    x = DATA[:3].copy()
    x[1, 5, 5, 0] = special
    result = run(int8, x)
    assert np.isnan(result[1]).any() and not np.isinf(result).any()
    np.testing.assert_array_equal(result[[0, 2]], run(int8, DATA[:3])[[0, 2]])


def test_a_large_batch_that_runs_in_slices_keeps_its_outliers():
    def function(x, w):
        x = tf.nn.relu(w.conv(tf.nn.relu(w.conv(x, 64, 1)), 64, 1))
        return dense(tf.reshape(tf.nn.max_pool2d(x, 8, 8, "VALID"), [-1, 64 * 64]), w, 1024)

    graph_def, x = build(function, (None, 64, 64, 3)), inputs(12, 64, 64, 3)
    int8 = quantize(graph_def, x[:5], effort="fast")[0]
    x[[3, 10]] *= 50
    x[7, 0, 0, 0] = np.nan
    alone = np.concatenate([run(int8, each[None]) for each in x])
    assert decibels(run(graph_def, x)[[3, 10]], alone[[3, 10]]) > 30 and np.isnan(alone[7]).all()
    np.testing.assert_array_equal(run(int8, x), alone)
    model = engine.Model(int8, threads=2)
    np.testing.assert_array_equal(model(x)[0], alone)
    np.testing.assert_array_equal(model(x[[0] * 12])[0], alone[[0] * 12])


def test_a_small_column_has_bounds_of_its_own():
    units = np.float32(np.logspace(-3, 3, 64))
    graph_def = build(
        lambda x, w: dense(tf.nn.relu(dense(x / units, w, 128)), w, 16), (None, len(units))
    )
    int8, x = quantize(graph_def, inputs(60, 64) * units)[0], inputs(4, 64, seed=2) * units
    x[:, 0] *= 100
    assert decibels(run(graph_def, x), run(int8, x)) > 30


def with_equal_halves(*shape, seed=1):
    x = inputs(*shape, seed=seed)
    half = shape[-1] // 2
    x[..., half:] = x[..., :half] + x[..., half:] / 10
    return x


def differences(x, w):
    """They are small while the halves agree, however large the values are."""
    weights = w(x.shape[-1] // 2, 64)
    weights = np.concatenate([weights, -weights])
    if len(x.shape) == 2:
        return tf.nn.relu(tf.matmul(x, weights))
    return tf.nn.relu(tf.nn.conv2d(x, weights[None, None], 1, "SAME"))


def pooled(x, w):
    x = tf.nn.max_pool2d(differences(x, w), 2, 2, "VALID")
    return dense(tf.reduce_mean(tf.nn.relu(w.conv(x, 64) + x), [1, 2]), w, 32)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x, w: dense(tf.nn.relu(dense(differences(x, w), w, 64)), w, 32), (64,)),
        (lambda x, w: w.conv(w.conv(differences(x, w), 16), 8), (8, 8, 16)),
        (pooled, (8, 8, 16)),
        (pooled, (32, 32, 16)),  # Too large to count all its codes.
    ],
)
def test_usual_values_in_an_unusual_combination_are_not_clipped_inside(function, shape):
    graph_def = build(function, (None, *shape))
    data = with_equal_halves(100, *shape)
    int8 = quantize(graph_def, data, max_error=np.inf)[0]
    x = data[:70].copy()
    x[[1, 40, 69], ..., shape[-1] // 2 :] *= -1
    x = x.clip(-2, 2)
    x[5] *= 9  # An outlier of the other kind must not hide them.
    together, expected = run(int8, x), run(graph_def, x)
    for index in (1, 40, 69):
        assert decibels(expected[index], together[index]) > 25
    np.testing.assert_array_equal(together, np.concatenate([run(int8, each[None]) for each in x]))
    np.testing.assert_array_equal(engine.Model(int8, threads=2)(x)[0], together)


def test_clipping_is_noticed_in_the_slices_of_a_volume():
    def function(x, w):
        weights = w(1, 3, 3, 16, 16)
        weights[..., 8:, :] = -weights[..., :8, :] * 0.98
        x = tf.nn.conv3d(x, weights, [1] * 5, "SAME")
        return tf.nn.conv3d(x, w(3, 3, 3, 16, 16), [1] * 5, "SAME")

    graph_def, data = build(function, (None, 3, 16, 16, 16)), with_equal_halves(20, 3, 16, 16, 16)
    x = data[:2].copy()
    x[1, ..., 8:] *= -1
    actual = run(quantize(graph_def, data, max_error=np.inf)[0], x)
    assert decibels(run(graph_def, x)[1], actual[1]) > 25


def test_clipping_inside_is_no_error_where_a_later_layer_mixes_samples():
    def function(x, w):
        return w.conv(tf.transpose(w.conv(differences(x, w), 16), [1, 0, 2, 3]), 8, 1)

    data = with_equal_halves(50, 8, 8, 16)
    int8 = quantize(build(function, (None, 8, 8, 16)), data, max_error=np.inf)[0]
    assert np.isfinite(run(int8, inputs(4, 8, 8, 16).clip(-2, 2))).all()


def test_a_range_that_training_gave_still_clips_an_outlier():
    def function(x, w):
        x = tf.quantization.fake_quant_with_min_max_args(w.conv(x, 16), -1, 1)
        return w.conv(x, 16)

    graph_def = build(function)
    assert decibels(run(graph_def, DATA * 5), run(quantize(graph_def, DATA)[0], DATA * 5)) > 25


@pytest.mark.parametrize("options", [{"regions": False}, {"portable": True}])
@pytest.mark.parametrize(("factor", "cause"), [(10, "outside the range -4"), (np.nan, "NaN")])
def test_without_a_region_an_outlier_is_an_error_that_names_the_input(options, factor, cause):
    int8 = quantize(build(small_network), DATA, **options)[0]
    assert np.isfinite(run(int8, DATA * 1.5)).all()
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"input[^']*' holds .*{cause}"):
        run(int8, DATA * factor)


def mixing_samples(x, w):
    x = tf.nn.relu(w.conv(x, 16))
    return w.conv(tf.transpose(x, [1, 0, 2, 3]), 8, 1)


def test_an_outlier_is_an_error_where_a_layer_would_mix_it_with_other_samples():
    graph_def = build(mixing_samples)
    int8 = quantize(graph_def, DATA)[0]
    assert decibels(run(graph_def, DATA[:1] * 9), run(int8, DATA[:1] * 9)) > 30
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"'input' holds .* outside the range"):
        run(int8, DATA * 9)


def around(move):
    return lambda x, w: w.conv(move(tf.nn.relu(w.conv(x, 16))), 8, 1)


def tokens_as_rows(x, w):
    """Each pixel is a sample of its own for a while."""
    rows = tf.nn.relu(tf.matmul(tf.reshape(w.conv(x, 32), [-1, 32]), w(32, 32)))
    return w.conv(tf.transpose(tf.reshape(rows, [-1, 12, 12, 32]), [0, 2, 1, 3]), 16)


def regrouped(x, w):
    """The 3 parts of a sample become 4."""
    x = w.conv(tf.reshape(w.conv(x, 16), [-1, 4, 12, 16]), 16)
    return w.conv(tf.reshape(x, [-1, 3, 12, 16]), 8)


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize(
    "function",
    [
        mixing_samples,
        tokens_as_rows,
        regrouped,
        around(lambda x: tf.concat([x, x], 0)),
        around(lambda x: tf.pad(x, [[1, 0], [0, 0], [0, 0], [0, 0]])),
        around(lambda x: tf.tile(x, [2, 1, 1, 1])),
        around(lambda x: x[::2]),
        around(lambda x: tf.reduce_mean(x, 0, keepdims=True)),
    ],
)
def test_a_mild_outlier_shares_a_range_with_the_samples_that_it_is_mixed_with(function, count):
    graph_def, x = build(function), DATA[:count].copy()
    int8 = quantize(graph_def, DATA)[0]
    x[0] *= 1.6
    assert decibels(run(graph_def, x), run(int8, x)) > 30


def test_without_samples_a_batch_on_the_second_axis_stays_apart_too():
    def function(x, w):
        x = tf.concat([tf.nn.relu(dense(x, w, 64)), dense(x, w, 64)], -1)
        return dense(x, w, 64)

    graph_def, x = build(function, (6, None, 64)), inputs(6, 2, 64)
    int8 = quantize(graph_def)[0]
    assert ops(int8)["Int8Region"]
    x[:, 1] *= 1000
    np.testing.assert_array_equal(run(int8, x)[:, :1], run(int8, x[:, :1]))
