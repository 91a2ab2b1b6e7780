"""The layers before a slice compute only the rows that it keeps."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import graphpress
from engine_checks import Traced, values
from graphpress.bench.layer_times import observing
from support import build, decibels, quantize, run, small_transformer, token_ids

raw = graphpress.load_ops().raw
REAL = np.float32([1, 0])


def dense(x, random, channels=None):
    channels = channels or random.integers(1, 9)
    return raw.Int8RowMatMul(
        input=x,
        input_quantization=np.float32([1, 128]),
        output_quantization=REAL,
        filter=random.integers(-60, 60, (x.shape[-1], channels), np.int8),
        filter_scales=np.full(channels, 0.02, np.float32),
        bias=np.ones(channels, np.float32),
        residual=[],
        residual_quantization=[],
        out_type=tf.float32,
    )


def add_constant(x, random):
    shape = [random.choice([1, size]) for size in x.shape][random.integers(len(x.shape)) :]
    return raw.Int8Arithmetic(a=values("float32", *shape), b=x, operation="SUB")


def reshape(x, random):
    shape, axis = list(x.shape), random.integers(len(x.shape))
    if shape[axis] % 2 == 0 and len(shape) < 5:
        shape[axis : axis + 1] = random.permutation([2, shape[axis] // 2])
    elif len(shape) > 2:
        shape[axis : axis + 2] = [np.prod(shape[axis : axis + 2])]
    return raw.Int8Reshape(input=x, shape=np.int32(shape))


def overwrite_a_view(x, random):
    flat = raw.Int8Softmax(input=raw.Int8Reshape(input=x, shape=np.int32([-1, x.shape[-1]])))
    same = raw.Int8Reshape(input=flat, shape=np.int32(x.shape))
    return raw.Int8Arithmetic(a=same, b=x, operation="SUB")


def attend(x, random):
    rank, order = len(x.shape), {}
    if rank > 2 and random.integers(2):
        swapped = [*range(rank - 3), rank - 2, rank - 3, rank - 1]
        order = {f"{role}_perm": swapped for role in ("query", "key", "value", "output")}
    tokens = x.shape[-3 if order else -2]
    tables = {"bias": [values("float32", tokens, tokens)], "mask": [values("bool", tokens)]}
    return raw.Int8Attention(query=x, key=x, value=x, rounds=False, scale=0.1, **tables, **order)


def attend_with_a_part(x, random):
    if len(x.shape) < 3:
        return x
    part, axis = [-1] * len(x.shape), random.integers(len(x.shape) - 1)
    part[axis] = random.integers(x.shape[axis])
    keys = values("float32", 3, x.shape[-1])
    options = {"bias": [], "mask": [], "rounds": False, "scale": 0.1, "query_part": part}
    return raw.Int8Attention(query=x, key=keys, value=keys, **options)


def cut(x, random):
    bounds = [(0, size) for size in x.shape]
    for axis in random.integers(len(bounds), size=random.choice([1, 1, 1, 2])):
        first = random.integers(x.shape[axis])
        bounds[axis] = first, random.integers(first, x.shape[axis]) + 1
    begin, end = np.transpose(bounds).tolist()
    strides = random.choice([1] * 9 + [2], len(bounds)).tolist()
    return raw.Int8Slice(input=x, begin=begin, end=end, strides=strides)


STEPS = [
    dense,
    add_constant,
    reshape,
    overwrite_a_view,
    attend,
    attend_with_a_part,
    cut,
    lambda x, random: raw.Int8Softmax(input=x),
    lambda x, random: raw.Int8Arithmetic(a=x, b=dense(x, random, x.shape[-1]), operation="ADD"),
    lambda x, random: raw.Int8Arithmetic(a=x, b=raw.Int8Softmax(input=x), operation="MUL"),
    lambda x, random: raw.Int8Transpose(input=x, perm=random.permutation(len(x.shape)).tolist()),
]


@given(st.integers(0, 2**32))
def test_any_chain_gives_what_its_layers_give_one_by_one(seed):
    def chain(x, shapes=()):
        random, tensors = np.random.default_rng(seed), [x]
        for index in random.integers(len(STEPS), size=5):
            tensors.append(STEPS[index](tensors[-1], random))
            if shapes:  # The ops cannot infer them.
                tensors[-1].set_shape(shapes[len(tensors) - 1])
        ends = [cut(tensors[index], random) for index in (5, *random.integers(1, 6, seed % 2))]
        return ends, [each.shape for each in tensors]

    expected, shapes = chain(tf.constant(x := values("float32", 2, 6, 4, 8)))
    traced = Traced(lambda x: chain(x, shapes)[0], [x])
    for got, wanted in zip(traced.model()(x), expected, strict=True):
        np.testing.assert_allclose(got, wanted.numpy(), 1e-4, 1e-4, strict=True)


@pytest.mark.parametrize("token", [0, -1])
def test_one_token_of_a_transformer_costs_little_more_than_the_keys_and_values(token):
    def multiply_adds(network):
        graph_def = build(network, (None, 32), dtype=tf.int32)
        int8, ids = quantize(graph_def, token_ids(16, 32))[0], token_ids(3, 32, seed=2)
        with observing(layers := {}):
            assert decibels(run(graph_def, ids), run(int8, ids)) > 30
        return sum(layer.multiply_adds for layer in layers.values())

    one = multiply_adds(lambda ids, w: small_transformer(ids, w)[:, token])
    assert 0.2 < one / multiply_adds(small_transformer) < 0.25
