"""`import graphpress`, as a script or a notebook uses it."""

import json
import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import graphpress
from support import (
    DATA,
    build,
    decibels,
    inputs,
    load,
    network_with_float_tail,
    ops,
    python,
    quantize,
    run,
    save,
    small_keras_model,
    small_network,
    v1,
)

NETWORK = build(small_network)


def test_importing_prints_nothing_and_leaves_tensorflow_alone():
    script = """
import os, sys
os.dup2(1, 2)
before = dict(os.environ)
import graphpress
print("tensorflow" in sys.modules, before == os.environ)"""
    assert python(script) == "False True"


def test_a_whole_job_changes_no_global_state():
    save(NETWORK, "float.pb")
    script = """
import logging, os, numpy as np, tensorflow as tf
def state():
    return (
        dict(os.environ), tf.executing_eagerly(), tf.compat.v1.control_flow_v2_enabled(),
        tf.compat.v1.resource_variables_enabled(), tf.config.optimizer.get_jit(),
        tf.config.optimizer.get_experimental_options(), tf.get_logger().level,
        tf.config.threading.get_intra_op_parallelism_threads(), list(logging.root.handlers),
        tf.compat.v1.get_default_graph().get_operations(), np.random.get_state()[1].tolist(),
    )
before, x = state(), np.ones((2, 12, 12, 3))
import graphpress
model = graphpress.load("float.pb").optimize().quantize(x)
model.function(use_xla=True)(x), model.save("saved")
print([index for index, (a, b) in enumerate(zip(before, state())) if a != b])"""
    assert python(script) == "[]"


def test_the_api_gives_the_commands_graph():
    model = graphpress.load(NETWORK, outputs="output").quantize(DATA)
    assert model.graph_def == quantize(NETWORK, DATA)[0]
    np.testing.assert_array_equal(model(DATA), run(model.graph_def, DATA))
    assert "Multiply-adds in 8 bits: 100.0%" in model.result


class Subclassed(keras.Model):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def call(self, x):
        return self.inner(x)


def as_module(model):
    module = tf.Module()
    module.weights = [variable.value for variable in model.variables]
    module.serve = as_function(model)
    return module


def as_function(model):
    return tf.function(lambda x: model(x), [tf.TensorSpec([None, 12, 12, 3])])


def as_subclass(model):
    (outer := Subclassed(model))(DATA)
    return outer


FORMS = {
    "keras model": lambda model: model,
    "subclass": as_subclass,
    "function": as_function,
    "trace": lambda model: as_function(model).get_concrete_function(),
    "module": as_module,
    ".keras": lambda model: model.save("m.keras") or "m.keras",
    ".h5": lambda model: model.save("m.h5") or Path("m.h5"),
    "SavedModel": lambda model: (model.export("m", verbose=False), "m")[1],
    "loaded": lambda model: (model.export("m", verbose=False), tf.saved_model.load("m"))[1],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_model_loads_and_quantizes(form):
    source = small_keras_model()
    expected = np.asarray(source(DATA))
    model = graphpress.load(FORMS[form](source))
    np.testing.assert_allclose(model(DATA), expected, atol=1e-5)
    small = model.quantize(DATA)
    assert ops(small.graph_def)["Int8Region"] == 1
    assert decibels(expected, small(DATA)) > 30


def test_a_sequential_model_is_not_tied_to_its_first_batch():
    (source := keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(3)]))(DATA)
    np.testing.assert_allclose(graphpress.load(source)(DATA[:3]), source(DATA[:3]), atol=1e-5)


def test_a_program_in_graph_mode_can_load_keras_files():
    (source := small_keras_model()).save("model.keras"), np.save("x.npy", DATA)
    python("""
import graphpress, numpy as np, tensorflow as tf
tf.compat.v1.disable_eager_execution()
x = np.load("x.npy")
np.save("y.npy", graphpress.load("model.keras").quantize(x)(x))
assert not tf.executing_eagerly()""")
    assert decibels(np.asarray(source(DATA)), np.load("y.npy")) > 30


def test_a_graph_and_its_checkpoint():
    with tf.Graph().as_default() as graph, v1.Session() as session:
        tf.multiply(v1.placeholder(tf.float32, [2], "x"), v1.Variable([2.0, 3.0]), name="y")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, "./model")
    unfrozen = graphpress.load(graph, outputs="y")
    with pytest.raises(graphpress.InputError, match=r"freeze\(checkpoint\)"):
        unfrozen([1, 1])
    for model in (unfrozen.freeze("model"), graphpress.load("model", outputs=["y"])):
        assert model([1, 2]).tolist() == [2, 6]


