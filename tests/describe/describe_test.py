"""summarize_graph, compare_graphs and graph_to_dot."""

import copy
import json
import shlex
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from graphpress.base.errors import InputError
from graphpress.describe import summary
from graphpress.describe.difference import first_difference
from graphpress.graph.index import Graph
from graphpress.graph.nodes import make_constant, make_node
from graphpress.graph_to_dot import draw
from support import assert_refused, build, inputs, quantize, save, small_network, tool, v1

NETWORK = build(small_network)


def tiny():
    return v1.GraphDef(
        node=[
            make_node("Neg", "y", ["product", "^w"], T=tf.float32),
            make_node("Placeholder", "x", dtype=tf.float32, shape=tf.TensorShape([None, 2])),
            make_constant("w", np.arange(2000).reshape(2, 1000) / 4, tf.float32),
            make_node("MatMul", "product", ["x:0", "w"], T=tf.float32),
            make_node("Placeholder", "ids", dtype=tf.int32),
        ]
    )


def test_the_originals_summary():
    graph_def = tiny()
    graph_def.node[0].device = "/cpu:0"
    save(graph_def, "a graph.pb")
    assert tool("summarize_graph", "--in_graph=a graph.pb", "--print_structure").stdout == (
        "Found 2 possible inputs: (name=x, type=float(1), shape=[?,2]) "
        "(name=ids, type=int32(3), shape=None) \n"
        "No variables spotted.\n"
        "Found 1 possible outputs: (name=y, op=Neg) \n"
        "Found 2000 (2.00k) const parameters, 0 (0) variable parameters, and 1 control_edges\n"
        "1 nodes assigned to device '/cpu:0'\n"
        "Op types used: 2 Placeholder, 1 Neg, 1 MatMul, 1 Const\n"
        "To use with tensorflow/tools/benchmark:benchmark_model try these arguments:\n"
        "bazel run tensorflow/tools/benchmark:benchmark_model -- --graph='a graph.pb' --show_flops "
        "--input_layer=x,ids --input_layer_type=float,int32 --input_layer_shape=-1,2: "
        "--output_layer=y\n"
        "x (Placeholder): []\n"
        "w (Const): [], value=Tensor<type: float shape: [2,1000] values: [0 0.25 0.5...]...>\n"
        "product (MatMul): [x, w]\n"
        "y (Neg): [product, ^w]\n"
        "ids (Placeholder): []\n"
    )
    graph_def.node[0].input[0] = "absent"
    save(graph_def, "broken.pb")
    assert_refused(
        tool("summarize_graph", "--in_graph=broken.pb"), "Invalid input absent for node y"
    )


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (tf.make_tensor_proto(1.5, shape=[10**6, 10**6]), "[1.5 1.5 1.5...]..."),
        (tf.make_tensor_proto([[1, 2], [3, 4]]), "[1 2][3...]..."),
        (tf.make_tensor_proto([True, False]), "1 0"),
        (tf.make_tensor_proto("a\n"), "a\\n"),
        (tf.make_tensor_proto([0.5], tf.float16), "0.5"),
        (make_constant("", np.uint8([1, 2]), tf.quint8).attr["value"].tensor, "1 2"),
        (tf.make_tensor_proto([], tf.float32, [0, 3]), ""),
    ],
)
def test_constants_in_the_structure(value, text):
    graph_def = v1.GraphDef(node=[make_node("Const", "c")])
    graph_def.node[0].attr["value"].tensor.CopyFrom(value)
    assert summary.as_text(Graph(graph_def), "", True).endswith(f"values: {text}>")


def test_a_malformed_node_is_bad_input():
    graph_def = tiny()
    graph_def.node[2].attr["value"].tensor.tensor_content = b"abc"
    with pytest.raises(InputError, match="malformed node"):
        summary.as_text(Graph(graph_def), "", True)


