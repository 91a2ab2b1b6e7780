"""Writes the frozen graph of a small image classifier, with seeded random weights."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf


def classifier() -> tf.Graph:
    random = np.random.default_rng(0)

    def weights(*shape: int) -> np.ndarray:
        return random.normal(0, np.prod(shape[:-1]) ** -0.5, shape).astype(np.float32)

    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, 28, 28, 1], "image")
        x = tf.nn.relu(tf.nn.conv2d(x, weights(3, 3, 1, 8), 1, "SAME"))
        x = tf.reshape(tf.nn.max_pool2d(x, 2, 2, "VALID"), [-1, 14 * 14 * 8])
        tf.nn.softmax(tf.matmul(x, weights(14 * 14 * 8, 10)), name="probabilities")
    return graph


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(classifier().as_graph_def().SerializeToString())
