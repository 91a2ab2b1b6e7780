"""compare_graphs --data, and the per-layer comparison that it shares with the report."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from graphpress.base.errors import InputError
from graphpress.data.images import ImageOptions
from graphpress.report.file_comparison import compare_files
from support import (
    assert_refused,
    build,
    inputs,
    quantize,
    run,
    save,
    small_network,
    tool,
    v1,
)

DATA = inputs(4, 12, 12, 3)


def chain(x, w):
    x = tf.nn.relu(w.conv(x, 16), name="first")
    x = tf.nn.max_pool2d(x, 2, 2, "VALID", name="pool")
    return tf.nn.relu(w.conv(x, 8), name="last")


NETWORK = build(chain)


def compare(actual, expected, data=DATA, outputs=()):
    save(actual, "actual.pb")
    save(expected, "expected.pb")
    np.savez("data.npz", **(data if isinstance(data, dict) else {"input": data}))
    paths = map(Path, ("actual.pb", "expected.pb", "data.npz"))
    return compare_files(*paths, outputs, ImageOptions())


def rows(text):
    """For each tensor: both ops, decibels, and the largest error."""
    lines = [line for line in text.splitlines() if line.startswith("|")][2:]
    cells = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return {name: (a, b, float(db), float(most)) for name, a, b, db, most in cells}


def decibels(expected, actual):
    """Of the error against the spread."""
    return 10 * np.log10(np.var(expected) / np.mean(np.square(actual - expected)))


def assert_row(row, expected, actual):
    assert row[2] == pytest.approx(decibels(expected, actual), abs=0.06)
    assert row[3] == pytest.approx(np.abs(expected - actual).max(), rel=0.01)


def node(graph_def, name):
    return next(each for each in graph_def.node if each.name == name)


def decoded(layers, name, producer):
    scale, zero_point = run(layers, DATA, node(layers, f"{producer}_eightbit").input[2])
    return scale * (run(layers, DATA, f"{name}_eightbit").astype(np.float32) - zero_point)


@pytest.mark.parametrize("regions", [True, False])
def test_codes_are_compared_as_the_values_they_stand_for(regions):
    layers = quantize(NETWORK, DATA, regions=False)[0]
    text = compare(quantize(NETWORK, DATA, regions=regions)[0], NETWORK)
    table = rows(text)
    assert list(table) == ["input", "first", "pool", "last", "output"]
    assert table["first"][:2] == ("Int8Conv2D", "Relu")
    for name in ("first", "pool"):  # The pool has no quantization of its own.
        assert_row(table[name], run(NETWORK, DATA, name), decoded(layers, name, "first"))
    expected, actual = run(NETWORK, DATA), run(layers, DATA)
    assert_row(table["last"], expected, actual)
    assert f"on 4 samples:\n  output: signal-to-noise {decibels(expected, actual):.1f} dB" in text


def test_the_8_bit_graph_may_be_either_or_both():
    network = build(small_network)
    int8 = quantize(network, DATA)[0]
    forward, backward = rows(compare(int8, network)), rows(compare(network, int8))
    assert len(forward) > 10
    assert min(row[2] for row in forward.values()) > 20
    assert {k: (b, a, most) for k, (a, b, _, most) in forward.items()} == {
        k: (a, b, most) for k, (a, b, _, most) in backward.items()
    }
    both = rows(compare(int8, quantize(network, DATA, regions=False)[0]))
    assert both.keys() == forward.keys()
    assert {row[2:] for row in both.values()} == {(np.inf, 0)}


def test_float_graphs_differ_from_the_changed_layer_on():
    changed = build(lambda x, w: tf.tanh(tf.nn.relu(x, "same") * 1.01, "after"))
    original = build(lambda x, w: tf.tanh(tf.nn.relu(x, "same") * 1.0, "after"))
    table = rows(compare(changed, original))
    assert list(table) == ["same", "mul", "after", "output"]
    assert table["same"][2] == np.inf
    assert_row(table["mul"], np.maximum(DATA, 0), np.maximum(DATA, 0) * 1.01)


@pytest.mark.parametrize(
    "options",
    [{}, {"input_range": (-2, 2)}, {"strip_redundant_quantization": False}],
    ids=["run time ranges", "quantized input", "float between layers"],
)
def test_other_forms_of_8_bit_graph(options):
    int8 = quantize(NETWORK, DATA if options else None, **options)[0]
    table = rows(compare(int8, NETWORK))
    assert table["first"][0] == "Int8Conv2D"
    assert all(25 < row[2] < 70 for row in table.values())
    assert {row[2] for row in rows(compare(int8, int8)).values()} == {np.inf}


def test_channel_gains_are_divided_out():
    layers = quantize(NETWORK, DATA, regions=False)[0]
    gains = np.linspace(1, 2, 16, dtype=np.float32)
    node(layers, "first_eightbit").attr["_channel_gains"].list.f[:] = gains
    table = rows(compare(layers, NETWORK))
    for name in ("first", "pool"):
        assert_row(table[name], run(NETWORK, DATA, name), decoded(layers, name, "first") / gains)


def test_a_port_is_not_taken_for_a_node_of_like_name():
    def network(x, w):
        x = tf.tanh(tf.concat([x] * 8, 3))
        second = tf.unstack(tf.stack([x, -x]), name="split")[1]
        return w.conv(second, 64), w.conv(tf.sin(second, name="split_1"), 64)

    graph_def = build(network)
    int8 = quantize(graph_def, DATA)[0]
    table = rows(compare(int8, graph_def))
    assert table["Conv2D"][0] == table["Conv2D_1"][0] == "Int8Conv2D"
    assert table["split:1"][2] > 100
    assert table["split_1"][2] > 100


@pytest.mark.parametrize("flow", [1, 2])
def test_loops_and_branches_are_skipped(flow):
    def network(x, w):
        x = tf.nn.relu(x, name="before")
        x = tf.cond(tf.reduce_sum(x) > 0, lambda: tf.sin(x, "inside"), lambda: tf.cos(x, "inside"))
        _, x = tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, tf.sin(y, "inside")), (0, x))
        return tf.tanh(x, name="after")

    graph_def = build(network, flow=flow)
    table = rows(compare(graph_def, graph_def))
    assert {"before", "after", "output"} <= table.keys()
    assert not [name for name in table if "inside" in name or "Switch" in name]


def test_tensors_of_other_shapes_are_left_out():
    def network(size):
        return build(lambda x, w: tf.reduce_sum(tf.tile(x, [1, 1, 1, size], "tile"), name="sum"))

    assert list(rows(compare(network(1), network(2)))) == ["sum", "output"]


def test_graphs_that_share_nothing_get_one_line():
    with tf.Graph().as_default() as other:
        tf.sin(v1.placeholder(tf.float32, name="x"), name="y")
    text = compare(other.as_graph_def(), NETWORK)
    assert text == "actual.pb and expected.pb share no tensor of the same name and shape."


def test_one_graph_may_have_an_input_that_the_other_lost():
    wide = build(lambda x, w: tf.multiply(x, v1.placeholder(tf.float32, (), "keep"), "kept"))
    narrow = build(lambda x, w: tf.identity(x, "kept"))
    for graphs in ((wide, narrow), (narrow, wide)):
        assert rows(compare(*graphs, {"input": DATA, "keep": 1.0}))["kept"][2] == np.inf


def test_errors_name_the_file():
    with tf.Graph().as_default() as other:
        tf.sin(v1.placeholder(tf.float32, name="x"), name="output")
    with pytest.raises(InputError, match=r"actual\.pb: --data has nothing for its input 'x'"):
        compare(other.as_graph_def(), NETWORK)
    with pytest.raises(InputError, match=r"actual\.pb: --output_node_names names 'last'"):
        compare(other.as_graph_def(), NETWORK, outputs=["last"])
    with pytest.raises(InputError, match=r"actual\.pb: the graph does not run on 'input'"):
        compare(build(chain, (None, 8, 8, 3)), NETWORK)


def test_memory_does_not_grow_with_the_samples():
    save(build(chain, (None, 64, 64, 3)), "float.pb")
    peaks = []
    for count in (4, 4, 100):
        np.save("data.npy", inputs(count, 64, 64, 3))
        tracemalloc.start()
        compare_files(Path("float.pb"), Path("float.pb"), Path("data.npy"), [], ImageOptions())
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


def test_the_command_takes_images_and_outputs():
    save(NETWORK, "float.pb")
    save(quantize(NETWORK, DATA)[0], "int8.pb")
    Path("images").mkdir()
    Image.fromarray(np.uint8(64 * (DATA[0] + 2))).save("images/one.png")
    flags = ["--data=images", "--image_mean=128", "--image_scale=0.0156"]
    result = tool("compare_graphs", "int8.pb", "float.pb", *flags, "--output_node_names=output")
    assert (result.returncode, result.stderr) == (0, "")
    assert rows(result.stdout)["output"][2] > 30  # Unscaled pixels would be clipped.
    assert "on 1 sample:" in result.stdout


def test_the_command_refuses_flags_that_it_would_ignore():
    files = ("compare_graphs", "a.pb", "b.pb")
    assert_refused(tool(*files, "--output_node_names=x"), "--output_node_names", "--data")
    assert_refused(tool(*files, "--image_bgr"), "--image_bgr", "as --data")
