"""The Java API, on this machine's JVM. ModelChecks.java has the assertions."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import graphpress
from graphpress.base import native_files
from support import DATA, ROOT, build, quantize, save, small_network, v1

CHECKS = Path(__file__).absolute().with_name("ModelChecks.java")
# In Bazel's runfiles, or in a checkout.
JAVAS = [ROOT.parent / "jdk/bin/java", ROOT / ".deps/development/lib/jvm/bin/java"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    save(graph_def := quantize(build(small_network), DATA)[0], folder / "int8.pb")
    DATA.tofile(folder / "input.raw")
    graphpress.load_graph(folder / "int8.pb")(DATA).tofile(folder / "output.raw")
    (folder / "cut.pb").write_bytes(graph_def.SerializeToString()[:-20])
    save(build(lambda x, w: tf.strings.length(tf.as_string(x))), folder / "strings.pb")
    with tf.Graph().as_default() as graph:
        x, total = (v1.placeholder(tf.int32, [None], name) for name in ("x", "total"))
        tf.add(total, x, "new_total"), tf.cast(total * 2, tf.int64, name="twice")
    save(graph.as_graph_def(), folder / "sum.pb")
    module = tf.Module()
    module.count = tf.Variable(np.zeros(1, np.float32))
    add = tf.function(lambda x: {"count": module.count.assign_add(x)}, [tf.TensorSpec([1])])
    tf.saved_model.save(module, folder / "counter", add)
    graphpress.load(folder / "counter").save(folder / "counter.pb")
    return folder


@pytest.mark.parametrize("check", re.findall(r"public static void (\w+)\(\)", CHECKS.read_text()))
def test_java(models, check):
    jar = native_files.find("java/graphpress.jar")
    flags = ["-ea", "-Xcheck:jni", "--enable-native-access=ALL-UNNAMED", "-cp", jar]
    command = [next(filter(Path.exists, JAVAS)), *flags, f"-Djava.library.path={jar.parent}"]
    result = subprocess.run([*command, CHECKS, check], cwd=models, capture_output=True, text=True)
    assert (result.stdout + result.stderr, result.returncode) == ("passed\n", 0)
