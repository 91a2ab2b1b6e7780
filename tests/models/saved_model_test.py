"""SavedModels and Keras files in, SavedModels out, and the loading of our ops for them."""

import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import graphpress
from graphpress.base import native_files
from support import (
    DATA,
    FIXTURES,
    Weights,
    assert_refused,
    build,
    decibels,
    load,
    ops,
    python,
    run,
    save,
    small_keras_model,
    small_network,
    tool,
    v1,
)

AS_FOLDER = "--output_format=saved_model"


def signatures(folder):
    graphpress.load_ops()
    return tf.saved_model.load(str(folder)).signatures


def declared(folder):
    """What a caller sees of each signature."""
    return {
        name: (each.structured_input_signature[1], each.structured_outputs.keys())
        for name, each in signatures(folder).items()
    }


def stored_ops(folder):
    saved = SavedModel.FromString(Path(folder, "saved_model.pb").read_bytes())
    graph_def = saved.meta_graphs[0].graph_def
    return ops(graph_def) + Counter(n.op for f in graph_def.library.function for n in f.node_def)


def succeed(*command):
    result = tool(*command)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def exported():
    """Its results on DATA. Keras gives it two signatures."""
    (model := small_keras_model()).export("model", verbose=False)
    model.save("model.keras")
    np.savez("data.npz", image=DATA)
    return np.asarray(model(DATA))


def test_the_main_job_keeps_both_signatures_and_stores_the_network_once(exported):
    flags = ["--input=model", "--output=small", "--mode=eightbit", "--calibration_data=data.npz"]
    assert "load_ops()" in succeed("quantize_graph", *flags, AS_FOLDER)
    assert declared("small") == declared("model") and len(declared("small")) == 2
    assert stored_ops("small")["Int8Region"] == 1
    for serve in signatures("small").values():
        assert decibels(exported, serve(image=DATA)["output_0"].numpy()) > 30
    with tf.Graph().as_default(), v1.Session() as session:
        serve = v1.saved_model.loader.load(session, ["serve"], "small").signature_def["serve"]
        result = session.run(serve.outputs["output_0"].name, {serve.inputs["image"].name: DATA})
    assert decibels(exported, result) > 30


@pytest.mark.parametrize(
    "command",
    [
        "freeze_graph --input_saved_model_dir=model --output_graph=out",
        "optimize_for_inference --input=model --output=out",
        "transform_graph --in_graph=model --out_graph=out --transforms=obfuscate_names",
        "quantize_graph --input=model --output=out --mode=eightbit --portable",
    ],
)
def test_each_rewriting_tool_writes_a_saved_model(exported, command):
    succeed(*command.split(), AS_FOLDER)
    assert declared("out") == declared("model")
    assert not any(op.startswith(("Int8", "Var")) for op in stored_ops("out"))
    result = signatures("out")["serving_default"](image=DATA)["output_0"].numpy()
    assert decibels(exported, result) > (30 if "portable" in command else 100)


def test_a_keras_file_becomes_a_graph_def(exported):
    flags = ["--output=int8.pb", "--mode=eightbit", "--calibration_data=data.npz"]
    result = tool("quantize_graph", "--input=model.keras", *flags)
    assert "feed {'image': 'image:0'} and fetch {'scores': 'scores:0'}" in result.stderr
    assert decibels(exported, run(load("int8.pb"), {"image": DATA}, "scores")) > 30


def test_a_refusal_is_one_line_after_a_model_was_frozen(exported):
    np.save("wide.npy", np.zeros((2, 12, 13, 3), np.float32))
    flags = ["--output=out.pb", "--mode=eightbit", "--calibration_data=wide.npy"]
    assert_refused(tool("quantize_graph", "--input=model", *flags), "wide.npy")
    assert_refused(tool("quantize_graph", "--input=modle.h5", *flags), "does not exist", "Keras")


