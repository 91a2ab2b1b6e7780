"""The ops that have no function of their own in opset/ops.py, against TensorFlow's float ops."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import graphpress

raw = graphpress.load_ops().raw
f32 = np.float32
randoms = st.integers(0, 2**32).map(np.random.default_rng)
REAL = f32([1, 0])
CURVES = {
    "PRELU": lambda x: tf.nn.leaky_relu(x, 0.25),
    "SIGMOID": tf.sigmoid,
    "TANH": tf.tanh,
    "SWISH": tf.nn.silu,
    "HARD_SIGMOID": lambda x: tf.nn.relu6(x + 3) / 6,
    "HARD_SWISH": lambda x: x * tf.nn.relu6(x + 3) / 6,
    "GELU": tf.nn.gelu,
    "GELU_TANH": lambda x: tf.nn.gelu(x, approximate=True),
    "FAST_GELU": tf.nn.gelu,
    "FAST_SWISH": tf.nn.silu,
    "ELU": lambda x: tf.where(x < 0, 0.25 * tf.nn.elu(x), x),
    "SOFTPLUS": tf.nn.softplus,
    "MISH": lambda x: x * tf.tanh(tf.nn.softplus(x)),
}
FAST_ERRORS = {"FAST_GELU": 4e-4, "FAST_SWISH": 7e-4}


def any_shape(random, rank):
    return [*random.integers(1, 6, rank - 1), random.integers(1, 70)]


def any_floats(random, shape):
    return f32(random.normal(0, 2, shape))


def any_values(random, shape):
    codes = random.integers(256, size=shape, dtype=np.uint8)
    return codes if random.random() < 0.5 else any_floats(random, shape)


def activate(x, activation, source=REAL, target=None, multiplier=(1.0,), offset=(0.0,), **options):
    return raw.Int8Activation(
        input=x,
        input_quantization=source,
        output_quantization=REAL if target is None else target,
        multiplier=multiplier,
        offset=offset,
        activation=activation,
        out_type=tf.float32 if target is None else tf.uint8,
        **options,
    ).numpy()


@pytest.mark.parametrize("name", CURVES)
def test_curves_are_as_exact_as_the_manual_says(name):
    sizes = np.geomspace(1e-20, 1e12, 999)
    x = f32(np.concatenate([np.linspace(-12, 12, 9999), sizes, -sizes]))
    expected = CURVES[name](tf.constant(x, tf.float64)).numpy()
    error = np.abs(activate(x, name, slopes=[0.25]) - expected) / np.maximum(np.abs(expected), 1)
    assert error.max() < {"GELU": 3e-5, **FAST_ERRORS}.get(name, 4e-6)
    assert np.isnan(activate(f32([np.nan] * 70), name)).all()


@given(randoms, st.sampled_from(list(CURVES)))
def test_an_activation_of_codes(random, name):
    codes = random.integers(256, size=any_shape(random, 3), dtype=np.uint8)
    multiplier, offset, gains = any_floats(random, (3, codes.shape[-1]))
    source, target = f32([0.02, random.integers(256)]), f32([0.05, random.integers(256)])
    real = CURVES[name]((codes - source[1]) * source[0] * multiplier + offset).numpy() * gains
    options = {"slopes": [0.25], "gains": gains.tolist()}
    result = activate(codes, name, source, target, multiplier, offset, **options)
    allowed = 0.51 + FAST_ERRORS.get(name, 0) * np.abs(gains) / target[0]
    assert (np.abs(result - np.clip(real / target[0] + target[1], 0, 255)) < allowed).all()


@given(randoms, st.sampled_from(["NONE", *CURVES]), st.sampled_from([0, 20, 128, 255]))
def test_each_row_gets_a_range_of_its_own(random, name, zero_point):
    shape = any_shape(random, 3)
    depth, channels = shape[-1], random.integers(1, 70)
    # Rows of very different sizes, each of which its own range holds exactly.
    steps = random.integers(256, size=shape) - zero_point
    steps[..., 0] = 255 - zero_point if zero_point < 128 else -zero_point
    rows = steps * 10.0 ** random.uniform(-4, -1, (*shape[:-1], 1))
    multipliers = 2.0 ** random.integers(-2, 3, depth)
    filter = random.integers(-128, 128, (depth, channels), dtype=np.int8)
    scales, bias = f32(random.uniform(0.001, 0.002, channels)), any_floats(random, channels)
    result = raw.Int8RowMatMul(
        input=f32(rows / multipliers),
        input_quantization=f32([1, zero_point]),
        output_quantization=REAL,
        filter=filter,
        filter_scales=scales,
        bias=bias,
        residual=[],
        residual_quantization=[],
        activation=name,
        slopes=[0.25],
        out_type=tf.float32,
        input_multipliers=multipliers.tolist(),
    )
    expected = CURVES.get(name, tf.identity)(rows @ filter * scales + bias)
    np.testing.assert_allclose(result, expected, 1e-5, FAST_ERRORS.get(name, 5e-5))


@given(randoms, st.sampled_from(["NONE", "RELU6", *CURVES]))
def test_float_depthwise(random, name):
    height, width = random.choice([1, 2, 3, 3, 5, 5], 2)
    channels, stride = random.integers(1, 40), int(random.integers(1, 3))
    x = any_floats(random, [2, height + random.integers(4), width + random.integers(20), channels])
    filter = np.int16(random.integers(-32768, 32768, (height, width, channels, 1)))
    scales, bias = f32(random.uniform(1e-6, 1e-5, channels)), any_floats(random, [channels])
    window = {"strides": [1, stride, stride, 1], "padding": str(random.choice(["SAME", "VALID"]))}
    gains = [1.5] if name in CURVES else []
    result = raw.Int8FloatDepthwise(
        input=x,
        filter=filter,
        filter_scales=scales,
        bias=bias,
        activation=name,
        slopes=[0.25],
        gains=gains,
        **window,
    )
    activation = {"NONE": tf.identity, "RELU6": tf.nn.relu6, **CURVES}[name]
    sums = tf.nn.depthwise_conv2d(x, filter * scales[:, None], **window) + bias
    expected = activation(sums) * np.prod(gains)
    np.testing.assert_allclose(result, expected, 1e-5, 1.5 * FAST_ERRORS.get(name, 5e-5))


@given(randoms)
def test_batched_products(random):
    rows, depth, columns = random.integers(1, 50, 3)
    if random.integers(2):  # Whole panels, or several blocks of them.
        rows, depth, columns = random.choice([(rows, depth, 64), (200, 300, 150), (rows, 0, 5)])
    flips = {"adj_x": bool(random.integers(2)), "adj_y": bool(random.integers(2))}
    a = any_floats(random, [2, random.choice([1, 3]), *[rows, depth][:: 1 - 2 * flips["adj_x"]]])
    b = any_floats(random, [random.choice([1, 3]), *[depth, columns][:: 1 - 2 * flips["adj_y"]]])
    expected = tf.raw_ops.BatchMatMulV2(x=a, y=b, **flips) * 0.3
    np.testing.assert_allclose(
        raw.Int8BatchMatMul(a=a, b=b, scale=0.3, **flips), expected, 1e-5, 1e-4
    )


@given(randoms, st.sampled_from(["ADD", "SUB", "MUL", "DIV"]))
def test_arithmetic(random, operation):
    shape = np.array(any_shape(random, 4))
    a, b = (
        any_floats(random, np.where(random.random(4) < 0.3, 1, shape)[random.integers(5) :])
        for _ in "ab"
    )
    expected = {"ADD": a + b, "SUB": a - b, "MUL": a * b, "DIV": a / b}[operation]
    result = raw.Int8Arithmetic(a=a, b=b, operation=operation).numpy()
    np.testing.assert_array_equal(result, expected, strict=True)


@given(randoms, st.sampled_from([-1e4, -3e38, -np.inf]))
def test_softmax_gives_masked_places_nothing(random, mask):
    x = any_floats(random, any_shape(random, 3)) * 5
    x[..., 1::3] = mask
    result = raw.Int8Softmax(input=x).numpy()
    np.testing.assert_allclose(result, tf.nn.softmax(np.float64(x)), 2e-5, 1e-20)
    assert not result[..., 1::3].any()


@given(randoms, st.integers(1, 34))
def test_softmax_gives_a_row_the_same_bits_among_others_as_alone(random, length):
    x = any_floats(random, (150 if length < 9 else 50, length)) * 5
    x[[3, 4, 20], random.integers(0, length, 3)] = np.nan, np.inf, -np.inf
    alone = [raw.Int8Softmax(input=row).numpy() for row in x]
    np.testing.assert_array_equal(raw.Int8Softmax(input=x), alone)


@given(randoms)
def test_layer_norm(random):
    x = any_floats(random, any_shape(random, 3)) + 30
    gamma, beta = any_floats(random, (2, x.shape[-1]))
    expected = (x - x.mean(-1, np.float64, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 0.1)
    result = raw.Int8LayerNorm(input=x, gamma=gamma, beta=beta, epsilon=0.1)
    np.testing.assert_allclose(result, expected * gamma + beta, 0, 1e-4)


@given(randoms, st.sampled_from([(), (7,), (9, 40), (3, 70, 90)]))
def test_group_norm(random, pixels):
    groups, width = random.integers(1, 6, 2)
    x = np.float32(random.normal(30, 1, (2, *pixels, groups * width)) + np.arange(groups * width))
    x[1].flat[0] = 3000  # The sums are taken around the first value.
    gamma, beta = np.float32(random.normal(size=(2, x.shape[-1])))
    split = np.float64(x).reshape(2, -1, groups, width)
    mean, variance = split.mean((1, 3), keepdims=True), split.var((1, 3), keepdims=True)
    expected = ((split - mean) / np.sqrt(variance + 0.1)).reshape(x.shape) * gamma + beta
    result = raw.Int8GroupNorm(input=x, gamma=gamma, beta=beta, epsilon=0.1, groups=groups)
    np.testing.assert_allclose(result, expected, 1e-4, 1e-4 if pixels else 3e-3)


def test_nan_stays_in_its_own_group_and_sample():
    x = np.ones((2, 5, 4), np.float32)
    x[1, 3, 0] = np.nan
    result = raw.Int8GroupNorm(input=x, gamma=[1], beta=[2], epsilon=1, groups=2).numpy()
    x[:], x[1, :, :2] = 2, np.nan
    np.testing.assert_array_equal(result, x)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_embedding(dtype):
    random = np.random.default_rng(0)
    table, scales = random.integers(-128, 128, (9, 37), np.int8), any_floats(random, 9)
    ids = random.integers(9, size=(2, 5), dtype=dtype)
    result = raw.Int8Embedding(ids=ids, table=table, row_scales=scales).numpy()
    np.testing.assert_array_equal(result, (table * scales[:, None])[ids], strict=True)
    for bad in (-1, 9):
        with pytest.raises(tf.errors.InvalidArgumentError, match=f"id {bad} is not in a table"):
            raw.Int8Embedding(ids=dtype([bad]), table=table, row_scales=scales)


@given(randoms)
def test_moves(random):
    x, block = any_values(random, any_shape(random, 4)), int(random.integers(2, 4))
    order, multiples, strides = random.permutation(4), *random.integers(1, 3, (2, 4))
    begin, end = random.integers(-3, 2, 4), random.choice([-1, 2, 5, 99], 4)
    deep = np.tile(x, block * block)
    for result, expected in (
        (raw.Int8Transpose(input=x, perm=list(order)), x.transpose(order)),
        (raw.Int8Tile(input=x, multiples=list(multiples)), np.tile(x, multiples)),
        (raw.Int8DepthToSpace(input=deep, block_size=block), tf.nn.depth_to_space(deep, block)),
        (
            raw.Int8Reshape(input=tf.constant(x), shape=[-1], kept_axes=2),
            x.reshape(*x.shape[:2], -1),
        ),
        (
            raw.Int8Slice(input=x, begin=list(begin), end=list(end), strides=list(strides)),
            x[tuple(map(slice, begin, end, strides))],
        ),
    ):
        np.testing.assert_array_equal(result.numpy(), np.asarray(expected), strict=True)


@pytest.mark.parametrize("dtype", [np.uint8, f32])
@given(random=randoms)
def test_transposing_in_blocks(dtype, random):
    rows, columns = random.choice([15, 16, 17, 58, 130, 300]), random.integers(2, 20)
    shape = random.permutation([rows, columns * random.choice([1, 1, 5])])
    x = random.integers(256, size=(*random.integers(1, 4, 2), *shape)).astype(dtype)
    for order in ((0, 1, 3, 2), (0, 3, 1, 2), (3, 0, 1, 2), (1, 3, 0, 2)):
        result = raw.Int8Transpose(input=x, perm=list(order))
        np.testing.assert_array_equal(result.numpy(), x.transpose(order), strict=True)


@given(randoms)
def test_padding(random):
    shape = random.choice([1, 2, 5, 37], random.integers(1, 5))
    codes = random.integers(256, size=shape, dtype=np.uint8)
    paddings = random.choice([0, 0, 1, 3], (len(shape), 2))
    result = raw.Int8Pad(input=codes, input_quantization=[0.5, 9], paddings=list(paddings.flat))
    np.testing.assert_array_equal(result, np.pad(codes, paddings, constant_values=9))


@given(randoms, st.sampled_from([(False, False), (True, False), (False, True)]), st.booleans())
def test_resizing(random, mode, relative):
    codes = random.integers(256, size=(2, *random.integers(1, 20, 3)), dtype=np.uint8)
    given_size = random.integers(1, 4 if relative else 40, 2)
    size = given_size * codes.shape[1:3] if relative else given_size
    flags = dict(zip(("align_corners", "half_pixel_centers"), mode, strict=True))
    ours = {"input": codes, "size": list(given_size), "relative": relative, **flags}
    nearest = tf.raw_ops.ResizeNearestNeighbor(images=codes, size=size, **flags)
    np.testing.assert_array_equal(raw.Int8ResizeNearest(**ours), nearest)
    bilinear = tf.raw_ops.ResizeBilinear(images=(f32(codes) - 9) / 2, size=size, **flags)
    result = raw.Int8ResizeBilinear(
        input_quantization=[0.5, 9], output_quantization=REAL, out_type=tf.float32, **ours
    )
    np.testing.assert_allclose(result, bilinear, 0, 1e-3)


@pytest.mark.parametrize("channels", [1, 21, 2100])
def test_bilinear_resizing_gives_exact_codes(channels):
    """Doubling with half-pixel centers weighs by quarters, so no float is rounded."""
    codes = np.random.default_rng(0).integers(256, size=(2, 5, 60, channels), dtype=np.uint8)
    result = raw.Int8ResizeBilinear(
        input=codes,
        input_quantization=[0.5, 9],
        output_quantization=[0.25, 100],
        size=[2, 2],
        relative=True,
        align_corners=False,
        half_pixel_centers=True,
    )
    values = tf.image.resize((f32(codes) - 9) * 2, [10, 120]).numpy() + 100
    np.testing.assert_array_equal(result, np.rint(np.clip(values, 0, 255)))


X = np.ones((2, 3, 4), f32)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: raw.Int8Transpose(input=X, perm=[0, 0, 1]), "each axis once"),
        (lambda: raw.Int8Transpose(input=X, perm=[0, 1]), "one value for each axis"),
        (lambda: raw.Int8Slice(input=X, begin=[0] * 3, end=[1] * 3, strides=[0] * 3), "stride"),
        (lambda: raw.Int8Tile(input=X, multiples=[2000] * 3), "elements"),
        (lambda: raw.Int8DepthToSpace(input=X[None], block_size=3), "blocks of 3"),
        (lambda: raw.Int8BatchMatMul(a=X, b=X, adj_x=False, adj_y=False, scale=1), "multiplied"),
        (lambda: raw.Int8LayerNorm(input=X, gamma=[1, 1], beta=[0], epsilon=1), "gamma"),
        (lambda: raw.Int8GroupNorm(input=X, gamma=[1], beta=[0], epsilon=1, groups=7), "7 groups"),
        (lambda: raw.Int8Softmax(input=1.0), "no axis"),
        (lambda: activate(X, "PRELU", slopes=[1, 2]), "slopes"),
    ],
)
def test_bad_arguments_are_refused(call, words):
    with pytest.raises(tf.errors.InvalidArgumentError, match=words):
        call()


IMAGE = np.zeros((1, 64, 64, 64), np.uint8)
RESIZING = {"size": [2, 2], "relative": True, "align_corners": False, "half_pixel_centers": True}
ON_MANY_TASKS = {
    "resize": lambda given, wanted: raw.int8_resize_bilinear(IMAGE, given, wanted, **RESIZING),
    "mean": lambda given, wanted: raw.int8_mean(IMAGE, given, wanted, axes=[3], keep_dims=False),
    "gate": lambda given, wanted: raw.int8_mul(IMAGE, given, IMAGE[..., :1], REAL, wanted),
}


@pytest.mark.parametrize("layer", ON_MANY_TASKS)
@pytest.mark.parametrize("quantizations", [([-1, 9], REAL), (REAL, [1, 300])])
def test_a_bad_quantization_is_refused_before_threads_share_the_work(layer, quantizations):
    """An error on another thread would end the process."""
    for _ in range(20):
        ON_MANY_TASKS[layer](REAL, REAL)
        with pytest.raises(tf.errors.InvalidArgumentError, match="a positive scale"):
            ON_MANY_TASKS[layer](*quantizations)
