"""State that a frozen graph carries from call to call, as a stateful RNN or a seed generator does.

It stays in TensorFlow's own variables and tables. The graph gives each its first value during a
session's first call, so there is no init step and no checkpoint.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import (
    VARIABLES,
    attribute,
    make_compact_constant,
    make_node,
    node_name,
    set_attributes,
)

# The mark is in `shared_name`, which survives every transform, and which lets the signatures of a
# SavedModel share one variable.
_PREFIX = "carried_state/"
_CHECKS = ("VarIsInitializedOp", "IsVariableInitialized")


class Initializer(NamedTuple):
    variable: str
    is_initialized: str  # Feeding False to this tensor sets the variable back to its first value.
    done: str


def is_state(node: NodeDef) -> bool:
    return "shared_name" in node.attr and node.attr["shared_name"].s.startswith(_PREFIX.encode())


def is_unfrozen(node: NodeDef) -> bool:
    """Whether it is a variable that has no value without a checkpoint."""
    return node.op in VARIABLES and not is_state(node)


def has_state(graph: Graph) -> bool:
    return any(map(is_state, graph.nodes.values()))


def mark_as_state(node: NodeDef) -> None:
    set_attributes(node, shared_name=_PREFIX + node.name)
    node.attr.pop("container", None)


def carry(graph: Graph, name: str, value: np.ndarray) -> None:
    """Initializes a variable on the first call, and makes its users wait for that."""
    users = [node for node in graph.nodes.values() if name in node.input]
    done, _ = add_initializer(graph, name, value)
    for user in users:
        user.input.append(f"^{done}")


def add_initializer(graph: Graph, name: str, value: np.ndarray) -> tuple[str, NodeDef]:
    """Returns the node to wait for, and the assignment, which runs in the first call only."""

    def put(op: str, *inputs: str, **attributes: object) -> str:
        return graph.put(make_node(op, graph.free_name(f"{name}/first/{op}"), inputs, **attributes))

    mark_as_state(variable := graph[name])
    dtype = attribute(variable, "dtype")
    array = np.asarray(value, object if dtype == tf.string else None)
    first = graph.put(make_compact_constant(graph.free_name(f"{name}/first/value"), array, dtype))
    if variable.op == "VarHandleOp":
        switch = put("Switch", first, put("VarIsInitializedOp", name), T=dtype)
        assignment = put("AssignVariableOp", name, switch, dtype=dtype)
        assigned = put("ReadVariableOp", name, f"^{assignment}", dtype=dtype)
    else:
        switch = put("Switch", first, put("IsVariableInitialized", name, dtype=dtype), T=dtype)
        assigned = assignment = put("Assign", name, switch, T=dtype, validate_shape=False)
    return put("Merge", assigned, f"{switch}:1", T=dtype, N=2), graph[assignment]


def initializers(graph: Graph) -> Iterator[Initializer]:
    for merge in (node for node in graph.nodes.values() if node.op == "Merge"):
        for switch in (graph[edge] for edge in merge.input if graph[edge].op == "Switch"):
            check = graph[switch.input[1]]
            if check.op in _CHECKS and is_state(graph[check.input[0]]) and not check.input[1:]:
                yield Initializer(check.input[0], check.name, merge.name)


def after_state(graph: Graph) -> set[str]:
    """The state's nodes, and all that read them or wait for them, however indirectly."""
    reached: set[str] = set()
    for node in graph.in_order() if has_state(graph) else ():
        if is_state(node) or any(node_name(edge) in reached for edge in node.input):
            reached.add(node.name)
    return reached


def stateful_ends(graph: Graph) -> list[str]:
    """The nodes to run so that a call makes all of its updates, whatever else is fetched."""
    return sorted(after_state(graph).difference(graph.readers()))
