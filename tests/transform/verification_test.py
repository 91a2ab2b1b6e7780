"""The check at the end of a pipeline, and random pipelines on random graphs."""

import gzip
import re

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from graphpress.optimize_for_inference_lib import optimize_for_inference
from graphpress.transform import verification
from support import (
    assert_refused,
    assert_same,
    build,
    inputs,
    load,
    outputs_of,
    run,
    save,
    small_network,
    tool,
    transform,
    v1,
)

NETWORK = build(small_network)
FLAGS = ["--in_graph=float.pb", "--out_graph=out.pb", "--inputs=input", "--outputs=output:0"]


@pytest.mark.parametrize(
    ("transforms", "culprit"),
    [
        (
            "fold_constants remove_nodes(op=Relu) fold_batch_norms",
            "remove_nodes changes the output 'output' by",
        ),
        ("remove_nodes(op=Relu6) round_weights", "remove_nodes changes"),
        ("rename_op(old_op_name=Relu, new_op_name=Tanh) obfuscate_names", "rename_op changes"),
        (
            "round_weights remove_attribute(attribute_name=ksize) remove_device",
            "remove_attribute breaks the graph",
        ),
    ],
)
def test_the_faulty_transform_is_named(transforms, culprit):
    with pytest.raises(ValueError, match=f"^{culprit}.*--verify=false"):
        transform(NETWORK, transforms, verify=True)
    transform(NETWORK, transforms, verify=False)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: tf.argmax(-x, 3),
        lambda x, w: -x + np.float32([0, -1e9, -np.inf]),
        lambda x, w: -x * 1e-20,
        lambda x, w: -x + tf.random.normal([]),
        lambda x, w: tf.cast(-x, tf.bfloat16),
        lambda x, w: tf.strings.as_string(tf.sign(-x)),
    ],
)
def test_changes_show_in_every_kind_of_output(function, log):
    graph_def = build(function)
    transform(graph_def, "obfuscate_names", verify=True)
    assert "Verified" in log.text
    with pytest.raises(ValueError, match="remove_nodes changes"):
        transform(graph_def, "remove_nodes(op=Neg)", verify=True)


def test_a_result_that_never_ends_is_an_error(monkeypatch):
    monkeypatch.setattr(verification, "_GRACE_SECONDS", 0.2)
    graph_def = build(
        lambda x, w: tf.while_loop(lambda i: i > -9.0, lambda i: i - 1, [0.0])[0], flow=1
    )
    with pytest.raises(ValueError, match="rename_op breaks the graph"):
        transform(graph_def, "rename_op(old_op_name=Sub, new_op_name=Mul)", verify=True)


def test_rounding_that_a_threshold_magnifies_is_no_error(log):
    graph_def = build(lambda x, w: tf.math.floormod(tf.floor(w.batch_norm(w.conv(x, 8)) * 1e6), 2))
    transform(graph_def, "fold_batch_norms", verify=True)
    assert "Not checked: on seeded inputs, rounding alone changes 'output'" in log.text


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x, w: tf.nn.conv2d(x * 2, w(3, 3, 5, 2), 1, "VALID"), None),
        (lambda x, w: x @ w(7, 2), None),
        (lambda x, w: tf.math.log(x), (None, 3)),
        (lambda x, w: tf.reshape(x, [1, 3]), (None, 3)),
        (lambda x, w: tf.gather(w(2, 3), v1.placeholder(tf.int64, [None])), ()),
        (lambda x, w: tf.image.decode_jpeg(v1.placeholder(tf.string)), ()),
    ],
)
def test_inputs_are_made_up_to_fit(function, shape, log):
    transform(build(function, shape), "sort_by_execution_order", verify=True)
    assert "Verified" in log.text


