"""A released plan still applies, although its layers are now fused in other ways."""

import json
from pathlib import Path

import pytest
import tensorflow as tf

from graphpress.data.samples import Samples
from graphpress.quantize.pipeline import Job
from graphpress.quantize.plan.options import Options
from support import DATA, FIXTURES, build, decibels, run

# As released, for `network`. Never regenerate it.
RELEASED = FIXTURES / "format_1_fused_plan.json"


def network(x, w):
    x = tf.reshape(w.conv(x, 16), [-1, 12, 12, 4, 4], "split")
    mean, variance = tf.nn.moments(x, [1, 2, 4], keepdims=True)
    x = tf.reshape((x - mean) * tf.math.rsqrt(variance + 1e-3), [-1, 12, 12, 16], "norm")
    x = tf.nn.depthwise_conv2d(w.conv(x, 16), w(3, 3, 16, 1), [1] * 4, "SAME", name="depthwise")
    x = tf.reshape(tf.nn.gelu(x), [-1, 144, 16]) @ w(16, 32)
    x = tf.add(x, tf.matmul(tf.nn.relu(x @ w(32, 64)), w(64, 32), name="down"), "residual")
    x *= tf.math.rsqrt(tf.reduce_mean(x * x, -1, keepdims=True) + 1e-6)
    return x @ w(32, 32)


NETWORK = build(network)


def applied(**changes):
    plan = json.loads(RELEASED.read_text())
    for name, change in changes.items():
        plan["layers"][name] = plan["layers"].get(name, {}) | change
    Path("plan.json").write_text(json.dumps(plan))
    job = Job(NETWORK, ["output"])
    result = job.outcome(Options(plan=Path("plan.json")), Samples(DATA, job.graph, job.outputs))
    assert decibels(run(NETWORK, DATA), run(result.graph_def, DATA)) > 28
    return plan["layers"], json.loads(result.plan)["layers"]


def test_a_dense_layer_that_had_taken_in_its_residual_keeps_its_scaling():
    old, new = applied()
    assert new["down"] == old["residual"] and new["norm"]["op"] == "GroupNorm"


@pytest.mark.parametrize(
    ("entry", "layer"), [("residual", "down"), ("split", "norm"), ("depthwise", "Gelu/mul_2")]
)
def test_an_entry_keeps_its_layer_in_float(entry, layer):
    _, new = applied(**{entry: {"precision": "float"}})
    assert new[layer]["reason"] == "the plan keeps it in float"
