"""Restores a model in a session, and reads out its variables and lookup tables."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.base.errors import InputError
from graphpress.graph.carried_state import add_initializer, is_state, mark_as_state
from graphpress.graph.index import Graph
from graphpress.graph.library import prune_library
from graphpress.graph.limits import TOO_MANY_WEIGHTS, check_total
from graphpress.graph.nodes import attribute, make_node, node_name, port_name, variable_size
from graphpress.graph.session import in_one_line, open_session

_TOO_LARGE = f"{TOO_MANY_WEIGHTS}, or leave some out with freeze_graph's --variable_names_denylist"


@dataclass
class Recipe:
    """How a model gets its state: values for some variables, then ops to run in order."""

    origin: str  # For messages.
    values: dict[str, np.ndarray] = field(default_factory=dict)
    tables: dict[str, tuple[np.ndarray, ...]] = field(default_factory=dict)  # Keys and values.
    steps: list[tuple[str, Mapping[str, str]]] = field(default_factory=list)  # Op and feeds.


@dataclass
class State:
    values: dict[str, np.ndarray]
    tables: dict[str, tuple[np.ndarray, ...]]


def is_table(node: NodeDef) -> bool:
    return node.op.startswith(("HashTable", "MutableHashTable", "MutableDenseHashTable"))


def table_op(table: NodeDef, verb: str) -> str:
    return f"LookupTable{verb}{'V2' if table.op.endswith('V2') else ''}"


def fills_itself(graph: Graph, table: NodeDef, among: Collection[NodeDef]) -> bool:
    """True for a table that is filled before each read, as in a frozen graph."""
    if is_state(table):
        return True
    readers = [node for node in among if table.name in node.input]
    fills = {node.name for node in readers if node.op == table_op(table, "Import")}
    return bool(fills) and all(fills & graph.ancestors([node.name]) for node in readers)


def restore(
    graph: Graph, recipe: Recipe, variables: Collection[str], tables: Collection[str]
) -> State:
    sizes = {n: variable_size(graph[n]) * attribute(graph[n], "dtype").size for n in variables}
    check_total(sizes, "the frozen variables", _TOO_LARGE)
    if not recipe.steps and {*recipe.values, *recipe.tables} >= {*variables, *tables}:
        return State(
            {n: recipe.values[n] for n in variables}, {n: recipe.tables[n] for n in tables}
        )
    roots = [*variables, *tables, *recipe.values, *(op for op, _ in recipe.steps)]
    roots += [name for _, feeds in recipe.steps for name in feeds]
    graph = graph.copy()
    graph.prune(roots)
    prune_library(graph)

    def put(op: str, *inputs: str, **attributes: object) -> str:
        name = graph.free_name(f"{node_name(inputs[0]) if inputs else 'freeze'}/{op}")
        return graph.put(make_node(op, name, inputs, **attributes))

    reads, checks, assignments, feeds = {}, {}, [], {}
    for name in dict.fromkeys([*variables, *recipe.values]):
        dtype, is_resource = attribute(graph[name], "dtype"), graph[name].op == "VarHandleOp"
        if name in recipe.values:
            value = put("Placeholder", dtype=dtype)
            feeds[port_name(value)] = recipe.values[name]
            assign = ("AssignVariableOp", "dtype") if is_resource else ("Assign", "T")
            assignments.append(put(assign[0], name, value, **{assign[1]: dtype}))
        if name in variables and is_resource:
            reads[name], checks[name] = (
                put("ReadVariableOp", name, dtype=dtype),
                put("VarIsInitializedOp", name),
            )
        elif name in variables:
            reads[name], checks[name] = name, put("IsVariableInitialized", name, dtype=dtype)
    exports = {}
    for name in tables:
        types = {
            "Tkeys": attribute(graph[name], "key_dtype"),
            "Tvalues": attribute(graph[name], "value_dtype"),
        }
        export = put(table_op(graph[name], "Export"), name, **types)
        exports[name] = f"{export}:0", f"{export}:1"

    with open_session(graph.to_graph_def(), optimized=False) as session:
        with in_one_line(f"{recipe.origin} does not fit the graph"):
            session.run(assignments, feeds)
            for op, step_feeds in recipe.steps:
                session.run(node_name(op), {port_name(k): v for k, v in step_feeds.items()})
        for name, is_set in session.run({k: port_name(v) for k, v in checks.items()}).items():
            if not is_set:
                raise InputError(
                    f"{recipe.origin} has no value for the variable {name!r}: give this graph's "
                    "checkpoint, or name the variable's initializer in --initializer_nodes"
                )
        values = session.run({name: port_name(read) for name, read in reads.items()})
        with in_one_line("a lookup table stays empty; name its initializer in --initializer_nodes"):
            return State(values, session.run(exports))


def embed_table(graph: Graph, name: str, keys: np.ndarray, values: np.ndarray, once: bool) -> None:
    """Makes whatever reads a table fill it first. One that the model updates is filled `once`."""
    table = graph[name]
    types = attribute(table, "key_dtype"), attribute(table, "value_dtype")
    if table.op.startswith("HashTable"):  # Its order is a hash map's, and the file must repeat.
        order = np.argsort(keys, kind="stable")
        keys, values = keys[order], values[order]
    readers = [node for node in graph.nodes.values() if name in node.input]
    contents = [
        graph.put_constant(f"{name}/{role}", array, dtype)
        for role, array, dtype in zip(("keys", "values"), (keys, values), types, strict=True)
    ]
    fill = make_node(
        table_op(table, "Import"),
        graph.free_name(f"{name}/fill"),
        [name, *contents],
        Tin=types[0],
        Tout=types[1],
    )
    done = graph.put(fill)
    if once:  # The keys pass through a variable's initializer, which runs in the first call only.
        mark_as_state(table)
        flag = graph.free_name(f"{name}/filled")
        graph.put(make_node("VarHandleOp", flag, dtype=types[0], shape=tf.TensorShape(keys.shape)))
        done, assignment = add_initializer(graph, flag, keys)
        fill.input[1] = assignment.input[1]
        assignment.input.append(f"^{fill.name}")
    for reader in readers:
        reader.input.append(f"^{done}")
