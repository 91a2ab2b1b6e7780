"""The grammar, and the lossless transforms one by one."""

import re

import numpy as np
import pytest
import tensorflow as tf

from graphpress.graph.nodes import make_node
from graphpress.optimize_for_inference_lib import optimize_for_inference
from graphpress.transform import table
from graphpress.transform.grammar import parse
from graphpress.transform.native import process
from support import (
    ROOT,
    assert_same,
    build,
    inputs,
    ops,
    quantize,
    run,
    save,
    small_network,
    tool,
    transform,
    v1,
)

SHAPE = (2, 9, 9, 4)
X = inputs(*SHAPE)


def kept(function, transforms, shape=SHAPE, flow=2):
    """Transforms a graph, checks its outputs, and returns it."""
    graph_def = build(function, shape, flow=flow)
    result = transform(graph_def, transforms)
    assert_same(graph_def, result, X[: shape[0]])
    assert result.versions == graph_def.versions or "tensor_array" in transforms
    return result


def nodes(graph_def):
    return {node.name: node for node in graph_def.node}


def test_the_table_has_every_transform_of_the_wheel_and_is_the_manual():
    originals = table.TRANSFORMS.keys() - {"quantize_int8"}
    assert len(originals) == 29
    save(build(lambda x, w: -x), "in.pb")
    flags = ["--in_graph=in.pb", "--out_graph=out.pb", "--inputs=input", "--outputs=output"]
    steps = " ".join(f"{name}(ignore_errors=true)" for name in sorted(originals))
    assert tool("transform/transform", *flags, f"--transforms={steps}").returncode == 0
    page = (ROOT / "docs/graph_tools.md").read_text()
    assert table.as_markdown() in page
    assert table.LEGEND in page.replace("\\*", "*").replace("\n", " ")


@pytest.mark.parametrize(
    "text",
    [
        'strip_unused_nodes(type=float,shape="1,2") remove_nodes(op=Identity,op=Neg)',
        '\r\n  strip_unused_nodes ( type = float , shape = "1, 2" )\r\n'
        "\tremove_nodes(\nop=Identity,\n op=Neg,)\n",
        "\\\nstrip_unused_nodes(shape='1,2', type=\"float32\") \\\n"
        "remove_nodes(op=Identity op=Neg)",
    ],
)
def test_spellings_of_one_pipeline(text):
    strip, remove = parse(text)
    assert (strip.arguments["type"], strip.arguments["shape"]) == ("float32", (1, 2))
    assert remove.arguments == {"op": ["Identity", "Neg"], "max_inputs": 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" ", "empty"),
        (
            "fold_constant",
            "Transform 'fold_constant' not recognized. The nearest are 'fold_constants'",
        ),
        ("fold_constants(ignore_errors=true", "fold_constants: .* closing bracket at the end"),
        (
            "fold_constants(ignore_errors=true fold_batch_norms",
            "fold_constants: .*'fold_batch_norms'",
        ),
        ("fold_constants)", "name at '\\)'"),
        ('strip_unused_nodes(shape="1,2)', "strip_unused_nodes: expected"),
        ("strip_unused_nodes(shape=1,2)", "quote a value"),
        ('strip_unused_nodes(shape="1,x")', "shape must be sizes"),
        ("strip_unused_nodes(type=flaot)", "type must be a type"),
        ("strip_unused_nodes(name=input)", "one type_for_name"),
        (
            "quantize_weights(minimun_size=4)",
            "no argument 'minimun_size'; the nearest are 'minimum_size'",
        ),
        ("round_weights(num_steps=0)", "num_steps must be a whole number from 1"),
        ("round_weights(num_steps=2, num_steps=3)", "give it once"),
        ("remove_nodes", r"add \(op="),
        ("remove_device(ignore_errors=yes)", "true or false"),
        ("quantize_nodes(input_min=0)", "both input_min and input_max"),
        ("fold_constants(exclude_node=absent)", "'absent', which is not a node"),
        ("rename_node(old_node_name=absent, new_node_name=a)", "'absent', which is not a node"),
        ("rename_node(old_node_name=Neg, new_node_name=input)", "taken"),
        ('rename_node(old_node_name=Neg, new_node_name="a b")', "no node name"),
        ("freeze_requantization_ranges(min_max_log_file=absent)", "absent does not exist"),
    ],
)
def test_mistakes_are_errors(text, message):
    with pytest.raises(ValueError, match=message):
        transform(build(lambda x, w: -x), text)


