"""A GraphDef that can be searched and edited."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDefLibrary
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.base.errors import InputError, nearest
from graphpress.graph.nodes import (
    PLACEHOLDERS,
    attribute,
    constant_value,
    is_large_constant,
    make_constant,
    node_name,
    port_of,
    tensor_name,
)
from graphpress.graph.signatures import op_definition, output_types

_EDGE = re.compile(r"[^:]+(:[0-9]+)?")
NEXT_ITERATION = ("NextIteration", "RefNextIteration")


class Graph:
    """Nodes by name. Editing it leaves the GraphDef that it came from as it was."""

    def __init__(self, graph_def: GraphDef, in_place: bool = False) -> None:
        """`in_place` saves a copy, for a GraphDef that nothing else will use."""
        copy = graph_def
        if not in_place:
            (copy := GraphDef()).CopyFrom(graph_def)
        self.versions = copy.versions
        self.functions = {each.signature.name: each for each in copy.library.function}
        self.gradients = FunctionDefLibrary(
            gradient=copy.library.gradient, registered_gradients=copy.library.registered_gradients
        )
        self._last_numbers: dict[str, int] = {}
        self.nodes: dict[str, NodeDef] = {}
        for node in copy.node:
            if self.nodes.setdefault(node.name, node) is not node:
                raise InputError(f"two nodes are named {node.name!r}: export the graph again")
            node.input[:] = [tensor_name(edge) for edge in node.input]
        for node in copy.node:
            for edge in node.input:
                if node_name(edge) not in self.nodes or not _EDGE.fullmatch(edge):
                    raise InputError(
                        f"Invalid input {edge} for node {node.name}, which the graph lacks: "
                        "the file may be cut short, so copy or export it again"
                    )

    def __getitem__(self, edge: str) -> NodeDef:
        return self.nodes[node_name(edge)]

    def copy(self) -> "Graph":
        return Graph(self.to_graph_def(self.nodes.values()), in_place=True)

    def light_copy(self, nodes: Collection[NodeDef] | None = None) -> "Graph":
        """It shares the large Consts, so an edit may replace those, but not change them."""
        return _with_shared_weights(
            self.to_graph_def([]), self.nodes.values() if nodes is None else nodes
        )

    @staticmethod
    def light_copy_of(graph_def: GraphDef) -> "Graph":
        empty = GraphDef(versions=graph_def.versions, library=graph_def.library)
        return _with_shared_weights(empty, graph_def.node)

    def put(self, node: NodeDef) -> str:
        """Adds a node, or replaces the one of its name. Returns the name."""
        self.nodes[node.name] = node
        return node.name

    def replace(self, node: NodeDef) -> None:
        """Puts a node in the place of the one of its name, and on the same device."""
        node.device = self.nodes[node.name].device
        self.put(node)

    def put_constant(
        self, name: str, value: object, dtype: tf.DType | None = None, waits: Iterable[str] = ()
    ) -> str:
        """Adds a Const under a free name like `name`, and returns that."""
        return self.put(make_constant(self.free_name(name), value, dtype, waits))

    def free_name(self, name: str) -> str:
        name = candidate = name.replace(":", "_")
        while candidate in self.nodes:
            self._last_numbers[name] = self._last_numbers.get(name, 0) + 1
            candidate = f"{name}_{self._last_numbers[name]}"
        return candidate

    def rename(self, names: Mapping[str, str]) -> None:
        """Renames nodes, in edges and colocation groups too."""
        groups = {f"loc:@{old}".encode(): f"loc:@{new}".encode() for old, new in names.items()}
        for node in self.nodes.values():
            node.name = names.get(node.name, node.name)
            node.input[:] = [renamed(edge, names) for edge in node.input]
            if "_class" in node.attr:
                peers = node.attr["_class"].list.s
                peers[:] = [groups.get(peer, peer) for peer in peers]
        self.nodes = {node.name: node for node in self.nodes.values()}

    def require(self, names: Iterable[str], source: str) -> None:
        for name in names:
            if node_name(name) not in self.nodes or not _EDGE.fullmatch(name):
                raise InputError(
                    f"{source} names {name!r}, which is not a node of the graph; "
                    f"the nearest are {nearest(node_name(name), self.nodes)}"
                )

    def tensors(self, names: Iterable[str], flag: str) -> list[str]:
        """The tensors that a user named, checked and in one spelling."""
        names = list(dict.fromkeys(tensor_name(name.strip()) for name in names if name.strip()))
        self.require(names, flag)
        for name in (name for name in names if ":" in name):
            is_known = op_definition(self[name], self.functions) is not None
            if is_known and port_of(name) >= len(output_types(self[name], self.functions)):
                raise InputError(f"{flag} names {name!r}, but that node has no such output")
        return names

    def constant(self, edge: str) -> np.ndarray | None:
        """Returns the value of a Const that has no control inputs, or else None."""
        node = self[edge]
        if node.op != "Const" or node.input:
            return None
        return constant_value(node)

    def placeholders(self) -> list[NodeDef]:
        return [node for node in self.nodes.values() if node.op in PLACEHOLDERS]

    def readers(self) -> dict[str, list[NodeDef]]:
        """For each node, those that read it, once for each edge."""
        readers = defaultdict(list)
        for node in self.nodes.values():
            for edge in node.input:
                readers[node_name(edge)].append(node)
        return readers

    def likely_outputs(self) -> list[str]:
        readers = self.readers()
        return [
            name
            for name, node in self.nodes.items()
            if name not in readers and node.op not in ("Const", "Assign", "NoOp", "Placeholder")
        ]

    def missing_outputs(self, flag: str) -> InputError:
        return InputError(f"{flag} is required; perhaps {','.join(self.likely_outputs()[:5])}")

    def declared_shape(self, placeholder: str) -> tf.TensorShape:
        shape = tf.TensorShape(attribute(self[placeholder], "shape"))
        # Before version 22, [] stood for any shape.
        return tf.TensorShape(None) if shape.rank == 0 and self.versions.producer < 22 else shape

    def ancestors(self, roots: Iterable[str], feeds: Collection[str] = ()) -> set[str]:
        """The nodes that run to compute `roots` when the tensors `feeds` are given."""
        found: set[str] = set()
        stack = list(roots)
        while stack:
            edge = stack.pop()
            is_fed = edge in feeds or (node_name(edge) in feeds and self[edge].op in PLACEHOLDERS)
            if not is_fed and node_name(edge) not in found:
                found.add(node_name(edge))
                stack += self[edge].input
        return found

    def prune(self, roots: Iterable[str]) -> None:
        needed = self.ancestors(roots)
        self.nodes = {name: node for name, node in self.nodes.items() if name in needed}

    def in_order(self) -> list[NodeDef]:
        """Each node after its inputs, apart from the back edges of loops."""
        ordered: dict[str, NodeDef] = {}
        entered: set[str] = set()
        stack = list(reversed(self.nodes.values()))
        while stack:
            node = stack[-1]
            inputs = (self[edge] for edge in reversed(node.input))
            waiting = [n for n in inputs if n.name not in ordered and n.op not in NEXT_ITERATION]
            if not waiting:
                ordered[stack.pop().name] = node
            elif node.name in entered:
                raise InputError(f"node {node.name!r} depends on itself: export the graph again")
            else:
                entered.add(node.name)
                stack += waiting
        return list(ordered.values())

    def to_graph_def(self, nodes: Iterable[NodeDef] | None = None) -> GraphDef:
        """The graph, or other nodes with this graph's versions and functions."""
        graph_def = GraphDef()
        if self.versions.ByteSize():
            graph_def.versions.CopyFrom(self.versions)
        if self.functions:
            graph_def.library.CopyFrom(self.gradients)
            graph_def.library.function.extend(self.functions.values())
        graph_def.node.extend(self.in_order() if nodes is None else nodes)
        drop_lost_colocations(graph_def.node)
        return graph_def


def _with_shared_weights(empty: GraphDef, nodes: Collection[NodeDef]) -> Graph:
    # Edits clear devices and annotations in place.
    shared = {
        node.name: node
        for node in nodes
        if is_large_constant(node) and not node.device and len(node.attr) == 2
    }
    empty.node.extend(NodeDef(name=node.name) if node.name in shared else node for node in nodes)
    drop_lost_colocations(empty.node)
    graph = Graph(empty, in_place=True)
    graph.nodes |= shared
    return graph


def renamed(edge: str, names: Mapping[str, str]) -> str:
    name = node_name(edge)
    return edge.replace(name, names[name], 1) if name in names else edge


def drop_lost_colocations(nodes: Collection[NodeDef]) -> None:
    """TensorFlow refuses a node that is colocated with one that has gone."""
    groups = {f"loc:@{node.name}".encode() for node in nodes}
    for node in nodes:
        if "_class" in node.attr:
            peers = node.attr["_class"].list.s
            peers[:] = [peer for peer in peers if peer in groups]
            if not peers:
                del node.attr["_class"]
