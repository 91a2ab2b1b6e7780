"""The insert_logging transform."""

from collections import defaultdict
from collections.abc import Collection

import tensorflow as tf

from graphpress.graph import control_flow
from graphpress.graph.nodes import data_inputs, edge_to, make_node, node_name, port_of
from graphpress.graph.signatures import REFERENCE, output_types
from graphpress.rewrite.edit import Edit


def insert_logging(
    edit: Edit,
    op: Collection[str],
    prefix: Collection[str],
    show_op: bool,
    show_name: bool,
    message: str,
    first_n: int,
    summarize: int,
) -> None:
    graph = edit.graph
    read_ports = defaultdict(set)
    for node in graph.nodes.values():
        for edge in data_inputs(node):
            read_ports[node_name(edge)].add(port_of(edge))
    prints = {}
    for name, ports in read_ports.items():
        node = graph[name]
        if (op and node.op not in op) or (prefix and not name.startswith(tuple(prefix))):
            continue
        types = output_types(node, graph.functions)
        is_plain = all(t < REFERENCE and t not in (tf.resource, tf.variant) for t in types)
        if node.op in control_flow.OPS or not types or not is_plain:
            edit.note("not logged, being control flow, a handle or an unknown op", name)
            continue
        shown = sorted(ports)
        printer = graph.free_name(f"{name}__print__")
        prints[edge_to(name, shown[0])] = make_node(
            "Print",
            printer,
            [edge_to(name, port) for port in (shown[0], *shown)],
            T=tf.as_dtype(types[shown[0]]),
            U=[tf.as_dtype(types[port]) for port in shown],
            message=f";{node.op};" * show_op + f";{printer};" * show_name + message,
            first_n=first_n,
            summarize=summarize,
        )
    if not prints:
        edit.note("no node that is read matches")
    edit.rewire({tensor: printer.name for tensor, printer in prints.items()})
    for printer in prints.values():
        graph.put(printer)
