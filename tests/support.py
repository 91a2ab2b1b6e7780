"""Builds, quantizes and runs small graphs for the tests."""

import copy
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import tensorflow as tf

import fork_server
import graphpress
from graphpress.base import native_files
from graphpress.cli import dispatch
from graphpress.data.samples import Samples
from graphpress.graph import engine
from graphpress.graph_transforms import TransformGraph
from graphpress.quantize.pipeline import Job
from graphpress.quantize.plan.options import Options
from networks import Weights, build, control_flow, small_network, v1  # noqa: F401

ROOT = Path(__file__).absolute().parent.parent
FIXTURES = ROOT / "tests/fixtures"
WITH_WEIGHTS = {"Int8Conv2D", "Int8DepthwiseConv2D", "Int8MatMul", "Int8RowMatMul", "Int8Embedding"}


def network_with_float_tail(x, w):
    """The tail has enough ops for XLA to take it, and one that keeps it out of the region."""
    y = tf.sin(small_network(x, w))
    return tf.math.cumsum(tf.maximum(tf.cos(y), y) / (tf.exp(y) + tf.math.digamma(y + 3)), 1)


def not_whole(network):
    """Ends it with an op that the engine lacks, so only the runs of 8-bit layers become regions."""
    return lambda x, w: tf.raw_ops.DebugGradientIdentity(input=network(x, w))


def small_keras_model():
    layers = tf.keras.layers
    tf.keras.utils.set_random_seed(0)
    x = image = layers.Input((12, 12, 3), name="image")
    for layer in (layers.Conv2D(16, 3), layers.BatchNormalization(), layers.ReLU()):
        x = layer(x)
    x = layers.Dropout(0.5)(layers.Flatten()(layers.MaxPooling2D()(x)))
    return tf.keras.Model(image, layers.Dense(10, name="scores")(x))


