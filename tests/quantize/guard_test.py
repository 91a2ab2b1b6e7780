"""The default limit on the error: what is avoided at once, what is tuned, and what is refused."""

import numpy as np
import pytest
import tensorflow as tf

import graphpress
from graphpress.base.errors import InputError, VerificationError
from graphpress.graph.index import Graph
from graphpress.quantize.verify import budget
from graphpress.quantize.verify.guard import Evaluator
from graphpress.quantize.verify.saturation import gives_probabilities
from support import (
    DATA,
    build,
    calibrating,
    held_out,
    inputs,
    quantize,
    run,
    small_network,
    spread_decibels,
    token_ids,
    v1,
)

RANDOM = np.random.default_rng(3)


def dense(x, w, channels, name=None):
    return tf.matmul(x, w(x.shape[-1], channels), name=name) + w(channels)


def head(x, w):
    return dense(tf.nn.relu(dense(x, w, 128)), w, 32)


def unguarded(graph_def, data, unseen):
    """The decibels on other samples, and the share in 8 bits, with no tuning."""
    result, summary = quantize(graph_def, data, max_error=np.inf)
    share = float(summary.coverage.share_text.removesuffix("%"))
    return spread_decibels(run(graph_def, unseen), run(result, unseen)), share, summary


@pytest.mark.parametrize(
    ("finish", "cause"),
    [
        (lambda x: tf.math.log(x + 1e-6), "logarithm"),
        (lambda x: tf.math.log(tf.maximum(tf.reshape(tf.sqrt(x), [-1, 64]), 1e-6)), "logarithm"),
        (lambda x: tf.tanh(1e-2 / (x + 1e-4)), "division"),
    ],
)
def test_a_filter_bank_before_a_logarithm_or_a_division_stays_float(finish, cause):
    bank = np.float32(np.kron(np.eye(64), [[1], [0.5]]))
    graph_def = build(lambda x, w: head(finish(x @ bank), w), (None, 128))
    spectra = np.float32(10 ** RANDOM.uniform(-4, 1, (150, 128)))
    found, share, summary = unguarded(graph_def, spectra[:100], spectra[100:])
    assert found > 30 and share > 55
    assert f"a {cause} magnifies its small results: MatMul" in str(summary)


@pytest.mark.parametrize(
    "harmless",
    [
        lambda x: tf.math.log(tf.nn.softmax(x)),
        lambda x: x / (1 + tf.abs(x)),
        lambda x: tf.math.l2_normalize(x, -1),
        lambda x: x / tf.norm(x, axis=-1, keepdims=True),
    ],
)
def test_other_logarithms_and_divisions_keep_no_layer_in_float(harmless):
    graph_def = build(lambda x, w: harmless(head(x, w)), (None, 128))
    assert unguarded(graph_def, inputs(40, 128), inputs(9, 128, seed=2))[1] == 100


UNITS = np.float32(10 ** RANDOM.uniform(-4, 6, 64))
OFFSETS = np.float32(UNITS * RANDOM.choice([0, 300], 64))


@pytest.mark.parametrize("count", [10, 100])
@pytest.mark.parametrize("offsets", [0, OFFSETS], ids=["centered", "offset"])
def test_columns_in_any_units_keep_their_digits(offsets, count):
    def function(x, w):
        weights = w(64, 128) / UNITS[:, None]
        return head(tf.nn.relu(x @ weights - np.broadcast_to(offsets, 64) @ weights), w)

    data, unseen = (inputs(n, 64, seed=n) * UNITS + offsets for n in (count, 50))
    found, share, _ = unguarded(build(function, (None, 64)), data, unseen)
    assert found > 28 and share == 100


def test_without_samples_the_weights_tell_of_a_huge_column():
    units = np.float32([1e6, 1e-5, *[1] * 62])
    graph_def = build(lambda x, w: head(x @ (w(64, 64) / units[:, None]), w), (None, 64))
    assert unguarded(graph_def, None, inputs(50, 64) * units)[0] > 28