def test_variables_and_function_bodies_count():
    def function(x, w):
        return tf.function(tf.tanh)(
            x * v1.Variable(w(3), name="a") * v1.Variable(w(12, 3), use_resource=False)
        )

    text = summary.as_text(Graph(build(function)), "", False)
    assert "Found 2 variables: (name=a, type=float(1), shape=[3]) " in text
    assert "39 (39) variable parameters" in text
    assert "1 Tanh" in text


def test_json_has_parameters_and_multiply_adds_for_each_op():
    save(
        build(
            lambda x, w: (
                tf.reshape(tf.function(lambda y: w.conv(y, 5, stride=2))(x), [-1, 180]) @ w(180, 7)
            )
        ),
        "g.pb",
    )
    report = json.loads(tool("summarize_graph", "--in_graph=g.pb", "--json").stdout)
    assert report["inputs"] == [{"name": "input", "type": "float", "shape": [-1, 12, 12, 3]}]
    assert report["op_types"]["Conv2D"] == {
        "count": 1,
        "parameters": 135,
        "multiply_adds": 135 * 36,
    }
    assert report["op_types"]["MatMul"] == {"count": 1, "parameters": 1260, "multiply_adds": 1260}
    assert (report["multiply_adds"], report["multiply_adds_are_complete"]) == (
        135 * 36 + 1260,
        True,
    )
    open_size = build(lambda x, w: w.conv(x, 5), (1, None, None, 3))
    assert not summary.as_json(Graph(open_size))["multiply_adds_are_complete"]


def test_rows_that_a_reshape_merges_with_the_batch_count():
    graph_def = build(lambda x, w: tf.tensordot(x, w(6, 7), 1), (None, 5, 6))
    assert summary.as_json(Graph(graph_def))["multiply_adds"] == 5 * 6 * 7
    assert "of 210\n" in str(quantize(graph_def)[1])


@pytest.mark.parametrize("options", [{}, {"regions": False}])
@pytest.mark.parametrize("data", [None, inputs(2, 12, 12, 3)])
def test_8_bit_graphs_count_like_their_originals(data, options):
    report = summary.as_json(Graph(quantize(NETWORK, data, **options)[0]))
    assert report["multiply_adds"] == summary.as_json(Graph(NETWORK))["multiply_adds"] > 0
    assert report["op_types"]["Int8Conv2D"]["count"] == 4


def edited(change):
    graph_def = tiny()
    change(graph_def)
    return graph_def


@pytest.mark.parametrize(
    ("change", "start"),
    [
        (lambda g: g.node.pop(), "Did not find expected node 'ids"),
        (lambda g: g.node.add(name="new"), "Found unexpected node 'new"),
        (lambda g: setattr(g.node[0], "op", "Abs"), "Node named 'y' has op 'Abs'"),
        (lambda g: setattr(g.node[0], "device", "/cpu:0"), "Node named 'y' has device"),
        (lambda g: g.node[3].input.reverse(), "Node named 'product' has input 0 'w'"),
        (lambda g: g.node[0].input.pop(), "Node named 'y' has inputs"),
        (lambda g: g.node[0].input.__setitem__(1, "^x"), "Node named 'y' missing expected control"),
        (lambda g: g.node[0].attr.pop("T"), "Node named 'y' missing expected attr 'T'"),
        (lambda g: setattr(g.node[0].attr["a"], "i", 1), "Node named 'y' has unexpected attr 'a'"),
        (
            lambda g: g.node[2].CopyFrom(make_constant("w", np.ones((2, 1000)), tf.float32)),
            "Node named 'w' has attr 'value'",
        ),
        (
            lambda g: g.library.function.add(signature={"name": "f"}),
            "Found unexpected function 'f'",
        ),
    ],
)
def test_differences(change, start):
    difference = first_difference(edited(change), tiny())
    assert difference.startswith(start)
    assert len(difference) < 600