def test_steps_leave_their_model_as_it_was():
    model = graphpress.load(NETWORK)
    optimized = model.optimize()
    stored = model.transform(["fold_constants", "quantize_weights(minimum_size=16)"])
    model.quantize(DATA), model.summarize(), model.draw(), model.save("saved"), model(DATA)
    model.graph_def.Clear()
    assert model.graph_def == NETWORK
    assert optimized.node_count < model.node_count and stored.size < model.size
    assert decibels(model(DATA), optimized(DATA)) > 100 > decibels(model(DATA), stored(DATA)) > 25


def test_summary_picture_plan_report_and_time():
    model = graphpress.load(NETWORK)
    assert "Found 1 possible inputs: (name=input," in model.summarize()
    assert "Conv2D" in model.draw().source
    small = model.quantize(DATA, keep_float="MatMul")
    small.save_plan("plan.json"), small.save_report("report.html")
    assert json.loads(Path("plan.json").read_text())
    assert "<svg" in Path("report.html").read_text()
    assert model.quantize(DATA, plan="plan.json")(DATA).tolist() == small(DATA).tolist()
    assert small.benchmark() > 0 and small.benchmark(DATA) > 0


def test_labels_may_be_an_array():
    model, data = graphpress.load(NETWORK), inputs(40, 12, 12, 3)
    labels = model(data).argmax(1)
    assert "accuracy drop 0.00" in model.quantize(data, max_accuracy_drop=0, labels=labels).result
    with pytest.raises(graphpress.InputError, match="39 labels for 40 samples"):
        model.quantize(data, max_accuracy_drop=0, labels=labels[1:].tolist())


@pytest.mark.parametrize("name", ["out.pb", "out.pbtxt", "out"])
def test_what_is_saved_loads_again(name):
    small = graphpress.load(NETWORK).quantize(DATA)
    small.save(name)
    assert Path(name).is_dir() == (name == "out")
    np.testing.assert_array_equal(graphpress.load_graph(name)(DATA), small(DATA))


def test_a_portable_graph_needs_none_of_our_ops():
    model = graphpress.load(NETWORK)
    portable = model.quantize(DATA, portable=True)
    portable.save("portable"), portable.save_report("report.html"), np.save("x.npy", DATA)
    script = """
import numpy as np, tensorflow as tf
serve = tf.saved_model.load("portable").signatures["serving_default"]
np.save("y.npy", serve(input=np.load("x.npy"))["output"])"""
    python(script)
    assert decibels(model.quantize(DATA)(DATA), np.load("y.npy")) > 50
    wide = graphpress.load(build(lambda x, w: x @ w(512, 256), [None, 512]))
    assert wide.quantize(inputs(4, 512), portable=True).size < 0.27 * wide.size


def test_inputs_by_position_by_key_or_in_a_dict():
    b, a = keras.Input([2], name="b"), keras.Input([2], name="a")
    model = graphpress.load(keras.Model([b, a], {"less": b - a, "more": b + a}))
    x, y = [[5, 7]], np.float64([[1, 2]])
    for result in (
        *(model(x, y), model([x, y]), model(x, a=y), model(a=y, b=tf.constant(x))),
        model({"a": y, "b": x}),
    ):
        assert {k: v.tolist() for k, v in result.items()} == {"less": [[4, 5]], "more": [[6, 9]]}


def test_a_callable_bypasses_session_run_and_serves_threads(monkeypatch):
    function = graphpress.load(NETWORK).quantize(DATA).function()
    monkeypatch.delattr(v1.Session.__base__, "run")
    batches = [DATA[:size, ::-1] for size in range(1, 9)] * 8
    expected = [function(np.ascontiguousarray(batch)).tolist() for batch in batches]
    with ThreadPoolExecutor(4) as pool:
        assert [each.tolist() for each in pool.map(function, batches)] == expected


def past_a_cache_line(values, offset):
    """TensorFlow reads an array in place if it starts at one, and copies it if not."""
    values = np.float32(values)
    space = np.empty(values.nbytes + 128, np.uint8)
    start = -space.ctypes.data % 64 + offset
    array = space[start : start + values.nbytes].view(np.float32)
    array[:] = values
    return array


@pytest.mark.parametrize("offset", [0, 16])
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (lambda x, w: x, [-1, 2, 3, 4]),
        (lambda x, w: tf.reshape(x, [2, 2]), [[-1, 2], [3, 4]]),
        (lambda x, w: tf.nn.relu(x), [0, 2, 3, 4]),
    ],
)
def test_a_result_and_its_input_are_apart(body, expected, offset):
    given = past_a_cache_line([-1, 2, 3, 4], offset)
    result = graphpress.load(build(body, [4]))(given)
    assert given.tolist() == [-1, 2, 3, 4]
    given[:] = 0
    assert result.tolist() == expected


