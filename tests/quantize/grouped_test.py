"""--weight_bits=4, and the format of grouped weights."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import graphpress
from graphpress.opset import groups
from graphpress.quantize.grouped.allocation import allocate_bits, error_of
from graphpress.quantize.grouped.inputs import InputMoments
from graphpress.quantize.grouped.rounding import NOISE, Rounding
from support import (
    DATA,
    FIXTURES,
    assert_refused,
    build,
    decibels,
    inputs,
    load,
    ops,
    quantize,
    run,
    save,
    small_network,
    small_transformer,
    spread_decibels,
    token_ids,
    tool,
)

raw = graphpress.load_ops().raw
ROWS = inputs(300, 100)


def perceptron(x, w):
    x = tf.nn.gelu(x @ w(100, 256) + w(256))
    y = tf.nn.leaky_relu(x @ w(256, 256) * 0.5)
    return tf.nn.relu(y @ w(256, 256) + w(256) + y) @ w(256, 40)


NETWORK = build(perceptron, (None, 100))


def widths(graph_def):
    return [node.attr["bits"].i for node in graph_def.node if node.op.startswith("Int8Group")]


def constants(weights):
    scales = tf.cast(weights.scales, tf.bfloat16)
    given = {"filter": weights.blocks, "filter_scales": scales, "bits": weights.bits}
    return given | {"input_multipliers": weights.multipliers, "shape": list(weights.shape)}


def product(x, weights):
    others = {"input_offsets": weights.offsets, "bias": weights.bias}
    return raw.Int8GroupMatMul(input=x, **constants(weights), **others).numpy()


@given(st.sampled_from(groups.WIDTHS), st.integers(1, 150), st.integers(1, 40), st.integers(1, 11))
def test_the_kernels_follow_the_documented_arithmetic(bits, depth, outputs, rows):
    random, padded = np.random.default_rng(depth), groups.padded_shape(depth, outputs)
    codes = random.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), padded, np.int8)
    scales = groups.as_bfloat16(inputs(padded[0] // 64, padded[1]))
    multipliers, offsets, bias = inputs(depth, seed=2), inputs(depth, seed=3), inputs(outputs)
    by_panel = scales.reshape(len(scales), -1, 16).swapaxes(0, 1)
    weights = groups.GroupedWeights(
        bits, (depth, outputs), groups.pack(codes, bits), by_panel, multipliers, offsets, bias
    )
    matrix = (codes * scales.repeat(64, 0))[:, :outputs]
    x = inputs(rows, depth, seed=4)
    turned = groups.rotated((x * multipliers + offsets).T).T.reshape(rows, -1, 64)
    step = np.abs(turned).max(-1, keepdims=True) / 127
    expected = (np.rint(turned / step) * step).reshape(rows, -1) @ matrix + bias
    # A value on a tie may round either way.
    tolerance = 2 * step.max() * np.abs(matrix).max() + 1e-4
    np.testing.assert_allclose(product(x, weights), expected, 1e-4, tolerance)
    table = raw.Int8GroupEmbedding(ids=np.arange(outputs), **constants(weights))
    np.testing.assert_allclose(table, groups.rotated(matrix)[:depth].T * multipliers, 1e-4, 1e-2)


def seen(rows):
    (moments := InputMoments(rows.shape[1], 1, wants_covariance=True)).add(rows)
    return moments.seen()


@pytest.mark.parametrize("bits", [4, 5, 6])
def test_the_predicted_noise_is_the_measured_one(bits):
    random = np.random.default_rng(0)
    matrix, x = (random.normal(size=size).astype("f") for size in ((256, 128), (500, 256)))
    rounding = Rounding(matrix, None, is_table=False)
    error = np.square(product(x, rounding.rounded(bits)) - x @ matrix).mean()
    assert error / np.square(x @ matrix).mean() == pytest.approx(NOISE[bits], rel=0.15)


@pytest.mark.parametrize("rows", [20, 16000])
def test_large_channels_that_move_together_are_rounded(rows):
    random = np.random.default_rng(0)
    x = np.float32(random.normal(size=(rows, 64)))
    x[:, :8] = x[:, :1] * 1000
    matrix = random.normal(size=(64, 32)).astype("f")
    result = product(x[:20], Rounding(matrix, seen(x), False).rounded(4))
    assert spread_decibels(x[:20] @ matrix, result) > 30


def test_samples_lower_the_error_despite_huge_rows_and_channels():
    random = np.random.default_rng(0)
    x = np.float32(random.normal(size=(3000, 12)) @ random.normal(size=(12, 128)))
    x += np.float32(0.2 * random.normal(size=x.shape) + 5)
    x[:, 7] *= 300
    x[:2500:50] *= 1000
    matrix, tests = random.normal(size=(128, 64)).astype("f"), x[2500:]
    results = [
        spread_decibels(tests @ matrix, product(tests, Rounding(matrix, each, False).rounded(4)))
        for each in (None, seen(x[:2500]))
    ]
    assert results[1] > max(results[0] + 15, 40)


@given(st.lists(st.tuples(st.floats(0, 100), st.integers(1, 50)), min_size=1), st.floats(0, 1))
def test_widths_reach_the_target_or_the_top_and_keep_to_the_size(layers, target):
    sensitivities, sizes = (dict(enumerate(column)) for column in zip(*layers, strict=True))
    bits = allocate_bits(sensitivities, sizes, target)
    assert error_of(sensitivities, bits) <= target + 1e-9 or set(bits.values()) == {8}
    capped = allocate_bits(sensitivities, sizes, target, 4.5)
    assert sum(capped[key] * sizes[key] for key in sizes) <= 4.5 * sum(sizes.values())


@pytest.mark.parametrize("data", [ROWS, None])
def test_every_form_of_a_perceptron(data):
    tests, settings = inputs(50, 100, seed=5), {"weight_bits": 4}
    small, summary = quantize(NETWORK, data, **settings)
    layers, portable = (
        quantize(NETWORK, data, **settings, **form)[0]
        for form in ({"regions": False}, {"portable": True})
    )
    assert len(widths(layers)) == 4 and "Weights in groups" in str(summary)
    assert small.ByteSize() < 0.19 * NETWORK.ByteSize() > 0.8 * portable.ByteSize()
    result = run(small, tests)
    assert spread_decibels(run(NETWORK, tests), result) > 17
    np.testing.assert_array_equal(run(layers, tests), result)
    assert not any(op.startswith("Int8") for op in ops(portable))
    assert decibels(result, run(portable, tests)) > 45


def test_the_sensitive_layer_gets_the_bits():
    def two_paths(x, w):
        return x @ w(100, 64) + tf.tanh(x @ w(100, 1024)) @ w(1024, 64) * 0.02

    layers, _ = quantize(build(two_paths, (None, 100)), ROWS, weight_bits=4, regions=False)
    bits = {
        tuple(n.attr["shape"].list.i): n.attr["bits"].i for n in layers.node if "bits" in n.attr
    }
    assert bits[100, 64] > bits[100, 1024] == bits[1024, 64] == 4


def test_a_tighter_limit_widens_the_weights():
    loose, tight = (
        quantize(NETWORK, ROWS, weight_bits=4, regions=False, max_error=limit)
        for limit in (np.inf, 0.03)
    )
    assert sum(widths(loose[0])) + 2 < sum(widths(tight[0]))
    assert "more bits for the most sensitive weights" in str(tight[1])
    assert spread_decibels(run(NETWORK, ROWS), run(tight[0], ROWS)) > 30


def test_convolutions_stay_in_8_bits_and_embeddings_do_not():
    def with_head(x, w):
        return tf.reshape(tf.tile(small_network(x, w), [1, 64])[:, :128], [-1, 128]) @ w(128, 64)

    found = ops(quantize(build(with_head), DATA, weight_bits=4, regions=False)[0])
    assert found["Int8Conv2D"] and found["Int8GroupMatMul"]
    encoder = build(lambda x, w: small_transformer(x, w, width=64), (None, 12), dtype=tf.int32)
    small, _ = quantize(encoder, token_ids(20, 12), weight_bits=4, regions=False)
    assert ops(small)["Int8GroupEmbedding"] == 1
    tests = token_ids(4, 12, seed=3)
    assert decibels(run(encoder, tests), run(small, tests)) > 18


def test_a_row_that_is_not_finite_spoils_only_itself():
    small, _ = quantize(NETWORK, ROWS, weight_bits=4)
    rows = ROWS[:3].copy()
    rows[1, 5] = np.inf
    result = run(small, rows)
    assert np.isnan(result[1]).all()
    np.testing.assert_array_equal(result[::2], run(small, ROWS[:3])[::2])


def test_signatures_share_their_grouped_weights():
    module, matrix = tf.Module(), inputs(256, 256)
    module.matrix = tf.Variable(matrix)
    signatures = {
        name: tf.function(lambda x: tf.tanh(x @ module.matrix / 16)).get_concrete_function(
            tf.TensorSpec(shape)
        )
        for name, shape in (("serving_default", [None, 256]), ("steps", [None, 5, 256]))
    }
    tf.saved_model.save(module, "both", signatures)
    graphpress.load("both").quantize(inputs(40, 256), weight_bits=4).save("small")
    assert Path("small/saved_model.pb").stat().st_size < 0.24 * matrix.nbytes


def test_a_plan_of_format_2_sets_the_widths():
    """Never regenerate the fixture."""
    plan = FIXTURES / "format_2_plan.json"
    entries = json.loads(plan.read_text())["layers"].values()
    assert [x["precision"] for x in entries if "ranges" in x] == ["int5", "int4", "int8", "int6"]
    assert widths(quantize(NETWORK, ROWS, plan=plan, regions=False)[0]) == [5, 4, 8, 6]


def test_a_stored_graph_of_each_width_gives_its_bytes():
    """Never regenerate the fixture."""
    arrays = np.load(FIXTURES / "grouped_weights.npz")
    result = run(load(FIXTURES / "grouped_weights.pb"), arrays["input"])
    np.testing.assert_array_equal(result, arrays["output"])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["--weight_bits=3"], "use 8 or 4"), (["--weight_bits=4", "--mode=weights"], "eightbit")],
)
def test_a_wrong_flag_is_refused(flags, cause):
    save(NETWORK, "float.pb")
    assert_refused(tool("quantize_graph", "--input=float.pb", "--output=out.pb", *flags), cause)
