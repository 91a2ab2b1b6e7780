"""Runs one graph in the engine alone and in TensorFlow, and compares the results."""

import numpy as np
import tensorflow as tf

from graphpress.graph import engine
from networks import control_flow, v1

TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 2e-5, "float64": 1e-11}
TOLERANCES |= {"complex64": TOLERANCES["float32"], "complex128": TOLERANCES["float64"]}
# Grappler takes longer than these graphs, and its rewrites round differently.
PLAIN = v1.ConfigProto(graph_options={"rewrite_options": {"disable_meta_optimizer": True}})


class Traced:
    """The graph of function(*inputs). With `free`, no size of an input is known."""

    def __init__(self, function, arrays, flow=2, free=False):
        # Only in a function's graph do == and != compare values, as they do in an exported model.
        graph = tf.__internal__.FuncGraph("traced") if flow == 2 else tf.Graph()
        with graph.as_default(), control_flow(flow):
            feeds = [v1.placeholder(x.dtype, [None] * x.ndim if free else x.shape) for x in arrays]
            fetches = [*map(tf.identity, tf.nest.flatten(function(*feeds)))]
        self.feeds, self.fetches = ([tensor.name for tensor in side] for side in (feeds, fetches))
        self.graph_def = graph.as_graph_def()

    def in_tensorflow(self, *arrays):
        with tf.Graph().as_default(), v1.Session(config=PLAIN) as session:
            tf.import_graph_def(self.graph_def, name="")
            return session.run(self.fetches, dict(zip(self.feeds, arrays, strict=True)))

    def model(self, **options):
        return engine.Model(self.graph_def, self.feeds, self.fetches, **options)


def assert_same_results(actual, expected, slack=1):
    for got, wanted in zip(actual, map(np.asarray, expected), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if not (tolerance := slack * TOLERANCES.get(wanted.dtype.name, 0)):
            np.testing.assert_array_equal(got, wanted)
            continue
        got, wanted = (each.astype(np.complex128) for each in (got, wanted))
        usual = np.median(abs(wanted[np.isfinite(wanted)])) if np.isfinite(wanted).any() else 0
        np.testing.assert_allclose(got, wanted, tolerance, tolerance * max(usual, 0.1))


def check(function, *arrays, slack=1, **options):
    """It runs twice, since the second call reuses what the first made."""
    arrays = [*map(np.asarray, arrays)]
    traced = Traced(function, arrays, **options)
    model, expected = traced.model(), traced.in_tensorflow(*arrays)
    for _ in range(2):
        assert_same_results(model(*arrays), expected, slack)


def values(dtype, *shape, seed=0, low=-3, high=3):
    random, dtype = np.random.default_rng(seed), np.dtype(tf.as_dtype(dtype).as_numpy_dtype)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    if dtype.kind in "iu":
        least = max(low, 0) if dtype.kind == "u" else low
        return np.asarray(random.integers(least, high + 1, shape), dtype)
    if dtype.kind == "c":
        return np.asarray(random.uniform(low, high, (*shape, 2)) @ [1, 1j], dtype)
    return np.asarray(random.uniform(low, high, shape), dtype)
