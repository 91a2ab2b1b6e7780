"""graphpress.utility gives what Neural Compressor's users expect of each name."""

import copy
import gc
import os
import shutil
from collections import UserDict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf.message import DecodeError
from google.protobuf.text_format import ParseError
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import graphpress
from graphpress import InputError, utility
from graphpress.graph.nodes import make_constant, make_node, set_attributes
from support import (
    DATA,
    Weights,
    assert_same,
    build,
    decibels,
    examples,
    inputs,
    ops,
    outputs_of,
    python,
    quantize,
    run,
    save,
    session,
    small_network,
    v1,
)


def by_name(graph_def):
    return {node.name: node for node in graph_def.node}


def holder(graph_def):
    return SimpleNamespace(graph_def=graph_def)


def assert_raises(kind, mention, function, *arguments):
    with pytest.raises(kind, match=mention) as caught:
        function(*arguments)
    assert isinstance(caught.value, InputError)
    assert str(caught.value) == caught.value.args[0] and "\n" not in str(caught.value)


def test_importing_leaves_tensorflow_as_it_was():
    python(
        """
import logging, os, sys
import tensorflow as tf
v1 = tf.compat.v1

def state():
    modes = tf.executing_eagerly(), v1.control_flow_v2_enabled(), v1.resource_variables_enabled()
    logs = tf.get_logger().level, list(logging.root.handlers)
    return modes, logs, dict(os.environ), v1.get_default_graph().get_operations()

before = state()
import graphpress
reached = graphpress.utility
from graphpress import utility
assert utility is reached and len(utility.__all__) == 22
assert state() == before and "_quantized_ops" not in open("/proc/self/maps").read()
tf.config.threading.set_intra_op_parallelism_threads(3)  # It raises once TensorFlow has started.
"""
    )


# Files


def test_graphs_go_to_files_and_back():
    network = build(small_network)
    utility.write_graph(network, "bare_name.pb")
    Path("text.pbtxt").write_text(str(network))
    assert utility.read_graph("bare_name.pb") == network
    assert utility.read_graph(Path("text.pbtxt"), in_graph_is_binary=False) == network
    assert_raises(AssertionError, "absent.pb does not exist", utility.read_graph, "absent.pb")
    assert_raises(AssertionError, "as_graph_def", utility.write_graph, tf.Graph(), "graph.pb")
    for path in ("absent/graph.pb", "", None):
        assert_raises(AssertionError, "folder that exists", utility.write_graph, network, path)
    assert sorted(os.listdir()) == ["bare_name.pb", "text.pbtxt"]


def test_a_damaged_file_raises_protobufs_errors():
    Path("cut.pb").write_bytes(build(small_network).SerializeToString()[:1000])
    assert_raises(DecodeError, "cut.pb is truncated", utility.read_graph, "cut.pb")
    assert_raises(ParseError, "cut.pb is truncated", utility.read_graph, "cut.pb", False)


def test_folders_are_recognized_and_read():
    with tf.Graph().as_default(), v1.Session() as opened:
        x = v1.placeholder(tf.float32, [None], "input")
        y = tf.multiply(x, v1.Variable(3.0), "output")
        opened.run(v1.global_variables_initializer())
        saver = v1.train.Saver()
        saver.save(opened, "trained/model.ckpt", global_step=5)
        v1.saved_model.simple_save(opened, "exported", {"x": x}, {"y": y})
        assert utility.is_ckpt_format("trained") == os.path.abspath("trained/model.ckpt-5")
        for graph_def in (
            utility.get_graph_def("trained", ["output"]),
            utility.get_graph_def("exported"),
        ):
            assert run(graph_def, [2]) == 6
        assert_raises(ValueError, "outputs is required", utility.get_graph_def, "trained")
        saver.save(opened, "trained/model.ckpt", global_step=6)
    assert utility.is_saved_model_format("exported") is True
    for path in ("trained", "absent", "exported/saved_model.pb"):
        assert utility.is_ckpt_format(path) is None
        assert utility.is_saved_model_format(path) is False


def test_get_graph_def_takes_a_graph_in_any_form():
    save(network := build(small_network), "network.pb")
    assert utility.get_graph_def(holder(network)) is network
    for model in (network, "network.pb", "network", graphpress.load(network)):
        assert utility.get_graph_def(model) == network
    assert_same(network, utility.get_graph_def(session(network).graph), DATA)


