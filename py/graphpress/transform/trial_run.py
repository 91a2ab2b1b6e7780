"""Runs a graph of unknown health a few times: without side effects, repeatably, and not forever."""

from collections.abc import Collection, Sequence

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.library import callees, with_bodies
from graphpress.graph.nodes import (
    FEEDABLE,
    VARIABLES,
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
from graphpress.graph.session import Feeds, in_one_line, open_session, without_annotations
from graphpress.graph.signatures import op_definition, output_types
from graphpress.quiet import silenced_stderr
from graphpress.rewrite.control_edges import TABLE_INITIALIZERS, is_random

_HARMLESS = (
    *TABLE_INITIALIZERS,
    *("HashTable", "MutableHashTable", "MutableDenseHashTable", "LookupTable"),
    *("TensorArray", "Stack", "Assert", "CheckNumerics", "Print"),
)
# Larger constants are fed, which spares the several copies that TensorFlow makes of a graph.
_LARGEST_EMBEDDED = 2**12


def obstacle(graph: Graph, outputs: Sequence[str], fed: Collection[str]) -> str | None:
    """Why a graph must not or cannot be run, if that shows from its nodes."""
    needed = graph.ancestors(outputs, fed)
    for node in with_bodies((n for n in graph.nodes.values() if n.name in needed), graph.functions):
        if is_int8(node) or callees(node, graph.functions):
            continue
        if not op_definition(node, graph.functions):
            return f"this TensorFlow lacks the op {node.op} of {node.name!r}"
        if node.op in VARIABLES:
            return f"{node.name!r} is a variable, so the graph is not frozen"
        if is_stateful(node) and not is_random(node.op) and not node.op.startswith(_HARMLESS):
            return f"{node.name!r} ({node.op}) reaches outside the graph"
    return None


def _is_large_weight(node: NodeDef) -> bool:
    is_large = node.op == "Const" and constant_size(node) > _LARGEST_EMBEDDED
    return is_large and not node.input and attribute(node, "dtype").is_floating


class TrialRun:
    def __init__(self, graph: Graph, outputs: Sequence[str], fed: Collection[str]) -> None:
        fed = [name for name in fed if node_name(name) in graph.nodes]
        self._fed = set(fed)
        self._weights: dict[str, np.ndarray] = {}
        self._targets = [
            name
            for name in outputs
            if not output_types(graph[name], graph.functions) and not is_int8(graph[name])
        ]
        self._fetches = {name: port_name(name) for name in outputs if name not in self._targets}
        # An inner node that is fed becomes a placeholder, so that it takes any shape.
        ports = {e for node in graph.nodes.values() for e in node.input if ":" in e} | set(outputs)
        with_ports = {node_name(edge) for edge in (*ports, *fed) if ":" in edge}
        cuts = {
            n
            for n in fed
            if node_name(n) not in with_ports
            and graph[n].op not in FEEDABLE
            and output_types(graph[n], graph.functions)
        }
        needed = graph.ancestors([*outputs, *fed], [*cuts, *(f"^{name}" for name in cuts)]) | cuts
        nodes = []
        for node in (node for node in graph.in_order() if node.name in needed):
            if node.name in cuts:
                dtype = tf.as_dtype(output_types(node, graph.functions)[0]).base_dtype
                node = make_node("Placeholder", node.name, dtype=dtype)
            elif _is_large_weight(node):
                self._weights[port_name(node.name)] = constant_value(node)
                node = make_node("Placeholder", node.name, dtype=attribute(node, "dtype"))
            nodes.append(without_annotations(graph, node))
        self._graph_def = graph.to_graph_def(nodes)
        bodies = (n for function in self._graph_def.library.function for n in function.node_def)
        for node in (*self._graph_def.node, *bodies):
            if is_random(node.op):
                set_attributes(node, seed=1, seed2=1)
        self._is_random = any(is_random(n.op) for n in with_bodies(nodes, graph.functions))
        self._session: tf.compat.v1.Session | None = None

    def __call__(self, feeds: Feeds, seconds: float) -> dict[str, np.ndarray]:
        values = self._weights | {port_name(k): v for k, v in feeds.items() if k in self._fed}
        options = tf.compat.v1.RunOptions(timeout_in_ms=int(seconds * 1000))
        with silenced_stderr(), in_one_line("it does not run"):  # Print nodes would chatter.
            if self._session is None or self._is_random:  # A new one starts the numbers again.
                self._session = open_session(self._graph_def, optimized=False)
            if self._targets:
                self._session.run(self._targets, values, options)
            results = self._session.run(self._fetches, values, options)
        return {name: np.asarray(value) for name, value in results.items()}
