"""Replaces each choice on a constant with the branch that it takes."""

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.base.errors import InputError
from graphpress.graph import control_flow
from graphpress.graph.index import Graph
from graphpress.graph.nodes import (
    attribute,
    control_inputs,
    data_inputs,
    edge_to,
    make_node,
    node_name,
    port_of,
)
from graphpress.graph.session import known_specs
from graphpress.graph.signatures import REFERENCE, output_types
from graphpress.rewrite.constants import Constants
from graphpress.rewrite.control_edges import drop_idle_control_edges
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.functions import inline_calls

_SWITCHES = ("Switch", "RefSwitch")
_IFS = ("If", "StatelessIf")
_CASES = ("Case", "StatelessCase")
_SELECTS = ("Select", "SelectV2")


def resolve_branches(edit: Edit) -> None:
    while choices := _constant_choices(edit):
        graph = edit.graph
        with edit.dropping_orphans():
            calls = [name for name in choices if graph[name].op in (*_IFS, *_CASES)]
            switches = {name: c for name, c in choices.items() if graph[name].op in _SWITCHES}
            for name in choices.keys() - switches.keys():
                graph.replace(_chosen(graph[name], choices[name]))
            _resolve_switches(edit, switches)
            if calls:
                inline_calls(graph, calls)
            drop_idle_control_edges(graph)


def _constant_choices(edit: Edit) -> dict[str, int]:
    graph, named = edit.graph, edit.named
    predicates = {
        node.name: node.input[1 if node.op in _SWITCHES else 0]
        for node in graph.nodes.values()
        if node.op in (*_IFS, *_CASES, *_SELECTS)
        or (node.op in _SWITCHES and node.name not in named)
    }
    if not predicates:
        return {}
    constants = Constants(graph, edit.fed)
    constants.compute(predicates.values())
    values = {name: constants.get(edge) for name, edge in predicates.items()}
    choices = {
        name: int(value)
        for name, value in values.items()
        if value is not None and not value.ndim and value.dtype.kind in "bi"
    }
    if broadcasting := [name for name in choices if graph[name].op == "SelectV2"]:
        specs = known_specs(graph)
        for name in broadcasting:
            taken = specs.get(graph[name].input[2 - choices[name]])
            if taken is None or taken.shape is None or taken != specs.get(name):
                del choices[name]
    return choices


def _chosen(node: NodeDef, choice: int) -> NodeDef:
    waits = [*control_inputs(node), f"^{node_name(node.input[0])}"]
    if node.op in _SELECTS:
        return make_node(
            "Identity", node.name, [node.input[2 - choice], *waits], T=attribute(node, "T")
        )
    if node.op in _IFS:
        function = node.attr["then_branch" if choice else "else_branch"].func
    else:
        branches = node.attr["branches"].list.func
        function = branches[choice if 0 <= choice < len(branches) else -1]
    edges = [*data_inputs(node)[1:], *waits]
    call = make_node("StatefulPartitionedCall", node.name, edges, f=function)
    for name in ("Tin", "Tout"):
        call.attr[name].CopyFrom(node.attr[name])
    return call


def _resolve_switches(edit: Edit, live_ports: dict[str, int]) -> None:
    """What reads the other port of a Switch is dead, as far as a Merge that has a live input."""
    graph = edit.graph
    dead: set[str] = set()

    def is_dead(edge: str) -> bool:
        name = node_name(edge)
        is_other_port = name in live_ports and edge[0] != "^" and port_of(edge) != live_ports[name]
        return is_other_port or name in dead

    order = graph.in_order() if live_ports else []
    for node in order:
        if node.op in control_flow.MERGE:
            forward = (
                e for e in data_inputs(node) if graph[e].op not in control_flow.NEXT_ITERATION
            )
            is_reached = not all(map(is_dead, forward))
        else:
            is_reached = node.op == "ControlTrigger" or not any(map(is_dead, node.input))
        if not is_reached:
            dead.add(node.name)
    for name in filter(is_dead, edit.outputs):
        raise InputError(f"the output {name!r} is in a branch that is never taken: choose another")

    sources = {edge_to(name, port): name for name, port in live_ports.items()}
    read = {*edit.outputs, *(edge for node in order for edge in node.input)}
    for node in order:
        if node.name in dead:
            continue
        live = [edge for edge in node.input if not is_dead(edge)]
        data = [edge for edge in live if edge[0] != "^"]
        if node.name in live_ports:
            edges = [node.input[0], *control_inputs(node), f"^{node_name(node.input[1])}"]
            graph.replace(_forwarding(graph, node, edges))
        elif node.op in control_flow.MERGE and len(data) == 1 < len(data_inputs(node)):
            index = f"{node.name}:1"
            if index in edit.outputs:
                raise InputError(f"the output {index!r} is a constant at inference: leave it out")
            if index in read:
                position = list(node.input).index(data[0])
                sources[index] = graph.put_constant(index, position, tf.int32, [f"^{node.name}"])
            graph.replace(_forwarding(graph, node, data))
        else:
            node.input[:] = live
            if node.op in control_flow.MERGE:
                node.attr["N"].i = len(data)
    for name in dead - edit.fed:
        del graph.nodes[name]
    for name in dead & edit.fed:  # It stays, so that it can still be fed.
        dtype = tf.as_dtype(output_types(graph[name], graph.functions)[0])
        graph.replace(make_node("Placeholder", name, dtype=dtype))
    edit.rewire(sources)


def _forwarding(graph: Graph, node: NodeDef, edges: list[str]) -> NodeDef:
    # The original freeze_graph leaves RefSwitch nodes that read constants.
    types = output_types(graph[edges[0]], graph.functions)
    op = (
        "RefIdentity"
        if node.op.startswith("Ref") and max(types, default=0) > REFERENCE
        else "Identity"
    )
    return make_node(op, node.name, edges, T=attribute(node, "T"))
