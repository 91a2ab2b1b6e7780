"""Graphs written with --quantized_input take codes, but their samples are float."""

import tensorflow as tf

from graphpress.graph.index import Graph
from graphpress.graph.nodes import attribute, constant_value, make_node, node_name
from graphpress.graph.session import Feeds
from graphpress.quantize.lower.builtin_modes import to_input_codes


def _decoders(graph: Graph) -> dict[str, str]:
    """For each quint8 input, the Dequantize that reads it and holds its range."""
    readers = graph.readers()
    return {
        node.name: reader.name
        for node in graph.placeholders()
        if attribute(node, "dtype") == tf.quint8
        for reader in readers[node.name]
        if len(readers[node.name]) == 1
        and (reader.op, attribute(reader, "mode")) == ("Dequantize", "MIN_FIRST")
        and all(graph.constant(edge) is not None for edge in reader.input[1:3])
    }


def take_float_inputs(graph: Graph) -> None:
    """Makes the graph round its inputs itself, as its callers would."""
    for name, decoder in _decoders(graph).items():
        graph[name].attr["dtype"].type = tf.float32.as_datatype_enum
        inputs, codes = graph[decoder].input[:3], graph.free_name(f"{name}_codes")
        graph.put(make_node("QuantizeV2", codes, inputs, T=tf.quint8, mode="MIN_FIRST"))
        graph[decoder].input[0] = codes


def as_fed(graph: Graph, feeds: Feeds) -> Feeds:
    """What the graph itself takes for a float sample."""
    fed = {name: value for name, value in feeds.items() if node_name(name) in graph.nodes}
    for name, decoder in _decoders(graph).items():
        if name in fed:
            low, high = (constant_value(graph[edge]).item() for edge in graph[decoder].input[1:3])
            fed[name] = to_input_codes(fed[name], low, high).view(tf.quint8.as_numpy_dtype)
    return fed