@pytest.mark.parametrize(
    "names",
    [
        (["absent"], ["output"]),
        (["input"], ["absent"]),
        (["input"], ["output:1"]),
        (["input:x"], ["output"]),
    ],
)
def test_unknown_inputs_and_outputs_are_errors(names):
    with pytest.raises(ValueError, match=r"absent|output:1|input:x"):
        transform(build(lambda x, w: -x), "remove_device", *names)


def test_ignore_errors_keeps_the_graph_from_before(log):
    failing = 'strip_unused_nodes(pin="gain=2", pin="absent=1", ignore_errors=true)'
    graph_def = build(lambda x, w: x * v1.placeholder(tf.float32, [], "gain"))
    assert transform(graph_def, failing, verify=True) == transform(
        graph_def, "sort_by_execution_order"
    )
    assert "ignoring the error" in log.text


def everything(x, w):
    """Control flow, a function, colocation, a second output and an integer."""
    weights = tf.constant(w(4, 4), name="w")
    with v1.colocate_with(weights):
        read = tf.identity(weights)
    x = tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, tf.tanh(y @ read) + w(4)), (0, x))[1]
    x = tf.cond(tf.reduce_sum(x) > 0, lambda: tf.identity(x) * 2, lambda: tf.fill(SHAPE, 3.0))
    inner = tf.function(lambda y: (y + 1, y * w(4)))
    x = tf.function(lambda y: tf.add(*inner(y)))(x) + inner(x)[1]
    x = tf.concat([tf.identity(tf.split(x, 2)[1]), x[:1]], 0)
    return x, tf.argmax(x, 3), tf.cond(tf.reduce_sum(x) < 0, lambda: 1.0, lambda: 2.0)


NEED_NO_ARGUMENTS = [
    name
    for name, each in table.TRANSFORMS.items()
    if not each.lossy and not any(argument.required for argument in each.arguments)
]


@pytest.mark.parametrize("flow", [1, 2])
@pytest.mark.parametrize("name", [*NEED_NO_ARGUMENTS, "remove_nodes(op=Identity)"])
def test_control_flow_functions_and_colocation_survive(name, flow):
    kept(everything, name, flow=flow)


def test_ops_that_tensorflow_lacks_pass_through(log):
    graph_def = build(lambda x, w: w.batch_norm(w.conv(tf.negative(x, name="custom"), 4)), SHAPE)
    nodes(graph_def)["custom"].op = "NoSuchOp"
    recipe = (
        "add_default_attributes strip_unused_nodes fold_constants fold_batch_norms quantize_nodes"
    )
    result = transform(graph_def, recipe, verify=True)
    assert {"NoSuchOp", "QuantizedConv2D"} <= set(ops(result))
    assert "FusedBatchNormV3" not in ops(result)
    assert "around what cannot run (this TensorFlow lacks the op NoSuchOp" in log.text


def test_our_8_bit_graphs_can_be_transformed():
    data = inputs(2, 12, 12, 3)
    graph_def = quantize(build(small_network), data)[0]
    result = transform(graph_def, " ".join(NEED_NO_ARGUMENTS), verify=True)
    np.testing.assert_array_equal(run(result, data), run(graph_def, data))


@pytest.mark.parametrize("flow", [1, 2])
def test_inlining_leaves_no_call(flow):
    def function(x, w):
        scale = tf.function(lambda y: y * w(4) + tf.fill([4], 2.0))
        x = tf.while_loop(
            lambda i, y: i < 2, lambda i, y: (i + 1, scale(y)), (0, everything(x, w)[0])
        )[1]
        return tf.cond(tf.reduce_max(x) < -99, lambda: scale(-x), lambda: x)

    result = kept(function, "inline_partitionedcall", flow=flow)
    assert not {"PartitionedCall", "StatefulPartitionedCall"} & set(ops(result))
    assert bool(result.library.function) == (flow == 2)


def test_removed_nodes_hand_on_their_control_edges():
    def function(x, w):
        with tf.control_dependencies([tf.Assert(tf.reduce_max(x) < 9, [x])]):
            return tf.identity(tf.debugging.check_numerics(x, "")) * 2

    result = kept(function, "remove_nodes(op=Identity, op=CheckNumerics)", flow=1)
    assert "CheckNumerics" not in ops(result)
    with pytest.raises(tf.errors.InvalidArgumentError):
        run(result, X + 99)
    for transforms in ("remove_nodes(op=Assert)", "remove_control_dependencies"):
        np.testing.assert_array_equal(run(kept(function, transforms, flow=1), X + 99), 2 * (X + 99))


def test_max_inputs():
    assert "AddV2" in ops(kept(lambda x, w: x + 0.0, "remove_nodes(op=AddV2)"))
    assert "AddV2" not in ops(kept(lambda x, w: x + 0.0, "remove_nodes(op=AddV2, max_inputs=2)"))


