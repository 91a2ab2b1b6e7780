"""Loading a model changes neither what it computes nor how it is called."""

import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import graphpress
from graphpress.freeze_graph import freeze_graph
from support import Weights, decibels, inputs, ops, python, v1

INPUTS, OUTPUTS = ["user", "item", "context"], ["watch", "click", "buy"]
COLUMNS = [inputs(32, 64) * scale for scale in (4, 1, 0.25)]


def towers(as_dicts=False):
    keras.utils.set_random_seed(0)
    xs = [keras.Input((64,), name=name) for name in INPUTS]
    y = layers.Concatenate()([layers.Dense(64)(x) for x in xs])
    ys = [layers.Dense(8, name=name)(y) for name in OUTPUTS]
    if as_dicts:
        return keras.Model(dict(zip(INPUTS, xs, strict=True)), dict(zip(OUTPUTS, ys, strict=True)))
    return keras.Model(xs, ys)


@pytest.mark.parametrize("form", ["lists", "dicts", "export"])
def test_order_outlives_every_step(form):
    source = towers(form == "dicts")
    expected = np.array(towers()(COLUMNS))
    if form == "export":
        source.export(source := "float", verbose=False)
    model = graphpress.load(source).optimize()
    small = model.quantize([[each[[row]] for each in COLUMNS] for row in range(32)])
    small.save("small"), small.save("small.pb"), model.save("float.pb")
    assert list(graphpress.load("small").inputs) == INPUTS
    for each in (small, *map(graphpress.load, ("small", "small.pb"))):
        assert decibels(expected, np.array(list(each(*COLUMNS).values()))) > 25
    bare = graphpress.load("float.pb").transform("obfuscate_names").quantize()
    assert decibels(expected, np.array(list(bare(*COLUMNS).values()))) > 25


def test_a_functions_arguments_and_many_results_keep_their_order():
    @tf.function(input_signature=[tf.TensorSpec([])] * 2)
    def source(minuend, deduction):
        return [minuend - deduction + offset for offset in range(12)]

    module = tf.Module()
    module.source = source
    tf.saved_model.save(module, "saved")
    (model := graphpress.load("saved")).save("model.pb")
    frozen = freeze_graph(*[""] * 10, input_saved_model_dir="saved")
    for each in (model, graphpress.load("model.pb"), graphpress.load(frozen)):
        assert list(each(5, 3).values()) == list(range(2, 14))


def test_a_dict_of_results_keeps_its_order():
    source = tf.function(lambda x: {"z": x, "a": -x}, input_signature=[tf.TensorSpec([])])
    assert list(graphpress.load(source)(1).items()) == [("z", 1), ("a", -1)]


def test_serve_and_call_outlive_two_round_trips():
    (source := towers()).export("float", verbose=False)
    graphpress.load("float").optimize().save("optimized")
    graphpress.load("optimized").quantize(dict(zip(INPUTS, COLUMNS, strict=True))).save("small")
    assert (
        decibels(np.array(source(COLUMNS)), np.array(tf.saved_model.load("small").serve(COLUMNS)))
        > 25
    )
    sizes = [Path(name, "saved_model.pb").stat().st_size for name in ("small", "optimized")]
    assert sizes[0] < sizes[1] < 1.5 * 4 * source.count_params()
    with tf.Graph().as_default(), v1.Session() as opened:
        served = v1.saved_model.load(opened, ["serve"], "small").signature_def["serving_default"]
        feeds = {served.inputs[key].name: x for key, x in zip(INPUTS, COLUMNS, strict=True)}
        result = opened.run(served.outputs["output_2"].name, feeds)
    assert decibels(np.array(source(COLUMNS)[2]), result) > 25
    script = """
import tensorflow as tf
try:
    tf.saved_model.load("small")
except Exception as error:
    print(error)"""
    assert "ImportGraphpressAndCallLoadOpsFirst" in python(script)


class Filter(tf.Module):
    def __init__(self):
        self.weights, self.last = tf.Variable(Weights()(64, 64)), tf.Variable(0.0)

    @tf.function(input_signature=[tf.TensorSpec([None, 64])])
    def __call__(self, x):
        return x @ self.weights + self.last.assign_add(1.0)

    @tf.function(input_signature=[tf.TensorSpec([None, 64])])
    def serve(self, x):
        return {"best": tf.reduce_max(self(x), 1)}

    @tf.function(input_signature=[])
    def reset(self):
        self.last.assign(0.0)


