"""Every lossy transform and mode with stock ops is measured, tuned or refused."""

import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from graphpress.base.errors import VerificationError
from graphpress.data.synthetic.probes import generated_feeds
from graphpress.graph.index import Graph
from graphpress.graph_transforms import TransformGraph
from graphpress.transform.loss_check import LossCheck
from support import build, decibels, inputs, ops, outputs_of, quantize, run, v1

SHAPE = (None, 32)
X = inputs(16, 32)


def checked(graph_def, transforms, **options):
    return TransformGraph(graph_def, ["input"], outputs_of(graph_def), [transforms], **options)


def cancelling(x, w):
    """Two layers nearly cancel, among a dozen harmless ones."""
    for _ in range(6):
        x = x + 0.3 * tf.tanh(x @ w(32, 32))
    weights = w(32, 32)
    near = tf.matmul(x, tf.constant(weights + 0.02 * w(32, 32), name="near/w"), name="near/layer")
    far = tf.matmul(x, tf.constant(weights, name="far/w"), name="far/layer")
    x = (near - far) / 0.02
    for _ in range(6):
        x = x + 0.3 * tf.tanh(x @ w(32, 32))
    return x


SICK = build(cancelling, SHAPE)
HEALTHY = build(lambda x, w: tf.nn.relu(x @ w(32, 64)) @ w(64, 32), SHAPE)


@pytest.fixture
def comparisons(monkeypatch):
    calls, compare = [], LossCheck.compare
    monkeypatch.setattr(LossCheck, "compare", lambda *args: calls.append(1) or compare(*args))
    return calls


@pytest.mark.parametrize(
    ("transforms", "part"),
    [
        ("quantize_weights", "w"),
        ("fold_constants round_weights obfuscate_names", "w"),
        ("quantize_nodes", "layer"),
    ],
)
def test_a_transform_spares_the_sensitive_nodes_and_names_them(transforms, part, log, comparisons):
    assert decibels(run(SICK, X), run(checked(SICK, transforms, max_error=np.inf), X)) < 12
    assert "Tuning" not in log.text
    comparisons.clear()
    assert 20 < decibels(run(SICK, X), run(checked(SICK, transforms), X)) < 60
    spared = re.search("Tuning from .* spares (.*)", log.text)[1].split(", ")
    assert sorted(spared) == [f"'far/{part}'", f"'near/{part}'"]
    assert "on 8 generated inputs" in log.text
    assert len(comparisons) <= 6


@pytest.mark.parametrize("data", [X, None])
@pytest.mark.parametrize(
    ("mode", "part"),
    [("weights", "w"), ("weights_rounded", "w"), ("round", "layer"), ("quantize", "layer")],
)
def test_a_mode_spares_the_sensitive_nodes(mode, part, data):
    result, summary = quantize(SICK, data, mode=mode)
    assert sorted(summary.floats) == [f"far/{part}", f"near/{part}"]
    assert 20 < decibels(run(SICK, X), run(result, X)) < 60


def test_a_healthy_graph_is_measured_once(comparisons):
    assert ops(checked(HEALTHY, "quantize_weights"))["Dequantize"] == 2
    assert len(comparisons) == 1


def test_a_tighter_limit_spares_more():
    graph_def = build(lambda x, w: x @ w(32, 32) + 0.01 * (x @ w(32, 32)), SHAPE)
    result = checked(graph_def, "quantize_weights", max_error=0.001)
    assert ops(result)["Dequantize"] == 1
    assert decibels(run(graph_def, X), run(result, X)) > 60


@pytest.mark.parametrize(
    ("transforms", "culprit"),
    [
        ("round_weights(num_steps=4) obfuscate_names", "round_weights"),
        ("quantize_weights remove_nodes(op=Relu)", "remove_nodes"),
        ("quantize_nodes(fallback_min=-0.1, fallback_max=0.1, ignore_op=Relu)", "quantize_nodes"),
    ],
)
def test_where_nothing_helps_the_failing_step_is_named(transforms, culprit):
    with pytest.raises(VerificationError, match=f"^{culprit} misses --max_error=0.125.*inf"):
        checked(HEALTHY, transforms)
    checked(HEALTHY, transforms, max_error=np.inf)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_stock_8_bit_ops_make_no_answer_of_nan_or_infinity(value):
    graph_def = build(lambda x, w: w.conv(tf.nn.relu(w.conv(x, 8)), 8))
    spoilt = inputs(1, 12, 12, 3)
    spoilt[0, 5, 5, 1] = value
    for result in (checked(graph_def, "quantize_nodes"), quantize(graph_def, mode="quantize")[0]):
        with pytest.raises(tf.errors.InvalidArgumentError, match="the range of input"):
            run(result, spoilt)