def test_only_true_duplicates_merge():
    def function(x, w):
        a, b = (tf.tanh(x * 2.0, name="output") for _ in range(2))
        p, q = (v1.placeholder_with_default(1.0, []) for _ in range(2))
        return (
            a * b * p * q
            + tf.nn.leaky_relu(x, 0.1)
            + tf.nn.leaky_relu(x, 0.2)
            + 0 * (tf.random.normal([]) - tf.random.normal([]))
        )

    counts = ops(kept(function, "merge_duplicate_nodes"))
    assert [
        counts[op] for op in ("Tanh", "LeakyRelu", "PlaceholderWithDefault", "RandomStandardNormal")
    ] == [2] * 4
    assert counts["Mul"] < ops(build(function))["Mul"]


def test_obfuscated_names_are_short_and_colocation_follows():
    result = nodes(kept(everything, "obfuscate_names", flow=1))
    assert {name for name in result if len(name) > 2} == {"input", "output", "output_1", "output_2"}
    assert any(
        result[peer.decode()[5:]].op == "Const"
        for n in result.values()
        for peer in n.attr["_class"].list.s
    )


@pytest.mark.parametrize("names", [("input", "output"), ("pixels", "scores:0")])
def test_renamed_inputs_and_outputs(names, log):
    graph_def = build(lambda x, w: everything(x, w)[0], SHAPE)
    renames = {"input": "pixels", "output": "scores", "w": "weights"}
    steps = " ".join(
        f"rename_node(old_node_name={a}, new_node_name={b})" for a, b in renames.items()
    )
    result = transform(graph_def, f"{steps} strip_unused_nodes", names[:1], names[1:], verify=True)
    np.testing.assert_array_equal(run(result, {"pixels": X}, "scores"), run(graph_def, X))
    assert "Verified" in log.text


def test_attributes_ops_and_devices():
    def function(x, w):
        with tf.device("/cpu:0"):
            return w.conv(x, 4) + 1

    def after(transforms):
        return nodes(kept(function, transforms))

    removal = "remove_attribute(attribute_name=dilations, op_name=Conv2D)"
    assert "dilations" not in after(removal)["Conv2D"].attr
    assert "dilations" in after(f"{removal} add_default_attributes")["Conv2D"].attr
    assert (
        "_old"
        in after("rename_attribute(old_attribute_name=dilations, new_attribute_name=_old)")[
            "Conv2D"
        ].attr
    )
    assert after("rename_op(old_op_name=AddV2, new_op_name=Add)")["add"].op == "Add"
    assert not after("remove_device")["add"].device
    placed = after("set_device(device=/job:localhost/cpu:0, if_default=true)")
    assert (placed["input"].device, placed["add"].device) == (
        "/job:localhost/cpu:0",
        "/device:CPU:0",
    )


def test_sorting():
    graph_def = build(small_network)
    graph_def.node.reverse()
    seen = set()
    for node in transform(graph_def, "sort_by_execution_order").node:
        assert seen.issuperset(node.input)
        seen.add(node.name)


def test_backport_concatv2_with_control_edges_and_wide_axes():
    def function(x, w):
        with tf.control_dependencies([tf.Assert(True, [x])]):
            return tf.concat([x, -x], -1), tf.raw_ops.ConcatV2(values=[x, x], axis=np.int64(1))

    counts = ops(kept(function, "backport_concatv2"))
    assert (counts["Concat"], counts["ConcatV2"]) == (1, 1)


def test_backport_tensor_array_v3():
    result = kept(lambda x, w: tf.map_fn(tf.tanh, x), "backport_tensor_array_v3", flow=1)
    assert "TensorArrayV2" in ops(result)
    assert not [op for op in ops(result) if op.endswith("V3")]


def test_sparsify_gather_needs_no_init_step():
    def function(x, w):
        table = tf.identity(w(40, 1) * (np.arange(40) % 4 == 0)[:, None].astype(np.float32))
        return tf.gather(table, tf.cast(tf.reshape(tf.abs(x) * 10, [-1]), tf.int64))

    assert "HashTable" in ops(kept(function, "sparsify_gather"))


@pytest.mark.parametrize("shape", [SHAPE, (None, None, None, 4)])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("before", ["", "fold_batch_norms"])
def test_atrous_convolutions_flatten(shape, padding, size, before):
    def function(x, w):
        depthwise = tf.nn.depthwise_conv2d(x, w(size, 3, 4, 2), [1] * 4, padding, dilations=[2, 3])
        return w.batch_norm(tf.nn.atrous_conv2d(x, w(size, size, 4, 4), 3, padding)), depthwise

    result = kept(function, f"{before} flatten_atrous_conv", shape)
    assert not {"SpaceToBatchND", "BatchToSpaceND"} & set(ops(result))


