"""The engine alone, through its C API, against TensorFlow."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from float_graphs import GRAPHS, assert_close
from graphpress.base import native_files
from graphpress.graph.engine import INVALID, UNSUPPORTED, Failure, Model, call, op_names
from support import (
    DATA,
    FIXTURES,
    assert_refused,
    build,
    inputs,
    load,
    outputs_of,
    quantize,
    run,
    save,
    session,
    small_network,
    small_transformer,
    token_ids,
    tool,
    transform,
    v1,
)

NETWORK = build(small_network)


def compare(graph_def, *batches):
    names = outputs_of(graph_def)
    model = Model(graph_def, ["input"], names)
    for batch in batches:
        with session(graph_def) as opened:
            expected = opened.run([f"{name}:0" for name in names], {"input:0": batch})
        for actual, wanted in zip(model(batch), expected, strict=True):
            assert_close(actual, wanted)


@pytest.mark.parametrize("path", ["", "avx2", "reference"])
@pytest.mark.parametrize("function", GRAPHS)
def test_float_graphs_give_tensorflows_results(function, path, monkeypatch):
    if path == "avx2" and "avx2" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this CPU has no AVX2")
    monkeypatch.setenv("GRAPHPRESS_KERNELS", path)
    compare(build(function), DATA[:1], DATA[:3])


def test_a_float_transformer():
    compare(build(small_transformer, (None, 48), dtype=tf.int32), token_ids(2, 48) % 9)


@given(
    st.tuples(st.integers(1, 2), st.integers(1, 12), st.integers(1, 160), st.integers(1, 70)),
    st.tuples(st.integers(1, 5), st.integers(1, 5)),
    st.integers(1, 3),
    st.integers(1, 140),
)
def test_windows_of_any_size(shape, taps, stride, outputs):
    def layers(x, w):
        strides = [1, stride, stride, 1]
        return (
            tf.nn.relu(tf.nn.conv2d(x, w(*taps, shape[3], outputs), stride, "SAME") + 1),
            tf.nn.depthwise_conv2d(x, w(*taps, shape[3], 1), strides, "SAME"),
            tf.nn.max_pool2d(x, taps, stride, "SAME"),
            tf.nn.avg_pool2d(x, taps, stride, "SAME"),
        )

    compare(build(layers, shape), inputs(*shape))


BOUNDS = st.none() | st.integers(-7, 7)
INDICES = st.builds(slice, BOUNDS, BOUNDS, st.sampled_from([None, 1, 2, -1, -3]))


@given(
    st.lists(INDICES | st.integers(-3, 2) | st.none(), min_size=1, max_size=3), st.integers(0, 4)
)
def test_slices_are_numpys(indices, ellipsis_at):
    if ellipsis_at <= len(indices):
        indices.insert(ellipsis_at, ...)
    x = inputs(3, 4, 5)
    (result,) = Model(build(lambda x, w: x[tuple(indices)], x.shape))(x)
    np.testing.assert_array_equal(result, x[tuple(indices)], strict=True)


def test_float_ops_around_a_region_keep_tensorflows_bits():
    """Or a code could round the other way."""
    graph_def = build(lambda x, w: (((x - w(3)) * w(3) * 0.7 + 0.1) + w(3)) / 3)
    plain = v1.GraphOptions(rewrite_options={"disable_meta_optimizer": True})
    with session(graph_def, graph_options=plain) as opened:
        expected = opened.run("output:0", {"input:0": DATA})
    np.testing.assert_array_equal(Model(graph_def)(DATA)[0], expected)


def test_denormals_are_zero_on_every_thread_and_only_during_a_call():
    x = np.full(1 << 22, 1e-40, np.float32)
    (result,) = Model(build(lambda x, w: x * 1e30, x.shape))(x)
    assert not result.any()
    assert (x[:1] * np.float32(1e30)).all()


def test_nan_and_infinity_pass_through():
    x = np.float32([[np.nan, np.inf, -np.inf, -1]])
    (result,) = Model(build(lambda x, w: tf.nn.relu(x * 2 + 1), x.shape))(x)
    np.testing.assert_array_equal(result, [[np.nan, np.inf, 0, 0]])


@pytest.mark.parametrize("steps", ["quantize_weights(minimum_size=8)", "fold_constants"])
def test_transformed_graphs(steps):
    compare(transform(NETWORK, steps), DATA)


@pytest.mark.parametrize("mode", ["MIN_FIRST", "MIN_COMBINED"])
def test_eight_bit_inputs(mode):
    graph_def = build(
        lambda x, w: tf.quantization.dequantize(x, -1.3, 2.0, mode), [256], dtype=tf.quint8
    )
    codes = np.arange(256, dtype=np.uint8)
    assert_close(Model(graph_def)(codes)[0], run(graph_def, codes))


@pytest.mark.parametrize("options", [{}, {"regions": False}])
@pytest.mark.parametrize("data", [DATA, None])
def test_8_bit_graphs_give_the_same_bytes_as_in_tensorflow(data, options):
    graph_def, _ = quantize(NETWORK, data, **options)
    np.testing.assert_array_equal(Model(graph_def)(DATA)[0], run(graph_def, DATA), strict=True)


@pytest.mark.parametrize("name", ["curves_and_moves", "transformer"])
def test_graphs_of_format_1_give_the_bytes_that_they_gave(name):
    arrays = np.load(FIXTURES / f"format_1_{name}.npz")
    (result,) = Model(load(FIXTURES / f"format_1_{name}.pb"))(arrays["input"])
    np.testing.assert_array_equal(result, arrays["output"], strict=True)


def test_nodes_in_any_order_without_default_attributes_and_20000_deep():
    graph_def = build(lambda x, w: tf.nn.relu(w.conv(x, 4)))
    expected = run(graph_def, DATA)
    for node in graph_def.node:
        for attribute in ("dilations", "data_format", "explicit_paddings"):
            node.attr.pop(attribute, None)
    last = "output"
    for index in range(20_000):
        last = graph_def.node.add(name=f"n{index}", op="Identity", input=[last]).name
    graph_def = v1.GraphDef(node=graph_def.node[::-1])
    assert_close(Model(graph_def, None, [last])(DATA)[0], expected)


def test_names_are_found_and_inner_tensors_can_be_fed():
    graph_def = build(lambda x, w: tf.square(tf.math.digamma(x, name="sums")))
    model = Model(graph_def, ["sums:0"])
    assert (model.names("input"), model.names("output")) == (["sums:0"], ["output"])
    assert model(np.float32([3]))[0] == 9
    assert Model(NETWORK).names("input") == ["input"]


def lacking(x, w):
    x = tf.math.zeta(tf.math.digamma(tf.math.digamma(x)), x)
    return tf.reduce_prod(tf.cast(x, tf.uint64))


LACKING = ["Digamma", "Prod (its type)", "Zeta"]


def test_all_unsupported_ops_are_listed_at_once():
    graph_def = build(lacking)
    with pytest.raises(Failure, match=re.escape(", ".join(LACKING))) as failure:
        Model(graph_def)
    assert failure.value.status == UNSUPPORTED
    save(graph_def, "g.pb")
    assert_refused(tool("benchmark_model", "--graph=g.pb", "--runtime=engine"), ", ".join(LACKING))
    assert tool("summarize_graph", "--in_graph=g.pb").stderr.endswith(", ".join(LACKING) + "\n")
    save(NETWORK, "network.pb")
    for name, ops in (("g.pb", LACKING), ("network.pb", [])):
        report = json.loads(tool("summarize_graph", f"--in_graph={name}", "--json").stdout)
        assert report["engine_unsupported_ops"] == ops


def test_the_manual_lists_just_the_ops_that_the_engine_has():
    page = (FIXTURES.parent.parent / "docs/engine.md").read_text()
    rows = page.partition("| Kind | Ops |")[2].partition("\n\n")[0]
    listed = sorted(re.findall(r"`([A-Z]\w+)`", rows))
    assert listed == [op for op in op_names() if not op.startswith("Int8")]


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: Model(b"\xff"), "cut short"),
        (lambda: Model(b""), "no nodes"),
        (lambda: Model(NETWORK, None, ["outptu"]), "nearest are 'output'"),
        (lambda: Model(NETWORK, None, ["output:1"])(DATA), "no such output"),
        (lambda: Model(NETWORK, ["Const"]), "'Const'"),
        (lambda: Model(NETWORK)(), "'input' is not set"),
        (lambda: Model(NETWORK)(DATA, DATA), "no such input"),
        (lambda: Model(NETWORK)(np.int32(DATA)), "takes float32, not int32"),
        (lambda: Model(NETWORK)(DATA[:, 1:]), r"has shape \[-1,12,12,3\], not \[8,11,12,3\]"),
        (lambda: Model(NETWORK).output(0), "run the model first"),
        (lambda: call("run", None), "null"),
    ],
)
def test_errors_are_values(action, message):
    with pytest.raises(Failure, match=message) as failure:
        action()
    assert failure.value.status == INVALID


def test_a_model_outlives_a_failed_run():
    model = Model(build(lambda x, w: tf.gather([5.0, 6.0], x), [None], dtype=tf.int32))
    with pytest.raises(Failure, match="id 2 is not in a table of 2"):
        model(np.int32([2]))
    assert model(np.int32([1]))[0] == 6
    assert model(np.int32([]))[0].shape == (0,)


@pytest.mark.parametrize("function", GRAPHS)
def test_a_damaged_graph_gives_an_error_or_a_result(function):
    random, whole = np.random.default_rng(0), build(function)
    outputs, refused = outputs_of(whole), 0
    for _ in range(150):
        graph_def = v1.GraphDef(node=whole.node)
        node, other = (graph_def.node[i] for i in random.integers(len(whole.node), size=2))
        match random.integers(4):
            case 0 if node.input:
                node.input[random.integers(len(node.input))] = other.name
            case 1 if node.input:
                del node.input[random.integers(len(node.input))]
            case 2 if node.op == "Const":
                values = tf.make_ndarray(node.attr["value"].tensor)
                values = random.integers(-3, 5, values.shape).astype(values.dtype)
                node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(values))
            case _:
                node.op = other.op
        try:
            Model(graph_def, ["input"], outputs)(DATA[:2])
        except Failure:
            refused += 1
    assert 0 < refused < 150


def test_the_example_runs_a_graph():
    save(NETWORK, "float.pb")
    DATA.tofile("input.raw")
    command = [native_files.find("runtime/example"), "float.pb", "input.raw", *map(str, DATA.shape)]
    result = np.frombuffer(subprocess.check_output(command), np.float32)
    assert_close(result.reshape(-1, 10), run(NETWORK, DATA))
