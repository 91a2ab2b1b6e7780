"""A layer can round its input to 16 bits, and keep its weights in 8."""

import json

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from graphpress.base.errors import InputError
from graphpress.data.samples import Samples
from graphpress.opset.ops import raw
from graphpress.quantize.eightbit import Quantizer
from graphpress.quantize.pipeline import Job
from graphpress.quantize.plan.options import Options
from graphpress.quantize.verify.attribution import attribute_errors
from graphpress.rewrite.pipeline import simplify
from support import DATA, build, check_forms, decibels, inputs, ops, quantize, run


def exact(*shape):
    """Weights that 8 bits hold exactly, so that only the input is rounded."""
    weights = np.random.default_rng(0).integers(-1, 2, shape).astype("f")
    weights[..., ::2, :] *= 0  # No pair sums past a weight.
    weights[..., 1, :] = 1
    return weights / 8


def product(x, kind):
    if kind == "dense":
        return tf.matmul(x, exact(32, 32), name="product")
    if kind == "depthwise":
        filter = exact(3, 3, 16, 2)
        return tf.nn.depthwise_conv2d(x[..., :16], filter, [1] * 4, "SAME", name="product")
    size = 1 if kind == "pointwise" else 3
    return tf.nn.conv2d(x, exact(size, size, 32, 32), 1, "SAME", name="product")


ENDINGS = {
    "plain": lambda y, x: y,
    "residual": lambda y, x: tf.nn.relu6(y + x),
    "curve": lambda y, x: 3 * tf.nn.swish(y),
    "slope": lambda y, x: tf.nn.leaky_relu(y, 0.1),
}


def plan_file(tmp_path, layers):
    (path := tmp_path / "plan.json").write_text(json.dumps({"format_version": 2, "layers": layers}))
    return path


def with_bits(tmp_path, kind, bits):
    ranges = "per_row" if kind in ("dense", "pointwise") else "per_sample"
    return plan_file(tmp_path, {"product": {"ranges": ranges, "gains": 1, "input_bits": bits}})


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("kind", ["dense", "pointwise", "convolution", "depthwise"])
def test_sixteen_bits_take_away_the_error_of_the_input(kind, ending, tmp_path):
    def function(x, w):
        return ENDINGS[ending](product(x, kind) + w(32), x)

    graph_def, data = build(function, (None, 8, 8, 32)), inputs(10, 8, 8, 32)
    unseen = inputs(3, 8, 8, 32, seed=5) * np.float32([0.3, 1, 50])[:, None, None, None]
    found = {}
    for bits in (8, 16):
        result, summary = quantize(graph_def, data, plan=with_bits(tmp_path, kind, bits))
        found[bits] = min(map(decibels, run(graph_def, unseen), run(result, unseen)))
        assert summary.coverage.layers_with_wide_inputs == (bits == 16)
        assert summary.coverage.share_text == "100.0%"
    assert found[8] < 55 and found[16] > 70


def test_tuning_takes_sixteen_bits_where_the_weights_are_not_at_fault():
    def function(x, w):
        # A massive value fills each row's range, in any channel. Its part is taken away again.
        place, matrix = tf.argmax(x, 1), exact(32, 32)
        y = tf.matmul(x + 200 * tf.one_hot(place, 32), matrix, name="weak")
        return (y - tf.gather(200 * matrix, place)) @ w(32, 32)

    graph_def, unseen = build(function, (None, 32)), inputs(20, 32, seed=5)
    result, summary = quantize(graph_def, inputs(200, 32))
    assert (summary.wide, summary.floats) == (["weak"], [])
    assert "  16-bit inputs: 'weak'" in str(summary)
    assert decibels(run(graph_def, unseen), run(result, unseen)) > 20


def test_a_layer_is_not_blamed_for_a_residual_that_passes_it_by():
    def function(x, w):
        return x + tf.matmul(x, w(64, 64) * 1e-3, name="faint")

    job, data = Job(build(function, (None, 8, 64)), ["output"]), inputs(8, 8, 64)
    graph = simplify(job.graph, job.outputs, [])
    plan = Quantizer(graph, job.outputs, Options(), None).plan()
    (error,) = attribute_errors(graph, plan, {"output": 1.0}, [{"input": data}]).values()
    # Rounding the input itself would give 4e-5.
    assert 0 < error.inputs < 1e-9


def chain(x, w):
    x = tf.nn.relu(w.conv(x, 32))
    x = tf.nn.relu(x + w.conv(tf.nn.swish(w.conv(x, 32, name="spatial")), 32, 1, name="point"))
    return w.conv(tf.nn.max_pool2d(x, 2, 2, "VALID"), 16)


WIDE_IN_CHAIN = {
    "spatial": {"ranges": "per_sample", "input_bits": 16},
    "point": {"ranges": "per_row", "input_bits": 16},
}


def test_every_form_agrees_between_8_bit_layers(tmp_path):
    check_forms(build(chain), plan=plan_file(tmp_path, WIDE_IN_CHAIN))


def test_the_weights_are_stored_once_and_a_saved_plan_gives_the_same_graph(tmp_path):
    job = Job(build(chain), ["output"])

    def outcome(plan):
        return job.outcome(Options(plan=plan, regions=False), Samples(DATA, job.graph, job.outputs))

    wide = outcome(plan_file(tmp_path, WIDE_IN_CHAIN))
    assert ops(wide.graph_def)["Int8RowRemainder"] == 1
    assert wide.graph_def.ByteSize() < outcome(None).graph_def.ByteSize() + 3 * 3 * 32 * 32
    assert "Layers whose input has 16 bits: 2" in str(wide.summary)
    (saved := tmp_path / "saved.json").write_text(wide.plan)
    assert json.loads(wide.plan)["format_version"] == 2
    assert outcome(saved).graph_def == wide.graph_def


@pytest.mark.parametrize(
    ("entry", "message"),
    [({"input_bits": 16}, "needs ranges per_row or"), ({"input_bits": 12}, "use 8 or 16")],
)
def test_a_plan_with_other_bits_or_a_fixed_range_is_refused(entry, message, tmp_path):
    with pytest.raises(InputError, match=message):
        quantize(build(chain), DATA, plan=plan_file(tmp_path, {"point": entry}))


@given(st.integers(0, 999), st.integers(1, 70), st.integers(1, 254))
def test_a_remainder_is_within_half_a_step_and_leaves_whole_steps(seed, length, zero_point):
    x = inputs(5, length, seed=seed) * np.float32([1e-6, 1, 1e6, 0, np.nan])[:, None]
    remainder = raw.Int8RowRemainder(input=x, zero_point=zero_point).numpy()
    assert not remainder[3].any() and np.isnan(remainder[4]).all()
    x, remainder = x[:3], remainder[:3]
    step = np.maximum(x.max(1) / (255 - zero_point), -x.min(1) / zero_point)[:, None]
    assert (np.abs(remainder) <= 0.501 * step).all()
    np.testing.assert_allclose((x - remainder) / step, np.rint(x / step), atol=1e-3)


@pytest.mark.parametrize("length", [3, 80, 700, 5000])
def test_a_rows_remainder_does_not_depend_on_the_other_rows(length):
    x = np.random.default_rng(length).normal(size=(70, length)).astype(np.float32)
    x[33, 0] = np.nan
    alone = [raw.Int8RowRemainder(input=row, zero_point=100) for row in x]
    np.testing.assert_array_equal(raw.Int8RowRemainder(input=x, zero_point=100), alone)