# Sessions


def test_tensors_are_found_under_import_scopes():
    with tf.Graph().as_default() as graph:
        tf.split(tf.ones(2), 2, name="import/import/halves")
    assert utility.get_tensor_by_name(graph, "halves").name == "import/import/halves:0"
    assert utility.get_tensor_by_name(graph, "import/halves:1").name == "import/import/halves:1"
    assert_raises(ValueError, "import/halves:0", utility.get_tensor_by_name, graph, "halves", 2)
    assert_raises(ValueError, "tf.Graph", utility.get_tensor_by_name, v1.GraphDef(), "halves")


def placeholders(*shapes):
    with tf.Graph().as_default():
        return [v1.placeholder(tf.float32, shape, f"x{i}") for i, shape in enumerate(shapes)]


def test_feeds_go_by_name_or_position():
    a, b = placeholders([None, 2], None)
    assert utility.generate_feed_dict([a], [[1, 2]]) == {a: [[1, 2]]}
    assert utility.generate_feed_dict([a], {"label": 1, "x0:0": 2}) == {a: 2}
    assert utility.generate_feed_dict([a, b], UserDict({"x1": 1, "x0:0": 2})) == {a: 2, b: 1}
    assert utility.generate_feed_dict([a, b], (1, 2)) == {a: 1, b: 2}
    assert_raises(AssertionError, "one for each", utility.generate_feed_dict, [a, b], [1])
    misfit = np.ones((1, 3))
    assert utility.generate_feed_dict([a, b], (misfit, 2))[a] is misfit


@given(st.permutations(range(5)))
def test_shuffled_feeds_find_their_shapes_and_each_is_used_once(order):
    shapes = [(None,), (None, 2), (None, 2), (None, 2, 3), (4, 5)]
    values = [np.zeros([size or 4 for size in shapes[index]]) for index in order]
    feeds = utility.generate_feed_dict(placeholders(*shapes), values)
    assert sorted(map(id, feeds.values())) == sorted(map(id, values))
    assert all(tensor.shape.is_compatible_with(value.shape) for tensor, value in feeds.items())


def test_an_iterator_runs_to_its_end_or_one_step_short_of_the_count():
    with tf.Graph().as_default(), v1.Session() as opened:
        count = v1.placeholder(tf.int64, [])
        iterator = v1.data.make_initializable_iterator(tf.data.Dataset.range(count).batch(2))
        batch, calls = iterator.get_next(), []
        measurer = SimpleNamespace(start=lambda: calls.append("("), end=lambda: calls.append(")"))
        start = opened, iterator.initializer, {count: 5}
        assert utility.iterator_sess_run(*start, batch).tolist() == [0, 1, 2, 3, 4]
        (doubled,) = utility.iterator_sess_run(*start, [batch * 2], 3, measurer)
        assert (doubled.tolist(), "".join(calls)) == ([0, 2, 4, 6], "()()")
        assert_raises(IndexError, "no results", utility.iterator_sess_run, *start, batch, 1)


def test_results_are_collated_by_output():
    steps = [[np.array([[1, 2]]), np.float32(5), None], [np.array([[3, 4]]), np.float32(6), None]]
    joined, *scalars = utility.collate_tf_preds(steps)
    assert (joined.tolist(), scalars) == ([[1, 2], [3, 4]], [5, 6])
    keyed = utility.collate_tf_preds([{"rows": rows, "loss": loss} for rows, loss, _ in steps])
    assert (keyed["rows"].tolist(), keyed["loss"].tolist()) == ([[1, 2], [3, 4]], [5, 6])
    assert_raises(IndexError, "no results", utility.collate_tf_preds, [])


# Queries


def test_inputs_and_outputs_leave_out_what_nobody_feeds_or_fetches():
    def model(x, w):
        v1.placeholder(tf.float32, name="isolated")
        v1.assign(tf.raw_ops.VariableV2(shape=[], dtype=tf.float32), 1.0)
        tf.data.Dataset.from_tensors(x)
        tf.group(x)
        return x * w(3), -x

    assert utility.get_input_output_node_names(build(model)) == (["input"], ["output", "output_1"])


