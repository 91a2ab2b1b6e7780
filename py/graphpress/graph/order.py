"""A GraphDef has no signature, so the order of its nodes gives that of its inputs and outputs."""

from collections import defaultdict
from collections.abc import Iterable

from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.nodes import attribute, node_name, port_of, set_attributes
from graphpress.runtime.graph_def import PORT_ORDER


def arrange(graph_def: GraphDef, inputs: Iterable[str], outputs: Iterable[str]) -> GraphDef:
    """If they are out of order, moves the inputs to the front and the outputs to the end.

    Each node stays after those that it reads. The graph is changed, and returned.
    """
    outputs = list(outputs)
    names = [node.name for node in graph_def.node]
    sources = {node.name for node in graph_def.node if not node.input}
    sinks = set(names).difference(node_name(e) for node in graph_def.node for e in node.input)
    ranks: dict[str, int] = {}
    for tensors, movable, is_first in ((outputs, sinks, False), (inputs, sources, True)):
        wanted = dict.fromkeys(name for name in map(node_name, tensors) if name in movable)
        if [name for name in names if name in wanted] != list(wanted):
            ranks |= {name: i for i, name in enumerate(wanted, -len(wanted) if is_first else 1)}
    _order_ports(graph_def, outputs)
    if ranks:
        graph_def.node.sort(key=lambda node: ranks.get(node.name, 0))
    return graph_def


def _order_ports(graph_def: GraphDef, outputs: Iterable[str]) -> None:
    ports = defaultdict(list)
    for tensor in outputs:
        ports[node_name(tensor)].append(port_of(tensor))
    for node in graph_def.node:
        if (order := ports.get(node.name, [])) != sorted(order):
            set_attributes(node, **{PORT_ORDER: order})


def ports_in_order(node: NodeDef, count: int) -> list[int]:
    order = attribute(node, PORT_ORDER)
    return (
        order if isinstance(order, list) and sorted(order) == [*range(count)] else [*range(count)]
    )
