"""What TensorFlow 2 traced for a signature.

Its SignatureDef is a map, which has no order. But it calls a wrapper, which calls the trace of the
user's own function, and that one takes its arguments as the user wrote them.
"""

from typing import NamedTuple

from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from graphpress.graph.nodes import data_inputs, node_name, port_of, tensor_name
from graphpress.runtime.signatures import ORDER_KEY, by_number


class Trace(NamedTuple):
    """A concrete function, and the signature's tensor for each of its arguments and results."""

    function: str
    inputs: list[str]
    outputs: list[str]


def traces_of(meta_graph: MetaGraphDef, inputs: list[str], outputs: list[str]) -> list[Trace]:
    """The wrapper behind a signature's tensors, then the function that it wraps, if known."""
    known = meta_graph.object_graph_def.concrete_functions
    nodes = {node.name: node for node in meta_graph.graph_def.node}
    calls = [nodes[name] for name in set(map(node_name, outputs)) if name in nodes]
    if len(calls) == 1 and calls[0].op == "Const" and calls[0].input:  # The call gives nothing.
        calls, outputs = [nodes.get(node_name(calls[0].input[0]), calls[0])], []
    if len(calls) != 1 or callee(calls[0]) not in known:
        return []
    arguments = [x for x in map(tensor_name, data_inputs(calls[0])) if x in inputs]
    traces = [Trace(callee(calls[0]), arguments, sorted(set(outputs), key=port_of))]

    functions = {each.signature.name: each for each in meta_graph.graph_def.library.function}
    wrapper = functions[traces[0].function]
    inner = [node for node in wrapper.node_def if callee(node)]
    is_plain = all(
        node.op in ("Identity", "NoOp") for node in wrapper.node_def if node not in inner
    )
    if len(inner) != 1 or callee(inner[0]) not in known or not is_plain:
        return traces
    tensors = dict(
        zip((each.name for each in wrapper.signature.input_arg), arguments, strict=False)
    )
    sources = {node.name: node.input[0] for node in wrapper.node_def if node.op == "Identity"}
    results = {}
    for result, tensor in zip(wrapper.signature.output_arg, traces[0].outputs, strict=False):
        edge = wrapper.ret[result.name]
        while node_name(edge) in sources:
            edge = sources[node_name(edge)]
        if node_name(edge) == inner[0].name:
            results[int(edge.rpartition(":")[2])] = tensor
    arguments = [tensors[edge] for edge in inner[0].input if edge in tensors]
    if len(arguments) == len(inputs) and len(results) == len(inner[0].attr["Tout"].list.type):
        traces.append(Trace(callee(inner[0]), arguments, [results[x] for x in sorted(results)]))
    return traces


def callee(node: NodeDef) -> str:
    return node.attr["f"].func.name if node.op.endswith("PartitionedCall") else ""


def in_order(
    meta_graph: MetaGraphDef, signature: str, inputs: dict[str, str], outputs: dict[str, str]
) -> tuple[dict[str, str], dict[str, str]]:
    """A signature's tensors by key, in the order that the model's author gave them."""
    traces = traces_of(meta_graph, list(inputs.values()), list(outputs.values()))

    def ordered(side: str, tensors: dict[str, str]) -> dict[str, str]:
        if (name := ORDER_KEY.format(side=side, signature=signature)) in meta_graph.collection_def:
            keys = meta_graph.collection_def[name].bytes_list.value
            order = [key.decode() for key in keys]
            return dict(sorted(tensors.items(), key=lambda item: _place(order, item[0])))
        if len(traces) == 2:
            order = getattr(traces[1], side)
            return dict(sorted(tensors.items(), key=lambda item: _place(order, item[1])))
        if not traces and meta_graph.HasField("saver_def"):  # TensorFlow 1 made them in this order.
            order = [node.name for node in meta_graph.graph_def.node]
            return dict(sorted(tensors.items(), key=lambda item: _place(order, node_name(item[1]))))
        return dict(sorted(tensors.items(), key=lambda item: by_number(item[0])))

    return ordered("inputs", inputs), ordered("outputs", outputs)


def _place(order: list[str], name: str) -> int:
    return order.index(name) if name in order else len(order)