def test_editing_a_result_changes_neither_the_model_nor_another_result():
    def body(x, w):
        anchors = tf.constant([1.0, 2.0])
        return anchors, (moved := x + anchors), moved

    model = graphpress.load(build(body, [2]))
    for _ in range(2):
        anchors, moved, duplicate = model([10, 20]).values()
        assert (anchors.tolist(), moved.tolist()) == ([1, 2], [11, 22])
        anchors[:] = moved[:] = 0
        assert duplicate.tolist() == [11, 22]


def test_results_may_be_scalars_or_text():
    def body(x, w):
        return tf.reduce_sum(x), tf.as_string(x), tf.as_string(x[0])

    total, words, word = graphpress.load(build(body, [2], dtype=tf.int32))([3, 4]).values()
    assert (total, words.tolist(), word) == (7, [b"3", b"4"], b"3")


def test_an_inner_tensor_can_be_an_input_or_an_output():
    graph_def = build(lambda x, w: tf.negative(tf.square(x, name="square")) + 1, [None])
    assert graphpress.load(graph_def, outputs="square")([3]).tolist() == [9]
    assert graphpress.load(graph_def, inputs="square:0").optimize()([3]).tolist() == [-2]


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda m: graphpress.load("absent.pb"), "absent.pb does not exist"),
        (lambda m: graphpress.load(7), "cannot read a model from this int"),
        (lambda m: graphpress.load(NETWORK, outputs="outptu")(DATA), "^outputs names 'outptu'"),
        (lambda m: m.function("classify"), "no signature 'classify'.*'serving_default'"),
        (lambda m: m.quantize(mode="fourbit"), "^mode=fourbit"),
        (lambda m: m.quantize(calibration="kl"), "give calibration_data"),
        (lambda m: m.quantize(DATA[:, :5]), "shape"),
        (lambda m: m.transform("fold_constant"), "fold_constants"),
        (lambda m: m.save("absent/out.pb"), "create its folder"),
        (lambda m: m.save("out.pb", "onnx"), "format='onnx'"),
        (lambda m: m.save("out.keras"), "cannot write .keras files"),
        (lambda m: m(DATA[0]), "include the batch axis"),
        (lambda m: m(DATA, DATA), r"one array for each of \['input'\]"),
        (lambda m: m(image=DATA), r"\['image'\] by name"),
        (lambda m: m("words"), "is float32"),
    ],
)
def test_errors_are_ours_and_name_arguments(action, message):
    with pytest.raises(graphpress.InputError, match=message) as caught:
        action(graphpress.load(NETWORK))
    assert "\n" not in str(caught.value) and not re.search(r"(?<!_graph) --", str(caught.value))
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_tags_are_not_ignored():
    with pytest.raises(graphpress.InputError, match="leave out tags"):
        graphpress.load(build(small_network), tags="train")


def test_a_wrong_rewrite_is_a_verification_error():
    with pytest.raises(graphpress.VerificationError, match="verify=False"):
        graphpress.load(NETWORK).transform("rename_op(old_op_name=Relu, new_op_name=Tanh)")


def test_integers_are_not_rounded_in_silence():
    double = graphpress.load(build(lambda x, w: x + x, [None], dtype=tf.uint8))
    assert double([1.0, 100]).tolist() == [2, 200]
    for wrong in ([0.5], [256], [-1]):
        with pytest.raises(graphpress.InputError, match="is uint8"):
            double(wrong)


def ops_that_run(function, feeds):
    options, metadata = v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE), v1.RunMetadata()
    for _ in range(3):
        function.session.run("output:0", feeds, options, metadata)
    labels = (n.timeline_label for d in metadata.step_stats.dev_stats for n in d.node_stats)
    return {label.partition(" = ")[2].partition("(")[0] for label in labels}


@pytest.mark.parametrize("use_xla", [False, True])
def test_xla_really_compiles_on_the_cpu(use_xla):
    save(NETWORK, "float.pb")
    function = graphpress.load_graph("float.pb", use_xla=use_xla)
    for _ in range(3):
        np.testing.assert_allclose(function(DATA), run(NETWORK, DATA), atol=1e-4)
    ran = ops_that_run(function, {"input:0": DATA})
    assert ("_XlaRun" in ran) == use_xla
    assert any("Conv2D" in op for op in ran) != use_xla


def test_xla_compiles_around_an_8_bit_region():
    graph_def = build(network_with_float_tail)
    save(quantize(graph_def, DATA)[0], "int8.pb")
    function = graphpress.load_graph("int8.pb", True)
    for _ in range(3):
        np.testing.assert_allclose(function(DATA), run(load("int8.pb"), DATA), atol=1e-5)
    assert {"_XlaRun", "Int8Region"} <= ops_that_run(function, {"input:0": DATA})
