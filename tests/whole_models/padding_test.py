"""The engine skips the tokens that only pad a batch, and no result changes."""

import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import graphpress
from engine_checks import Traced, values

raw = graphpress.load_ops().raw
HEADS, WIDTH = 2, 16
BY_HEAD = {f"{role}_perm": [0, 2, 1, 3] for role in ("query", "key", "value", "output")}


def shaped(x, *shape):
    """The ops cannot infer shapes."""
    x.set_shape(shape)
    return x


def reshape(x, *shape):
    return shaped(raw.Int8Reshape(input=x, shape=np.int32(shape)), *shape)


def cut(x, begin, end):
    return raw.Int8Slice(input=x, begin=begin, end=end, strides=[1] * len(end))


def dense(x, random, channels=WIDTH):
    result = raw.Int8RowMatMul(
        input=x,
        input_quantization=np.float32([1, 128]),
        output_quantization=np.float32([1, 0]),
        filter=random.integers(-60, 60, (x.shape[-1], channels), np.int8),
        filter_scales=np.full(channels, 0.006, np.float32),
        bias=np.full(channels, 0.1, np.float32),
        residual=[],
        residual_quantization=[],
        out_type=tf.float32,
    )
    return shaped(result, *x.shape[:-1], channels)


def calculate(a, operation, b):
    return shaped(raw.Int8Arithmetic(a=a, b=b, operation=operation), *a.shape)


def masking(keeps, kind):
    of_keys = keeps[:, None, None]
    both = of_keys & keeps[:, None, :, None]
    earlier = np.tri(keeps.shape[1], dtype=bool)
    return [
        {"bias": [], "mask": [of_keys]},
        {"bias": [(tf.cast(of_keys, tf.float32) - 1) * 1e4], "mask": []},
        {"bias": [tf.cast(of_keys, tf.float32) * 2], "mask": []},  # It hides nothing.
        {"bias": [], "mask": [of_keys], "masked_score": -3.0},  # Nor does this.
        {"bias": [], "mask": [both], "zeroes_masked": True},
        {"bias": [], "mask": [both]},
        {"bias": [values("float32", HEADS, 1, keeps.shape[1])[None]], "mask": [of_keys & earlier]},
    ][kind]


def block(x, keeps, random):
    samples, tokens = keeps.shape
    parts = [dense(x, random) for _ in range(3)]
    if random.integers(2):
        joined, ends = dense(x, random, 3 * WIDTH), list(x.shape[:-1])
        parts = [
            shaped(cut(joined, [0] * len(ends) + [i], [*ends, i + WIDTH]), *x.shape)
            for i in (0, WIDTH, 2 * WIDTH)
        ]
    if random.integers(2):  # Skipped tokens become NaN.
        parts[2] = calculate(parts[2], "DIV", calculate(parts[2], "ADD", parts[2]))
    query, key, value = (reshape(part, samples, tokens, HEADS, WIDTH // HEADS) for part in parts)
    options = masking(keeps, random.integers(7)) | BY_HEAD | {"rounds": bool(random.integers(2))}
    mixed = reshape(raw.Int8Attention(query=query, key=key, value=value, **options), *x.shape)
    hidden = dense(mixed, random, 70)
    if random.integers(2):  # As in SwiGLU.
        hidden = calculate(hidden, "MUL", dense(mixed, random, 70))
    total = calculate(x, "ADD", dense(hidden, random))
    ones = np.ones(WIDTH, np.float32)
    return shaped(raw.Int8LayerNorm(input=total, gamma=ones, beta=ones, epsilon=1e-5), *x.shape)


def encoder(x, keeps, seed):
    random, (samples, tokens) = np.random.default_rng(seed), keeps.shape
    if random.integers(2):
        x = reshape(x, samples * tokens, WIDTH)
    x = reshape(block(block(x, keeps, random), keeps, random), samples, tokens, WIDTH)
    # Four, since attention has another kernel for fewer.
    token = int(random.choice([0, random.integers(max(tokens - 3, 1))]))
    ends = [
        cut(x, [0, token, 0], [samples, token + 4, WIDTH]),
        calculate(x, "MUL", tf.cast(keeps, tf.float32)[..., None]),
        x,
    ]
    return [ends[i] for i in [[0], [0], [1], [1], [0, 1], [2]][random.integers(6)]]


def any_padding(random, samples, tokens):
    first, end = np.sort(random.integers(tokens + 1, size=(2, samples, 1)), 0)
    first *= random.integers(2)
    has_hole = random.random((samples, tokens)) < random.choice([0, 0.2])
    return (np.arange(tokens) >= first) & (np.arange(tokens) < end) & ~has_hole


@given(st.integers(0, 2**32), st.integers(1, 3), st.sampled_from([2, 9, 150]), st.integers(1, 3))
def test_an_encoder_gives_what_its_layers_give_one_by_one(seed, samples, tokens, threads):
    x, random = values("float32", samples, tokens, WIDTH), np.random.default_rng(seed)
    paddings = [any_padding(random, samples, tokens) for _ in range(3)]
    model = Traced(lambda x, keeps: encoder(x, keeps, seed), [x, paddings[0]]).model(
        threads=threads
    )
    for keeps in paddings:
        expected, results = encoder(tf.constant(x), tf.constant(keeps), seed), model(x, keeps)
        for got, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(got, wanted.numpy(), strict=True)