def small_transformer(ids, w, heads=4, width=32):
    """Of token ids below 100, where 0 pads."""

    def dense(x, channels):
        return tf.matmul(x, w(x.shape[-1], channels)) + w(channels)

    def layer_norm(x):
        return tf.nn.batch_normalization(
            x, *tf.nn.moments(x, [-1], keepdims=True), w(width), w.positive(width), 1e-6
        )

    def by_head(x):
        return tf.transpose(tf.reshape(x, [-1, length, heads, width // heads]), [0, 2, 1, 3])

    length = ids.shape[1]
    mask = tf.reshape(tf.cast(tf.equal(ids, 0), tf.float32) * -1e9, [-1, 1, 1, length])
    x = layer_norm(tf.gather(w(100, width), ids) + w(length, width))
    queries, keys, values = (by_head(dense(x, width)) for _ in range(3))
    shares = tf.nn.softmax(tf.matmul(queries, keys, transpose_b=True) * 0.35 + mask)
    mixed = tf.reshape(tf.transpose(tf.matmul(shares, values), [0, 2, 1, 3]), [-1, length, width])
    x = layer_norm(x + dense(mixed, width))
    return layer_norm(x + dense(tf.nn.gelu(dense(x, 64)), width))


def token_ids(*shape, seed=1):
    return np.random.default_rng(seed).integers(1, 100, shape, np.int32)


def inputs(*shape, seed=1):
    return np.random.default_rng(seed).uniform(-2, 2, shape).astype(np.float32)


DATA = inputs(8, 12, 12, 3)


def outputs_of(graph_def):
    return [node.name for node in graph_def.node if node.name.startswith("output")]


def quantize(graph_def, data=None, outputs=None, **options):
    """`data` is the array for `input`, or arrays by name. Returns the graph and its summary."""
    job = Job(graph_def, outputs or outputs_of(graph_def))
    with tempfile.TemporaryDirectory() as folder:
        samples = None
        if data is not None:
            path = Path(folder, "data.npz")
            np.savez(path, **(data if isinstance(data, dict) else {"input": data}))
            samples = Samples(path, job.graph, job.outputs)
        return job.run(Options(**options), samples)


def session(graph_def, **config):
    graphpress.load_ops()
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(copy.deepcopy(graph_def), name="")  # It fills in defaults.
    return v1.Session(graph=graph, config=v1.ConfigProto(**config))


def run(graph_def, feeds, output="output"):
    feeds = feeds if isinstance(feeds, dict) else {"input": feeds}
    with session(graph_def, operation_timeout_in_ms=60_000) as opened:
        return opened.run(f"{output}:0", {f"{name}:0": value for name, value in feeds.items()})


def check_forms(graph_def, data=DATA, least_decibels=25, **options):
    """Layers became 8-bit, untuned, and both forms give the same bytes, near to float.

    Returns them and the summary. The portable form differs only where a value rounds otherwise.
    """
    options = {"max_error": np.inf} | options
    wrapped, summary = quantize(graph_def, data, **options)
    layers, _ = quantize(graph_def, data, regions=False, **options)
    portable, _ = quantize(graph_def, data, portable=True, **options)
    assert ops(wrapped)["Int8Region"] and ops(layers).keys() & WITH_WEIGHTS, "nothing is 8-bit"
    assert not any(op.startswith("Int8") for op in ops(portable))
    feeds = DATA if data is None else data
    for output in outputs_of(graph_def):
        result = run(wrapped, feeds, output)
        assert (fidelity := decibels(run(graph_def, feeds, output), result)) > least_decibels
        # Only a region gives an outlier its own ranges, and a sample that is held out may be one.
        seen = feeds if data is None else calibrating(feeds)
        assert_same_layers(wrapped, layers, seen, output)
        result = run(_with_float_attention(layers) or wrapped, seen, output)
        assert decibels(result, run(portable, seen, output)) > min(fidelity + 8, 60)
    return wrapped, layers, summary


def _with_float_attention(layers):
    """As the portable form has it. None if there is no attention."""
    changed = copy.deepcopy(layers)
    for node in changed.node:
        if node.op == "Int8Attention":
            node.attr["rounds"].b = False
    return changed if ops(layers)["Int8Attention"] else None


def assert_same_layers(wrapped, layers, feeds, output="output"):
    """Both forms give the same bytes, when the same kernels run their float ops."""
    if any(n.op == "Int8Region" and n.attr["format_version"].i > 1 for n in wrapped.node):
        feeds = feeds if isinstance(feeds, dict) else {"input": feeds}
        (expected,) = engine.Model(layers, list(feeds), [output])(*feeds.values())
    else:
        expected = run(layers, feeds, output)
    np.testing.assert_array_equal(run(wrapped, feeds, output), expected)


def held_out(data):
    """The samples on which the error is measured: every fifth, counted from the last."""
    return data[::-5][::-1]


def calibrating(data):
    if isinstance(data, dict):
        return {name: calibrating(values) for name, values in data.items()}
    return np.delete(data, np.s_[::-5], 0) if len(data) > 1 else data


def transform(graph_def, transforms, inputs=("input",), outputs=None, verify=False):
    """Without the tool's own check, so that each test judges for itself."""
    return TransformGraph(
        graph_def, inputs, outputs or outputs_of(graph_def), [transforms], verify=verify
    )


def assert_same(original, result, feeds, original_feeds=None, tolerance=2e-5):
    """`original_feeds` are what only the original takes."""
    feeds = feeds if isinstance(feeds, dict) else {"input": feeds}
    for output in outputs_of(original):
        expected = run(original, feeds | (original_feeds or {}), output)
        actual = run(result, feeds, output)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(actual, expected, 0, tolerance * np.abs(expected).max())


def decibels(expected, actual):
    assert expected.shape == actual.shape
    noise = np.square(np.float64(actual) - expected).sum()
    return 10 * np.log10(np.square(np.float64(expected)).sum() / noise) if noise else np.inf


def spread_decibels(expected, actual, all_expected=None):
    """As the tools print it: against the variance."""
    variance = np.var(expected if all_expected is None else all_expected, dtype=np.float64)
    return 10 * np.log10(variance / np.square(np.float64(actual) - expected).mean())


def ops(graph_def):
    return Counter(node.op for node in graph_def.node)


def save(graph_def, path):
    Path(path).write_bytes(graph_def.SerializeToString())


def load(path):
    return v1.GraphDef.FromString(Path(path).read_bytes())


def examples(page, language="python", heading=None):
    text = (ROOT / page).read_text()
    if heading:
        text = text.split(f"\n## {heading}\n")[1].partition("\n## ")[0]
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))


def _users_environment():
    """A user's shell has no log level."""
    return {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}


def _call(command, environment):
    environment = _users_environment() | environment
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def built_tool(name, *flags, **environment):
    """Starts a built tool in a new process, as a user would."""
    return _call([native_files.find(name), *flags], environment)


def tool(name, *flags, **environment):
    """Like `built_tool`, but a Python tool runs from the fork server, unless it gets variables."""
    is_python = name in ("graphpress", *dispatch.TOOLS) and name != "benchmark_model"
    if environment or not is_python:
        return built_tool(name, *flags, **environment)
    return fork_server.call(flags if name == "graphpress" else (name, *flags), _users_environment())


def shell(script):
    """Runs commands with the built tools on the PATH."""
    path = os.pathsep.join([str(native_files.find("graphpress").parent), os.environ["PATH"]])
    return _call(["bash", "-ec", script], {"PATH": path})


def python(script, **environment):
    """Runs a script in a new process, and returns what it prints."""
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    result = _call([sys.executable, "-c", script], environment)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def assert_refused(result, *mentions):
    assert result.returncode == 255, result.stderr
    (line,) = result.stderr.splitlines()
    for mention in mentions:
        assert mention in line