def test_the_tools_that_only_read_take_whole_models(exported):
    graphpress.load("model").quantize(DATA).save("small")
    assert "(name=image, type=float(1)" in succeed("summarize_graph", "--in_graph=model.keras")
    succeed("graph_to_dot", "--graph=small", "--dot_output=small.dot")
    assert "Int8Region" in Path("small.dot").read_text()
    assert succeed("compare_graphs", "model", "model/saved_model.pb") == "Graphs are equal.\n"
    assert "same top class" in succeed("compare_graphs", "small", "model", "--data=data.npz")
    Path("small").rename("saved_model")  # As many are named.
    for path, op in (("saved_model", "Int8Conv2D"), ("model.keras", "Conv2D")):
        result = tool("graphpress", "benchmark_model", f"--graph={path}", "--max_num_runs=2")
        assert result.returncode == 0 and op in result.stderr, result.stderr


def test_a_bare_graph_gets_a_signature_of_its_names():
    save(network := build(small_network), "float.pb")
    succeed(
        *("optimize_for_inference", "--input=float.pb", "--output=out", AS_FOLDER),
        "--output_names=output",
    )
    result = signatures("out")["serving_default"](input=DATA)["output"].numpy()
    assert decibels(run(network, DATA), result) > 100


class Tagger(tf.Module):
    """Two signatures of other inputs, a table from an asset, and an asset that each call reads."""

    def __init__(self):
        Path("animals.txt").write_text("cat\ndog\n"), Path("motto.txt").write_text("onward")
        lookup = tf.lookup
        lines = (tf.string, lookup.TextFileIndex.WHOLE_LINE, tf.int64, -1)
        self.table = lookup.StaticHashTable(lookup.TextFileInitializer("animals.txt", *lines), 2)
        self.motto = tf.saved_model.Asset("motto.txt")
        self.vectors, self.dense = tf.Variable(Weights(1)(3, 64)), tf.Variable(Weights(2)(64, 32))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def of_words(self, words):
        scores = tf.gather(self.vectors, self.table.lookup(words)) @ self.dense
        return {"scores": scores, "motto": tf.io.read_file(self.motto)}

    @tf.function(input_signature=[tf.TensorSpec([None, 64])])
    def of_vectors(self, vectors):
        return {"scores": vectors @ self.dense}


@pytest.fixture
def tagger():
    module = Tagger()
    served = {"serving_default": module.of_words, "vectors": module.of_vectors}
    tf.saved_model.save(module, "tagger", served)
    Path("tagger/assets.extra").mkdir()
    Path("tagger/assets.extra/warmup").write_text("requests")
    return module


def test_assets_follow_the_model_when_it_moves(tagger):
    words, vectors = tf.constant(["dog", "cat", "emu"]), Weights(3)(5, 64)
    expected = tagger.of_words(words)["scores"].numpy()
    graphpress.load("tagger").quantize(words.numpy()).save("small")
    graphpress.load("small").transform("sort_by_execution_order").save("small")
    assert declared("small") == declared("tagger")
    shutil.rmtree("tagger"), Path("motto.txt").unlink(), Path("small").rename("moved")
    assert Path("moved/assets/animals.txt").read_text() == "cat\ndog\n"
    assert Path("moved/assets.extra/warmup").read_text() == "requests"
    served = signatures("moved")
    for result in (served["serving_default"](words=words), graphpress.load("moved")(words)):
        assert np.array(result["motto"]).item() == b"onward"
        assert decibels(expected, np.asarray(result["scores"])) > 30
    result = served["vectors"](vectors=vectors)["scores"].numpy()
    assert 30 < decibels(tagger.of_vectors(vectors)["scores"].numpy(), result) < 70


def test_two_models_in_one_process_keep_their_own_tables_and_assets(tagger):
    graphpress.load("tagger").save("first")
    Path("tagger/assets/animals.txt").write_text("dog\ncat\n")
    Path("tagger/assets/motto.txt").write_text("back")
    graphpress.load("tagger").save("second")
    first, second = (signatures(name)["serving_default"] for name in ("first", "second"))
    cat, dog = first(words=tf.constant(["cat"])), second(words=tf.constant(["dog"]))
    np.testing.assert_array_equal(cat["scores"], dog["scores"])
    assert (cat["motto"], dog["motto"]) == (b"onward", b"back")


def test_assets_that_are_gone_are_not_left_out_in_silence(tagger):
    model = graphpress.load("tagger")
    shutil.rmtree("tagger")
    with pytest.raises(graphpress.InputError, match="held the model's assets"):
        model.save("small")


