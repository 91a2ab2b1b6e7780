"""docs/walkthrough.md, as it is written, and the same steps on a graph as of 2015."""

import gzip
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from graphpress.graph.nodes import make_constant, make_node
from graphpress.optimize_for_inference_lib import optimize_for_inference
from support import Weights, decibels, examples, load, ops, quantize, run, shell, transform, v1

PAGE = "docs/walkthrough.md"


def test_the_walkthrough():
    names = {}
    exec(examples(PAGE), names)
    result = shell(examples(PAGE, "sh"))
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("Verified on seeded inputs") == 2
    assert result.stderr.count("Average inference timings") == 6

    pixels, labels = names["stripes"](24)
    images = (pixels - 128) / 128
    settings = {"is_training": False, "keep_prob": 1}
    with v1.Session(graph=names["logits"].graph) as session, session.graph.as_default():
        v1.train.Saver().restore(session, "./model.ckpt")
        expected = session.run(
            "softmax:0", {f"{k}:0": v for k, v in ({"Mul": images} | settings).items()}
        )
    assert np.mean(expected.argmax(1) == labels) > 0.9
    jpeg = tf.io.encode_jpeg(np.uint8(pixels[0])).numpy()
    assert (
        run(load("frozen.pb"), {"jpeg": jpeg} | settings, "softmax").argmax()
        == expected[0].argmax()
    )
    stages = {"optimized": 90, "transformed": 90, "rounded": 25, "weights": 25, "int8": 25}
    for stage, least in stages.items():
        assert decibels(expected, run(load(f"{stage}.pb"), {"Mul": images}, "softmax")) > least

    assert set(ops(load("transformed.pb"))) == {
        "Placeholder",
        "Const",
        "Conv2D",
        "BiasAdd",
        "Relu",
        "Mean",
        "MatMul",
        "Softmax",
    }
    files = {stage: Path(f"{stage}.pb").read_bytes() for stage in stages}
    assert len(gzip.compress(files["rounded"])) < len(gzip.compress(files["transformed"])) / 2
    assert max(len(files["weights"]), len(files["int8"])) < 0.3 * len(files["transformed"])


def inception_of_2015(version):
    """No default attributes, the old batch norm and Concat, and a JPEG as a constant."""
    w, real = Weights(), {"T": tf.float32}
    jpeg = tf.io.encode_jpeg(np.full((20, 30, 3), 99, np.uint8)).numpy()
    nodes = [
        make_constant("DecodeJpeg/contents", np.array(jpeg, object), tf.string),
        make_node("DecodeJpeg", "DecodeJpeg", ["DecodeJpeg/contents"], channels=3),
        make_node("Cast", "Cast", ["DecodeJpeg"], SrcT=tf.uint8, DstT=tf.float32),
        *(
            make_constant(n, v, tf.int32)
            for n, v in {"first": 0, "last": 3, "size": [299, 299]}.items()
        ),
        *(make_constant(n, v, tf.float32) for n, v in {"Sub/y": 128, "Mul/y": 1 / 128}.items()),
        make_node("ExpandDims", "ExpandDims", ["Cast", "first"], **real),
        make_node("ResizeBilinear", "ResizeBilinear", ["ExpandDims", "size"], **real),
        make_node("Sub", "Sub", ["ResizeBilinear", "Sub/y"], **real),
        make_node("Mul", "Mul", ["Sub", "Mul/y"], **real),
    ]
    for name, source, depth in (("conv", "Mul", 3), ("left", "conv", 16), ("right", "conv", 16)):
        parts = {
            "filter": w(3, 3, depth, 16),
            "mean": w(16),
            "variance": w.positive(16),
            "beta": w(16),
            "gamma": w.positive(16),
        }
        filter, *statistics = (f"{name}/{part}" for part in parts)
        norm, check = f"{name}/batchnorm", f"{name}/CheckNumerics"
        nodes += [
            *(make_constant(f"{name}/{part}", value) for part, value in parts.items()),
            make_node(
                "Conv2D",
                f"{name}/Conv2D",
                [source, filter],
                strides=[1, 4, 4, 1],
                padding="VALID",
                **real,
            ),
            make_node(
                "BatchNormWithGlobalNormalization",
                norm,
                [f"{name}/Conv2D", *statistics],
                variance_epsilon=0.001,
                scale_after_normalization=name == "left",
                **real,
            ),
            make_node("CheckNumerics", check, [norm], message="", **real),
            make_node("Identity", f"{name}/control_dependency", [norm, f"^{check}"], **real),
            make_node("Relu", name, [f"{name}/control_dependency"], **real),
        ]
    nodes += [
        make_node("Concat", "join", ["last", "left", "right"], N=2, **real),
        make_node(
            "AvgPool",
            "pool",
            ["join"],
            ksize=[1, 19, 19, 1],
            strides=[1] * 4,
            padding="VALID",
            **real,
        ),
        make_constant("shape", [1, 32], tf.int32),
        make_node("Reshape", "pool/_reshape", ["pool", "shape"], **real),
        make_constant("weights", w(32, 40)),
        make_node("MatMul", "logits", ["pool/_reshape", "weights"], **real),
        make_node("Softmax", "softmax", ["logits"], **real),
    ]
    return v1.GraphDef(node=nodes, versions={"producer": version})


@pytest.mark.parametrize("version", [0, 8, 27])
@pytest.mark.parametrize("optimizes_first", [True, False])
def test_the_same_steps_on_a_graph_of_2015(version, optimizes_first, log):
    graph_def, original = inception_of_2015(version), inception_of_2015(0)
    image = {"Mul": np.float32(np.random.default_rng(0).uniform(-1, 1, (1, 299, 299, 3)))}
    expected = run(original, image, "softmax")
    if optimizes_first:
        graph_def = optimize_for_inference(graph_def, ["Mul"], ["softmax"], 1)
    recipe = re.search(r"--transforms='(strip.*)'", examples(PAGE, "sh"))[1]
    graph_def = transform(graph_def, recipe, ["Mul:0"], ["softmax"], verify=True)
    assert "Not checked" not in log.text
    assert not {
        "DecodeJpeg",
        "BatchNormWithGlobalNormalization",
        "CheckNumerics",
        "Identity",
    } & set(ops(graph_def))
    assert decibels(expected, run(graph_def, image, "softmax")) > 90
    for shrink in ("round_weights", "quantize_weights"):
        small = transform(graph_def, shrink, ["Mul"], ["softmax"])
        result, summary = quantize(small, image, ["softmax"])
        assert summary.coverage.share_text == "100.0%"
        assert decibels(expected, run(result, image, "softmax")) > 35


def test_the_jpeg_of_2015_can_still_be_fed_after_folding():
    original = inception_of_2015(0)
    result = transform(
        original,
        "fold_constants fold_batch_norms",
        ["DecodeJpeg/contents"],
        ["softmax"],
        verify=True,
    )
    jpeg = {"DecodeJpeg/contents": tf.io.encode_jpeg(np.full((9, 9, 3), 200, np.uint8)).numpy()}
    assert decibels(run(original, jpeg, "softmax"), run(result, jpeg, "softmax")) > 90
