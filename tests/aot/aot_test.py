"""compile_graph, its Bazel macro, and the programs that link what they write."""

import errno
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from graphpress.aot import compiler, files
from graphpress.base import native_files
from graphpress.base.errors import InputError, InstallationError
from support import (
    DATA,
    assert_refused,
    build,
    inputs,
    load,
    outputs_of,
    quantize,
    run,
    save,
    small_network,
    tool,
)

MAIN = """
#include <fstream>

#include "layers.h"
#include "loop.h"
#include "pair.h"

void Read(const char* file, void* data, int size) {
  std::ifstream(file).read(static_cast<char*>(data), size);
}

void Write(const char* file, const void* data, int size) {
  std::ofstream(file).write(static_cast<const char*>(data), size);
}

#define READ(graph, name) \\
  Read(#graph "." #name, graph.arg_##name##_data(), graph.arg_##name##_size());
#define WRITE(graph, name) \\
  Write(#graph "." #name, graph.result_##name##_data(), graph.result_##name##_size());

int main() {
  app::Layers layers;
  Loop loop;
  Pair pair;
  READ(layers, input) READ(loop, input) READ(pair, left) READ(pair, right)
  if (!layers.Run() || !loop.Run() || !pair.Run()) return 1;
  WRITE(loop, output) WRITE(pair, total) WRITE(pair, difference)
  LAYERS
}
"""

MAIN_WITH_ABSEIL = """
#include <iostream>

#include "absl/container/flat_hash_map.h"
#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "network.h"

int main() {
  Network network;
  network.arg_data(0, 1) = 20;
  CHECK_EQ(network.Run(), true);
  absl::Mutex mutex;
  absl::ReaderMutexLock lock(mutex);
  absl::flat_hash_map<int, absl::Status> statuses;
  statuses[1] = absl::NotFoundError(std::to_string(network.result_output(0, 1)));
  std::cout << statuses.contains(1) << " " << statuses[1].message();
}
"""


def layers(x, w):
    rows = tf.reshape(x, [-1, 72])
    product, is_positive = rows @ w(72, 130), x[0, 0, 0, 0] > 0
    stack = tf.reshape(product, [2, -1, 130])
    branches = [lambda: rows + 1, lambda: rows * 3, lambda: -rows]
    zero = tf.cast(x[0, 0, 0, 0] / 10, tf.int32)
    return (
        small_network(x, w),
        tf.nn.conv2d_transpose(x, w(3, 2, 5, 3), [len(DATA), 24, 24, 5], 2),
        product,
        tf.matmul(stack, tf.tanh(stack), transpose_a=True),
        tf.math.top_k(rows, 3).indices,
        tf.cond(is_positive, lambda: rows @ w(72, 90), lambda: tf.tanh(rows @ w(72, 90))),
        *(tf.switch_case(zero + index, branches) for index in (-1, 1, 7)),
        tf.cast(tf.cast(x, tf.bfloat16), tf.float32),
    )


def loop(x, w):
    return tf.while_loop(lambda y: tf.reduce_sum(y) < 1e3, lambda y: [y * 2 + 1], [tf.abs(x)])[0]


def save_pair(folder):
    module = tf.Module()
    module.scale = tf.Variable([1.0, 2.0, 3.0])

    @tf.function(input_signature=[tf.TensorSpec([None, 3])] * 2)
    def pair(right, left):
        return {"total": left + right * module.scale, "difference": left - right}

    tf.saved_model.save(module, folder, pair)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, 0, 1e-5 * np.abs(expected).max())


def assert_stands_alone(program):
    dynamic = subprocess.check_output(["readelf", "--dynamic", program], text=True)
    needed = set(re.findall(r"NEEDED.*\[(.*?)\.so", dynamic))
    assert "libc" in needed
    assert needed <= {"libc", "libm", "libpthread", "libgcc_s", "libstdc++", "ld-linux-x86-64"}


def test_the_bazel_example_gives_tensorflows_outputs():
    program = native_files.find("../examples/aot/aot")
    image = inputs(1, 28, 28, 1)
    printed = subprocess.check_output(program, input=" ".join(map(str, image.flat)), text=True)
    expected = run(load(program.with_name("graph.pb")), {"image": image}, "probabilities")
    assert_close(np.float32([printed.split()]), expected)
    assert_stands_alone(program)


def test_three_graphs_in_one_program_give_tensorflows_outputs():
    """As one test, because the kernels take minutes to compile."""
    graphs = {"layers": build(layers), "loop": build(loop, (4, 8))}
    for name, graph_def in graphs.items():
        save(graph_def, f"{name}.pb")
    save_pair("pair")
    (folder := Path("it's a folder")).mkdir()
    printed = {}
    for name, *flags in (
        ("layers", "--graph=layers.pb", "--cpp_class=app::Layers", "--input_shapes=8,12,12,3"),
        ("loop", "--graph=loop.pb", "--cpp_class=Loop", "--outputs=output"),
        ("pair", "--graph=pair", "--cpp_class=Pair"),
    ):
        result = tool("compile_graph", f"--output_prefix={folder / name}", *flags)
        assert result.returncode == 0, result.stderr
        printed[name] = result.stdout.split()
    assert printed["loop"] == ["arg_input_data()", "f32[4,8]", "result_output_data()", "f32[4,8]"]
    kernels = {name: (folder / f"{name}.kernels.cc").read_text() for name in graphs}
    assert "EigenConv2D" in kernels["layers"] and "TypedMatMul" in kernels["layers"]
    assert "EigenConv2D" not in kernels["loop"] and "TypedMatMul" not in kernels["loop"]

    writes = " ".join(f"WRITE(layers, {name})" for name in outputs_of(graphs["layers"]))
    Path("main.cc").write_text(MAIN.replace("LAYERS", writes))
    # The Bazel example has the kernels optimized, which takes three times as long.
    script = "sort -u */*.flags > all.flags && g++ -Wall -Werror main.cc @all.flags -O0 -o main"
    subprocess.run(["bash", "-c", script], check=True)
    assert_stands_alone("main")

    feeds = {"layers": DATA, "loop": inputs(4, 8)}
    left, right = inputs(2, 3)
    for name, value in feeds.items():
        value.tofile(f"{name}.input")
    left.tofile("pair.left")
    right.tofile("pair.right")
    subprocess.run("./main", check=True)
    for name, graph_def in graphs.items():
        for output in outputs_of(graph_def):
            expected = run(graph_def, feeds[name], output)
            assert_close(np.fromfile(f"{name}.{output}", expected.dtype), expected.ravel())
    assert_close(np.fromfile("pair.total", np.float32), left + right * [1, 2, 3])
    assert_close(np.fromfile("pair.difference", np.float32), left - right)