def test_the_readers_of_an_iterator_are_inputs_in_any_order_of_nodes():
    with tf.Graph().as_default() as graph:
        kind = {"output_types": [tf.float32], "output_shapes": [[]]}
        iterator = tf.raw_ops.IteratorV2(shared_name="", container="", **kind)
        (batch,) = tf.raw_ops.IteratorGetNext(iterator=iterator, **kind)
        tf.negative(tf.multiply(batch, batch, "squared"), "output")
    for nodes in (graph.as_graph_def().node, graph.as_graph_def().node[::-1]):
        names = utility.get_input_output_node_names(v1.GraphDef(node=nodes))
        assert names == (["squared"], ["output"])


@pytest.mark.parametrize(
    ("shapes", "batch"), [([[8, 3]], 8), ([[None, 3]], 1), ([None, [], [5], [None, 2], [4, 2]], 4)]
)
def test_the_batch_size(shapes, batch):
    graph_def = placeholders(*shapes)[0].graph.as_graph_def()
    assert utility.get_model_input_shape(holder(graph_def)) == batch


def test_weights_are_the_graphs_own_constants():
    def model(x, w):
        left, right = tf.split(x, 2, name="halves")
        query = tf.matmul(left, tf.constant(np.eye(3, dtype="f"), name="query"))
        key = tf.matmul(right, tf.identity(tf.constant(2 * np.eye(3, dtype="f"), name="key")))
        return tf.matmul(query, key, name="scores") + left * w(3)

    graph_def = build(model, (6, 3))
    names = ["halves", "halves:1", "MatMul", "input"]
    arrays, nodes = utility.get_weight_from_input_tensor(holder(graph_def), names, ["MatMul"])
    assert [list(arrays[name]) for name in names] == [["query", "key"], ["key"], [], []]
    assert_array_equal(arrays["halves"]["key"], 2 * np.eye(3))
    nodes["halves"]["key"].CopyFrom(make_constant("key", 7, tf.float32))
    value_of, mapping = utility.get_tensor_val_from_graph_node, by_name(graph_def)
    assert value_of(mapping, "key") == 7
    assert_raises(KeyError, "nearest are 'key'", value_of, mapping, "kye")
    assert_raises(ValueError, "name a Const", value_of, mapping, "scores")
    assert_raises(
        KeyError, "'input'", utility.get_weight_from_input_tensor, holder(graph_def), ["inpt"], []
    )


def test_weights_are_found_from_inside_a_loop():
    def model(x, w):
        matrix = tf.constant(w(3, 3), name="matrix")
        return tf.while_loop(lambda y: y[0, 0] < 9, lambda y: (tf.matmul(y, matrix),), (x,))[0]

    graph_def = build(model, (1, 3), flow=1)
    state = by_name(graph_def)["while/MatMul"].input[0]
    arrays, _ = utility.get_weight_from_input_tensor(holder(graph_def), [state], ["MatMul"])
    assert_array_equal(arrays[state]["matrix"], Weights()(3, 3))


def test_8_bit_nodes_lead_back_to_float_nodes():
    network = build(lambda x, w: small_network(tf.split(x, 2, 1, name="halves")[1], w))
    layers, _ = quantize(network, DATA, regions=False)
    names = {utility.int8_node_name_reverse(n) for n in layers.node if n.op.startswith("Int8")}
    assert len(names) > 8 and names <= by_name(network).keys()
    for op, name in (("QuantizedConv2D", "conv"), ("Conv2D", "conv_eightbit_quantized_conv")):
        assert utility.int8_node_name_reverse(make_node(op, "conv_eightbit_quantized_conv")) == name

    first = next(node for node in layers.node if node.op == "Int8Conv2D")
    arrays, _ = utility.get_weight_from_input_tensor(holder(layers), first.input[:1], [first.op])
    (weights,) = arrays[first.input[0]].values()
    assert (weights.dtype, weights.size) == (np.int8, 3 * 3 * 3 * 16)


# Edits