def writes_a_file(x, w):
    with tf.control_dependencies([tf.io.write_file("written", "")]):
        return x + 1


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x, w: x * v1.Variable(1.0), "not frozen"),
        (lambda x, w: v1.FIFOQueue(1, tf.float32).dequeue(), "reaches outside"),
        (writes_a_file, "reaches outside"),
        (lambda x, w: tf.strings.to_number(v1.placeholder(tf.string, [])), "cannot be fed"),
    ],
)
def test_a_graph_that_cannot_be_fed_says_so(function, reason, log, tmp_path):
    transform(build(function), "sort_by_execution_order", verify=True)
    assert re.search(f"Not checked: .*{reason}", log.text)
    assert not list(tmp_path.iterdir())


def test_each_step_gives_its_sizes_and_the_users_data_gives_the_error(tmp_path):
    save(NETWORK, "float.pb")
    np.savez("data.npz", input=(data := inputs(3, 12, 12, 3)))
    result = tool(
        "transform_graph",
        *FLAGS,
        "--transforms=remove_device\r\n round_weights",
        "--verify_data=data.npz",
    )
    assert (result.returncode, result.stdout) == (0, "")
    _, _, step, verdict = result.stderr.splitlines()
    written = (tmp_path / "out.pb").read_bytes()
    sizes = f"{len(load('out.pb').node)} nodes, {len(written):,} bytes, "
    sizes += f"{len(gzip.compress(written, 6)):,} gzipped"
    assert step.startswith(f"Applying round_weights: {sizes}")
    largest = np.abs(run(NETWORK, data) - run(load("out.pb"), data)).max()
    printed = re.search(r"on 3 samples of data.npz: output: .*largest error ([\d.]+)", verdict)
    assert float(printed[1]) == pytest.approx(largest, rel=0.01)


def test_a_large_graphs_gzipped_size_is_close(log):
    result = transform(
        build(lambda x, w: (tf.constant(w(999, 999)), tf.constant(w(999, 1999)))), "round_weights"
    )
    size, gzipped = re.search(
        r"round_weights: .* ([\d,]+) bytes, about ([\d,]+)", log.text
    ).groups()
    assert int(size.replace(",", "")) == result.ByteSize()
    assert int(gzipped.replace(",", "")) == pytest.approx(
        len(gzip.compress(result.SerializeToString(), 6)), rel=0.03
    )


def test_the_command_writes_nothing_when_an_output_changes(tmp_path):
    save(NETWORK, "float.pb")
    flags = [*FLAGS, "--transforms=remove_nodes(op=Relu)"]
    result = tool("transform_graph", *flags)
    assert result.returncode == 255
    assert result.stderr.splitlines()[-1].startswith("error: remove_nodes changes")
    assert not (tmp_path / "out.pb").exists()
    assert tool("transform_graph", *flags, "--verify=false", "--output_as_text").returncode == 0
    assert (tmp_path / "out.pb").read_text().startswith("node {")
    assert_refused(
        tool("transform_graph", *FLAGS, "--transforms=fold_constants("), "fold_constants"
    )
    assert "remove_nodes(op+*, max_inputs=1)" in tool("transform_graph", "--list_transforms").stdout


def test_optimize_for_inference_takes_the_originals_flags(tmp_path):
    save(NETWORK, "float.pb")
    flags = [
        "--input",
        "float.pb",
        "--output=out.pb",
        "--input_names=input",
        "--output_names=output",
    ]
    flags += ["--frozen_graph", "False", "--toco_compatible=False", "--placeholder_type_enum=1"]
    result = tool("optimize_for_inference", *flags)
    assert result.returncode == 0
    assert "fuse_resize_and_conv" in result.stderr
    assert "Conv2D" in (tmp_path / "out.pb").read_text()


SHAPE = (2, 4, 4, 4)


def in_loop(layer):
    def apply(x, y, w):
        return tf.while_loop(lambda i, z: i < 2, lambda i, z: (i + 1, layer(z, y, w)), (0, x))[1]

    return apply


def in_branch(layer):
    return lambda x, y, w: tf.cond(
        y[0, 0, 0, 0] > x[0, 0, 0, 1] + 0.01, lambda: layer(x, y, w), lambda: y
    )


def in_training_only(layer):
    def apply(x, y, w):
        training = v1.placeholder_with_default(False, [], "is_training")
        return tf.cond(training, lambda: tf.nn.dropout(x, 0.5), lambda: layer(x, y, w))

    return apply