def test_channels_in_any_units_keep_their_digits():
    units = np.float32([1e5, 1, 1e-3])
    graph_def = build(lambda x, w: tf.nn.conv2d(x, w(3, 3, 3, 32) / units[:, None], 1, "SAME"))
    found, share, _ = unguarded(graph_def, DATA * units, inputs(4, 12, 12, 3, seed=2) * units)
    assert found > 30 and share == 100


@pytest.mark.parametrize(
    "masked",
    [
        lambda x, is_padding: x + tf.cast(is_padding, tf.float32) * -1e9,
        lambda x, is_padding: x - 1e4 * (1 - tf.cast(~is_padding, tf.float32)),
        lambda x, is_padding: tf.where(is_padding, -np.inf, x),
    ],
)
def test_a_mask_is_never_rounded_even_if_no_sample_shows_it(masked):
    def function(ids, w):
        x = tf.nn.conv1d(tf.gather(w(100, 32), ids), w(3, 32, 64), 1, "SAME")
        x = masked(x, tf.equal(ids, 0)[..., None])
        return head(tf.nn.max_pool1d(x, 16, 1, "VALID")[:, 0], w)

    padded = token_ids(20, 16, seed=2) * (np.arange(16) < 9)
    graph_def = build(function, (None, 16), dtype=tf.int32)
    found, share, _ = unguarded(graph_def, token_ids(40, 16), np.int32(padded))
    assert found > 25 and share == 100


def test_the_stream_of_an_rms_norm_stays_float():
    def function(x, w):
        x = dense(x, w, 64) + np.float32([3000, *[0] * 63]) * tf.nn.relu(x[..., :1] - 1.9)
        for _ in range(2):
            normal = x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), -1, keepdims=True) + 1e-6)
            x += dense(tf.nn.swish(dense(normal, w, 128)) * dense(normal, w, 128), w, 64)
        return dense(x * tf.math.rsqrt(tf.reduce_mean(x**2, -1, keepdims=True) + 1e-6), w, 32)

    graph_def = build(function, (None, 16, 64))
    found, share, _ = unguarded(graph_def, inputs(20, 16, 64), inputs(9, 16, 64, seed=2))
    assert found > 30 and share == 100


def test_a_channel_that_seldom_fires_gets_room_to_fire():
    def function(x, w):
        first, rare = w(32, 64), np.arange(64) < 16
        fired = x @ first * 4
        thresholds = np.sort(inputs(80, 32) @ first * 4, 0)[-1] - 0.1
        hidden = tf.nn.relu(fired - np.where(rare, thresholds, 0))
        return tf.nn.conv2d(
            hidden[:, None, None], w(1, 1, 64, 32) * (1 + 9 * rare[:, None]), 1, "SAME"
        )

    graph_def, unseen = build(function, (None, 32)), inputs(2000, 32, seed=2)
    data = np.insert(inputs(80, 32), np.s_[4::4], inputs(19, 32, seed=3), 0)
    result, _ = quantize(graph_def, np.concatenate([data, data[:1]]), max_error=np.inf)
    expected = run(graph_def, unseen)
    worst = np.square(run(result, unseen) - expected).mean((1, 2, 3)).max()
    assert 10 * np.log10(expected.var() / worst) > 12


def with_a_weak_layer(x, w, finish=lambda x: x, size=2):
    """The layer `weak` takes small differences of large values, which 8 bits lose."""
    for _ in range(3):
        x = tf.nn.relu(w.conv(x, 32))
    filter = w(1, size, 32, 32)
    x = tf.sin(x) + 100 * tf.sin(x[..., :1] * 0.1 + 1)
    x = tf.nn.conv2d(x, filter - filter.mean(2, keepdims=True), 1, "SAME", name="weak")
    return finish(w.conv(tf.nn.relu(w.conv(tf.sin(x), 32)), 10))


def test_a_pointwise_layer_first_tries_a_range_for_each_pixel():
    graph_def = build(lambda x, w: with_a_weak_layer(x, w, size=1))
    result, summary = quantize(graph_def, inputs(20, 12, 12, 3))
    assert (summary.dynamic, summary.floats) == (["weak"], [])
    assert summary.coverage.layers_with_row_ranges == 1
    assert spread_decibels(*(run(x, DATA * 0.99) for x in (graph_def, result))) > 20


