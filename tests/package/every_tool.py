"""What a user of the installed package does, with none of its extras. `try_install` runs this."""

import shutil
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import graphpress
from graphpress import runtime, utility

used = set()


def tool(command, says="", status=0):
    print("$", command, flush=True)
    used.add(command.split()[0])
    result = subprocess.run(command.split(), capture_output=True, text=True)
    printed = result.stdout + result.stderr
    assert result.returncode == status and says in printed, printed


def assert_near(actual, tolerance):
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    assert error < tolerance, error


assert Path(graphpress.__file__).is_relative_to(sys.prefix)
assert not any(map(shutil.which, ("bazel", "cc", "g++")))

keras.utils.set_random_seed(0)
layers = [keras.layers.Conv2D(32, 3, activation="relu") for _ in range(2)]
x = image = keras.Input((16, 16, 3), name="image")
for layer in (
    *layers,
    keras.layers.GlobalAveragePooling2D(),
    keras.layers.Dense(10, name="logits"),
):
    x = layer(x)
model = keras.Model(image, x)
model.save("model.keras"), model.export("model", verbose=False)
np.save("samples.npy", samples := np.random.default_rng(0).random((16, 16, 16, 3), np.float32))
expected = np.asarray(model(samples))
data = "--calibration_data=samples.npy"
quantize = f"quantize_graph --mode=eightbit {data}"

tool(f"{quantize} --input=model --output=small --output_format=saved_model")
graphpress.load_ops()
serve = tf.saved_model.load("small").signatures["serving_default"]
assert_near(serve(image=samples)["output_0"].numpy(), 0.03)
assert_near(runtime.load("small")(image=samples), 0.03)
assert_near(graphpress.load(model).quantize(samples)(samples), 0.03)
assert_near(graphpress.load_graph("model.keras", use_xla=True)(samples), 1e-5)

tool("freeze_graph --input_graph=model.keras --output_graph=frozen.pb")
tool("optimize_for_inference --input=frozen.pb --output=float.pb --output_names=logits")
tool(
    "transform_graph --in_graph=float.pb --out_graph=float.pbtxt --output_as_text "
    "--transforms=remove_attribute(attribute_name=_class)",
    "Verified",
)
tool(f"{quantize} --input=float.pbtxt --output=int8.pb --output_node_names=logits")
assert_near(graphpress.load_graph("int8.pb")(samples), 0.03)
assert utility.get_input_output_node_names(utility.read_graph("float.pb"))[0] == ["image"]

tool("benchmark_model --graph=int8.pb --max_num_runs=3", "Int8Conv2D")
tool("benchmark_model --graph=small --max_num_runs=3 --runtime=engine", "Int8Conv2D")
tool("benchmark_model --graph=float.pbtxt --max_num_runs=3 --xla", "_XlaRun")
tool("summarize_graph --in_graph=small", "name=")
tool("compare_graphs int8.pb float.pb --data=samples.npy", "same top class")
tool("graph_to_dot --graph=int8.pb --dot_output=int8.dot", "Created DOT file")
tool(f"compare_variants --graph=model.keras --rounds=1 {data}", "| 8-bit weights")
tool(f"compare_speed --graph=float.pb --peers= --engine --threads=1 --rounds=1 {data}", "x float")
tool("roofline --graph=int8.pb --seconds=0.1", "Conv2D")
compile = "compile_graph --graph=float.pb --cpp_class=Network --output_prefix=network"
if tf.__version__.startswith("2.22."):
    tool(compile)
    assert "class Network" in Path("network.h").read_text()
else:
    tool(compile, "needs TensorFlow 2.22", 255)
tool(f"graphpress demo --graph=model {data}", "8-bit")
assert used == {script.name for script in distribution("graphpress").entry_points}

tool("graph_to_dot --graph=int8.pb --picture=int8.svg", "pip install graphviz", 255)
tool("compare_speed --graph=float.pb --peers=openvino", "pip install openvino", 255)
tool("graphpress demo", "scikit-learn", 255)
tool("graphpress serve small", "pip install 'kserve", 255)
print(f"Every tool works with TensorFlow {tf.__version__}.")