def test_what_is_no_difference():
    def change(graph_def):
        graph_def.node[3].input[:] = ["x", "w:0"]
        graph_def.node[3].attr["_class"].s = b""
        graph_def.versions.producer = 9
        tensor = graph_def.node[2].attr["value"].tensor
        tensor.float_val[:] = tf.make_ndarray(tensor).flat
        tensor.ClearField("tensor_content")
        graph_def.node.reverse()

    assert first_difference(edited(change), tiny()) is None


def test_compare_graphs_looks_into_functions():
    expected = build(lambda x, w: tf.function(lambda y: tf.tanh(y) + np.nan)(x))
    actual = copy.deepcopy(expected)
    next(node for node in actual.library.function[0].node_def if node.op == "Tanh").op = "Relu"
    save(expected, "expected.pb")
    save(actual, "actual.pb")
    Path("same.pbtxt").write_text(str(expected))
    same, other = (
        tool("compare_graphs", name, "expected.pb") for name in ("same.pbtxt", "actual.pb")
    )
    assert (same.returncode, same.stdout) == (0, "Graphs are equal.\n")
    assert other.returncode == 1
    assert "Node named 'Tanh' has op 'Relu'" in other.stdout
    assert_refused(tool("compare_graphs", "expected.pb"), "2 files")


def test_the_originals_dot_text_and_a_picture():
    save(tiny(), "g.pb")
    result = tool(
        "graph_to_dot",
        "--graph=g.pb",
        "--dot_output=g.dot",
        "--input_binary=true",
        "--picture=g.png",
    )
    assert "Created DOT file 'g.dot'.\n" in result.stdout
    lines = Path("g.dot").read_text().splitlines()
    assert lines[:4] == [
        "digraph graphname {",
        '  "y" [label="Neg"];',
        '  "product" -> "y";',
        '  "w" -> "y";',
    ]
    assert lines[-3:] == ['  "w" -> "product";', '  "ids" [label="Placeholder"];', "}"]
    assert Image.open("g.png").height > 100


def boxes_and_texts(picture):
    svg = ElementTree.fromstring(picture._repr_mimebundle_()["image/svg+xml"])
    boxes = [each for each in svg.iterfind(".//{*}g") if each.get("class") == "node"]
    return boxes, [each.text.strip() for each in svg.iterfind(".//{*}text")]


def test_a_picture_shows_shapes_and_colours_8_bit_layers():
    boxes, texts = boxes_and_texts(draw(quantize(NETWORK, inputs(2, 12, 12, 3))[0]))
    assert {"Int8Conv2D", "8-bit", "?x12x12x16".replace("x", "\N{MULTIPLICATION SIGN}")} <= set(
        texts
    )
    fills = {box.find("{*}path").get("fill") for box in boxes if "Int8" in "".join(box.itertext())}
    assert len(fills) == 1
    assert not fills & {
        box.find("{*}path").get("fill") for box in boxes_and_texts(draw(NETWORK))[0]
    }


@pytest.mark.parametrize("scoped", [True, False])
def test_a_large_graph_collapses(scoped):
    def function(x, w):
        for index in range(500):
            with tf.name_scope(f"net/stage_{index // 25}/block_{index}" if scoped else ""):
                x = x + tf.tanh(x * 2)
        return x

    graph_def = build(function)
    boxes, texts = boxes_and_texts(draw(graph_def, max_boxes=40))
    assert 15 < len(boxes) <= 40
    if scoped:
        assert "stage_7" in texts
        assert "block_175/mul" in boxes_and_texts(draw(graph_def, scope="net/stage_7/"))[1]


def test_names_stay_text():
    name = '<b>"&lt;\\N $(x);'
    graph_def = v1.GraphDef(
        node=[make_node("Placeholder", name, dtype=tf.float32), make_node("Neg", "y", [name])]
    )
    assert name in boxes_and_texts(draw(graph_def))[1]
    command = summary.as_text(Graph(graph_def), "g.pb", False).splitlines()[-1]
    assert f"--input_layer={name}" in shlex.split(command)
