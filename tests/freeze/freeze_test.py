"""A frozen graph gives what the model gave, with no variable and no init step."""

import json
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf

from graphpress.freeze_graph import freeze_graph, freeze_graph_with_def_protos
from support import Weights, assert_refused, control_flow, inputs, load, ops, run, session, tool, v1

X = inputs(3, 4)
STATE = {"Variable", "VariableV2", "VarHandleOp", "ReadVariableOp", "RefSwitch", "RefEnter"}
KINDS = pytest.mark.parametrize(("resource", "flow"), [(False, 1), (True, 1), (True, 2)])


def freeze(outputs="output", **flags):
    unset = ["input_graph", "input_saver", "input_binary", "input_checkpoint", "output_graph"]
    unset += ["restore_op_name", "filename_tensor_name", "initializer_nodes"]
    defaults = dict.fromkeys(unset, "") | {"clear_devices": True}
    return freeze_graph(**(defaults | flags), output_node_names=outputs)


def all_ops(graph_def):
    return {n.op for f in graph_def.library.function for n in f.node_def} | set(ops(graph_def))


def train(function, resource=True, flow=2, saver=v1.train.Saver):
    """Saves function(input, variable) in every form, and returns what it gives for X."""
    w = Weights()
    with tf.Graph().as_default() as graph, control_flow(flow), v1.Session() as opened:
        x = v1.placeholder(tf.float32, [None, 4], "input")
        y = function(
            x, lambda *shape, **options: v1.Variable(w(*shape), use_resource=resource, **options)
        )
        y = tf.identity(y, name="output")
        opened.run([v1.global_variables_initializer(), v1.tables_initializer()])
        opened.run([each.assign(each * 1.5) for each in v1.global_variables()])
        (saving := saver()).save(opened, "./model.ckpt")
        Path("saver.txt").write_text(str(saving.as_saver_def()))
        tf.io.write_graph(graph, ".", "graph.pbtxt")
        tf.io.write_graph(graph, ".", "graph.pb", as_text=False)
        v1.saved_model.simple_save(opened, "saved", {"x": x}, {"y": y}, v1.tables_initializer())
        return opened.run(y, {x: X})


CHECKPOINT = {"input_checkpoint": "model.ckpt"}
FORMS = [
    {"input_graph": "graph.pb", "input_binary": True, **CHECKPOINT},
    {"input_graph": "graph.pbtxt", "input_checkpoint": "."},
    {"input_graph": "graph.pb", "input_saver": "saver.txt", "input_checkpoint": "model.ckpt.index"},
    {"input_meta_graph": "model.ckpt.meta", **CHECKPOINT},
    {"input_saved_model_dir": "saved"},
]


def assert_freezes(expected, forms=FORMS):
    for form in forms:
        frozen = freeze("output:0", **form)
        assert not [op for op in all_ops(frozen) if op in STATE or "Assign" in op]
        with session(frozen) as opened:
            for _ in range(2):
                np.testing.assert_allclose(
                    opened.run("output:0", {"input:0": X}), expected, atol=1e-6
                )
    return frozen


def dense(x, variable):
    y = x @ variable(4, 4, name="w") + variable(4, name="b")
    v1.train.MomentumOptimizer(0.1, 0.9).minimize(tf.reduce_sum(y))
    return y


def embedding(x, variable):
    table, ids = variable(5, 4), tf.argmax(x, 1)
    return (
        tf.gather(table, ids)
        + tf.gather_nd(table, ids[:, None])
        + tf.cast(v1.is_variable_initialized(table), x.dtype)
    )


def moving_average(x, variable):
    mean = variable(4)
    with tf.control_dependencies([mean.assign_sub(0.1 * (mean - tf.reduce_mean(x, 0)))]):
        return x * variable(4)


def update_in_a_branch(x, variable):
    mean, gain = variable(4), variable(4)

    def in_training():
        with tf.control_dependencies([mean.assign(x[0]), v1.scatter_add(gain, [0], [1.0])]):
            return tf.identity(x)

    return tf.cond(v1.placeholder_with_default(False, []), in_training, lambda: (x - mean) * gain)


def nested_loop(x, variable):
    weights, table = variable(4, 4), variable(3, 4)

    def step(i, y):
        return i + 1, tf.cond(i > 0, lambda: tf.tanh(y @ weights), lambda: y + tf.gather(table, i))

    return tf.while_loop(lambda i, y: i < 3, step, (0, x))[1]


def lookups(x, variable):
    Path("words.txt").write_text("0\n2\n")
    words = tf.lookup.TextFileInitializer("words.txt", tf.string, -2, tf.int64, -1)
    pairs = tf.lookup.KeyValueTensorInitializer(np.int64([0, 1]), np.float32([5, 7]))
    ids = v1.lookup.StaticHashTable(words, -1).lookup(tf.strings.as_string(tf.argmax(x, 1)))
    scales = v1.lookup.StaticHashTable(pairs, 0.5)
    return tf.map_fn(scales.lookup, ids, fn_output_signature=x.dtype)[:, None] * variable(4)


