"""With TensorFlow's own ops too, no neighbour in the batch and no fixed range spoils an answer."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from graphpress.base.errors import VerificationError
from graphpress.data.synthetic import trial_run
from graphpress.graph_transforms import TransformGraph
from support import build, decibels, inputs, ops, quantize, run, transform

Failure = tf.errors.InvalidArgumentError
RECIPE = "quantize_weights quantize_nodes strip_unused_nodes fold_constants"
FALLBACK = "quantize_nodes(fallback_min=-5, fallback_max=5) strip_unused_nodes"


def dense(x, w):
    return tf.nn.relu(tf.nn.bias_add(x @ w(32, 32), w(32))) @ w(32, 16)


def convolutional(x, w):
    return w.conv(tf.nn.relu(tf.nn.bias_add(w.conv(x, 8), w(8))), 8)


def steps(x, w):
    return tf.reshape(dense(tf.reshape(tf.tanh(x / 1e4) * 1e4, [-1, 32]), w), [-1, 5, 16])


def columns(x, w):
    return tf.transpose(tf.matmul(w(16, 32), x, transpose_b=True))


NETWORKS = pytest.mark.parametrize(
    ("function", "shape"),
    [(dense, (32,)), (convolutional, (6, 6, 3)), (steps, (5, 32)), (columns, (32,))],
)
DENSE, X = build(dense, (None, 32)), inputs(8, 32)


@NETWORKS
@pytest.mark.parametrize("mode", ["round", "quantize"])
def test_a_simulation_answers_the_same_alone_and_in_a_batch(function, shape, mode):
    graph_def, x = build(function, (None, *shape)), inputs(3, *shape)
    result, _ = quantize(graph_def, mode=mode, max_error=np.inf)
    x[1] *= 1000
    x[2] = 0
    alone = run(result, x[:1])
    assert decibels(alone, run(result, x)[:1]) > 60
    assert 25 < decibels(run(graph_def, x[:1]), alone) < 60
    assert np.isfinite(run(result, x)).all()


@NETWORKS
@pytest.mark.parametrize("batch", [None, 4])
def test_quantize_nodes_fails_where_a_sample_would_drown(function, shape, batch):
    graph_def, x = build(function, (batch, *shape)), inputs(4, *shape)
    result = transform(graph_def, RECIPE)
    x[2] = 0
    x[3] *= 3
    assert decibels(run(graph_def, x), run(result, x)) > 25
    x[3] *= 30
    with pytest.raises(Failure, match=r"a sample of the input 'input'.*separate calls"):
        run(result, x)
    assert np.isfinite(run(transform(result, "remove_nodes(op=CheckNumerics)"), x)).all()


def test_a_blank_sample_can_drown_by_its_biases():
    with pytest.raises(Failure, match="separate calls"):
        run(transform(DENSE, RECIPE), X[:2] * np.float32([[0], [1000]]))


def test_what_is_small_by_chance_or_within_one_sample_is_no_error():
    narrow = build(lambda x, w: tf.nn.bias_add(x @ w(2, 32), w(32)) @ w(32, 1), (None, 2))
    sequence = inputs(1, 5, 32)
    sequence[0, 0] *= 100
    for graph_def, x in ((narrow, inputs(2000, 2)), (build(steps, (None, 5, 32)), sequence)):
        assert decibels(run(graph_def, x), run(transform(graph_def, RECIPE), x)) > 25


def frozen():
    quantized = transform(DENSE, RECIPE)
    names = (node.name for node in quantized.node if node.op == "RequantizationRange")
    Path("log").write_text("".join(f";{n}__print__;__requant_min_max:[-5][5]\n" for n in names))
    return transform(quantized, "freeze_requantization_ranges(min_max_log_file=log)")


@pytest.mark.parametrize("make", [frozen, lambda: transform(DENSE, FALLBACK)])
def test_fixed_ranges_clip_nothing_far_outside_in_silence(make):
    result = make()
    assert "RequantizationRange" not in ops(result)
    assert decibels(run(DENSE, X * 2), run(result, X * 2)) > 18
    with pytest.raises(Failure, match=r"the input 'input'.*fixed range of -5 to 5"):
        run(result, X * 20)
    for value in (np.nan, np.inf):
        with pytest.raises(Failure, match="the range of input"):
            run(result, np.where(X.max() == X, np.float32(value), X))


def test_a_trained_range_clips_as_it_was_trained_to():
    graph_def = build(
        lambda x, w: tf.quantization.fake_quant_with_min_max_vars(x, -1.0, 1.0) @ w(32, 16),
        (None, 32),
    )
    result = transform(graph_def, FALLBACK)
    assert decibels(run(graph_def, X * 20), run(result, X * 20)) > 25
    with pytest.raises(Failure, match="input"):
        run(result, X * np.float32(np.nan))


def test_the_result_is_measured_with_grappler(monkeypatch):
    """Here an optimizer that breaks all 8-bit weights stands for Grappler."""
    open_session = trial_run.open_session

    def spoiling(graph_def, optimized):
        for node in graph_def.node if optimized else ():
            if node.op == "Dequantize":
                node.attr["mode"].s = b"SCALED"
        return open_session(graph_def, optimized)

    monkeypatch.setattr(trial_run, "open_session", spoiling)
    with pytest.raises(VerificationError, match="quantize_weights misses"):
        TransformGraph(DENSE, ["input"], ["output"], ["quantize_weights(minimum_size=99)"])
