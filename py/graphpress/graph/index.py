"""A GraphDef that can be searched and edited."""

from collections import defaultdict
from collections.abc import Collection, Iterable

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.errors import InputError, nearest
from graphpress.graph.nodes import make_constant, node_name, tensor_name

NEXT_ITERATION = ("NextIteration", "RefNextIteration")


class Graph:
    """Nodes by name. Editing it leaves the GraphDef that it came from as it was."""

    def __init__(self, graph_def: GraphDef) -> None:
        copy = GraphDef()
        copy.CopyFrom(graph_def)
        self.versions = copy.versions
        self.library = copy.library
        self.nodes: dict[str, NodeDef] = {}
        for node in copy.node:
            if self.nodes.setdefault(node.name, node) is not node:
                raise InputError(f"two nodes are named {node.name!r}: export the graph again")
            node.input[:] = [tensor_name(edge) for edge in node.input]
        for node in copy.node:
            for edge in node.input:
                if node_name(edge) not in self.nodes:
                    raise InputError(
                        f"node {node.name!r} reads {edge!r}, which the graph lacks: "
                        "the file may be cut short, so copy or export it again"
                    )

    def __getitem__(self, edge: str) -> NodeDef:
        return self.nodes[node_name(edge)]

    def put(self, node: NodeDef) -> str:
        """Adds a node, or replaces the one of its name. Returns the name."""
        self.nodes[node.name] = node
        return node.name

    def put_constant(self, name: str, value: object, dtype: tf.DType | None = None) -> str:
        """Adds a Const under a free name like `name`, and returns that."""
        return self.put(make_constant(self.free_name(name), value, dtype))

    def free_name(self, name: str) -> str:
        name = candidate = name.replace(":", "_")
        number = 0
        while candidate in self.nodes:
            number += 1
            candidate = f"{name}_{number}"
        return candidate

    def require(self, names: Iterable[str], source: str) -> None:
        for name in names:
            if node_name(name) not in self.nodes:
                raise InputError(
                    f"{source} names {name!r}, which is not a node of the graph; "
                    f"the nearest are {nearest(node_name(name), self.nodes)}"
                )

    def constant(self, edge: str) -> np.ndarray | None:
        """The value of a Const that waits for nothing, or None."""
        node = self[edge]
        if node.op != "Const" or node.input:
            return None
        return tf.make_ndarray(node.attr["value"].tensor)

    def placeholders(self) -> list[NodeDef]:
        return [node for node in self.nodes.values() if node.op in ("Placeholder", "PlaceholderV2")]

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

    def ancestors(self, roots: Iterable[str], feeds: Collection[str] = ()) -> set[str]:
        """The nodes that run to compute `roots` when the tensors `feeds` are given."""
        found: set[str] = set()
        stack = list(roots)
        while stack:
            edge = stack.pop()
            if edge not in feeds and node_name(edge) not in found:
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
        graph_def = GraphDef(versions=self.versions, library=self.library)
        graph_def.node.extend(self.in_order() if nodes is None else nodes)
        return graph_def