@pytest.mark.parametrize(
    "finish",
    [
        lambda x: x,
        lambda x: x + 1000,
        lambda x: x + np.linspace(0, 1e4, 10, dtype="f"),
        lambda x: x + np.float32([0, -1e9] * 5),
        lambda x: tf.raw_ops.NextAfter(x1=x, x2=x) + tf.raw_ops.TruncateMod(x=x, y=1e9),
    ],
    ids=["plain", "large mean", "offsets", "mask", "no gradient"],
)
def test_by_default_just_the_sensitive_layer_is_tuned_in_few_tries(finish, monkeypatch):
    tries, verdict = [], budget.Budget.verdict
    monkeypatch.setattr(
        budget.Budget, "verdict", lambda *a, **k: tries.append(1) or verdict(*a, **k)
    )
    graph_def, unseen = build(lambda x, w: with_a_weak_layer(x, w, finish)), DATA[::-1] * 0.99
    result, summary = quantize(graph_def, inputs(20, 12, 12, 3))
    assert (summary.dynamic, summary.floats) == ([], ["weak"]) and len(tries) <= 8
    assert "Tuned, from relative error" in str(summary) and "  float: 'weak'" in str(summary)
    assert spread_decibels(*(run(x, unseen)[..., 2] for x in (graph_def, result))) > 20


def test_ranges_at_run_time_come_before_float():
    def function(x, w):
        x = w.conv(tf.nn.relu(w.conv(x, 32, name="first")), 32, name="second")
        return tf.math.l2_normalize(x, [1, 2, 3])

    graph_def = build(function)
    loudness = np.float32(10 ** RANDOM.uniform(-3, 0, (60, 1, 1, 1)))
    data, unseen = np.split(inputs(60, 12, 12, 3) * loudness, [40])
    assert unguarded(graph_def, data, unseen)[0] < 10
    result, summary = quantize(graph_def, data)
    assert len(summary.dynamic) == 2 and summary.coverage.share_text == "100.0%"
    assert "ranges at run time: '" in str(summary)
    assert spread_decibels(run(graph_def, unseen), run(result, unseen)) > 30


def only_a_weak_layer(x, w):
    filter = w(3, 3, 32, 32)
    x = tf.tile(x, [1, 1, 1, 11])[..., :32] + 1e4 * tf.sin(x[..., :1])
    return tf.nn.conv2d(x, filter - filter.mean(2, keepdims=True), 1, "SAME")


@pytest.mark.parametrize("data", [DATA, None])
def test_if_nothing_helps_nothing_is_written_unless_the_limit_is_off(data):
    graph_def = build(only_a_weak_layer)
    with pytest.raises(VerificationError, match=r"'output' has relative error .*--max_error=inf"):
        quantize(graph_def, data)
    assert quantize(graph_def, data, max_error=np.inf)[1].errors["output"].decibels < 10


def test_the_error_is_that_of_the_samples_held_out():
    graph_def, data = build(small_network), inputs(100, 12, 12, 3)
    result, summary = quantize(graph_def, data, max_error=np.inf)
    other = data.copy()
    held_out(other)[:] = 0
    assert result == quantize(graph_def, other, max_error=np.inf)[0]
    assert len(calibrating(data)) == 80 and "on 20 held-out samples" in str(summary)
    expected, actual = (run(each, held_out(data)) for each in (graph_def, result))
    assert summary.errors["output"].largest == pytest.approx(np.abs(actual - expected).max(), 1e-3)


def test_a_graph_that_cannot_be_checked_needs_samples_or_no_limit():
    def function(x, w):
        with tf.control_dependencies([v1.assert_equal(x[0, 0, 0, 0], 1234.5)]):
            return w.conv(tf.identity(x), 16)

    with pytest.raises(InputError, match=r"cannot be checked.*--calibration_data"):
        quantize(build(function))
    assert "not measured" in str(quantize(build(function), max_error=np.inf)[1])