def test_reference_ops_of_a_frozen_graph_are_fixed_in_place():
    flags = {"T": tf.float32, "use_locking": False}
    graph_def = v1.GraphDef(
        node=[
            make_constant("moving_mean", 5, tf.float32),
            make_node("Identity", "moving_mean/read", ["moving_mean"], T=tf.float32),
            make_constant("is_moving_", True),
            make_constant("two", 2, tf.float32),
            make_node("RefSwitch", "switch", ["moving_mean", "is_moving_"], T=tf.float32),
            make_node("AssignSub", "less", ["switch:1", "two"], **flags),
            make_node("AssignAdd", "more", ["less", "less"], **flags),
            make_node("Assign", "output", ["two", "more", "^less"], validate_shape=True, **flags),
        ]
    )
    assert utility.fix_ref_type_of_graph_def(graph_def) is graph_def
    assert by_name(graph_def)["switch"].input == ["moving_mean/read", "is_moving_"]
    assert run(graph_def, {}) == 6


def test_stripping_cuts_at_inputs_and_keeps_tables_and_functions(log):
    def model(x, w):
        pairs = tf.lookup.KeyValueTensorInitializer([1], [10.0])
        offset = tf.lookup.StaticHashTable(pairs, 0.0).lookup(tf.constant(1))
        v1.tables_initializer()
        return tf.function(tf.square)(tf.subtract(tf.exp(x), 1, "centered")) + offset, tf.sin(x)

    graph_def, outputs = build(model), ["output"]
    before = copy.deepcopy(graph_def)
    stripped = utility.strip_unused_nodes(graph_def, ["centered", "long_gone"], outputs)
    assert (graph_def, outputs) == (before, ["output"])
    assert not {"input", "Exp", "Sin"} & by_name(stripped).keys() and "long_gone" in log.text
    with session(stripped) as opened:
        opened.run("init_all_tables")
        assert opened.run("output:0", {"centered:0": 3}) == 19
    strip = utility.strip_unused_nodes
    assert_raises(KeyError, "'Exp' .* has no dtype", strip, graph_def, ["Exp"], outputs)
    assert_raises(AssertionError, "nearest are 'output'", strip, graph_def, [], ["outpt"])


def test_stripping_spares_queues_and_refuses_to_lose_a_port():
    def model(x, w):
        queue = tf.queue.FIFOQueue(1, [tf.float32] * 2)
        _, flow = tf.raw_ops.TensorArrayV3(size=1, dtype=tf.float32, name="array")
        return queue.dequeue(name="next")[1] + flow

    stripped = utility.strip_unused_nodes(build(model), ["next"], ["output"])
    assert by_name(stripped)["next"].op == "QueueDequeueV2"
    assert_raises(ValueError, "array:1", utility.strip_unused_nodes, stripped, "array", "output")


def test_equivalent_nodes_merge_and_their_edges_are_counted():
    def model(x, w):
        left, right = (tf.nn.relu(x + np.float32([1, 2, 3])) for _ in range(2))
        return tf.matmul(left, left) + tf.matmul(right, right) + (x + 1), left, right

    graph_def = build(model, (3, 3))
    before = copy.deepcopy(graph_def)
    merged, counts = utility.strip_equivalent_nodes(graph_def, [*outputs_of(graph_def), "gone"])
    assert counts == {"AddV2": 1, "Relu": 3} and graph_def == before
    assert [ops(merged)[op] for op in ("Relu", "MatMul", "Const")] == [1, 2, 2]
    assert_same(graph_def, merged, inputs(3, 3))
    assert_raises(ValueError, "perhaps output", utility.strip_equivalent_nodes, graph_def, ["gone"])


def test_nodes_with_state_or_feeds_of_their_own_stay_apart():
    def model(x, w):
        counter, shape = v1.Variable(0.0, use_resource=False), tf.shape(x)
        return tf.add_n(
            tf.raw_ops.RandomUniform(shape=shape, dtype=tf.float32)
            + v1.assign_add(counter, 1.0)
            + v1.placeholder_with_default(x, None)
            for _ in range(2)
        )

    graph_def = build(model)
    merged, counts = utility.strip_equivalent_nodes(graph_def, ["output"])
    assert counts == {}
    assert [ops(merged)[op] for op in ("RandomUniform", "AssignAdd")] == [2, 2]


