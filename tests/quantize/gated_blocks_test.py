"""Networks with squeeze-and-excite gates keep floats between their layers."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from graphpress.base.errors import InputError
from graphpress.data.samples import Samples
from graphpress.graph import engine
from graphpress.quantize.pipeline import Job
from graphpress.quantize.plan.options import Options
from support import (
    FIXTURES,
    build,
    check_forms,
    decibels,
    inputs,
    load,
    not_whole,
    ops,
    quantize,
    run,
)

# Samples differ in size, as photos do in contrast.
DATA = inputs(20, 12, 12, 3) * np.float32(np.geomspace(0.05, 2, 20))[:, None, None, None]
ACTIVATIONS = {
    "relu": tf.nn.relu,
    "relu6": tf.nn.relu6,
    "swish": lambda x: x * tf.sigmoid(x),
    "hard swish": lambda x: x * tf.nn.relu6(x + 3) * (1 / 6),
    "leaky": tf.nn.leaky_relu,
    "selu": tf.nn.selu,
}


def block(x, w, activation=ACTIVATIONS["swish"], size=3, stride=1, width=40, gated=True):
    """Its channels differ in size, and the next layer's weights undo that."""
    sizes = np.float32(np.geomspace(0.3, 30, width))
    y = activation(w.conv(x, width, 1) * sizes + w(width))
    filter = w(size, size, width, 1) * np.float32(np.sqrt(width)) / sizes[:, None]
    y = activation(tf.nn.depthwise_conv2d(y, filter, [1, stride, stride, 1], "SAME") + w(width))
    if gated:
        squeezed = tf.nn.relu(w.conv(tf.reduce_mean(y, [1, 2], keepdims=True), 8, 1))
        y *= tf.sigmoid(w.conv(squeezed, width, 1))
    y = w.conv(y, x.shape[-1], 1)
    return x + y if stride == 1 else y


def network_of(**options):
    def network(x, w):
        x = block(w.conv(x, 16), w, **options)
        return w.conv(block(x, w, **options | {"gated": False}), 10, 1)

    return network


NETWORK = build(network_of())


def outcome(graph_def, **options):
    job = Job(graph_def, ["output"])
    return job.outcome(Options(regions=False, **options), Samples(DATA, job.graph, job.outputs))


def with_plan(plan):
    Path("plan.json").write_text(json.dumps(plan))
    return outcome(NETWORK, plan=Path("plan.json"), max_error=np.inf)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_only_the_image_has_a_fixed_range(activation):
    network = network_of(activation=ACTIVATIONS[activation], size=5 if " " in activation else 3)
    _, layers, summary = check_forms(build(network), DATA, 33)
    counts = ops(layers)
    assert (counts["Int8FloatDepthwise"], counts["Int8RowMatMul"]) == (2, 7)
    assert (counts["Int8Quantize"], counts["Int8Conv2D"], counts["Int8Mean"]) == (1, 1, 0)
    assert "only its weights are rounded, to 16 bits: 2 DepthwiseConv2D" in str(summary)


def test_that_is_much_nearer_to_float_than_fixed_ranges_are():
    plan = json.loads((usual := outcome(NETWORK)).plan)
    fixed = {name: {"ranges": "fixed"} for name, x in plan["layers"].items() if "ranges" in x}
    result = with_plan({"format_version": 1, "layers": fixed}).graph_def
    assert not ops(result).keys() & {"Int8FloatDepthwise", "Int8RowMatMul"}
    small = DATA[:8]
    expected = run(NETWORK, small)
    gain = decibels(expected, run(usual.graph_def, small)) - decibels(expected, run(result, small))
    assert gain > 6


def test_a_network_without_a_gate_keeps_its_codes():
    layers = quantize(build(network_of(gated=False)), DATA, regions=False, max_error=np.inf)[0]
    assert ops(layers)["Int8DepthwiseConv2D"] == 2 and not ops(layers)["Int8RowMatMul"]


def test_without_samples_too():
    layers = check_forms(build(network_of(stride=2)), None, 28)[1]
    assert ops(layers)["Int8FloatDepthwise"] == 2


@pytest.mark.parametrize(
    "tail",
    [
        lambda x, w: w.conv(tf.nn.relu(w.conv(x, 32)), 8),
        lambda x, w: w.conv(tf.concat([x, w.conv(x, 16)], 3), 8),
        lambda x, w: w.conv(tf.nn.max_pool2d(x, 2, 2, "SAME"), 8),
        lambda x, w: w.conv(tf.nn.relu(x + w.conv(tf.nn.relu(w.conv(x, 16, 1)), 16, 1)), 8),
        lambda x, w: tf.nn.depthwise_conv2d(x, w(3, 3, 16, 2) * 4, [1] * 4, "SAME"),
        lambda x, w: tf.reduce_mean(w.conv(x, 32, 1), [1, 2]) @ w(32, 40),
    ],
)
def test_other_layers_read_a_blocks_floats(tail):
    check_forms(build(not_whole(lambda x, w: tail(block(w.conv(x, 16), w), w))), DATA, 25)


