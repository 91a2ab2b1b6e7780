"""Int8Attention against its formula in float64."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import graphpress
from support import decibels

raw = graphpress.load_ops().raw
TOKENS_FIRST = [0, 2, 1, 3]


def attend(query, key, value, bias=None, mask=None, **options):
    bias, mask = ([] if table is None else [table] for table in (bias, mask))
    return raw.Int8Attention(
        query=query, key=key, value=value, bias=bias, mask=mask, **options
    ).numpy()


def formula(query, key, value, bias=None, mask=None, scale=1, zeroes_masked=False, score_cap=0):
    keeps = True if mask is None else mask
    scores = np.float64(query) @ key.swapaxes(-1, -2) * scale
    scores = score_cap * np.tanh(scores / score_cap) if score_cap else scores
    scores = np.where(keeps, scores + (0 if bias is None else bias), -1e9)
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return (powers / powers.sum(-1, keepdims=True) * (keeps if zeroes_masked else 1)) @ value


def normal(random, *shape):
    return np.float32(random.normal(size=shape))


def any_case(random):
    queries, keys, depth, width = random.integers(1, [50, 200, 80, 80])
    shared = random.choice([1, 3])  # As with grouped queries.
    operands = [
        normal(random, 2, 3, queries, depth),
        normal(random, 2, shared, keys, depth),
        normal(random, 2, shared, keys, width),
    ]
    shapes = [(keys,), (2, 1, 1, keys), (queries, keys), (2, 3, queries, keys), (queries, 1)]
    options = {"scale": depth**-0.5, "zeroes_masked": bool(random.integers(2))}
    if random.integers(2):
        options["bias"] = normal(random, *shapes[random.integers(5)])
    if random.integers(2):
        options["mask"] = random.random(shapes[random.integers(5)]) < 0.7
    options["score_cap"] = float(random.choice([0, 0, 0.5, 5, 1e4]))
    return operands, options


@given(st.integers(0, 2**32).map(np.random.default_rng))
def test_any_sizes_biases_and_masks(random):
    operands, options = any_case(random)
    expected = formula(*operands, **options)
    np.testing.assert_allclose(attend(*operands, rounds=False, **options), expected, atol=2e-5)
    rounded = attend(*operands, **options)
    assert decibels(expected, rounded) > 32
    turned = [x.transpose(TOKENS_FIRST) for x in operands]
    orders = {f"{role}_perm": TOKENS_FIRST for role in ("query", "key", "value", "output")}
    np.testing.assert_array_equal(
        attend(*turned, **options, **orders), rounded.transpose(TOKENS_FIRST)
    )


def test_groups_of_queries_share_their_keys():
    random = np.random.default_rng(0)
    query, key, value = normal(random, 9, 2, 3, 8), normal(random, 7, 2, 8), normal(random, 7, 2, 5)
    orders = {f"{role}_perm": [1, 2, 0, 3] for role in ("query", "key", "value")}
    expected = formula(
        *(x.transpose(1, 2, 0, 3) for x in (query, key[:, :, None], value[:, :, None]))
    )
    result = attend(query, key, value, has_groups=True, rounds=False, **orders)
    np.testing.assert_allclose(result, expected, atol=2e-5)


def test_a_masked_token_does_not_change_the_others_however_loud_it_is():
    random = np.random.default_rng(0)
    query, key, value = (normal(random, 70, 16) for _ in range(3))
    causal = np.tri(70, dtype=bool)
    quiet = attend(query, key, value, mask=causal)
    query[50:], key[50:], value[50:] = query[50:] * 1e4, key[50:] * 1e4, value[50:] * 1e4
    np.testing.assert_array_equal(attend(query, key, value, mask=causal)[:50], quiet[:50])


@pytest.mark.parametrize("rounds", [False, True])
@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize("operand", range(3))
def test_nan_shows_in_its_own_sample_only(operand, queries, rounds):
    random = np.random.default_rng(0)
    operands = [normal(random, 2, count, 8) for count in (queries, 9, 9)]
    clean = attend(*operands, rounds=rounds)
    operands[operand][1, 0, 3] = np.nan
    result = attend(*operands, rounds=rounds)
    np.testing.assert_array_equal(result[0], clean[0])
    assert np.isnan(result[np.isnan(formula(*operands))]).all() and np.isnan(result[1]).any()


def test_no_keys_give_zeros():
    empty = np.zeros((0, 8), np.float32)
    np.testing.assert_array_equal(attend(np.ones((5, 8), "f"), empty, empty), np.zeros((5, 8)))


@pytest.mark.parametrize(
    ("shapes", "options", "mention"),
    [
        ([(4, 8), (5, 7), (5, 8)], {}, "do not suit"),
        ([(4, 8), (5, 8), (6, 8)], {}, "do not suit"),
        ([(4, 8)] * 3, {"key_perm": [1, 0]}, "keep the last axis last"),
        ([(4, 8)] * 3, {"key_perm": TOKENS_FIRST}, "does not suit 2 axes"),
        ([(4, 8)] * 3, {"score_cap": -1}, "score_cap must be positive"),
    ],
)
def test_operands_that_do_not_fit_are_refused(shapes, options, mention):
    with pytest.raises(tf.errors.InvalidArgumentError, match=mention):
        attend(*(np.ones(shape, np.float32) for shape in shapes), **options)