STEPS = (
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: a * 0.5,
    lambda a, b: a * 0.25,
    lambda a, b: tf.concat(tf.split(a, 2)[::-1], 0),
    lambda a, b: tf.identity(tf.tuple([a], control_inputs=[tf.abs(b), tf.abs(b)])[0]),
    lambda a, b: tf.cond(b[0] > 0, lambda: a * 0.5 + a * 0.5, lambda: a * 0.5),
    lambda a, b: tf.while_loop(
        lambda i, *_: i < 2, lambda i, p, q: (i + 1, p * 0.5 + b, q * 0.5 - b), (0, a, a)
    )[2],
)


@given(
    st.lists(st.tuples(st.sampled_from(STEPS), *[st.integers(0, 3)] * 2), min_size=1, max_size=6),
    st.sampled_from([1, 2]),
    st.randoms(),
)
def test_merging_keeps_results_and_leaves_nothing_to_merge(steps, flow, random):
    def model(x, w):
        ends = []
        for _ in range(2):
            tensors = [tf.tanh(x)]
            for step, *picks in steps:
                tensors.append(step(*(tensors[-1 - pick % len(tensors)] for pick in picks)))
            ends.append(tf.add_n(tensors))
        return tuple(ends)

    graph_def = build(model, (4,), flow=flow)
    nodes = random.sample(list(graph_def.node), len(graph_def.node))
    shuffled = v1.GraphDef(node=nodes, library=graph_def.library, versions=graph_def.versions)
    merged, counts = utility.strip_equivalent_nodes(shuffled, outputs_of(graph_def))
    assert counts["Tanh"] and ops(merged)["Tanh"] == 1
    assert utility.strip_equivalent_nodes(merged, outputs_of(graph_def)) == (merged, {})
    assert_same(graph_def, merged, inputs(4, seed=random.randrange(9)))


def test_merging_takes_a_graph_of_a_billion_pairs():
    depth = 25_000
    nodes = [make_node("Placeholder", "input", dtype=tf.float32)]
    for side in "ab":
        names = ["input", *(f"{side}{index}" for index in range(depth))]
        nodes += [make_node("Neg", names[i + 1], [names[i]], T=tf.float32) for i in range(depth)]
    nodes.append(
        make_node("AddV2", "output", [f"{side}{depth - 1}" for side in "ab"], T=tf.float32)
    )
    merged, counts = utility.strip_equivalent_nodes(v1.GraphDef(node=nodes), ["output"])
    assert (len(merged.node), counts) == (depth + 2, {"Neg": depth})


def test_8_bit_layers_merge_in_a_process_that_has_not_loaded_the_ops():
    twice = build(lambda x, w: small_network(x, Weights()) + small_network(x, Weights()))
    save(layers := quantize(twice, DATA, regions=False)[0], "layers.pb")
    python(
        "from graphpress.utility import *\n"
        "graph_def, _ = strip_equivalent_nodes(read_graph('layers.pb'), ['output'])\n"
        "write_graph(strip_unused_nodes(graph_def, ['input'], ['output']), 'merged.pb')"
    )
    merged = utility.read_graph("merged.pb")
    assert ops(merged)["Int8Conv2D"] < ops(layers)["Int8Conv2D"]
    assert utility.get_input_output_node_names(merged) == (["input"], ["output"])
    assert_array_equal(run(merged, DATA), run(layers, DATA))


# Estimators


def scaling_model(features, labels, mode, config):
    assert (labels, mode) == (None, "infer")
    scale = v1.get_variable("scale", initializer=2.0)
    return SimpleNamespace(predictions={"y": tf.multiply(features["x"], scale, "output")})


def estimator(checkpoint=None, model_fn=scaling_model):
    return SimpleNamespace(model_fn=model_fn, config=None, latest_checkpoint=lambda: checkpoint)


@pytest.mark.parametrize("trained", [True, False])
def test_an_estimator_is_frozen_with_its_iterator(trained, log):
    def input_fn(mode):
        assert mode == "infer"
        specs = {"x": tf.TensorSpec([])}, tf.TensorSpec([])
        rows = [({"x": x}, 0) for x in (1, 2, 3)]
        return tf.data.Dataset.from_generator(lambda: rows, output_signature=specs).batch(2)

    checkpoint = v1.train.Saver({"scale": tf.Variable(10.0)}).save(None, "trained/model")
    graph = utility.get_estimator_graph(estimator(checkpoint if trained else None), input_fn)
    gc.collect()
    assert "VarHandleOp" not in ops(graph.as_graph_def())
    assert ("no checkpoint" in log.text) != trained
    results = utility.iterator_sess_run(v1.Session(graph=graph), "MakeIterator", {}, "output:0")
    assert results.tolist() == ([10, 20, 30] if trained else [2, 4, 6])