@pytest.mark.parametrize(
    "pick", [lambda x: tf.argsort(x), lambda x: tf.gather(np.float32(range(32)), tf.argsort(x))]
)
def test_an_output_that_is_picked_from_scores_is_judged_by_them(pick):
    graph_def = build(lambda x, w: pick(head(x, w)), (None, 128))
    _, summary = quantize(graph_def, inputs(40, 128))
    assert summary.coverage.share_text == "100.0%" and not summary.dynamic
    assert "from which output is picked: signal-to-noise" in str(summary)
    ruined = build(lambda x, w: pick(tf.reshape(with_a_weak_layer(x, w), [-1, 32])))
    assert quantize(ruined, DATA)[1].floats == ["weak"]


def test_each_output_is_named_once_by_its_key():
    keras = tf.keras
    x = keras.Input((256,))
    model = keras.Model(x, {name: keras.layers.Dense(64)(x) for name in "abcdefgh"})
    model.export("model", verbose=False)
    lines = graphpress.load("model").quantize(inputs(10, 256)).result.splitlines()
    keys = [line.split(":")[0].strip() for line in lines if "signal-to-noise" in line]
    assert len(set(keys)) == len(keys) == 6 and set(keys) < set("abcdefgh")
    assert lines[-1] == "  and 2 more outputs, none of them worse"


@pytest.mark.parametrize("control_flow_v2", [False, True])
def test_a_loop_s_multiply_adds_count_for_each_trip(control_flow_v2):
    def function(x, w):
        step = lambda i, y: (i + 1, tf.abs(y @ w(128, 128)))  # noqa: E731
        return tf.while_loop(lambda i, _: i < 9, step, (0, x @ w(128, 128)))[1]

    if not control_flow_v2:
        v1.disable_control_flow_v2()
    try:
        graph_def = build(function, (None, 128))
    finally:
        v1.enable_control_flow_v2()
    text = str(quantize(graph_def, inputs(10, 128))[1])
    assert f"in 8 bits: {100 if control_flow_v2 else 10}.0% of {10 * 128 * 128:,}" in text
    assert ("(90.0% of the multiply-adds, 7" in text) != control_flow_v2


def test_the_summary_leaves_out_float_ops_that_cost_nothing():
    def function(x, w):
        y = w.conv(w.conv(x, 64), 8, 12, padding="VALID")
        return tf.sin(y) * tf.cast(tf.shape(x)[0], tf.float32)

    _, summary = quantize(build(function), DATA)
    assert "Stayed float: nothing that costs time or bytes\n" in str(summary)
    assert "Sin" in summary.coverage.floats["no 8-bit kernel"].values()


@pytest.mark.parametrize(("center", "spread"), [(-12, 3), (0, 1)])
def test_saturated_probabilities_cannot_pass_by_one_lucky_sample(center, spread):
    """The largest sample is right. The others are off by 0.3, as the next large one will be."""
    random = np.random.default_rng(0)
    logits = np.float32(random.normal(center, spread, (32, 1, 4)))
    logits[-1] = -3
    errors = np.float32(random.choice([-0.3, 0.3], logits.shape))
    errors[-1] = 0

    def model(changes):
        return lambda feeds: {"p": 1 / (1 + np.exp(-(logits + changes)[feeds["index"]]))}

    samples = [{"index": np.array(index)} for index in range(32)]
    evaluators = (Evaluator(model(0), samples[::2], samples[1::2], (), x) for x in ((), ["p"]))
    plain, careful = (each.errors(model(errors))[1]["p"].relative for each in evaluators)
    assert 0.2 < careful < 0.4
    assert plain < 0.05 if center else plain == careful


def test_probabilities_are_found_behind_a_reshape():
    graph = Graph(
        build(lambda x, w: (tf.reshape(tf.sigmoid(x), [-1]), tf.nn.softmax(x), tf.sigmoid(x) * 2))
    )
    found = [gives_probabilities(graph, name) for name in ("output", "output_1", "output_2")]
    assert found == [True, True, False]