def test_another_signature_can_be_the_main_one(tagger):
    flags = ["--input_saved_model_dir=tagger", "--output_graph=out.pb"]
    succeed("freeze_graph", *flags, "--signature=vectors")
    vectors = Weights(3)(5, 64)
    expected = tagger.of_vectors(vectors)["scores"]
    np.testing.assert_allclose(graphpress.load("out.pb")(vectors), expected, atol=1e-6)
    assert_refused(tool("freeze_graph", *flags, "--signature=vector"), "--signature", "'vectors'")


@pytest.mark.parametrize(
    ("flags", "mentions"),
    [
        (["--out_graph=notes", AS_FOLDER], ["would lose notes/todo.txt"]),
        (["--out_graph=notes/todo.txt", AS_FOLDER], ["is not a folder"]),
        (["--out_graph=notes"], ["--output_format=saved_model"]),
        (["--out_graph=out", AS_FOLDER, "--output_as_text"], ["--output_as_text"]),
        (["--out_graph=out", "--output_format=onnx"], ["--output_format", "saved_model"]),
        (["--out_graph=out", "--signature=other"], ["only a SavedModel", "--signature"]),
    ],
)
def test_bad_flags_lose_nothing(flags, mentions):
    save(build(small_network), "float.pb")
    Path("notes").mkdir(), Path("notes/todo.txt").write_text("keep")
    before = sorted(Path().rglob("*"))
    command = ["transform_graph", "--in_graph=float.pb", "--transforms=remove_device"]
    assert_refused(tool(*command, *flags), *mentions)
    assert sorted(Path().rglob("*")) == before


def test_a_failed_save_keeps_the_earlier_model(monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (model := graphpress.load(build(small_network))).save("out")
    before = {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
    small = model.quantize(DATA)
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(graphpress.InputError, match="No space left"):
        small.save("out")
    assert {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")} == before


def test_the_first_released_saved_model_still_runs():
    recorded = np.load(FIXTURES / "saved_model_1.npz")
    serve = signatures(FIXTURES / "saved_model_1")["serving_default"]
    np.testing.assert_array_equal(serve(input=recorded["input"])["output"], recorded["output"])
    result = graphpress.load(FIXTURES / "saved_model_1")(recorded["input"])
    np.testing.assert_array_equal(result, recorded["output"])


def test_tensorflow_names_the_cure_when_the_ops_are_not_loaded():
    script = f"""
import tensorflow as tf
try:
    tf.saved_model.load("{FIXTURES}/saved_model_1")
except Exception as error:
    print(error)"""
    assert "ImportGraphpressAndCallLoadOpsFirst" in python(script)


def test_the_old_loaders_load_once_and_agree_with_load_ops():
    folder = native_files.find("ops/_quantized_ops.so").parent
    script = f"""
import tensorflow as tf, graphpress
from graphpress import load_quantized_kernels_so, load_quantized_ops_so as ops
from graphpress.kernels import load_quantized_kernels_so as kernels
module = ops.Load("{folder}")
assert kernels.Load() is load_quantized_kernels_so.Load() and ops.Load() is module
print(module.Int8Dequantize(input=tf.constant([5], tf.uint8), input_quantization=[2, 1]).numpy())
print(ops.QUANTIZED_OPS_FILE, kernels.QUANTIZED_KERNELS_FILE, graphpress.load_ops().raw is module)
"""
    assert python(script) == "[8.]\n_quantized_ops.so _quantized_kernels.so True"


def test_libraries_that_cannot_load_name_the_cure_and_portable_needs_none():
    Path("ops").mkdir(), Path("ops/_quantized_ops.so").write_bytes(b"\x7fELF for another machine")
    save(build(small_network), "float.pb")
    script = """
import pathlib, numpy as np, graphpress
from graphpress.base import native_files
native_files._FOLDERS = (pathlib.Path.cwd(),)
model, x = graphpress.load("float.pb"), np.random.default_rng(0).random((4, 12, 12, 3))
print(model.quantize(x, portable=True)(x).shape)
try:
    graphpress.load_ops()
except graphpress.InstallationError as error:
    print(error)"""
    pattern = r"\(4, 10\)\nTensorFlow 2\S+ cannot load .*_quantized_ops.so .*reinstall.*--portable"
    assert re.fullmatch(pattern, python(script))