def test_an_estimator_needs_neither_variables_nor_a_dataset():
    def model_fn(features):
        return SimpleNamespace(predictions=tf.negative(features, "output"))

    graph = utility.get_estimator_graph(
        estimator(model_fn=model_fn), lambda: v1.placeholder(tf.float32, name="input")
    )
    assert run(graph.as_graph_def(), 4) == -4


# Functions and SavedModels


def test_an_inlined_function_is_rebuilt_with_its_structure_and_variables():
    scale, calls, offset = tf.Variable([2.0, 3.0]), tf.Variable(0), tf.constant(np.ones(200, "f"))

    @tf.function(experimental_attributes={"api_implements": "scaling"})
    def inner(x):
        calls.assign_add(1)
        return x * scale + tf.reduce_sum(offset)

    @tf.function
    def outer(pair, words):
        return {"sum": inner(pair["b"]) - pair["a"], "rest": (None, words * 2)}

    arguments = {"b": tf.ones(2), "a": tf.constant(200.0)}, tf.ragged.constant([[1], [2, 3]])
    func = outer.get_concrete_function(*arguments)
    graph_def = utility.apply_inlining(func)
    assert "StatefulPartitionedCall/mul" in by_name(graph_def) and not graph_def.library.function
    rebuilt = utility.construct_function_from_graph_def(func, graph_def)
    scale.assign([4.0, 5.0])
    with tf.GradientTape() as tape:
        result = rebuilt(*arguments)
    assert (result["sum"].numpy().tolist(), calls.numpy()) == ([4, 5], 1)
    assert result["rest"][0] is None and result["rest"][1].to_list() == [[2], [4, 6]]
    assert_array_equal(tape.gradient(result["sum"], scale), [1, 1])
    assert_raises(ValueError, "get_concrete_function", utility.apply_inlining, outer)


def test_editing_a_loops_body_leaves_the_original_function_alone():
    @tf.function(input_signature=[tf.TensorSpec([])])
    def power(x):
        return tf.while_loop(lambda y: tf.abs(y) < 50, lambda y: (tf.multiply(y, x),), (x,))[0]

    func, three = power.get_concrete_function(), tf.constant(3.0)
    assert func(three) == 81
    graph_def = utility.apply_inlining(func)
    for node in (n for each in graph_def.library.function for n in each.node_def if n.op == "Mul"):
        node.op = "AddV2"
    assert utility.construct_function_from_graph_def(func, graph_def)(three) == 51
    assert func(three) == tf.function(func)(three) == 81


def save_network(path="float"):
    """Its keys are not its placeholders' names, and nothing reads one of its inputs."""
    module, w = tf.Module(), Weights()
    module.filter, module.matrix = tf.Variable(w(3, 3, 3, 16)), tf.Variable(w(16, 10))

    @tf.function
    def serve(image, gain, unused):
        x = tf.reduce_mean(tf.nn.relu(tf.nn.conv2d(image, module.filter, 1, "SAME")), [1, 2])
        return {"scores": tf.matmul(x, module.matrix) * gain, "features": x}

    specs = {"Image": [None, 12, 12, 3], "gain": [], "unknown_id": [1]}
    traced = serve.get_concrete_function(*(tf.TensorSpec(v, name=k) for k, v in specs.items()))
    tf.saved_model.save(module, path, traced)
    feeds = dict(zip(specs, map(tf.constant, (DATA, 2.0, [0.0])), strict=True))
    return feeds, serve(*feeds.values())


def serve(path, **feeds):
    loaded = tf.saved_model.load(path)
    return loaded.signatures["serving_default"](**feeds)


