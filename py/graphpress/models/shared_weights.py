"""Stores once the 8-bit weights that several signatures use.

Such weights leave their regions and become inputs, which the engine reads only once. One function
holds them, since TensorFlow 2 gives each signature a graph of its own.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import NameAttrList
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import attribute, constant_size, data_inputs, make_node, set_attributes
from graphpress.graph.regions import FORMAT_WITH_SHARED_WEIGHTS, region_body
from graphpress.opset import int8

# The engine knows a region's weights by this scope.
_SCOPE = "shared_weights/"
_TYPES = (tf.int8, tf.uint8, tf.bfloat16)  # The last two are of grouped weights.
_LEAST_BYTES = 1024  # Fewer do not repay the nodes that sharing adds.


def share_weights(graphs: Sequence[Graph]) -> None:
    if len(graphs) < 2:
        return
    counts = Counter(digest for graph in graphs for digest in {*_all_digests(graph)})
    shared = {digest for digest, count in counts.items() if count > 1}
    for graph in graphs:
        for region in _regions(graph):
            _move_out(graph, region, shared)
        for node, digest in _weights(graph):
            if digest in shared:
                _put_in_function(graph, node, digest)


def _regions(graph: Graph) -> list[NodeDef]:
    return [node for node in graph.nodes.values() if node.op == int8.REGION]


def _weights(graph: Graph) -> Iterator[tuple[NodeDef, str]]:
    """Each with a digest of its shape and values."""
    for node in list(graph.nodes.values()):
        is_plain = node.op == "Const" and not node.input and attribute(node, "dtype") in _TYPES
        if is_plain and constant_size(node) >= _LEAST_BYTES:
            data = node.attr["value"].SerializeToString(deterministic=True)
            yield node, hashlib.sha256(data).hexdigest()[:32]


def _all_digests(graph: Graph) -> Iterator[str]:
    for each in (graph, *map(region_body, _regions(graph))):
        yield from (digest for _, digest in _weights(each))


def _move_out(graph: Graph, region: NodeDef, shared: set[str]) -> None:
    body, names = region_body(region), {}
    for node, digest in _weights(body):
        if digest in shared:
            names[node.name] = _SCOPE + digest
    if not names:
        return
    body.rename(names)
    for name in dict.fromkeys(names.values()):
        constant = body[name]
        body.put(make_node("Placeholder", name, dtype=(dtype := attribute(constant, "dtype"))))
        constant.name = graph.free_name(name)
        region.input.insert(len(data_inputs(region)), graph.put(constant))
        region.attr["input_names"].list.s.append(name.encode())
        region.attr["input_types"].list.type.append(dtype.as_datatype_enum)
    inner = body.to_graph_def(body.nodes.values()).SerializeToString(deterministic=True)
    set_attributes(region, graph=inner, format_version=FORMAT_WITH_SHARED_WEIGHTS)


def _put_in_function(graph: Graph, node: NodeDef, digest: str) -> None:
    dtype = attribute(node, "dtype")
    function = FunctionDef(node_def=[node], ret={"result": "weights:output:0"})
    function.node_def[0].name, function.signature.name = "weights", f"graphpress_weights_{digest}"
    function.signature.output_arg.add(name="result", type=dtype.as_datatype_enum)
    graph.functions[function.signature.name] = function
    callee = NameAttrList(name=function.signature.name)
    graph.put(make_node("PartitionedCall", node.name, f=callee, Tin=[], Tout=[dtype]))
