"""The engine computes once what several nodes compute, and mixes up nothing else."""

import json
from pathlib import Path

import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from graphpress.graph.engine import Model
from support import build, inputs, save, tool

STEPS = {
    "scale": lambda x, ops: x * 2,
    "keep": lambda x, ops: x * 1,
    "halve": lambda x, ops: x * 0.5,
    "shift": lambda x, ops: x + 1,
    "clamp": lambda x, ops: ops.maximum(x, 0),
    "roll": lambda x, ops: ops.roll(x, 1, 1),
    "sum_rows": lambda x, ops: ops.cumsum(x, 0),
    "mix": lambda x, ops: x @ np.float32([[1, 2], [-3, 1]]),
}


@given(st.lists(st.lists(st.sampled_from(list(STEPS)), max_size=4), min_size=2, max_size=5))
def test_chains_that_start_alike(chains):
    def results(x, ops):
        for chain in chains * 2:
            y = x
            for step in chain:
                y = STEPS[step](y, ops)
            yield y

    graph_def = build(lambda x, w: tf.stack([*results(x, tf)]), (None, 2))
    (actual,) = Model(graph_def, ["input"], ["output"])(x := inputs(3, 2))
    np.testing.assert_allclose(actual, np.stack([*results(x, np)]), 1e-5, 1e-5)


def test_tables_from_equal_shapes_are_made_once():
    def blocks(x, w):
        start = x[0, 0]
        for _ in range(3):
            x = tf.tanh(x) * tf.cos(tf.range(tf.cast(tf.shape(x)[0], tf.float32)) + start)[:, None]
        return x

    save(build(blocks, (None, 2)), "model.pb")
    flags = ["--graph=model.pb", "--runtime=engine", "--max_num_runs=1", "--output_json=runs.json"]
    result = tool("benchmark_model", *flags, "--input_layer=input", "--input_layer_shape=4,2")
    assert result.returncode == 0, result.stderr
    found = [node["op"] for node in json.loads(Path("runs.json").read_text())["nodes"]]
    assert (found.count("Cos"), found.count("Tanh")) == (1, 3)