def test_functions_without_a_signature_are_kept():
    tf.saved_model.save(source := Filter(), "float", source.serve)
    graphpress.load("float").optimize().save("optimized")
    (model := graphpress.load("optimized")).quantize(x := COLUMNS[1]).save("small")
    assert model.signatures == list(tf.saved_model.load("small").signatures) == ["serving_default"]
    results = []
    for each in (source, tf.saved_model.load("small")):
        each(x), each.reset()
        results.append(np.array([each(x)[:, 0], each.serve(x)["best"], each(x)[:, 1]]))
    assert 25 < decibels(*results) < 90


def test_a_keras_2_export_can_still_be_called_and_is_stored_once():
    script = """
import os, numpy as np, tensorflow as tf, tf_keras, graphpress
from tf_keras.layers import BatchNormalization, Dense, Dropout
source = tf_keras.Sequential([Dense(256, input_shape=[256]), BatchNormalization(), Dropout(0.5)])
source.save("float")
x = np.random.default_rng(0).normal(size=(16, 256)).astype("f")
graphpress.load("float").quantize(x).save("small")
print(np.allclose(tf.saved_model.load("small")(x), source(x), atol=0.2))
print(os.path.getsize("small/saved_model.pb") < 1.5 * 256 * 256)
"""
    assert python(script).split() == ["True", "True"]


def test_what_a_file_cannot_keep_is_named(log):
    module, spec = tf.Module(), [tf.TensorSpec([2])]
    module.step = tf.Variable([1.0, 1.0])
    module.encode, module.decode, module.extra = (
        tf.function(function, input_signature=spec)
        for function in (
            lambda x: x + module.step,
            lambda x: x - 1,
            lambda x: module.step.assign(x),
        )
    )
    served = {"serving_default": module.encode, "same": module.encode, "decode": module.decode}
    tf.saved_model.save(module, "model", served)
    freeze_graph(*[""] * 10, input_saved_model_dir="model")
    assert "lacks the signatures ['decode']" in log.text
    graphpress.load("model").save("saved")
    assert "lacks the functions ['extra']" in log.text
    assert tf.saved_model.load("saved").decode([1.0, 2.0]).numpy().tolist() == [0, 1]


def test_a_float16_mean_is_summed_in_float32():
    pool = layers.GlobalAveragePooling1D(dtype="mixed_float16")
    model = graphpress.load(keras.Sequential([keras.Input((10_000, 2)), pool]))
    np.testing.assert_array_equal(model(np.ones((1, 10_000, 2))), [[1, 1]])


def test_convolutions_that_keras_compiles_run_without_onednn():
    script = """
import os
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
import keras, numpy as np, graphpress
from keras.layers import BatchNormalization, Conv1D, Conv2D, Conv3D
first = {"data_format": "channels_first"}
for layer, shape in [
    (Conv1D(64, 3, dilation_rate=2, **first), (64, 9)),
    (Conv2D(64, 3, (1, 2), **first), (64, 6, 7)),
    (Conv2D(64, 3, groups=2), (6, 7, 64)),
    (Conv2D(64, 3, groups=2, use_bias=False), (6, 7, 64)),
    (Conv3D(4, 3, groups=2, **first), (4, 5, 6, 7)),
]:
    norm = BatchNormalization(beta_initializer="ones")
    source = keras.Sequential([keras.Input(shape), layer, norm])
    x = np.random.default_rng(0).normal(size=(4, *shape)).astype("f")
    model = graphpress.load(source)
    for each in (model, model.optimize()):
        np.testing.assert_allclose(each(x), source(x), atol=1e-4)
    small = model.quantize(x)
    np.testing.assert_allclose(small(x), source(x), atol=0.2)
    print(any(node.op == "Int8Region" for node in small.graph_def.node))
"""
    assert python(script).split() == ["True"] * 4 + ["False"]


def test_a_compiled_function_stays_one_if_only_xla_has_its_ops():
    from tensorflow.compiler.tf2xla.python import xla

    gain = tf.Variable(2.0)
    source = tf.function(
        lambda x: xla.sort(x * gain), input_signature=[tf.TensorSpec([3])], jit_compile=True
    )
    assert graphpress.load(source).optimize()([3, 1, 2]).tolist() == [2, 4, 6]


