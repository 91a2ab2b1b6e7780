"""graphpress.runtime opens what graphpress writes, and refuses the rest in one line."""

import os
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import graphpress
from graphpress import InputError, runtime
from graphpress.graph import engine
from support import (
    DATA,
    FIXTURES,
    Weights,
    build,
    decibels,
    examples,
    inputs,
    python,
    save,
    small_keras_model,
    v1,
)

ROWS = inputs(2, 4)


def assert_like_load_graph(model, path, arrays, **options):
    if path.endswith(".pb"):  # C and Java choose the same tensors.
        in_c = engine.Model(Path(path).read_bytes())
        assert (in_c.names("input"), in_c.names("output")) == ([*model.inputs], [*model.outputs])
    function = graphpress.load_graph(path, **options)
    assert (list(model.inputs), model.outputs) == (list(function.inputs), tuple(function.outputs))
    np.testing.assert_allclose(*(tf.nest.flatten(f(*arrays)) for f in (model, function)), 0, 1e-5)


def test_a_released_saved_model_runs_with_only_numpy_imported():
    script = f"""
import sys, numpy as np
recorded = dict(np.load("{FIXTURES}/saved_model_1.npz"))
before = set(sys.modules)
from graphpress import runtime
result = runtime.load("{FIXTURES}/saved_model_1")(input=recorded["input"])
assert np.array_equal(result, recorded["output"])
packages = {{name.partition(".")[0] for name in set(sys.modules) - before}}
print(*packages - sys.stdlib_module_names)"""
    assert set(python(script).split()) - {"numpy"} == {"graphpress"}


@pytest.mark.parametrize("own", [{}, {"OPENBLAS_THREAD_TIMEOUT": "30"}])
def test_numpy_is_imported_with_a_short_spin_and_the_environment_is_restored(own):
    script = """
import os, sys
get = lambda: os.environ.get("OPENBLAS_THREAD_TIMEOUT")
sys.addaudithook(lambda event, x: event == "import" and x[0] == "numpy._core" and print(get()))
from graphpress import runtime
print(get())"""
    assert python(script, **own).split() == (["30", "30"] if own else ["22", "None"])


@pytest.mark.parametrize("source", ["keras", "export"])
@pytest.mark.parametrize("path", ["out", "out.pb"])
def test_inputs_and_outputs_keep_the_models_order(source, path):
    z, a = keras.Input((4,), name="z"), keras.Input((4,), name="a")
    model = keras.Model([z, a], [keras.layers.Dense(4, name=name)(z - a) for name in "yb"])
    if source == "export":
        model.export(model := "exported", verbose=False)
    graphpress.load(model).save(path)
    assert_like_load_graph(runtime.load(path), path, [ROWS, ROWS**2])


def test_the_ports_of_one_node_keep_their_order():
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [2, 4], "x")
        tf.identity_n([x + 1, x * 2, x - 3], name="all")
    graphpress.load(graph, outputs="all:2,all:0,all:1").save("model.pb")
    model = runtime.load("model.pb")
    assert model.outputs == ("all:2", "all", "all:1")
    assert_like_load_graph(model, "model.pb", [ROWS])


def test_every_signature_can_be_called():
    module, spec = tf.Module(), [tf.TensorSpec([None, 4])]
    module.weights = tf.Variable(Weights()(4, 4))
    encode = tf.function(lambda x: {"code": x @ module.weights, "twice": 2 * x}, spec)
    shift = tf.function(lambda b, a: {"shifted": b - a}, spec * 2)
    tf.saved_model.save(module, "float", {"serving_default": encode, "a_shift": shift})
    graphpress.load("float").save("model")

    model = runtime.load("model")
    assert model.signatures == ["serving_default", "a_shift"]
    assert_like_load_graph(model, "model", [ROWS])
    for other in (model.function("a_shift"), runtime.load("model", signature="a_shift")):
        assert_like_load_graph(other, "model", [ROWS, ROWS**2], signature="a_shift")
    assert model.declared_outputs == dict.fromkeys(["code", "twice"], (np.float32, (None, 4)))
    np.testing.assert_array_equal(runtime.load("model", outputs="twice")(x=ROWS), 2 * ROWS)
    with pytest.raises(InputError, match="no signature 'shift': use 'a_shift'"):
        model.function("shift")
    with pytest.raises(InputError, match="graphpress did not write this SavedModel"):
        runtime.load("float")


def test_the_manuals_example():
    (source := small_keras_model()).export("model", verbose=False)
    graphpress.load("model").quantize(DATA).save("small")
    exec(examples("docs/runtime.md"), names := {"images": DATA})
    np.testing.assert_array_equal(names["scores"], graphpress.load_graph("small")(DATA))
    assert decibels(np.asarray(source(DATA)), names["scores"]) > 30


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("missing.pb", "missing.pb does not exist"),
        ("empty.pb", "empty.pb is truncated or is not a binary GraphDef"),
        ("cut.pb", "cut.pb is truncated"),
        ("text.pbtxt", "text.pbtxt is truncated or is not a binary GraphDef"),
        ("cut", "saved_model.pb is truncated or is not a binary SavedModel"),
        ("versions", "versions has no saved_model.pb: give versions/1"),
        ("model.keras", "is a Keras model: convert it"),
        ("pipe", "pipe is not a file"),
        ("strings.pb", "strings.pb: the engine lacks these ops: .*AsString"),
        (None, "give the path of a .pb file or a SavedModel, not NoneType"),
    ],
)
def test_bad_files_are_refused(path, message):
    graph_def = build(lambda x, w: tf.strings.length(tf.as_string(x)))
    save(graph_def, "strings.pb")
    Path("cut.pb").write_bytes(graph_def.SerializeToString()[:-20])
    Path("text.pbtxt").write_text(str(graph_def))
    Path("empty.pb").touch(), Path("model.keras").touch(), os.mkfifo("pipe"), os.mkdir("cut")
    shutil.copytree(FIXTURES / "saved_model_1", "versions/1")
    Path("cut/saved_model.pb").write_bytes(Path("versions/1/saved_model.pb").read_bytes()[:999])
    with pytest.raises(InputError, match=message):
        runtime.load(path)


@pytest.mark.parametrize("threads", [-1, 1.5, "2", None])
def test_threads_are_a_count(threads):
    with pytest.raises(InputError, match="is not a count"):
        runtime.load(FIXTURES / "saved_model_1", threads)


@pytest.mark.parametrize("path", ["model.pb", "model/saved_model.pb"])
def test_a_damaged_file_raises_nothing_but_input_errors(path):
    model = graphpress.load(build(lambda x, w: tf.nn.relu(x @ w(4, 2)), [None, 4]))
    model.save(path.partition("/")[0])
    whole, random, refusals = Path(path).read_bytes(), np.random.default_rng(0), 0
    for place in range(len(whole)):
        Path(path).write_bytes(whole[:place] + random.bytes(1) + whole[place + 1 :])
        try:
            runtime.load(path)(ROWS)
        except InputError:
            refusals += 1
    assert 0 < refusals < len(whole)
