"""Finds and evaluates the tensors that depend on constants alone."""

import contextlib
from collections.abc import Collection, Iterable

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph import control_flow
from graphpress.graph.index import Graph
from graphpress.graph.limits import check_total, least_bytes
from graphpress.graph.nodes import (
    FEEDABLE,
    attribute,
    constant_value,
    data_inputs,
    is_int8,
    is_stateful,
    make_node,
    node_name,
    port_name,
)
from graphpress.graph.session import TensorSpec, open_session

_FORWARDS = ("Identity", "Switch", "Enter")


class Constants:
    """The tensors that have one value whenever they run, also in a loop or a branch."""

    def __init__(self, graph: Graph, fed: Collection[str], dequantize: bool = False) -> None:
        """Without `dequantize`, quantized weights do not count, and so stay as they are."""
        self._graph = graph
        self._values: dict[str, np.ndarray | None] = {}
        self._fixed: set[str] = set()
        for node in graph.in_order():
            is_excluded = node.name in fed or (is_quantization(node) and not dequantize)
            if not is_excluded and _is_pure(node) and all(map(self.has, _operands(node))):
                self._fixed.add(node.name)

    def has(self, tensor: str) -> bool:
        return node_name(tensor) in self._fixed

    def get(self, tensor: str) -> np.ndarray | None:
        if not self.has(tensor):
            return None
        if (source := self._source(tensor)).op == "Const":
            return constant_value(source)
        self.compute([tensor])
        return self._values[tensor]

    def compute(self, tensors: Iterable[str]) -> None:
        """Readies many values for `get` at once, which is much quicker than one at a time."""
        wanted = [t for t in dict.fromkeys(tensors) if self.has(t) and t not in self._values]
        if wanted := [t for t in wanted if self._source(t).op != "Const"]:
            self._values |= evaluate(self._graph, wanted)

    def _source(self, tensor: str) -> NodeDef:
        node = self._graph[tensor]
        while node.op in _FORWARDS:
            node = self._graph[node.input[0]]
        return node


def is_quantization(node: NodeDef) -> bool:
    """True for nodes whose folding would undo a file's compression, or lose a trained range."""
    return node.op.startswith(("Dequantize", "FakeQuant", "QuantizeAndDequantize"))


def _is_pure(node: NodeDef) -> bool:
    if node.op in control_flow.OPS:
        return node.op == "Switch" or (node.op == "Enter" and attribute(node, "is_constant"))
    return not (is_int8(node) or node.op in FEEDABLE or is_stateful(node))


def _operands(node: NodeDef) -> list[str]:
    return node.input[:1] if node.op == "Switch" else data_inputs(node)


def evaluate(graph: Graph, tensors: Collection[str]) -> dict[str, np.ndarray | None]:
    """Runs constant subgraphs outside their loops and branches. None for those that fail."""

    def plain(edge: str) -> str:
        return node_name(edge) if graph[edge].op == "Switch" else edge

    nodes: dict[str, NodeDef] = {}
    edges: dict[str, list[str]] = {}
    stack = list(tensors)
    while stack:
        if (node := graph[stack.pop()]).name not in nodes:
            stack += (operands := _operands(node))
            if node.op in _FORWARDS:
                node = make_node("Identity", node.name, T=attribute(node, "T"))
            nodes[node.name] = node
            edges[node.name] = list(map(plain, operands))
    graph_def = graph.to_graph_def(nodes.values())
    for node in graph_def.node:
        node.input[:] = edges[node.name]
        node.device = ""
        node.attr.pop("_output_shapes", None)
    fetches = {tensor: port_name(plain(tensor)) for tensor in tensors}
    values: dict[str, np.ndarray | None] = dict.fromkeys(tensors)
    with open_session(graph_def, optimized=False) as session:
        results = {
            t: TensorSpec.of(session.graph.get_tensor_by_name(x)) for t, x in fetches.items()
        }
        check_total({t: least_bytes(*spec) for t, spec in results.items()}, "the folded constants")
        try:
            values |= session.run(fetches)
        except tf.errors.OpError:  # Such as a node in a branch that is never taken.
            for tensor, fetch in fetches.items():
                with contextlib.suppress(tf.errors.OpError):
                    values[tensor] = session.run(fetch)
    return {t: None if value is None else _as_array(value) for t, value in values.items()}


def _as_array(value: object) -> np.ndarray:
    return np.asarray(value, object if isinstance(value, bytes) else None)