def test_a_limit_that_cannot_apply_is_refused():
    with pytest.raises(ValueError, match="--max_error must be"):
        checked(HEALTHY, "round_weights", max_error=-1)
    with pytest.raises(ValueError, match="no use with --verify=false"):
        checked(HEALTHY, "round_weights", max_error=0.1, verify=False)


def test_a_frozen_range_that_clips_is_thawed(log):
    quantized = checked(HEALTHY, "quantize_nodes")
    first, second = (node.name for node in quantized.node if node.op == "RequantizationRange")
    lines = (
        f";{n}__print__;__requant_min_max:[-{x}][{x}]\n" for n, x in ((first, 3), (second, 0.1))
    )
    Path("log").write_text("".join(lines))
    result = checked(quantized, "freeze_requantization_ranges(min_max_log_file=log)")
    assert [node.name for node in result.node if node.op == "RequantizationRange"] == [second]
    assert f"spares {second!r}" in log.text


def test_picked_outputs_are_judged_by_their_scores():
    graph_def = build(lambda x, w: tf.math.top_k(x @ w(32, 2000), 100).indices, SHAPE)
    assert "Dequantize" in ops(checked(graph_def, "quantize_weights"))
    with pytest.raises(VerificationError):
        checked(graph_def, "round_weights(num_steps=4)")


def with_unknown_op():
    graph_def = build(lambda x, w: tf.math.softsign(cancelling(x, w)) @ w(32, 32), SHAPE)
    next(node for node in graph_def.node if node.op == "Softsign").op = "Homemade"
    return graph_def


def with_parser(x, w):
    features = {"x": tf.io.FixedLenFeature([32], tf.float32)}
    return cancelling(tf.io.parse_example(v1.placeholder(tf.string, [None]), features)["x"], w)


@pytest.mark.parametrize("graph_def", [with_unknown_op(), build(with_parser, SHAPE)])
def test_what_surrounds_a_node_that_cannot_run_is_still_checked(graph_def, log):
    result = checked(graph_def, "quantize_weights")
    assert {n.op for n in result.node if n.name in ("near/w", "far/w")} == {"Const"}
    assert ops(result)["Dequantize"] >= 12
    assert "around what cannot run" in log.text


def test_a_loss_that_cannot_be_measured_is_refused(log):
    graph_def = build(lambda x, w: x @ w(32, 32) * v1.Variable(1.0), SHAPE)
    with pytest.raises(VerificationError, match=r"not frozen.*--max_error=inf"):
        checked(graph_def, "quantize_weights")
    assert "Dequantize" in ops(checked(graph_def, "quantize_weights", max_error=np.inf))
    assert "Not checked" in log.text


def generated(function, shape, dtype=tf.float32, name="input"):
    feeds = generated_feeds(Graph(build(function, shape, dtype=dtype)), ["output"], 4)
    assert len({each[name].tobytes() for each in feeds}) == 4
    return np.concatenate([each[name] for each in feeds])


@pytest.mark.parametrize(
    ("scaling", "low", "high"),
    [
        (lambda x: x, -1, 1),
        (lambda x: x / 255, 0, 255),
        (lambda x: x - np.float32([104, 117, 123]), 0, 255),
        (lambda x: (x - 0.45) / 0.22, 0, 1),
    ],
)
def test_generated_pictures_are_smooth_and_in_the_range_that_the_graph_shows(scaling, low, high):
    pictures = generated(lambda x, w: w.conv(scaling(x), 8), (None, 64, 64, 3))
    shares = (pictures - low) / (high - low)
    assert 0 <= shares.min() < 0.1
    assert 0.9 < shares.max() <= 1
    assert np.diff(shares, axis=2).std() < 0.5 * shares.std()


def test_generated_tokens_cover_their_table_and_masks_are_mostly_ones():
    def function(x, w):
        mask = tf.cast(v1.placeholder(tf.int32, x.shape, "attention_mask"), tf.float32)
        return tf.gather(w(500, 4), x) * mask[..., None]

    tokens = generated(function, (None, 40), tf.int32)
    assert 0 <= tokens.min() < 25
    assert 475 < tokens.max() < 500
    assert 0.7 < generated(function, (None, 40), tf.int32, "attention_mask").mean() < 1


def test_generated_columns_follow_the_graphs_own_normalization():
    means, sizes = np.float32([0, 50, 1e5]), np.float32([0.01, 5, 2e4])
    rows = generated(lambda x, w: (x - means) / sizes @ w(3, 2), (50, 3))
    np.testing.assert_allclose(((rows - means) / sizes).std(0), 1, atol=0.2)
    np.testing.assert_allclose(((rows - means) / sizes).mean(0), 0, atol=0.2)
