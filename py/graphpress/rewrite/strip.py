"""Removes what inference does not need."""

from collections.abc import Collection

from graphpress.graph import control_flow
from graphpress.graph.index import Graph
from graphpress.graph.nodes import control_inputs, data_inputs, is_stateful, node_name

_PASS_THROUGH = ("Identity", "CheckNumerics", "StopGradient", "PreventGradient", "Snapshot")


def clear_annotations(graph: Graph) -> None:
    """Drops placement, and saved shapes: they can be stale, and TensorFlow infers them anew."""
    for node in graph.nodes.values():
        node.device = ""
        node.attr.pop("_class", None)
        if node.op != "Placeholder":
            node.attr.pop("_output_shapes", None)


def strip(graph: Graph, keep: Collection[str]) -> None:
    """Drops idle control edges, pass-through nodes, and all that `keep` does not need."""
    graph.prune(keep)
    clear_annotations(graph)
    _drop_idle_control_edges(graph)
    _bypass_pass_through_nodes(graph, keep)
    graph.prune(keep)


def _drop_idle_control_edges(graph: Graph) -> None:
    """Waiting for a node matters only if it, or something before it, has state or control flow."""
    matters: set[str] = set()
    for node in graph.in_order():
        waits = [edge for edge in control_inputs(node) if node_name(edge) in matters]
        node.input[:] = data_inputs(node) + waits
        follows = any(node_name(edge) in matters for edge in node.input)
        if follows or is_stateful(node) or node.op in control_flow.OPS:
            matters.add(node.name)


def _bypass_pass_through_nodes(graph: Graph, keep: Collection[str]) -> None:
    kept = {node_name(name) for name in keep}
    # A control edge from an Identity is how a node waits for one side of a Switch.
    kept |= {node_name(edge) for node in graph.nodes.values() for edge in control_inputs(node)}
    sources: dict[str, str] = {}
    for node in graph.in_order():
        node.input[:] = [sources.get(edge, edge) for edge in node.input]
        if node.name in kept or control_inputs(node):
            continue
        if node.op in (*_PASS_THROUGH, "IdentityN"):
            for port, edge in enumerate(node.input):
                sources[f"{node.name}:{port}" if port else node.name] = edge
