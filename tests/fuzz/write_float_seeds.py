"""Writes each output of the float graphs into a folder, as a graph of its own."""

import sys
from pathlib import Path

import tensorflow as tf

from float_graphs import GRAPHS
from flow_graphs import FLOW_GRAPHS
from networks import build

MOST_BYTES = 20_000


def unneeded_calls(x, w):
    """The engine checks the limits of these too."""
    inner = tf.function(lambda x: x * 2 + tf.strings.to_number(["1"]), autograph=False)
    tf.function(lambda x: inner(inner(x)), autograph=False)(x)
    return -x


def write(name, graph_def):
    Path(sys.argv[1], name).write_bytes(graph_def.SerializeToString(deterministic=True))


write("calls", build(unneeded_calls))
cases = [(each, 2) for each in GRAPHS] + [(each, flow) for each in FLOW_GRAPHS for flow in (1, 2)]
for function, flow in cases:
    whole = build(function, flow=flow)
    for name in (node.name for node in whole.node if node.name.startswith("output")):
        part = tf.compat.v1.graph_util.extract_sub_graph(whole, [name])
        if part.ByteSize() <= MOST_BYTES:
            write(f"{function.__name__}_{flow}_{name}", part)