@KINDS
@pytest.mark.parametrize(
    "function", [dense, embedding, moving_average, update_in_a_branch, nested_loop, lookups]
)
def test_every_form_freezes(function, resource, flow):
    assert_freezes(train(function, resource, flow))


def test_a_frozen_table_needs_its_file_no_more():
    expected = train(lookups)
    frozen = freeze(**FORMS[0])
    Path("words.txt").unlink()
    np.testing.assert_array_equal(run(frozen, X), expected)


def test_scripts_that_keep_and_run_the_tables_init_op_still_work():
    expected = train(lookups)
    with session(freeze("output,init_all_tables", **FORMS[0])) as opened:
        opened.run("init_all_tables")
        np.testing.assert_array_equal(opened.run("output:0", {"input:0": X}), expected)


def test_a_saver_restores_other_names_partitions_and_mutable_tables():
    def function(x, variable):
        partitioner = v1.fixed_size_partitioner(2)
        return x @ v1.get_variable("w", [4, 4], partitioner=partitioner) + variable(4)

    def saver():
        *parts, bias = v1.global_variables()
        return v1.train.Saver({"w": parts, "renamed": bias})

    assert_freezes(train(function, saver=saver), FORMS[2:])
    with pytest.raises(ValueError, match=r"lacks the variable 'Variable'.*--input_meta_graph"):
        freeze(**FORMS[0])
    with pytest.raises(ValueError, match="partitioned"):
        freeze("w", **FORMS[0])


@KINDS
def test_placeholders_stay_and_updates_are_reported(resource, flow, log):
    def function(x, variable):
        mean = variable(4)
        with tf.control_dependencies(
            [mean.assign(mean * v1.placeholder_with_default(1.0, [], "decay"))]
        ):
            return tf.nn.dropout(
                x * variable(4), 1 - v1.placeholder_with_default(1.0, [], "keep_prob")
            )

    expected = train(function, resource, flow)
    frozen = freeze(**FORMS[0])
    np.testing.assert_allclose(
        run(frozen, {"input": X, "keep_prob": 1, "decay": 1}), expected, atol=1e-6
    )
    assert not run(frozen, {"input": X, "keep_prob": 1e-6}).any()
    assert "updates now do nothing" in log.text


@KINDS
def test_lists_of_variables_devices_and_initializers(resource, flow, log):
    def function(x, variable):
        with tf.device("/cpu:0"):
            b = variable(4, name="b")
        b.assign(tf.zeros(4), name="reset")
        return x @ variable(4, 4, name="w") + b

    train(function, resource, flow)

    def variables(**flags):
        return {
            node.name
            for node in freeze(**FORMS[0], **flags).node
            if node.op in STATE - {"ReadVariableOp"}
        }

    assert (
        variables(variable_names_whitelist="w")
        == variables(variable_names_denylist="b:0,c")
        == {"b"}
    )
    assert "'c' is no variable" in log.text
    assert not any(node.device for node in freeze(**FORMS[0]).node)
    assert any(node.device for node in freeze(**FORMS[0], clear_devices=False).node)
    assert not run(freeze(**FORMS[0], initializer_nodes="reset"), X * 0).any()


@pytest.mark.parametrize(
    ("flags", "error", "message"),
    [
        ({"input_graph": "absent.pb"}, OSError, "absent.pb does not exist"),
        ({"input_saver": "absent"}, OSError, "absent does not exist"),
        ({"input_saved_model_dir": "."}, OSError, "no saved_model.pb: give saved"),
        ({"input_graph": ""}, ValueError, "give --input_graph"),
        ({"input_graph": "model.ckpt.meta"}, ValueError, "--input_meta_graph"),
        ({"input_graph": "frozen.pb"}, ValueError, "frozen already"),
        ({"input_graph": "junk.h5"}, ValueError, "Keras cannot load junk.h5"),
        ({"input_checkpoint": ""}, ValueError, "--input_checkpoint is required"),
        ({"input_checkpoint": "model"}, ValueError, "checkpoint model does not exist"),
        ({"input_checkpoint": "junk.h5"}, ValueError, "not a checkpoint"),
        ({"input_checkpoint": "other"}, ValueError, r"holds float32\[2\] for the variable 'b'"),
        (
            {"input_checkpoint": "other", "input_saver": "saver.txt"},
            ValueError,
            "other does not fit",
        ),
        ({"outputs": " "}, ValueError, "--output_node_names is required"),
        ({"outputs": "outptu"}, ValueError, "nearest are 'output'"),
        ({"outputs": "output:1"}, ValueError, "no such output"),
        ({"input_saved_model_dir": "saved", "saved_model_tags": "gpu"}, ValueError, "to 'serve'"),
    ],
)
def test_bad_input(flags, error, message):
    train(dense)
    freeze(**FORMS[0], output_graph="frozen.pb")
    Path("junk.h5").write_text("junk")
    v1.train.Saver({"b": tf.Variable([1.0, 2])}).save(None, "./other")
    with pytest.raises(error, match=message) as raised:
        freeze(**(FORMS[0] | flags), output_graph="out.pb")
    assert "\n" not in str(raised.value)
    assert not Path("out.pb").exists()


