"""Convolutions that moved to fewer pixels are 8-bit, and the user's choices still hold."""

import json
from pathlib import Path

import numpy as np
import tensorflow as tf

from graphpress.data.samples import Samples
from graphpress.quantize import eightbit, pipeline
from graphpress.quantize.plan.options import Options
from graphpress.rewrite.pipeline import SparedPixels
from support import DATA, build, check_forms, decibels, inputs, quantize, run


def network(x, w):
    x = tf.nn.relu(w.conv(x, 32))
    x = tf.nn.relu(x + w.conv(tf.nn.relu(w.conv(x, 16), "unread"), 32, 1))
    x = tf.nn.relu(w.conv(x, 64, 1, 2))
    x = tf.nn.relu(w.conv(tf.nn.avg_pool2d(x, 3, 1, "SAME"), 32, 1), "smoothed")
    x = tf.nn.relu(tf.nn.avg_pool2d(w.conv(x, 32, 1), 2, 2, "VALID"))
    x = tf.nn.relu(w.conv(tf.image.resize(x, (6, 6)), 16, 1))
    return w.conv(tf.image.resize(w.conv(x, 16), (12, 12), "nearest"), 16)


NETWORK = build(network)


def outcome(**options):
    job = pipeline.Job(NETWORK, ["output"])
    return job.outcome(Options(**options), Samples(DATA, job.graph, job.outputs))


def test_every_form_agrees():
    check_forms(NETWORK)


def test_a_pool_takes_in_the_activation_and_an_interpolation_is_not_rounded():
    layers = json.loads(outcome().plan)["layers"]
    assert layers["smoothed"] == {"op": "AvgPool", "precision": "int8"} and "unread" not in layers
    assert [x["op"] for x in layers.values() if x["precision"] == "float"] == ["ResizeBilinear"]


def test_a_plan_gives_its_graph_again_whether_or_not_its_layers_had_moved(monkeypatch):
    moved = outcome()
    with monkeypatch.context() as patch:
        patch.setattr(eightbit, "spare_pixels", lambda *_: SparedPixels())
        unmoved = outcome()
    assert moved.plan != unmoved.plan
    for each in (moved, unmoved):
        Path("plan.json").write_text(each.plan)
        assert outcome(plan=Path("plan.json")).graph_def == each.graph_def


def test_a_layer_that_is_kept_in_float_keeps_its_name():
    _, summary = quantize(NETWORK, DATA, keep_float="^unread$")
    assert "--keep_float names it" in str(summary)


def test_a_model_with_merged_taps_gets_the_finest_scales():
    graph_def, _ = quantize(NETWORK, DATA, regions=False)
    nodes = {node.name: node for node in graph_def.node}
    filters = [
        tf.make_ndarray(nodes[name].attr["value"].tensor)
        for node in graph_def.node
        if node.op == "Int8Conv2D"
        for name in node.input
        if nodes.get(name) and nodes[name].op == "Const"
    ]
    largest = {x.shape[:2]: np.abs(x).max() for x in filters if x.ndim == 4 and x.shape[2] == 16}
    assert largest[2, 2] >= 126 and largest[3, 3] >= 110


def test_merging_taps_costs_no_decibels(monkeypatch):
    def generator(x, w):
        x = tf.nn.relu(w.conv(tf.nn.relu(w.conv(x, 32)), 32))
        return w.conv(tf.nn.relu(w.conv(tf.image.resize(x, (24, 24), "nearest"), 32)), 16)

    graph_def, unseen = build(generator), inputs(8, *DATA.shape[1:])
    merged, _ = quantize(graph_def, DATA)
    monkeypatch.setattr(eightbit, "spare_pixels", lambda *_: SparedPixels())
    plain, _ = quantize(graph_def, DATA)
    exact = run(graph_def, unseen)
    assert decibels(exact, run(merged, unseen)) > decibels(exact, run(plain, unseen))
