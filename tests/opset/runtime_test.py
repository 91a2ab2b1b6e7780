"""The op libraries in a process: loading, threads, kernel paths and released files."""

import time
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import graphpress
from graphpress.base import native_files
from support import (
    FIXTURES,
    assert_same_layers,
    build,
    inputs,
    load,
    outputs_of,
    python,
    quantize,
    run,
    save,
    session,
    small_network,
)


@pytest.fixture(scope="module")
def any_size_graph():
    return quantize(build(small_network, (None, None, None, 3)), inputs(4, 12, 12, 3))[0]


def early_outputs(x, w):
    early = tf.nn.relu(w.conv(x, 48))
    late = tf.nn.relu(w.conv(early, 48, 1) * tf.reduce_mean(early, [1, 2], keepdims=True))
    return tf.matmul(tf.reduce_mean(w.conv(late, 8, 1), [1, 2]), w(8, 4)), early


def stacked_images(x, w):
    x = w.conv(w.conv(x, 48), 48, 1)
    return w.conv(tf.concat([x, w.conv(x, 48, 1)], 0), 4, 1)


def mixed_images(x, w):
    x = w.conv(w.conv(x, 48), 48, 1)
    return w.conv(x + tf.reduce_mean(x, 0, keepdims=True), 4, 1)


@pytest.mark.parametrize("calibrated", [True, False])
@pytest.mark.parametrize("network", [small_network, early_outputs, stacked_images, mixed_images])
def test_a_large_batch_gives_the_bytes_of_layers_that_run_alone(network, calibrated):
    # A region takes such a batch a few images at a time, which a lone layer never does.
    graph_def, data = build(network, (None, 128, 128, 3)), inputs(6, 128, 128, 3)
    region, layers = (
        quantize(graph_def, data[:1] if calibrated else None, regions=regions)[0]
        for regions in (True, False)
    )
    for output in outputs_of(graph_def):
        assert_same_layers(region, layers, data, output)


@pytest.mark.parametrize("order", [1, -1])
def test_a_bare_load_op_library_is_enough(order):
    paths = [str(path) for path in native_files.op_libraries()[::order]]
    script = f"""
import tensorflow as tf
libraries = [tf.load_op_library(path) for path in {paths}][::{order}]
print(libraries[0].int8_dequantize([3, 5], [0.5, 1]).numpy())
"""
    assert python(script) == "[1. 2.]"


def test_load_ops_loads_once():
    assert graphpress.load_ops() is graphpress.load_ops()


COUNT_WORKERS = """
import glob, numpy as np, tensorflow as tf, graphpress
ops = graphpress.load_ops()
def layer():
    return ops.quantize(tf.random.uniform([1000000]), [1, 0]).codes
{}
print([open(name).read() for name in glob.glob("/proc/self/task/*/comm")].count("graphpress\\n"))
"""
IN_SESSION = """
with tf.Graph().as_default():
    tf.compat.v1.Session(config=tf.compat.v1.ConfigProto(intra_op_parallelism_threads={})).run(layer())
"""


@pytest.mark.parametrize(
    ("code", "variable", "workers"),
    [
        (IN_SESSION.format(1), "5", 0),
        (IN_SESSION.format(4), "", 3),
        (IN_SESSION.format(0), "5", 4),
        ("tf.config.threading.set_intra_op_parallelism_threads(1); layer()", "", 0),
        ("tf.config.threading.set_intra_op_parallelism_threads(6); layer()", "", 5),
        ("tf.config.threading.set_intra_op_parallelism_threads(7); tf.function(layer)()", "", 6),
    ],
)
def test_threads_follow_tensorflows_setting(code, variable, workers):
    environment = {"TF_NUM_INTRAOP_THREADS": variable} if variable else {}
    assert python(COUNT_WORKERS.format(code), **environment) == str(workers)


def test_idle_workers_sleep(any_size_graph):
    with session(any_size_graph, intra_op_parallelism_threads=3) as opened:
        opened.run("output:0", {"input:0": inputs(4, 64, 64, 3)})

        def states():
            lines = [path.read_text().split() for path in Path("/proc/self/task").glob("*/stat")]
            return {fields[2] for fields in lines if fields[1] == "(graphpress)"}

        for _ in range(100):
            if states() == {"S"}:
                break
            time.sleep(0.1)
        assert states() == {"S"}


def test_a_forced_kernel_path_gives_the_same_bytes(any_size_graph):
    save(any_size_graph, "graph.pb")
    script = """
import support
from graphpress.bench.machine import kernel_path
result = support.run(support.load("graph.pb"), support.inputs(2, 31, 17, 3))
print(kernel_path(), result.tobytes().hex())
"""
    expected = run(any_size_graph, inputs(2, 31, 17, 3)).tobytes().hex()
    assert python(script, GRAPHPRESS_KERNELS="reference") == f"reference {expected}"


def test_a_newer_region_format_is_refused(any_size_graph):
    newer = tf.compat.v1.GraphDef.FromString(any_size_graph.SerializeToString())
    (region,) = (node for node in newer.node if node.op == "Int8Region")
    region.attr["format_version"].i = 4
    with pytest.raises(tf.errors.InvalidArgumentError, match="upgrade graphpress"):
        run(newer, inputs(1, 12, 12, 3))


@pytest.mark.parametrize("name", ["regions", "layers", "run_time_ranges"])
def test_graphs_of_format_1_give_the_bytes_that_they_gave(name):
    """The fixtures are support.small_network as released. Never regenerate them."""
    arrays = np.load(FIXTURES / "format_1.npz")
    result = run(load(FIXTURES / f"format_1_{name}.pb"), arrays["input"])
    np.testing.assert_array_equal(result, arrays[name], strict=True)


@pytest.mark.parametrize("name", ["curves_and_moves", "transformer"])
def test_the_other_layers_of_format_1_give_the_bytes_that_they_gave(name):
    """Never regenerate these fixtures either."""
    arrays = np.load(FIXTURES / f"format_1_{name}.npz")
    result = run(load(FIXTURES / f"format_1_{name}.pb"), arrays["input"])
    np.testing.assert_array_equal(result, arrays["output"], strict=True)


def test_a_whole_model_of_format_2_gives_what_it_gave():
    """Never regenerate it. Its float ops may round otherwise on another CPU."""
    arrays = np.load(FIXTURES / "format_2_whole_model.npz")
    result = run(load(FIXTURES / "format_2_whole_model.pb"), arrays["input"])
    np.testing.assert_allclose(result, arrays["output"], 0, 1e-5)
