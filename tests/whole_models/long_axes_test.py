"""The ops that take other ways once several axes are long enough for vectors, bands or chunks."""

import numpy as np
import pytest
import tensorflow as tf

from engine_checks import Traced, check, values
from graphpress.base.errors import InputError

SEEDS = range(12)


def any_shape(random, rank):
    return [int(size) for size in random.choice([1, 3, 8, 9, 16, 21, 35], rank)]


@pytest.mark.parametrize("seed", range(30))
def test_transposes(seed):
    random = np.random.default_rng(seed)
    shape = any_shape(random, random.integers(2, 5))
    order = random.permutation(len(shape))
    x = values(random.choice(["float32", "int32"]), *shape, seed=seed)
    check(lambda a: tf.transpose(a, order), x)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("reduce", [tf.reduce_mean, tf.reduce_max, tf.reduce_min])
def test_reductions_along_axes_that_lie_apart(reduce, seed):
    random = np.random.default_rng(seed)
    x = values("float32", 2, *any_shape(random, 3), 5, seed=seed)
    axes = random.choice(5, random.integers(1, 4), replace=False)
    check(lambda a: reduce(a, axes, keepdims=seed % 2 == 0), x)


@pytest.mark.parametrize("length", [2, 5, 16, 21, 70, 128, 129])
@pytest.mark.parametrize("axis", [1, 2])
def test_extremes_and_sums_with_ties_and_special_values(length, axis):
    x = np.round(values("float32", 2, 75, length, seed=length))
    places = np.random.default_rng(length).integers(x.size, size=(3, 12))
    x.flat[places[0]], x.flat[places[1]], x.flat[places[2]] = np.inf, -np.inf, np.nan
    x[0, 0], x[0, 1, 0] = np.nan, np.nan

    def results(a):
        reducers = tf.reduce_max, tf.reduce_min, tf.reduce_sum, tf.reduce_mean, tf.argmax, tf.argmin
        return [reduce(a, axis) for reduce in reducers]

    *reduced, most, least = Traced(results, [x]).model(threads=2)(x)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(reduced, [f(x, axis) for f in (np.max, np.min, np.sum, np.mean)])
    # NaN never wins, even against an infinity.
    numbers = np.clip(x, -9, 9)
    np.testing.assert_array_equal(most, np.nan_to_num(numbers, nan=-10).argmax(axis))
    np.testing.assert_array_equal(least, np.nan_to_num(numbers, nan=10).argmin(axis))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_small_operand_that_repeats_along_short_runs(seed):
    random = np.random.default_rng(seed)
    shape = [2, 19, 5, *random.choice([1, 2, 8], 2)]
    small = [random.choice([1, 2]), 1, 5, random.choice([1, shape[3]]), 1][seed % 3 :]
    x, y = values("float32", *shape), values("float32", *small, seed=seed + 1)
    check(lambda a, b: (a - b, b - a), x, y)


@pytest.mark.parametrize("size", [(50, 37), (9, 9), (2, 40), (130, 3)])
def test_bilinear_resizing_of_several_images(size):
    check(lambda a: tf.image.resize(a, size), values("float32", 3, 9, 11, 5))


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_each_sample_gathers_many_rows(width, dtype):
    ids = np.random.default_rng(0).integers(40, size=(3, 7000), dtype=dtype)
    check(lambda a, b: tf.gather(a, b, batch_dims=1), values("float32", 3, 40, width), ids)


@pytest.mark.parametrize("bad_id", [-1, 40])
def test_one_bad_id_among_many_is_refused(bad_id):
    table, ids = values("float32", 40), np.zeros(50000, np.int32)
    model = Traced(tf.gather, [table, ids]).model(threads=2)
    ids[-7] = bad_id
    with pytest.raises(InputError, match=f"id {bad_id} is not in a table of 40 rows"):
        model(table, ids)


def test_masks_that_broadcast():
    rows, columns = values("bool", 2, 300, 1), values("bool", 2, 1, 300, seed=1)
    check(lambda a, b: (~(a & b), b | a), rows, columns)


@pytest.mark.parametrize("threads", [2, 3])
@pytest.mark.parametrize(("taps", "stride", "length"), [(2, 2, 2001), (9, 1, 1501), (5, 3, 3)])
def test_threads_share_the_windows_of_one_signal(taps, stride, length, threads):
    x, weights = values("float32", 1, 1, length, 40), values("float32", 1, taps, 40, 1, seed=1)

    def results(a):
        pools = tf.nn.max_pool2d, tf.nn.avg_pool2d
        # TensorFlow's depthwise op takes only equal strides.
        filtered = tf.nn.depthwise_conv2d(a, weights, [1, stride, stride, 1], "SAME")
        return [filtered, *(pool(a, [1, taps], [1, stride], "SAME") for pool in pools)]

    traced = Traced(results, [x])
    shared = traced.model(threads=threads)(x)
    np.testing.assert_allclose(shared, results(x), rtol=1e-5, atol=1e-5)
    np.testing.assert_array_equal(shared, traced.model(threads=1)(x))
