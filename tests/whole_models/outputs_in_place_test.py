"""Parts of an output are written straight into it, and that disturbs no other tensor."""

import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from tensorflow.compiler.tf2xla.python import xla

from engine_checks import Traced, assert_same_results, values
from graphpress.graph.engine import Model
from support import build, decibels, inputs, quantize, run

# Each takes two earlier vectors, and a stand-in for NumPy or TensorFlow.
STEPS = {
    "join": lambda a, b, ops: ops.join([a, b]),
    "join twice": lambda a, b, ops: ops.join([a, b, a]),
    "join an empty part": lambda a, b, ops: ops.join([a[:0], b]),
    "reshape": lambda a, b, ops: ops.reshape(ops.reshape(a, [1, -1]), [-1]),
    "scale in place": lambda a, b, ops: a * -2,
    "add the first": lambda a, b, ops: a + b[0],
    "reverse": lambda a, b, ops: a[::-1],
    "update": lambda a, b, ops: ops.update(a, b[-1:]),
}
PICK = st.integers(0, 3)  # Counted from the latest vector.


class NumPy:
    join, reshape = staticmethod(np.concatenate), staticmethod(np.reshape)
    update = staticmethod(lambda a, first: np.concatenate([first, a[1:]]))


class TensorFlow:
    join, reshape = staticmethod(lambda parts: tf.concat(parts, 0)), staticmethod(tf.reshape)
    update = staticmethod(lambda a, first: xla.dynamic_update_slice(a, first, [0]))


@given(
    st.lists(st.tuples(st.sampled_from(list(STEPS)), PICK, PICK), min_size=2, max_size=8),
    st.lists(PICK, max_size=2),
)
def test_any_joins_of_any_results(steps, other_outputs):
    def results(x, ops):
        vectors = [x, x + 1, x * 3, x - 5]
        for step, a, b in steps:
            vectors.append(STEPS[step](vectors[~a], vectors[~b], ops))
        return [vectors[~pick] for pick in (0, *other_outputs)]

    model = Traced(lambda x: results(x, TensorFlow), [values("float32", 5)]).model()
    for seed in range(2):
        x = values("float32", 5, seed=seed)
        assert_same_results(model(x), results(x, NumPy))


def test_a_detectors_heads_give_the_same_bytes_alone_as_in_a_batch():
    """Only one image's heads lie in its output whole."""

    def detector(x, w):
        heads = []
        for _ in range(3):
            x = tf.nn.max_pool2d(tf.nn.relu(w.conv(x, 32)), 2, 2, "SAME")
            heads.append(tf.reshape(w.conv(x, 21), [-1, x.shape[1] * x.shape[2] * 3, 7]))
        return tf.concat(heads, 1)

    graph_def, batch = build(detector), inputs(3, 12, 12, 3, seed=5)
    int8 = quantize(graph_def, inputs(32, 12, 12, 3))[0]
    together = run(int8, batch)
    assert decibels(run(graph_def, batch), together) > 25
    for threads in (1, 2):
        model = Model(int8, ["input"], ["output"], threads=threads)
        np.testing.assert_array_equal([model(x[None])[0][0] for x in batch], together)