@pytest.mark.parametrize("first_part", [lambda x, y: y, lambda x, y: x + y])
def test_a_concatenation_between_floats_rounds_nothing(first_part):
    """As in a GhostNet, where a depthwise layer makes half of the channels from the other half."""

    def network(x, w):
        x = block(w.conv(x, 16), w)
        y = tf.nn.relu(w.conv(x, 16, 1))
        cheap = tf.nn.depthwise_conv2d(y, w(3, 3, 16, 1) * 40, [1] * 4, "SAME")
        both = tf.concat([first_part(x, y), cheap], 3)
        return w.conv(both * tf.sigmoid(tf.reduce_mean(both, [1, 2], keepdims=True)), 10, 1)

    counts = ops(check_forms(build(network), DATA, 33)[1])
    assert (counts["Int8Quantize"], counts["Int8Concat"], counts["Int8Mean"]) == (1, 0, 0)


def test_a_norm_after_such_a_concatenation_is_still_one_op():
    def network(x, w):
        x = block(w.conv(x, 16), w)
        # Without the offsets, the norm would magnify the rounding of the faintest images.
        both = tf.concat([w.conv(x, 16, 1) + 1, w.conv(x, 16, 1) - 1], 3)
        mean, variance = tf.nn.moments(both, [3], keepdims=True)
        return w.conv((both - mean) * tf.math.rsqrt(variance + 1e-3), 10, 1)

    counts = ops(check_forms(build(network), DATA, 30)[1])
    assert (counts["Int8LayerNorm"], counts["Int8Concat"]) == (1, 0)


def test_a_sample_gives_the_same_bytes_in_any_batch_and_on_any_threads():
    """The batch is large enough to be sliced, and its blocks of rows span several samples."""
    graph_def = build(network_of(width=72), (None, None, None, 3))
    wrapped, batch = quantize(graph_def, DATA)[0], inputs(6, 45, 37, 3, seed=5)
    alone = np.concatenate([run(wrapped, sample[None]) for sample in batch])
    assert decibels(run(graph_def, batch), alone) > 33
    for threads in (1, 3):
        (together,) = engine.Model(wrapped, ["input"], ["output"], threads=threads)(batch)
        np.testing.assert_array_equal(together, alone)


def test_a_gated_tensor_that_is_read_twice_is_still_computed():
    def network(x, w):
        y = tf.nn.depthwise_conv2d(w.conv(x, 32), w(3, 3, 32, 1) * 5, [1] * 4, "SAME")
        y = tf.sigmoid(w.conv(tf.reduce_mean(y, [1, 2], keepdims=True), 32, 1)) * y
        return w.conv(y, 16, 1), y

    check_forms(build(network), DATA, 33)


def test_a_saved_plan_gives_the_same_graph():
    plan = json.loads((usual := outcome(NETWORK)).plan)
    assert plan["format_version"] == 2
    assert {x.get("ranges") for x in plan["layers"].values()} == {None, "none", "per_row"}
    assert with_plan(plan).graph_def == usual.graph_def


def test_a_plan_of_format_1_keeps_its_ranges():
    """The fixture is of NETWORK, as released. Never regenerate it."""
    old = json.loads((FIXTURES / "format_1_gated_plan.json").read_text())
    new = json.loads(with_plan(old).plan)
    assert new["tensors"] == old["tensors"] and new["layers"] == old["layers"]


@pytest.mark.parametrize(
    ("op", "entry", "message"),
    [
        ("DepthwiseConv2D", {"ranges": "per_row"}, "use fixed or per_sample or none"),
        ("DepthwiseConv2D", {"ranges": "none", "gains": 2}, "has 'gains'"),
        ("Conv2D", {"ranges": "per_row"}, "use fixed or per_sample"),
    ],
)
def test_ranges_that_do_not_suit_a_layer_are_refused(op, entry, message):
    layers = json.loads(outcome(NETWORK).plan)["layers"]
    name = next(name for name, x in layers.items() if x["op"] == op)
    with pytest.raises(InputError, match=message):
        with_plan({"format_version": 2, "layers": {name: entry}})


def test_a_stored_graph_gives_its_results():
    """Never regenerate the fixture. Its float Mean may round otherwise, but no code may change."""
    arrays = np.load(FIXTURES / "gated_blocks.npz")
    result = run(load(FIXTURES / "gated_blocks.pb"), arrays["input"])
    np.testing.assert_allclose(result, arrays["output"], rtol=0, atol=1e-6)
