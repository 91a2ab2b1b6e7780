"""Writes each output of the float graphs into a folder, as a graph of its own."""

import sys
from pathlib import Path

import tensorflow as tf

from float_graphs import GRAPHS
from networks import build

MOST_BYTES = 20_000


def calls(x, w):
    """The engine lacks these, but their limits are checked first."""
    inner = tf.function(lambda x: x * 2 + tf.strings.to_number(["1"]), autograph=False)
    return tf.function(lambda x: inner(inner(x)), autograph=False)(x)


for function in (*GRAPHS, calls):
    whole = build(function)
    for name in (node.name for node in whole.node if node.name.startswith("output")):
        part = tf.compat.v1.graph_util.extract_sub_graph(whole, [name])
        if part.ByteSize() <= MOST_BYTES:
            path = Path(sys.argv[1], f"{function.__name__}_{name}")
            path.write_bytes(part.SerializeToString(deterministic=True))
