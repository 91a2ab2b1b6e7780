"""Control edges: which of them do anything, and removing the rest.

One can order a side effect, or put a node inside a loop or a branch of TensorFlow 1's control flow.
"""

from collections.abc import Callable

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.carried_state import after_state
from graphpress.graph.control_flow import guarded_nodes
from graphpress.graph.index import Graph
from graphpress.graph.library import callees, with_bodies
from graphpress.graph.nodes import (
    control_inputs,
    data_inputs,
    is_stateful,
    make_node,
    node_name,
)
from graphpress.graph.signatures import REFERENCE, input_types
from graphpress.rewrite.edit import Edit

OpTest = Callable[[str], bool]

TABLE_INITIALIZERS = ("InitializeTable", "LookupTableImport")  # Prefixes.


def is_random(op: str) -> bool:
    return op.startswith("Random") or op in ("TruncatedNormal", "Multinomial")


def has_effect(graph: Graph, node: NodeDef, ignored: OpTest) -> bool:
    """Whether it matters when a node runs, or that it runs at all."""
    for each in with_bodies([node], graph.functions):
        if callees(each, graph.functions) or is_random(each.op):
            continue
        if not ignored(each.op) and is_stateful(each):
            return True
    return False


def drop_idle_control_edges(graph: Graph, ignored: OpTest = lambda op: False) -> None:
    """Waiting for a node matters if it is in a loop or a branch, or follows a side effect."""
    if not any(map(control_inputs, graph.nodes.values())):
        return
    guarded = guarded_nodes(graph)
    follows_effect: set[str] = set()
    in_loops = any(node.op == "LoopCond" for node in graph.nodes.values())
    # A loop's back edges bring effects to nodes that the first pass has already seen.
    for last_pass in (False, True) if in_loops else (True,):
        for node in graph.in_order():
            if last_pass:
                waits = [
                    edge
                    for edge in control_inputs(node)
                    if edge[1:] in guarded or edge[1:] in follows_effect
                ]
                node.input[:] = data_inputs(node) + waits
            follows = any(node_name(edge) in follows_effect for edge in node.input)
            if follows or has_effect(graph, node, ignored):
                follows_effect.add(node.name)


def disarm(graph: Graph, node: NodeDef) -> None:
    """Turns a node into a no-op that stays in its loop or branch, for its control dependents."""
    plain = [
        (edge, dtype)
        for edge, dtype in zip(node.input, input_types(node, graph.functions), strict=False)
        if dtype != tf.resource and dtype < REFERENCE
    ]
    if plain:
        edges, dtype = [plain[0][0], *control_inputs(node)], tf.as_dtype(plain[0][1])
        graph.replace(make_node("Identity", node.name, edges, T=dtype))
    else:
        graph.replace(make_node("NoOp", node.name, (f"^{node_name(e)}" for e in node.input)))


def remove_control_dependencies(edit: Edit) -> None:
    graph = edit.graph
    needed = guarded_nodes(graph) | after_state(graph)
    for node in graph.nodes.values():
        waits = [
            edge
            for edge in control_inputs(node)
            if edge[1:] in needed or graph[edge].op.startswith(TABLE_INITIALIZERS)
        ]
        node.input[:] = data_inputs(node) + waits
        if waits:
            edit.note("kept the edges that a loop, a branch, a table or state needs", node.name)
