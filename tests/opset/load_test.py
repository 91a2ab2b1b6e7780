"""The ops in a server: many callers, many sessions, forks, and a cap on memory.

GRAPHPRESS_LOAD_SECONDS=600 makes the first test as long as that.
"""

import ctypes
import gc
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from support import build, inputs, python, quantize, run, save, session, small_network

MEGABYTE = 1 << 20
CALLERS = 8


class HeapFigures(ctypes.Structure):
    """glibc's mallinfo2."""

    _fields_ = [
        (name, ctypes.c_size_t)
        for name in ["a", "b", "c", "d", "mapped", "e", "f", "in_use", "g", "h"]
    ]


def held_bytes():
    gc.collect()
    (figures_of := ctypes.CDLL(None).mallinfo2).restype = HeapFigures
    figures = figures_of()
    return figures.mapped + figures.in_use


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def thread_count():
    return len(os.listdir("/proc/self/task"))


def wide_network(x, w):
    """A leak of its weights, or of the memory for one shape, would soon show."""
    return tf.matmul(tf.matmul(small_network(x, w), w(10, 512)), w(512, 256))


@pytest.fixture(scope="module")
def graph_def():
    return quantize(build(wide_network, (None, None, None, 3)), inputs(4, 12, 12, 3))[0]


def test_callers_with_changing_shapes_get_the_serial_bytes_in_flat_memory(graph_def):
    random = np.random.default_rng(0)
    images = inputs(6, 100, 100, 3)
    end = time.monotonic() + float(os.environ.get("GRAPHPRESS_LOAD_SECONDS", 0))
    held, resident = [], []
    with (
        session(graph_def, intra_op_parallelism_threads=1) as serial,
        session(
            graph_def, intra_op_parallelism_threads=3, inter_op_parallelism_threads=CALLERS
        ) as shared,
        ThreadPoolExecutor(CALLERS) as pool,
    ):
        while len(held) < 8 or time.monotonic() < end:
            shapes = random.integers([0, 1, 1], [7, 101, 101], (100, 3))
            batches = [images[:count, :height, :width] for count, height, width in shapes]
            expected = [serial.run("output:0", {"input:0": x}).tobytes() for x in batches]
            order = random.integers(0, len(batches), 500)
            feeds = [{"input:0": batches[index]} for index in order]
            results = pool.map(lambda feed: shared.run("output:0", feed).tobytes(), feeds)
            assert list(results) == [expected[index] for index in order]
            held.append(held_bytes()), resident.append(resident_bytes())
    print(f"{len(held) * 500} calls; MB in each tenth of them:")
    for name, sizes in {"held": held, "resident": resident}.items():
        parts = np.array_split(sizes, min(len(sizes), 10))
        print(name, [int(part.mean()) // MEGABYTE for part in parts])
    # To keep the memory of each shape would add over 50 MB a round.
    assert max(held) - min(held[1:]) < 30 * MEGABYTE


def test_a_thousand_sessions_leave_no_memory_or_threads(graph_def):
    x = inputs(2, 40, 40, 3)
    with session(graph_def) as first:
        graph, expected = first.graph, first.run("output:0", {"input:0": x})
    config = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=3)

    def after_sessions(count):
        for _ in range(count):
            with tf.compat.v1.Session(graph=graph, config=config) as opened:
                np.testing.assert_array_equal(opened.run("output:0", {"input:0": x}), expected)
        return held_bytes(), thread_count()

    (held, threads), (later_held, later_threads) = after_sessions(50), after_sessions(1000)
    print(f"{(later_held - held) / 1000:.0f} bytes a session, {later_threads - threads} threads")
    assert later_threads <= threads
    assert later_held - held < 5 * MEGABYTE  # One session's weights take 0.15 MB.


def test_a_child_that_is_forked_after_inference_runs_on_threads_of_its_own(graph_def):
    save(graph_def, "graph.pb")
    script = """
import glob, os, signal, numpy as np, tensorflow as tf, graphpress, support
from graphpress.graph import engine
tf.config.threading.set_intra_op_parallelism_threads(3)
ops, x = graphpress.load_ops(), support.inputs(4, 100, 100, 3)
model = engine.Model(support.load("graph.pb"), threads=3)
def results():
    return ops.quantize(x, [0.1, 128]).codes.numpy().tobytes(), model(x)[0].tobytes()
before = results()
if os.fork() == 0:
    signal.alarm(120)
    same = results() == before
    names = [open(name).read() for name in glob.glob("/proc/self/task/*/comm")]
    print(same, names.count("graphpress\\n"), flush=True)
    os._exit(0)
print(os.wait()[1], results() == before)
"""
    assert python(script).split() == ["True", "4", "0", "True"]


def test_a_call_that_does_not_fit_in_memory_is_refused_and_the_next_one_runs():
    def widened(x, w):
        return tf.reduce_mean(w.conv(w.conv(x, 1024, 1), 4, 1), [1, 2])

    graph_def = quantize(build(widened, (1, None, None, 1)), inputs(2, 8, 8, 1))[0]
    save(graph_def, "graph.pb")
    script = """
import resource, numpy as np, tensorflow as tf, support
opened = support.session(support.load("graph.pb"))
def call(size):
    return opened.run("output:0", {"input:0": np.ones([1, size, size, 1])})
call(8)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, [used + (500 << 20)] * 2)
try:
    call(1300)
except tf.errors.ResourceExhaustedError as error:
    print("there is not enough memory" in error.message, call(8).tobytes().hex())
"""
    assert python(script) == "True " + run(graph_def, np.ones([1, 8, 8, 1])).tobytes().hex()


def test_a_name_that_is_not_text_reaches_python_as_an_error(graph_def):
    damaged = tf.compat.v1.GraphDef.FromString(graph_def.SerializeToString())
    (region,) = (node for node in damaged.node if node.op == "Int8Region")
    region.attr["output_names"].list.s[0] = b"\xff\xfe"
    with pytest.raises(tf.errors.InvalidArgumentError, match="is not a node"):
        run(damaged, inputs(1, 12, 12, 3))
