"""Builds seeded float graphs. It needs only TensorFlow, so a build step can use it too."""

import contextlib

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1


@contextlib.contextmanager
def control_flow(version):
    """Version 1 is Switch and Merge, and version 2 is If and While."""
    if version == 1:
        v1.disable_control_flow_v2()
    try:
        yield
    finally:
        v1.enable_control_flow_v2()


class Weights:
    """Seeded constants that keep activations near 1."""

    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)

    def __call__(self, *shape):
        terms = np.prod(shape[:-1]) if len(shape) > 1 else 16
        return np.float32(self.random.standard_normal(shape) / np.sqrt(terms))

    def positive(self, *shape):
        return np.float32(self.random.uniform(0.5, 1.5, shape))

    def conv(self, x, channels, size=3, stride=1, padding="SAME", **options):
        return tf.nn.conv2d(x, self(size, size, x.shape[-1], channels), stride, padding, **options)

    def batch_norm(self, x, **options):
        channels = x.shape[1 if options.get("data_format") == "NCHW" else -1]
        statistics = (
            self.positive(channels),
            self(channels),
            self(channels),
            self.positive(channels),
        )
        return v1.nn.fused_batch_norm(x, *statistics, is_training=False, **options)[0]


def build(function, shape=(None, 12, 12, 3), seed=0, flow=2, dtype=tf.float32):
    """The graph of function(input, weights). Its results are `output`, `output_1` and so on."""
    with tf.Graph().as_default() as graph, control_flow(flow):
        results = function(v1.placeholder(dtype, shape, "input"), Weights(seed))
        for result in results if isinstance(results, tuple) else (results,):
            tf.identity(result, name="output")
    return graph.as_graph_def()


def small_network(x, w):
    """Something of every layer that quantize_graph converts."""
    x = tf.nn.relu(w.batch_norm(w.conv((x - w(3)) * 0.5, 16)))
    x = tf.nn.max_pool2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), 3, 2, "VALID")
    y = tf.nn.relu6(tf.nn.depthwise_conv2d(x, w(3, 3, 16, 2) * 4, [1, 1, 1, 1], "SAME") + w(32))
    x = tf.nn.relu(x + tf.nn.bias_add(w.conv(y, 16, 1), w(16)))
    x = tf.concat([w.conv(x, 8, 1) * w.conv(x, 8), tf.nn.avg_pool2d(x, 3, 1, "SAME") + x], 3)
    x = tf.reshape(tf.reduce_mean(x, [1, 2], keepdims=True), [-1, 24])
    return tf.matmul(x, w(24, 10)) + w(10)
