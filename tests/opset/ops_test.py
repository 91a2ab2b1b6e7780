"""The per-layer ops against the arithmetic in docs/architecture.md, written here in NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import graphpress

ops = graphpress.load_ops()
f32 = np.float32
randoms = st.integers(0, 2**32).map(np.random.default_rng)
LIMITS = {"NONE": (-np.inf, np.inf), "RELU": (0, np.inf), "RELU6": (0, 6)}


def any_quantization(random, scale=0.05):
    return f32([scale * random.uniform(0.5, 2), random.integers(256)])


def any_tensor(random, *shape):
    return ops.Quantized(random.integers(256, size=shape, dtype=np.uint8), any_quantization(random))


def any_output(random):
    return None if random.random() < 0.3 else any_quantization(random, 0.1)


def centered(x):
    return x.codes.astype(np.int64) - int(x.quantization[1])


def real(x):
    return f32(centered(x)) * x.quantization[0]


def scale_and_zero(output):
    return f32([1, 0]) if output is None else output


def check(result, values, output, activation="NONE"):
    """`values` are in units of the output's scale, before the clamp and the rounding."""
    scale, zero = scale_and_zero(output)
    values = np.clip(values, *(f32(LIMITS[activation]) / scale + zero))
    if output is None:
        np.testing.assert_array_equal(result.numpy(), values, strict=True)
    else:
        codes = np.rint(np.clip(values, 0, 255)).astype(np.uint8)
        np.testing.assert_array_equal(result.codes.numpy(), codes, strict=True)


def any_window(random, taps, dilated=True):
    options = {"strides": random.integers(1, 4, 2).tolist()}
    dilations = random.integers(1, 3, 2) if dilated else np.ones(2, int)
    if dilated:
        options["dilations"] = dilations.tolist()
    explicit = [random.integers(0, 4 if dilated else count, 2).tolist() for count in taps]
    options["padding"] = ["SAME", "VALID", explicit][random.integers(3)]
    size = (np.array(taps) - 1) * dilations + random.integers(1, [12, random.choice([12, 260])])
    return options, (random.integers(1, 3), *size)