@pytest.mark.parametrize("kind", [layers.LSTM, layers.GRU])
def test_recurrent_layers_that_were_traced_for_a_gpu_run_on_a_cpu(kind, monkeypatch):
    keras.utils.set_random_seed(0)
    both_ways = layers.Bidirectional(kind(5, return_sequences=True, bias_initializer="normal"))
    source = keras.Sequential([keras.Input((6, 3)), layers.Masking(), both_ways, kind(4)])
    x = inputs(2, 6, 3).copy()
    x[1, 4:] = 0
    expected = source(x)
    gpu = [tf.config.LogicalDevice("/device:GPU:0", "GPU")]
    with monkeypatch.context() as patch:
        real = tf.config.list_logical_devices
        patch.setattr(
            tf.config,
            "list_logical_devices",
            lambda kind=None: gpu if kind == "GPU" else real(kind),
        )
        patch.setattr(
            tf.sysconfig, "get_build_info", lambda: {"is_cuda_build": True, "is_rocm_build": False}
        )
        live = graphpress.load(source)
        source.export("exported", verbose=False)
    assert b"CudnnRNNV3" in Path("exported/saved_model.pb").read_bytes()
    for model in (live, graphpress.load("exported")):
        np.testing.assert_allclose(model(x), expected, atol=1e-5)


@pytest.mark.parametrize("is_default", ["0", "1"])
def test_keras_2_and_3_load_whichever_is_tensorflows(is_default):
    script = f"""
import os
os.environ["TF_USE_LEGACY_KERAS"] = "{is_default}"
import keras, numpy as np, tf_keras, graphpress
x = np.ones((1, 2, 3), "f")
for package in (tf_keras, keras):
    b, a = (package.Input(batch_shape=x.shape, name=name) for name in "ba")
    source = package.Model([b, a], package.layers.LSTM(4, stateful=True)(b - 2 * a))
    source.save("model.keras")
    models = [graphpress.load(source), graphpress.load("model.keras")]
    for _ in range(2):
        expected = source([x, 2 * x])
        print(*(np.allclose(model(x, 2 * x), expected, atol=1e-6) for model in models))

class Subclassed(tf_keras.Model):
    def call(self, x):
        return 2 * x
(source := Subclassed())(x)
print(np.allclose(graphpress.load(source)(x), 2))
"""
    assert python(script).split() == ["True"] * 9


def test_a_copied_checkpoint_folder_has_its_own_weights():
    with tf.Graph().as_default(), v1.Session() as opened:
        w = v1.get_variable("w", initializer=0.0)
        tf.multiply(v1.placeholder(tf.float32, [], "x"), w, name="y")
        saver = v1.train.Saver()
        for step in (1, 2, 3):
            opened.run(w.assign(float(step)))
            saver.save(opened, str(Path("run/model.ckpt").absolute()), step)
            if step == 2:
                shutil.copytree("run", "best")
        opened.run(w.assign(9.0))
        saver.save(opened, "run/model.ckpt", 2)
    assert graphpress.load("best", outputs="y")(1) == 2
    shutil.rmtree("run")
    assert graphpress.load("best", outputs="y")(1) == 2


class Reader(tf.Module):
    def __init__(self, read):
        Path("scale.txt").write_text("2.5")
        self.asset = tf.saved_model.Asset("scale.txt")
        scaled = lambda x: x * tf.strings.to_number(read(x, self.asset.asset_path))  # noqa: E731
        self.scaled = tf.function(scaled, input_signature=[tf.TensorSpec([])])


def test_a_graph_def_holds_the_assets_that_it_reads():
    graphpress.load(Reader(lambda x, path: tf.io.read_file(path))).save("model.pb")
    assert "ReadFile" not in ops(graphpress.load("model.pb").graph_def)
    assert graphpress.load("model.pb")(2) == 5


def test_an_asset_that_is_needed_by_its_path_stays_a_file():
    model = graphpress.load(Reader(lambda x, path: tf.io.read_file(tf.strings.strip(path))))
    with pytest.raises(graphpress.InputError, match=r"scale\.txt.*as a SavedModel"):
        model.save("model.pb")
    model.save("saved"), Path("saved").rename("moved")
    del model
    assert tf.saved_model.load("moved").signatures["serving_default"](x=2.0)["output_0"] == 5


def test_devices_inside_functions_are_dropped():
    @tf.function(input_signature=[tf.TensorSpec([None, 64])])
    def source(x):
        with tf.device("/device:GPU:0"):
            return x @ Weights()(64, 64)

    with tf.Graph().as_default() as graph:
        source(v1.placeholder(tf.float32, [None, 64]))
    for model in (graphpress.load(source), graphpress.load(graph).quantize(mode="weights")):
        assert b"GPU" not in model.graph_def.SerializeToString()
    assert graphpress.load(graph)(COLUMNS[0]).shape == (32, 64)