@pytest.mark.parametrize("freeze", [False, True])
def test_an_edited_graph_goes_back_into_a_saved_model(freeze):
    feeds, expected = save_network()
    graph_def, loaded, func, frozen, names, outputs = utility.parse_saved_model("float", freeze)
    assert (names, outputs) == (["image", "gain", "unknown_id"], ["Identity", "Identity_1"])
    assert ("ReadVariableOp" in ops(graph_def), len(frozen.variables)) == (
        not freeze,
        2 - 2 * freeze,
    )
    assert_allclose(frozen(**feeds)["scores"], expected["scores"], atol=1e-5)
    if freeze:
        arrays, _ = utility.get_weight_from_input_tensor(holder(graph_def), ["image"], ["Conv2D"])
        assert_array_equal(*arrays["image"].values(), loaded.filter)

    next(node for node in graph_def.node if node.op == "Mul").op = "RealDiv"
    utility.reconstruct_saved_model(graph_def, func, frozen, loaded, "new/edited")
    result = serve("new/edited", **feeds)
    assert_allclose(result["scores"], expected["scores"] / 4, atol=1e-5)
    assert_allclose(result["features"], expected["features"], atol=1e-5)
    again = utility.parse_saved_model(tf.saved_model.load("new/edited"))[2]
    assert again.structured_input_signature == func.structured_input_signature
    assert again.output_shapes["scores"].as_list() == [None, 10]


@pytest.mark.parametrize("options", [{}, {"regions": False}, {"portable": True}])
def test_a_quantized_graph_goes_back_into_a_saved_model(options):
    feeds, expected = save_network()
    graph_def, loaded, func, frozen, _, outputs = utility.parse_saved_model("float", freeze=True)
    by_name(graph_def)["gain"].CopyFrom(make_constant("gain", 2, tf.float32))
    small, _ = quantize(graph_def, {"image": DATA}, outputs, **options)
    utility.reconstruct_saved_model(small, func, frozen, loaded, "small")
    scores = serve("small", **feeds)["scores"].numpy()
    assert 30 < decibels(expected["scores"].numpy(), scores) < 90
    assert_allclose(scores, run(small, {"image": DATA}, outputs[1]), atol=1e-5)
    if not options:
        script = "from graphpress import utility; print(utility.parse_saved_model('small')[0])"
        assert "Int8Region" in python(script)


def test_our_own_8_bit_saved_model_is_rebuilt_in_a_new_process():
    model = graphpress.load(build(small_network)).quantize(DATA)
    model.save("small")
    python(
        "from graphpress.utility import *\n"
        "graph_def, loaded, func, frozen, *_ = parse_saved_model('small', freeze=True)\n"
        "reconstruct_saved_model(graph_def, func, frozen, loaded, 'again')"
    )
    assert "Int8Region" in ops(utility.get_graph_def("again"))
    (result,) = serve("again", input=tf.constant(DATA)).values()
    assert_array_equal(result, run(model.graph_def, DATA))


def test_named_tensors_stay_in_the_parsed_graph():
    save_network()
    plain = by_name(utility.parse_saved_model("float", True)[0])
    inner = next(name for name in plain if name.endswith("/Conv2D")).rpartition("/")[0]
    graph_def, *_, names, outputs = utility.parse_saved_model("float", True, ["image"], [inner])
    assert (names, outputs) == (["image"], [inner])
    assert inner in by_name(graph_def) and inner not in plain


