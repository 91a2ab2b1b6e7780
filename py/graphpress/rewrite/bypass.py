"""Removes nodes from the middle of a graph."""

from collections import defaultdict
from collections.abc import Collection

from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph import control_flow
from graphpress.graph.index import Graph
from graphpress.graph.nodes import (
    control_inputs,
    data_inputs,
    edge_to,
    node_name,
    set_inputs,
)
from graphpress.graph.signatures import op_definition
from graphpress.rewrite.control_edges import disarm, drop_idle_control_edges
from graphpress.rewrite.edit import Edit

_PASS_THROUGH = (
    "Identity",
    "IdentityN",
    "CheckNumerics",
    "StopGradient",
    "PreventGradient",
    "Snapshot",
)


def remove_pass_through_nodes(edit: Edit) -> None:
    remove_nodes(edit, _PASS_THROUGH, max_inputs=1)


def remove_nodes(edit: Edit, op: Collection[str], max_inputs: int) -> None:
    graph = edit.graph
    with edit.dropping_orphans():
        silent = [
            node for node in graph.nodes.values() if node.op in op and _is_silent(graph, node)
        ]
        for node in silent:
            if node.name not in edit.named and data_inputs(node):
                disarm(graph, node)
        drop_idle_control_edges(graph, lambda each: each in op)
        _bypass(edit, op, max_inputs)


def _is_silent(graph: Graph, node: NodeDef) -> bool:
    definition = op_definition(node, graph.functions)
    return definition is not None and not definition.output_arg


def _bypass(edit: Edit, ops: Collection[str], max_inputs: int) -> None:
    """Readers of a removed node read its input, and wait for whatever it waited for."""
    graph, named = edit.graph, edit.named
    readers = graph.readers()
    edges_from = defaultdict(set)
    for edge in (edge for node in graph.nodes.values() for edge in node.input):
        edges_from[node_name(edge)].add(edge)
    sources: dict[str, list[str]] = {}

    def redirect(node: NodeDef) -> None:
        if any(edge in sources for edge in node.input):
            set_inputs(node, (new for edge in node.input for new in sources.get(edge, [edge])))

    for node in graph.in_order():
        redirect(node)
        data, waits = data_inputs(node), control_inputs(node)
        if node.op not in ops or node.name in named:
            continue
        passed = data if node.op == "IdentityN" else data[:1]
        routes = {edge_to(node.name, port): [edge, *waits] for port, edge in enumerate(passed)}
        routes[f"^{node.name}"] = [*(f"^{node_name(edge)}" for edge in passed), *waits]
        uses = edges_from[node.name]
        # A control edge from an Identity is how a node waits for one side of a Switch.
        is_pivot = f"^{node.name}" in uses and any(graph[e].op in control_flow.SWITCH for e in data)
        # A Merge runs even when what it waits for is dead.
        steers = waits and any(each.op in control_flow.MERGE for each in readers[node.name])
        if is_pivot or steers or node.op in control_flow.OPS:
            edit.note("kept, since a loop or a branch needs them", node.name)
        elif len(data) > max_inputs and node.op != "IdentityN":
            edit.note("kept, having more inputs than max_inputs", node.name)
        elif not uses <= routes.keys():
            edit.note("kept, having an output that no input stands for", node.name)
        else:
            sources |= routes
    for node in graph.nodes.values():  # The back edges of loops.
        redirect(node)
    graph.nodes = {name: node for name, node in graph.nodes.items() if f"^{name}" not in sources}