def test_a_program_may_use_its_own_abseil():
    """The program takes a whole Abseil from TensorFlow's headers and library."""
    # The accessor of this input has the name of one of XLA's own methods.
    graph_def = build(lambda x, w: tf.cast(tf.identity(x, "data") * 2 + 2, tf.int32), (1, 2))
    save(graph_def, "graph.pb")
    flags = ["--graph=graph.pb", "--inputs=data", "--cpp_class=Network", "--output_prefix=network"]
    assert tool("compile_graph", *flags).returncode == 0
    tensorflow = native_files.tensorflow_folder()
    Path("own").mkdir()
    Path("own/absl").symlink_to(tensorflow / "include/absl")
    Path("main.cc").write_text(MAIN_WITH_ABSEIL)
    abseil = ["-Iown", tensorflow / "libtensorflow_framework.so.2", f"-Wl,-rpath,{tensorflow}"]
    subprocess.run(["g++", "-DNDEBUG", "main.cc", "@network.flags", *abseil], check=True)
    assert subprocess.check_output("./a.out", text=True) == "1 42"

    # The graph's own code neither reads that Abseil's headers nor takes its symbols.
    script = "g++ -Iown -MD -c network.kernels.cc $(grep ^- network.flags) && nm -C *.kernels.o"
    assert not re.search(
        r"\b(absl|tsl|xla)::", subprocess.check_output(script, shell=True).decode()
    )
    assert "absl/" not in Path("network.kernels.d").read_text()


def assert_compile_refused(graph_def, flags, *mentions):
    save(graph_def, "graph.pb")
    usual = ["--graph=graph.pb", "--cpp_class=Network", "--output_prefix=network"]
    assert_refused(tool("compile_graph", *usual, *flags), *mentions)
    assert os.listdir() == ["graph.pb"]


def test_an_8_bit_graph_is_refused():
    graph_def, _ = quantize(build(small_network), DATA)
    assert_compile_refused(graph_def, [], "8-bit", "float graph")


@pytest.mark.parametrize(
    "function, mentions",
    [
        (lambda x, w: tf.strings.length(tf.as_string(x, name="text")), ["'text'", "AsString"]),
        (lambda x, w: tf.range(x[0, 0], name="steps"), ["'steps'", "compile-time constant"]),
        (lambda x, w: tf.where(x > 0), ["'output'", "depends on the inputs' values"]),
        (lambda x, w: tf.abs(tf.complex(x, x) @ np.complex64(w(200, 90))), ["complex", "float32"]),
        (lambda x, w: tf.cast(x, tf.float16), ["'output'", "float16"]),
    ],
)
def test_what_xla_cannot_compile_is_refused(function, mentions):
    assert_compile_refused(build(function, (70, 200)), [], *mentions, "--outputs")


@pytest.mark.parametrize(
    "flags, mentions",
    [
        ([], ["'input'", "--input_shapes"]),
        (["--input_shapes=1,5,4"], ["'input'", "[1, 5, 4]", "open sizes"]),
        (["--input_shapes=1x5x3"], ["--input_shapes=1x5x3"]),
        (["--cpp_class=app::class"], ["--cpp_class", "reserved"]),
        (["--cpp_class=A;B"], ["--cpp_class", "not a C++ name"]),
        (["--output_prefix=./"], ["--output_prefix", "add a name"]),
        (["--output_prefix=missing/network"], ["missing/network.h", "create its folder"]),
    ],
)
def test_bad_flags_are_refused(flags, mentions):
    assert_compile_refused(build(lambda x, w: x + 1, (None, None, 3)), flags, *mentions)


def test_an_old_tensorflow_is_refused(monkeypatch):
    monkeypatch.setattr(tf, "__version__", "2.21.0")
    with pytest.raises(InstallationError, match=r"needs TensorFlow 2\.22"):
        compiler.check_tensorflow()


def test_a_full_disk_leaves_every_file_as_it_was(monkeypatch):
    files.write(compiler.Compiled("old", "old", b"old", b"old", {}), Path("network"), "x86-64")
    before = {path: path.read_bytes() for path in Path().iterdir()}

    def sync(descriptor):
        if os.fstat(descriptor).st_size > 1000:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", sync)
    new = compiler.Compiled("new", "new", b"new", bytes(2000), {})
    with pytest.raises(InputError, match=r"network\.weights\.o: No space"):
        files.write(new, Path("network"), "x86-64")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