def test_the_command_and_protos_give_the_same_bytes():
    train(lookups)
    flags = [
        "--input_graph=graph.pb",
        "--input_binary",
        "True",
        "--input_checkpoint=model.ckpt",
        "--checkpoint_version=2",
    ]
    assert_refused(tool("freeze_graph", *flags, "--output_node_names=softmax"), "'softmax'")
    result = tool(
        "freeze_graph",
        *flags,
        "--output_node_names= output,",
        "--output_graph=a.pb",
        "--variable_names_blacklist=",
    )
    assert result.stderr.startswith("Froze 1 variables and 2 tables")
    freeze_graph_with_def_protos(
        load("graph.pb"), None, "model.ckpt", "output", "", "", "b.pb", True, ""
    )
    assert Path("a.pb").read_bytes() == Path("b.pb").read_bytes()


def test_a_tf2_saved_model_with_loops_and_tables():
    model, w = tf.Module(), Weights()
    model.weights = tf.Variable(w(4, 4))
    Path("words.txt").write_text("0\n2\n")
    model.words = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer("words.txt", tf.string, -2, tf.int64, -1), 9
    )
    model.counts = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.5)
    model.counts.insert(np.int64([1, 9]), np.float32([3, 4]))

    @tf.function(input_signature=[tf.TensorSpec([None, 4], name="x")])
    def serve(x):
        inner = tf.function(lambda y: tf.tanh(y @ model.weights))
        for index in tf.range(3):
            x = tf.switch_case(index, [lambda y=x: inner(y), lambda y=x: y + model.weights[0]])
        return {
            "a": x,
            "b": model.counts.lookup(model.words.lookup(tf.strings.as_string(tf.argmax(x, 1)))),
        }

    tf.saved_model.save(model, "saved", serve)
    Path("words.txt").unlink()
    frozen = freeze("StatefulPartitionedCall", input_saved_model_dir="saved")
    assert freeze("", input_saved_model_dir="saved") == frozen  # The signature names them.
    assert not STATE & all_ops(frozen)
    with session(frozen) as opened:
        results = opened.run(
            ["StatefulPartitionedCall:0", "StatefulPartitionedCall:1"], {"serving_default_x:0": X}
        )
    for actual, expected in zip(results, serve(X).values(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-6)


def keras_model():
    layers = keras.layers
    keras.utils.set_random_seed(0)
    image, ids = keras.Input((6, 6, 2), name="Image"), keras.Input((5,), dtype="int32", name="ids")
    x = layers.BatchNormalization(gamma_initializer="normal")(layers.DepthwiseConv2D(3)(image))
    x = layers.Dropout(0.5)(layers.Flatten()(x))
    y = layers.LSTM(3, dropout=0.5, name="memory")(layers.Embedding(9, 4)(ids))
    return keras.Model(
        [image, ids], [layers.Dense(2, name="scores")(layers.Concatenate()([x, y])), y]
    )


def as_keras_2_wrote_it(path):
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        obsolete = {
            "DepthwiseConv2D": {"groups": 1, "kernel_regularizer": None},
            "LSTM": {"time_major": False},
        }
        for layer in config["config"]["layers"]:
            layer["config"] |= obsolete.get(layer["class_name"], {})
        file.attrs["model_config"] = json.dumps(config)


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_keras_files(name):
    model, feeds = (
        keras_model(),
        {"Image": inputs(2, 6, 6, 2), "ids": np.int32([[1, 2, 3, 4, 5]] * 2)},
    )
    model.save(name)
    if name.endswith(".h5"):
        as_keras_2_wrote_it(name)
    frozen = freeze("", input_graph=name)
    assert not STATE & all_ops(frozen)
    for output, expected in zip(["scores", "memory"], model(list(feeds.values())), strict=True):
        np.testing.assert_allclose(run(frozen, feeds, output), expected, atol=1e-6)


def test_a_sequential_keras_model_with_a_vocabulary():
    layers = keras.layers
    words = [
        keras.Input((), dtype="string", name="word"),
        layers.StringLookup(vocabulary=["a", "b"]),
    ]
    model = keras.Sequential([*words, layers.Embedding(3, 2, name="vector")])
    model.save("model.keras")
    frozen, text = (
        freeze("", input_saved_model_dir="model.keras"),
        np.array(["b", "z", "a"], object),
    )
    np.testing.assert_array_equal(run(frozen, {"word": text}, "vector"), model(tf.constant(text)))