def windows(values, taps, strides, padding, dilations=(1, 1), fill=0):
    """[batch, y, x, channel, tap y, tap x]"""
    reach = (np.array(taps) - 1) * dilations + 1
    if padding == "SAME":
        size = np.array(values.shape[1:3])
        total = np.maximum((size - 1) // strides * strides + reach - size, 0)
        padding = np.stack([total // 2, total - total // 2], 1).tolist()
    edges = [[0, 0], [0, 0]] if padding == "VALID" else padding
    padded = np.pad(values, [[0, 0], *edges, [0, 0]], constant_values=fill)
    views = np.lib.stride_tricks.sliding_window_view(padded, reach, (1, 2))
    return views[:, :: strides[0], :: strides[1], :, :: dilations[0], :: dilations[1]]


def check_weighted(random, op, x, filter, sums, **options):
    channels = sums.shape[-1]
    scales = f32(random.uniform(0.5, 2, channels) / (sums.std() + 1) * 60)
    bias, output = f32(random.normal(size=channels)), any_output(random)
    residual = any_tensor(random, *sums.shape) if random.random() < 0.5 else None
    options |= {"activation": str(random.choice(list(LIMITS))), "output": output}

    def call(x):
        return op(x, filter, scales, bias, residual=residual, **options)

    scale, zero = scale_and_zero(output)
    multiplier = residual.quantization[0] / scale if residual else f32(0)
    offset = bias / scale + (zero - residual.quantization[1] * multiplier if residual else zero)
    values = f32(sums) * (x.quantization[0] * scales / scale) + offset
    if residual:
        values += f32(residual.codes) * multiplier
    check(call(x), values, output, options["activation"])
    assert static_shape(call, x) == sums.shape


def static_shape(call, *arguments):
    traced = tf.function(call, autograph=False).get_concrete_function(*arguments)
    return tuple(traced.outputs[0].shape)


def any_filter(random, *shape):
    return random.integers(-128, 128, shape, dtype=np.int8)


@given(randoms)
def test_conv2d(random):
    taps, groups = random.integers(1, 4, 2), int(random.choice([1, 1, 2, 3]))
    inputs, outputs = random.integers(1, 20, 2)
    options, size = any_window(random, taps)
    x, filter = (
        any_tensor(random, *size, inputs * groups),
        any_filter(random, *taps, inputs, outputs * groups),
    )
    parts = zip(
        np.split(windows(centered(x), taps, **options), groups, 3),
        np.split(filter, groups, 3),
        strict=True,
    )
    sums = np.concatenate([np.einsum("nyxcij,ijco->nyxo", *part) for part in parts], 3)
    check_weighted(random, ops.conv2d, x, filter, sums, groups=groups, **options)


@given(randoms)
def test_a_head_with_few_outputs(random):
    """Adjacent pixels share a vector, if their count allows."""
    inputs, outputs = random.choice([2, 6, 16, 33, 64]), random.choice([1, 1, 2, 3, 8])
    x = any_tensor(random, 2, *random.choice([3, 8, 12], 2), inputs)
    filter = any_filter(random, 1, 1, inputs, outputs)
    check_weighted(random, ops.conv2d, x, filter, centered(x) @ filter[0, 0], padding="SAME")


@given(randoms)
def test_depthwise_conv2d(random):
    taps, channels = random.integers(1, 6, 2), random.integers(1, 70)
    options, size = any_window(random, taps)
    x, filter = (
        any_tensor(random, *size, channels),
        any_filter(random, *taps, channels, random.choice([1, 1, 2, 3, 6, 8, 9])),
    )
    sums = np.einsum("nyxcij,ijcm->nyxcm", windows(centered(x), taps, **options), filter)
    check_weighted(
        random, ops.depthwise_conv2d, x, filter, sums.reshape(*sums.shape[:3], -1), **options
    )


@given(randoms)
def test_matmul(random):
    x = any_tensor(random, *random.integers(1, 9, random.integers(3)), random.integers(1, 300))
    filter = any_filter(random, x.codes.shape[-1], random.integers(1, 300))
    check_weighted(random, ops.matmul, x, filter, centered(x) @ filter)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (3, 1), (1, 2)])
def test_windows_lie_where_tensorflow_puts_them(padding, stride, dilation):
    random = np.random.default_rng(0)
    x, filter = any_tensor(random, 2, 10, 9, 3), any_filter(random, 2, 3, 3, 4)
    expected = tf.nn.conv2d(real(x), f32(filter), stride, padding, dilations=dilation)
    actual = ops.conv2d(
        x, filter, np.ones(4, f32), strides=stride, padding=padding, dilations=dilation
    )
    np.testing.assert_allclose(actual, expected, atol=0.01)


@pytest.mark.parametrize("weight", [-128, 127])
def test_the_largest_sums_are_exact(weight):
    depth = (2**31 - 1) // (255 * 128)
    x = ops.Quantized(np.full((1, depth), 255, np.uint8), f32([1, 0]))
    result = ops.matmul(x, np.full((depth, 3), weight, np.int8), np.ones(3, f32))
    assert result.numpy().tolist() == [[f32(255 * depth * weight)] * 3]


@given(randoms, st.booleans())
def test_add_and_mul_broadcast(random, multiplies):
    full = random.integers(1, [4, 5, 90, 70])
    a, b = (
        any_tensor(
            random, *np.where(random.random(4) < 0.3, 1, full)[random.choice([0, 0, 2, 4]) :]
        )
        for _ in range(2)
    )
    output, activation = any_output(random), str(random.choice(list(LIMITS)))
    scale, zero = scale_and_zero(output)
    first = f32(centered(a)) * (a.quantization[0] / scale)
    if multiplies:
        values = first * real(b) + zero
    else:
        values = first + f32(centered(b)) * (b.quantization[0] / scale) + zero
    result = (ops.mul if multiplies else ops.add)(a, b, activation=activation, output=output)
    check(result, values, output, activation)


@given(randoms, st.booleans())
def test_a_gate_for_each_pixel(random, comes_first):
    shape = random.integers(1, [3, 40, 40, 70])
    a, b = [any_tensor(random, *shape), any_tensor(random, *shape[:3], 1)][:: 1 - 2 * comes_first]
    scale, zero = scale_and_zero(output := any_output(random))
    values = f32(centered(a)) * (a.quantization[0] / scale) * real(b) + zero
    check(ops.mul(a, b, output=output), values, output)


def averaged(x, sums, counts, output):
    scale, zero = scale_and_zero(output)
    return f32(sums) * (x.quantization[0] / scale / f32(counts)) + zero


@given(randoms)
def test_pools_ignore_their_padding(random):
    taps = random.integers(1, 5, 2).tolist()
    options, size = any_window(random, taps, dilated=False)
    x, output = any_tensor(random, *size, random.integers(1, 80)), any_output(random)
    largest = windows(x.codes, taps, **options).max((4, 5))
    np.testing.assert_array_equal(ops.max_pool(x, taps, **options).codes, largest)
    sums, counts = (
        windows(v, taps, **options).sum((4, 5)) for v in (centered(x), np.ones_like(x.codes))
    )
    check(
        ops.avg_pool(x, taps, **options, output=output), averaged(x, sums, counts, output), output
    )
    assert static_shape(lambda: ops.max_pool(x, taps, **options)) == largest.shape


@pytest.mark.parametrize(("taps", "stride"), [(2, 2), (9, 1), (5, 3)])
def test_pools_of_a_signal_that_takes_several_tasks(taps, stride):
    random = np.random.default_rng(taps)
    x = any_tensor(random, 2, 1, 1501, 40)
    options = {"strides": [1, stride], "padding": "SAME"}
    largest = windows(x.codes, [1, taps], **options).max((4, 5))
    np.testing.assert_array_equal(ops.max_pool(x, [1, taps], **options).codes, largest)


@given(randoms, st.sets(st.integers(-4, -1)), st.booleans())
def test_mean(random, axes, keepdims):
    x, output = any_tensor(random, *random.integers(1, [4, 9, 9, 70])), any_output(random)
    sums = centered(x).sum(tuple(axes), keepdims=keepdims)

    def call():
        return ops.mean(x, list(axes), keepdims=keepdims, output=output)

    check(call(), averaged(x, sums, x.codes.size / sums.size, output), output)
    assert static_shape(call) == sums.shape


@given(randoms, st.integers(-3, 2))
def test_concat(random, axis):
    shape, output, parts = random.integers(1, 40, 3), any_output(random), []
    for _ in range(random.integers(1, 5)):
        shape[axis] = random.integers(0, random.choice([4, 40, 300]))
        parts.append(any_tensor(random, *shape))
    if output is not None:
        parts[0] = parts[0]._replace(quantization=output)
    scale, zero = scale_and_zero(output)
    values = np.concatenate([f32(centered(x)) * (x.quantization[0] / scale) for x in parts], axis)
    check(ops.concat(parts, axis, output=output), values + zero, output)
    assert static_shape(lambda: ops.concat(parts, axis, output=output)) == values.shape


@given(randoms, st.integers(1, 4))
def test_pad_and_reshape(random, rank):
    x = any_tensor(random, *random.integers(0, 7, rank))
    paddings = (random.integers(0, 3, (rank, 2)) * random.integers(0, 2, (rank, 1))).tolist()
    expected = np.pad(real(x), paddings)
    np.testing.assert_array_equal(ops.dequantize(ops.pad(x, paddings)), expected, strict=True)
    np.testing.assert_array_equal(ops.reshape(x, [-1, 1]).codes, x.codes.reshape(-1, 1))
    assert static_shape(lambda: ops.reshape(ops.pad(x, paddings), [-1])) == (expected.size,)


def test_quantize_rounds_ties_to_even_and_saturates():
    values = [0.5, 1.5, 2.5, -0.5, 300, -300]
    assert ops.quantize(values, [1, 10]).codes.numpy().tolist() == [10, 12, 12, 10, 255, 0]


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("quantization", [None, [1, 10]])
def test_no_code_stands_for_nan_or_infinity(special, quantization):
    with pytest.raises(tf.errors.InvalidArgumentError, match="holds NaN or infinity"):
        ops.quantize([1, special, 2], quantization)


@given(randoms, st.sampled_from([(-3, 5), (1, 2), (-2, -1), (0, 0), (-1e30, 1e30)]))
def test_a_range_found_at_run_time_spans_the_values_and_zero(random, bounds):
    values = f32(random.uniform(*bounds, random.integers(1, 40000)))
    x = ops.quantize(np.append(values, f32([0])))
    restored = ops.dequantize(x).numpy()
    step = (max(values.max(), 0) - min(values.min(), 0)) / 255
    assert np.abs(restored[:-1] - values).max() <= 0.501 * step
    assert restored[-1] == 0


def test_a_function_follows_its_weights_shapes_and_ranges():
    filter = tf.Variable(np.ones((1, 1, 2, 1), np.int8))

    @tf.function(input_signature=[tf.TensorSpec([None, None, None, 2])], autograph=False)
    def layer(x):
        return ops.conv2d(ops.quantize(x), filter, [1.0])

    for weight, value, shape in (
        (1, 1, (1, 2, 2)),
        (5, 1, (1, 2, 2)),
        (5, 3, (1, 2, 2)),
        (-2, 3, (3, 5, 4)),
    ):
        filter.assign(np.full(filter.shape, weight, np.int8))
        result = layer(tf.fill((*shape, 2), f32(value)))
        np.testing.assert_allclose(result, np.full((*shape, 1), 2 * weight * value), rtol=1e-6)
    assert layer(tf.zeros((0, 4, 4, 2))).shape == (0, 4, 4, 1)


X = ops.Quantized(np.zeros((1, 4, 4, 2), np.uint8), f32([1, 0]))
FILTER, SCALES = np.zeros((3, 3, 2, 5), np.int8), np.ones(5, f32)
DEEP = ops.Quantized(np.zeros((1, 70000), np.uint8), f32([1, 0]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.conv2d(X, FILTER[:, :, :1], SCALES), "takes 1 channels"),
        (lambda: ops.conv2d(X, FILTER, SCALES[:4]), "filter_scales must have shape"),
        (lambda: ops.conv2d(X, FILTER, SCALES * np.nan), "filter_scales holds"),
        (lambda: ops.conv2d(X, FILTER, SCALES, strides=0), "strides cannot be 0"),
        (lambda: ops.conv2d(X, FILTER, SCALES, groups=2), "do not divide"),
        (lambda: ops.conv2d(X, FILTER, SCALES, residual=X), "the residual has shape"),
        (lambda: ops.conv2d(X, FILTER, SCALES, dilations=4, padding="VALID"), "less than"),
        (lambda: ops.conv2d(X, FILTER, SCALES, output=[0, 0]), "positive scale"),
        (lambda: ops.conv2d(X, FILTER, SCALES, output=[1, 0.5]), "whole zero point"),
        (lambda: ops.conv2d(X, FILTER, SCALES, output=[1]), r"\[scale, zero point\]"),
        (lambda: ops.matmul(DEEP, np.full((70000, 1), 127, np.int8), [1.0]), "could pass int32"),
        (lambda: ops.pad(X, [[0, 10**5]] * 4), "over 2000000000 elements"),
        (lambda: ops.mean(X, [4]), "no axis 4"),
        (lambda: ops.reshape(X, [5, -1]), "cannot become"),
    ],
)
def test_bad_arguments_are_errors(call, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        call()