@pytest.mark.parametrize("freeze", [False, True])
def test_tables_assets_and_loops_survive_the_move(freeze):
    Path("words.txt").write_text("zero\none\ntwo\n")
    module = tf.Module()
    module.file, module.base = tf.saved_model.Asset("words.txt"), tf.Variable(3.0)
    words = tf.lookup.TextFileInitializer(module.file, tf.string, -2, tf.int64, -1)
    module.table = tf.lookup.StaticHashTable(words, -1)

    @tf.function(input_signature=[tf.TensorSpec([], tf.string)])
    def power(word):
        steps = module.table.lookup(word)
        _, y = tf.while_loop(
            lambda i, _: i < steps, lambda i, y: (i + 1, y * module.base), (steps * 0, 1.0)
        )
        return {"y": y, "text": tf.io.read_file(module.file)}

    tf.saved_model.save(module, "first", power)
    graph_def, loaded, func, frozen, *_ = utility.parse_saved_model("first", freeze)
    utility.reconstruct_saved_model(graph_def, func, frozen, loaded, "second")
    shutil.rmtree("first")
    os.remove("words.txt")
    result = serve("second", word=tf.constant("two"))
    assert (result["y"], result["text"]) == (9, b"zero\none\ntwo\n")


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("use_resource", [False, True])
def test_a_tensorflow_1_model_keeps_its_keys_ports_and_values(freeze, use_resource):
    with tf.Graph().as_default(), v1.Session() as opened:
        a, b = v1.placeholder(tf.float32, [3], "a"), v1.placeholder(tf.float32, [], "b")
        weights = v1.Variable([1.0, 5.0, 2.0], use_resource=use_resource, name="weights")
        best = tf.nn.top_k(a * weights - b, name="best")
        opened.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(opened, "first", {"z": a, "y": b}, best._asdict())
    graph_def, loaded, func, frozen, names, outputs = utility.parse_saved_model("first", freeze)
    assert (sorted(names), outputs) == (["a", "b"], ["best:1", "best"])
    assert "VariableV2" not in ops(graph_def)
    utility.reconstruct_saved_model(graph_def, func, frozen, loaded, "second")
    result = serve("second", z=tf.ones(3), y=tf.constant(1.0))
    assert (result["values"], result["indices"]) == (4, 1)


def test_a_saved_model_follows_an_input_of_another_type():
    square = tf.function(lambda x: {"y": tf.square(x)}, input_signature=[tf.TensorSpec([2])])
    tf.saved_model.save(tf.Module(), "model", square)
    graph_def, loaded, func, frozen, *_ = utility.parse_saved_model("model")
    for node in graph_def.node:
        set_attributes(node, **{"dtype" if node.op == "Placeholder" else "T": tf.int32})
    utility.reconstruct_saved_model(graph_def, func, frozen, loaded, "new")
    assert_array_equal(serve("new", x=tf.constant([2, 3]))["y"], [4, 9])


def test_freezing_a_saved_model_leaves_its_state_a_variable():
    module = tf.Module()
    module.total, module.gain = tf.Variable(1.0), tf.Variable(2.0)
    add = tf.function(
        lambda x: {"y": module.total.assign_add(x) * module.gain},
        input_signature=[tf.TensorSpec([])],
    )
    tf.saved_model.save(module, "model", add)
    graph_def, loaded, func, frozen, *_ = utility.parse_saved_model("model", freeze=True)
    utility.reconstruct_saved_model(graph_def, func, frozen, loaded, "new")
    served = (again := tf.saved_model.load("new")).signatures["serving_default"]
    assert [served(x=tf.constant(1.0))["y"] for _ in range(2)] == [4, 6], again


def test_a_refused_saved_model_leaves_nothing_behind():
    save_network()
    graph_def, loaded, func, frozen, *_ = utility.parse_saved_model("float")

    def reconstruct(graph_def=graph_def, trackable=loaded, path="new"):
        utility.reconstruct_saved_model(graph_def, func, frozen, trackable, path)

    renamed = graphpress.load(graph_def, outputs="Identity,Identity_1").transform(
        "rename_node(old_node_name=gain, new_node_name=volume)", verify=False
    )
    assert_raises(ValueError, "placeholder 'volume'", reconstruct, renamed.graph_def)
    assert_raises(ValueError, "'Identity'", reconstruct, build(small_network))
    assert_raises(AssertionError, "does not hold", reconstruct, graph_def, tf.Module())
    assert_raises(ValueError, "would lose", reconstruct, graph_def, loaded, ".")
    assert os.listdir() == ["float"]
    tf.saved_model.save(tf.Module(), "bare")
    assert_raises(KeyError, "no signature 'serving_default'", utility.parse_saved_model, "bare")


def test_the_manuals_example():
    model = tf.keras.Sequential([tf.keras.Input([12, 12, 3]), tf.keras.layers.Conv2D(16, 3)])
    model.export("float_model", verbose=False)
    exec(examples("docs/migrating.md"), {"images": DATA})
    (key,) = utility.parse_saved_model("int8_model")[2].structured_input_signature[1]
    (result,) = serve("int8_model", **{key: tf.constant(DATA)}).values()
    assert 30 < decibels(model(DATA).numpy(), result.numpy()) < 90