def in_function(layer):
    return lambda x, y, w: tf.function(layer, autograph=False)(x, y, w)


def after_assert(layer):
    def apply(x, y, w):
        with tf.control_dependencies([tf.Assert(tf.size(y) > 0, [y])]):
            return layer(x, y, w)

    return apply


def in_sequence(pair):
    return lambda x, y, w: pair[1](pair[0](x, y, w), y, w)


PLAIN = st.sampled_from(
    [
        lambda x, y, w: w.conv(x, 4),
        lambda x, y, w: w.batch_norm(w.conv(x, 4)),
        lambda x, y, w: w.batch_norm(x),
        lambda x, y, w: tf.nn.atrous_conv2d(x, w(2, 2, 4, 4), 2, "SAME"),
        lambda x, y, w: tf.nn.depthwise_conv2d(x, w(3, 3, 4, 1), [1] * 4, "SAME"),
        lambda x, y, w: tf.nn.conv2d_transpose(x, w(3, 3, 4, 4), SHAPE, 1),
        lambda x, y, w: tf.nn.conv2d(x, w(3, 3, 2, 4), 1, "SAME") * w(4) - w(4),
        lambda x, y, w: tf.tensordot(x, w(4, 4), 1),
        lambda x, y, w: tf.concat([w.conv(x, 1), w.conv(y, 3)], 3),
        lambda x, y, w: tf.concat(tf.split(x, 2, 1)[::-1], 1),
        lambda x, y, w: x * tf.exp(tf.identity(w(4))),
        lambda x, y, w: w(4, 1) - x,
        lambda x, y, w: tf.nn.bias_add(x, w(4)),
        lambda x, y, w: tf.identity(x),
        lambda x, y, w: tf.identity_n([x, y])[1],
        lambda x, y, w: tf.debugging.check_numerics(x, ""),
        lambda x, y, w: tf.constant(w(*SHAPE)),
        lambda x, y, w: tf.tanh(x) * tf.tanh(x) + y,
    ]
)
# TensorFlow itself runs a function wrongly inside version 1 control flow, so calls stay outside.
NESTED = st.recursive(
    PLAIN,
    lambda inner: st.one_of(
        *(inner.map(wrap) for wrap in (in_loop, in_branch, after_assert)),
        st.tuples(inner, inner).map(in_sequence),
    ),
    max_leaves=3,
)
LAYERS = PLAIN | NESTED | NESTED.map(in_training_only) | PLAIN.map(in_function)
LOSSLESS = st.sampled_from(
    [
        "strip_unused_nodes",
        "remove_nodes(op=Identity, op=IdentityN, op=CheckNumerics)",
        "remove_nodes(op=Assert, op=NoOp)",
        "fold_constants",
        "fold_batch_norms",
        "flatten_atrous_conv",
        "inline_partitionedcall",
        "merge_duplicate_nodes",
        "obfuscate_names",
        "remove_control_dependencies",
        "insert_logging(first_n=0)",
        "sort_by_execution_order",
    ]
)


@given(
    st.lists(st.tuples(LAYERS, st.integers(0, 2), st.booleans()), min_size=1, max_size=5),
    st.lists(LOSSLESS, min_size=1, max_size=6),
    st.sampled_from([1, 2]),
)
def test_random_graphs_keep_their_outputs_through_random_pipelines(layers, transforms, flow):
    def function(x, w):
        tensors, outputs = [x], []
        for layer, back, is_output in layers:
            tensors.append(layer(tensors[-1], tensors[max(-1 - back, -len(tensors))], w))
            outputs += tensors[-1:] * is_output
        return (*outputs, tensors[-1])

    graph_def, data = build(function, SHAPE, flow=flow), inputs(*SHAPE)
    assert_same(
        graph_def, transform(graph_def, " ".join(transforms), verify=True), data, tolerance=1e-4
    )
    optimized = optimize_for_inference(graph_def, ["input"], outputs_of(graph_def), 1, verify=False)
    assert_same(graph_def, optimized, data, tolerance=1e-4)