def mirrored(x, edges=((0, 0), (1, 2), (2, 1), (0, 0)), mode="REFLECT"):
    return tf.pad(x, edges, mode)


def resized(x, **options):
    return v1.image.resize_bilinear(x, [13, 7], **options)


ONE_IMAGE = (1, *SHAPE[1:])
FUSE = "fuse_resize_pad_and_conv fuse_resize_and_conv fuse_pad_and_conv"


@pytest.mark.parametrize(
    "window", [{}, {"stride": 2}, {"padding": "VALID", "stride": (1, 2)}, {"size": 2, "stride": 3}]
)
@pytest.mark.parametrize(
    "before",
    [
        mirrored,
        lambda x: mirrored(x, mode="SYMMETRIC"),
        resized,
        lambda x: resized(x, align_corners=True),
        lambda x: mirrored(resized(x)),
    ],
)
def test_pads_and_resizes_fuse_and_quantize_graph_undoes_it(before, window):
    result = kept(lambda x, w: w.conv(before(x), 4, **window), FUSE, ONE_IMAGE)
    assert not {"Conv2D", "MirrorPad", "ResizeBilinear"} & set(ops(result))
    quantized, summary = quantize(result, X)
    assert summary.coverage.share_text == "100.0%"
    assert_same(result, quantized, X[:1], tolerance=0.03)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: w.conv(mirrored(x), 4, dilations=2),
        lambda x, w: w.conv(mirrored(x), 4, padding=[[0, 0], [1, 0], [0, 1], [0, 0]]),
        lambda x, w: w.conv(mirrored(x, [[0, 0], [0, 0], [0, 0], [1, 1]]), 4),
        lambda x, w: w.conv(resized(x, half_pixel_centers=True), 4),
        lambda x, w: w.conv(resized(tf.cast(x, tf.int32)), 4),
        lambda x, w: tf.nn.conv2d(mirrored(x), w(3, 3, 9 + 3, 4), 1, "SAME", "NCHW"),
        lambda x, w: tf.nn.conv2d(mirrored(x), w(3, 3, 2, 4), 1, "SAME"),
        lambda x, w: w.conv(mirrored(tf.concat([x, -x], 0)), 4),
        lambda x, w: (w.conv(y := resized(x), 4), y),
    ],
)
def test_what_the_fused_ops_cannot_do_stays(function, log):
    assert "Conv2D" in ops(kept(function, FUSE, ONE_IMAGE))
    assert "not fused" in log.text


@pytest.mark.parametrize("toco_compatible", [True, False])
def test_toco_compatible(toco_compatible):
    graph_def = build(lambda x, w: w.conv(resized(x), 4), ONE_IMAGE)
    result = optimize_for_inference(graph_def, ["input"], ["output"], 1, toco_compatible)
    assert ("ResizeBilinear" in ops(result)) == toco_compatible


def test_insert_logging(capfd):
    def function(x, w):
        return -tf.split(tf.nn.relu(x), 2, name="parts")[1] + tf.abs(x, name="part_b")

    arguments = (
        'op=Split, op=Relu, prefix=part, show_op=true, show_name=true, message="a, b:", summarize=2'
    )
    result = kept(function, f"insert_logging({arguments})")
    assert ops(result)["Print"] == 1
    assert re.search(r";Split;;parts__print__;a, b:\[+\S+ \S+\.\.\.", capfd.readouterr().err)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("kill -SEGV $$", r"set_device: TensorFlow's code crashed \(SIGSEGV\)"),
        ("exec sleep 60", "set_device: TensorFlow's code hung"),
        ("echo 'E0000 00:00 1 a.cc:1] no good' >&2; exit 1", "code refused: no good;"),
    ],
)
def test_a_crash_or_hang_in_the_binary_is_an_error(script, message, monkeypatch, tmp_path):
    stand_in = tmp_path / "transform"
    stand_in.write_text(f"#!/bin/sh\n{script}\n")
    stand_in.chmod(0o755)
    monkeypatch.setattr(process.native_files, "find", lambda name: stand_in)
    monkeypatch.setattr(process, "time_limit", lambda graph_def: 1 if "sleep" in script else 60)
    with pytest.raises(ValueError, match=message):
        transform(build(lambda x, w: x), "set_device")


def test_a_malformed_node_is_an_error_that_names_the_step():
    graph_def = v1.GraphDef(node=[make_node("Switch", "a"), make_node("Neg", "output", ["a"])])
    with pytest.raises(ValueError, match=r"^strip_unused_nodes: "):
        transform(graph_def, "strip_unused_nodes", [])
