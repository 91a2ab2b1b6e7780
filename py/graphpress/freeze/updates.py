"""Tells the state that a model carries between calls from the variables that only training updates.

A variable is state if a call for inference updates it, and its value reaches an output.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.freeze.variables import FORWARDS, UPDATE
from graphpress.graph import control_flow
from graphpress.graph.index import Graph
from graphpress.graph.library import Body, callees, with_bodies
from graphpress.graph.loops import WHILE
from graphpress.graph.nodes import (
    FEEDABLE,
    attribute,
    control_inputs,
    data_inputs,
    edge_to,
    is_for_training,
    make_constant,
    make_node,
    node_name,
)
from graphpress.graph.signatures import REFERENCE, Functions, input_types
from graphpress.rewrite.branches import resolve_branches
from graphpress.rewrite.constants import Constants
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.pins import pin_by_convention

_OTHER_UPDATE = re.compile("LookupTable(Insert|Remove)|Rng|Stateful")


class Call(NamedTuple):
    """Outputs that are fetched together."""

    outputs: Sequence[str]
    # True for the main signature, whose updates are kept even if they train.
    may_learn: bool = False


class _Update(NamedTuple):
    target: str
    node: NodeDef  # The update, or the loop or branch that holds it.


def find_state(
    edit: Edit, values: Mapping[str, np.ndarray], tables: Collection[str], calls: Sequence[Call]
) -> set[str]:
    """Among these variables and tables. The calls must be inlined, and the inputs declared ones."""
    graph = edit.graph
    origins = {name: name for name in (*values, *tables)}
    if not (updates := list(_updates(graph, origins))):
        return set()
    calls = [call for call in calls if call.may_learn or not _trains(graph, call, updates)]
    outputs = [tensor for call in calls for tensor in call.outputs]
    needed = graph.ancestors(outputs)
    updates = [each for each in updates if each.node.name in needed]
    # Seeds and counters are state, whichever branch updates them.
    state = {
        name for name, _ in updates if name in tables or np.asarray(values[name]).dtype.kind in "iu"
    }
    flags = {k: v for k, v in values.items() if np.asarray(v).dtype == bool and not np.ndim(v)}
    while any(name not in state for name, _ in updates):
        state |= _updated_at_inference(Edit(graph, edit.inputs, outputs), origins, flags)
        if state.isdisjoint(flags):
            break
        flags = {name: value for name, value in flags.items() if name not in state}

    reached = _sources(graph, outputs)
    while late := {u.node.name for u in updates if u.target in state & reached} - reached:
        reached |= _sources(graph, late)
    return state & reached


def updated_arguments(function: FunctionDef, functions: Functions) -> set[int]:
    body = Body.of(function, functions, {})
    updates = _updates(body.graph, {name: name for name in body.arguments})
    return {body.arguments.index(name) for name, _ in updates}


def _updates(graph: Graph, origins: Mapping[str, str]) -> Iterator[_Update]:
    """`origins` gives the variable or table that each of some tensors is the handle of."""
    origins = dict(origins)
    for node in graph.in_order():
        if not any(edge in origins for edge in node.input):
            continue
        typed = enumerate(zip(node.input, input_types(node, graph.functions), strict=False))
        handles = {
            index: origins[edge]
            for index, (edge, dtype) in typed
            if edge in origins and (dtype == tf.resource or dtype > REFERENCE)
        }
        if not handles:
            continue
        first = next(iter(handles.values()))
        if node.op in FORWARDS:
            origins |= {
                edge_to(node.name, port): first for port in range(1 + ("Switch" in node.op))
            }
        elif node.op in ("IdentityN", *WHILE):
            origins |= {edge_to(node.name, port): name for port, name in handles.items()}
        if functions := callees(node, graph.functions):
            skipped = int(node.op.endswith(("If", "Case")))
            for function in (graph.functions[name] for name in functions):
                body = Body.of(function, graph.functions, node.attr)
                inner = {
                    argument: handles[index]
                    for index, argument in enumerate(body.arguments, skipped)
                    if index in handles
                }
                yield from (_Update(name, node) for name, _ in _updates(body.graph, inner))
        elif UPDATE.search(node.op) or _OTHER_UPDATE.match(node.op):
            origins[node.name] = first  # An update of a reference variable gives the reference.
            is_initializer = node.name == f"{first}/Assign"
            if not is_initializer and node.op != "DisableCopyOnRead":
                yield from (_Update(name, node) for name in handles.values())


def _trains(graph: Graph, call: Call, updates: Sequence[_Update]) -> bool:
    """As a signature for training or restoring does, or a list of all the nodes of a graph."""
    needed = graph.ancestors(call.outputs)
    behind = graph.ancestors(each.node.name for each in updates if each.node.name in needed)
    nodes = with_bodies((graph[name] for name in behind), graph.functions)
    return any(is_for_training(node) or node.op.startswith("Restore") for node in nodes)


def _updated_at_inference(
    original: Edit, origins: Mapping[str, str], flags: Mapping[str, object]
) -> set[str]:
    """With the switches for training off, and the boolean variables `flags` as they were saved."""
    graph, outputs, fed = original.graph.copy(), original.outputs, original.fed
    ends = [
        graph.put(make_node("NoOp", graph.free_name("end"), [f"^{node_name(x)}"])) for x in outputs
    ]
    pin_by_convention(edit := Edit(graph, [], []))
    for node in list(graph.nodes.values()):
        is_read = node.op == "ReadVariableOp" or (
            node.op == "Identity" and attribute(node, "T") == tf.bool
        )
        if is_read and (name := _behind(graph, node.input[0]).name) in flags:
            graph.put(make_constant(node.name, flags[name], waits=control_inputs(node)))
        elif node.name not in fed and _is_switch(node):  # It is off, or at its default.
            graph.put(
                make_node("Identity", node.name, node.input, T=tf.bool)
                if node.input
                else make_constant(node.name, False)
            )
    resolve_branches(edit)
    graph.prune(name for name in ends if name in graph.nodes)
    constants = Constants(graph, ())
    updates = _updates(graph, origins)
    return {name for name, node in updates if not _adds_zero(graph, constants, node)}


def _is_switch(node: NodeDef) -> bool:
    if node.op not in FEEDABLE or attribute(node, "dtype") != tf.bool:
        return False
    return not tf.TensorShape(attribute(node, "shape")).rank


def _adds_zero(graph: Graph, constants: Constants, node: NodeDef) -> bool:
    """A fused batch norm of TensorFlow 1 stops its moving averages with a factor of zero."""
    if not node.op.startswith(("AssignAdd", "AssignSub")):
        return False
    step = _behind(graph, node.input[1])
    factors = map(constants.get, step.input[:2]) if step.op == "Mul" else ()
    return any(factor is not None and not factor.any() for factor in factors)


def _behind(graph: Graph, tensor: str) -> NodeDef:
    while graph[tensor].op == "Identity":
        tensor = graph[tensor].input[0]
    return graph[tensor]


def _sources(graph: Graph, tensors: Collection[str]) -> set[str]:
    """The nodes whose values these tensors are computed from, or which choose their branch."""
    seen: set[str] = set()
    stack = list(tensors)
    while stack:
        if (edge := stack.pop()) in seen:
            continue
        seen.add(edge)
        node = graph[edge]
        edges = data_inputs(node)
        if node.op.startswith("FusedBatchNorm") and attribute(node, "is_training"):
            edges = edges if ":" in edge else edges[:3]
        pivots = (wait[1:] for wait in control_inputs(node))
        stack += [*edges, *(x for x in pivots if _behind(graph, x).op in control_flow.SWITCH)]
    return set(map(node_name, seen))
