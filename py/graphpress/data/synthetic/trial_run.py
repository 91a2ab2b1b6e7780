"""Runs a graph that may be broken: without side effects, with fixed seeds and a time limit."""

import copy
import re
from collections.abc import Collection, Sequence

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.python.util import _pywrap_util_port

from graphpress.base.quiet import silenced_stderr
from graphpress.graph.carried_state import has_state, is_unfrozen
from graphpress.graph.index import Graph
from graphpress.graph.library import callees, with_bodies
from graphpress.graph.nodes import (
    FEEDABLE,
    attribute,
    constant_size,
    constant_value,
    is_int8,
    is_stateful,
    make_node,
    node_name,
    port_name,
    set_attributes,
)
from graphpress.graph.session import (
    Feeds,
    clear_annotations,
    in_one_line,
    open_session,
    without_annotations,
)
from graphpress.graph.signatures import op_definition, output_types
from graphpress.rewrite.constants import Constants
from graphpress.rewrite.control_edges import TABLE_INITIALIZERS, is_random

_HARMLESS = (
    *TABLE_INITIALIZERS,
    *("HashTable", "MutableHashTable", "MutableDenseHashTable", "LookupTable"),
    *("TensorArray", "Stack", "Assert", "CheckNumerics", "Print"),
)
_VARIABLE_OP = re.compile("Var|^Resource|^Rng|^Stateful")  # Those of carried state.
# Larger constants are fed, which spares the several copies that TensorFlow makes of a graph.
_LARGEST_EMBEDDED = 2**12


def obstacle(graph: Graph, outputs: Sequence[str], fed: Collection[str]) -> str | None:
    """Why a graph must not or cannot be run, if that shows from its nodes."""
    needed = graph.ancestors(outputs, fed)
    return node_obstacle(graph, *(node for node in graph.nodes.values() if node.name in needed))


def node_obstacle(graph: Graph, *nodes: NodeDef) -> str | None:
    for node in with_bodies(nodes, graph.functions):
        if is_int8(node) or callees(node, graph.functions):
            continue
        if not op_definition(node, graph.functions):
            return f"this TensorFlow lacks the op {node.op} of {node.name!r}"
        if is_unfrozen(node):
            return f"{node.name!r} is a variable, so the graph is not frozen"
        is_harmless = node.op.startswith(_HARMLESS) or _VARIABLE_OP.search(node.op)
        if is_stateful(node) and not is_random(node.op) and not is_harmless:
            return f"{node.name!r} ({node.op}) reaches outside the graph"
    return None


class TrialRun:
    def __init__(
        self, original: Graph, outputs: Sequence[str], fed: Collection[str], optimized: bool = False
    ) -> None:
        """With `optimized` it runs as for users: weights stay constants, and Grappler is on."""
        self._optimized = optimized
        graph = copy.copy(original)  # Its nodes are replaced below, and never changed.
        graph.nodes = dict(original.nodes)
        self._fed = {name for name in fed if node_name(name) in graph.nodes}
        _cut(graph, self._fed, outputs)
        graph.prune([*outputs, *self._fed])
        if _pywrap_util_port.IsMklEnabled() and not optimized:
            _declare_constant_filters(graph, set(map(node_name, self._fed)))
        self._weight_nodes: list[NodeDef] = []
        for node in list(graph.nodes.values()):
            if _is_large_weight(node) and not optimized:
                self._weight_nodes.append(node)
                graph.put(make_node("Placeholder", node.name, dtype=attribute(node, "dtype")))

        self._graph_def, self._has_state = graph.to_graph_def(), has_state(graph)
        clear_annotations(graph, self._graph_def.node)
        bodies = (n for function in self._graph_def.library.function for n in function.node_def)
        self._random_nodes = [n for n in (*self._graph_def.node, *bodies) if is_random(n.op)]
        for node in self._random_nodes:
            set_attributes(node, seed=1, seed2=1)
        with_results = (
            n for n in outputs if is_int8(graph[n]) or output_types(original[n], graph.functions)
        )
        self._fetches = {name: port_name(name) for name in with_results}
        self._targets = [name for name in outputs if name not in self._fetches]
        self._session: tf.compat.v1.Session | None = None
        self._weights: dict[str, np.ndarray] = {}

    def __call__(self, feeds: Feeds, seconds: float) -> dict[str, np.ndarray]:
        options = tf.compat.v1.RunOptions(timeout_in_ms=int(seconds * 1000))
        with silenced_stderr(), in_one_line("it does not run"):  # Print nodes would chatter.
            # A new session starts the random numbers and the state again.
            if self._session is None or self._random_nodes or self._has_state:
                self._session = open_session(self._graph_def, self._optimized)
                self._weights = {port_name(n.name): constant_value(n) for n in self._weight_nodes}
            values = self._weights | {port_name(k): v for k, v in feeds.items() if k in self._fed}
            if self._targets:
                self._session.run(self._targets, values, options)
            results = self._session.run(self._fetches, values, options)
        return {name: np.asarray(value) for name, value in results.items()}

    def release(self) -> None:
        """Frees its copies of the weights, until the next call."""
        self._session, self._weights = None, {}


def _cut(graph: Graph, fed: Collection[str], outputs: Sequence[str]) -> None:
    """An inner node that is fed becomes a placeholder, so that it takes any shape."""
    edges = [*outputs, *fed, *(edge for node in graph.nodes.values() for edge in node.input)]
    with_ports = {node_name(edge) for edge in edges if ":" in edge}
    for node in map(graph.__getitem__, fed):
        types = output_types(node, graph.functions)
        if types and node.name not in with_ports and node.op not in FEEDABLE:
            graph.put(make_node("Placeholder", node.name, dtype=tf.as_dtype(types[0]).base_dtype))


def _declare_constant_filters(graph: Graph, fed: Collection[str]) -> None:
    """At batch 1, oneDNN is 1,000 times slower unless it is told that a filter is constant.

    TensorFlow tells it only of Const nodes, so this makes the substitution in its stead.
    """
    constants = Constants(graph, fed, dequantize=True)
    for node in list(graph.nodes.values()):
        if (
            node.op == "Conv2D"
            and constants.has(node.input[1])
            and attribute(node, "T") == tf.float32
        ):
            node = without_annotations(graph, node)
            node.op = "_MklNativeConv2D"
            set_attributes(node, is_filter_const=True, _kernel="MklNameChangeOp")
            graph.put(node)


def _is_large_weight(node: NodeDef) -> bool:
    is_large = node.op == "Const" and constant_size(node) > _LARGEST_EMBEDDED
    return is_large and not node.input and attribute(node, "dtype").is_floating
