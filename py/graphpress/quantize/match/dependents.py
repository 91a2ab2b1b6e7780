"""The nodes that depend on one tensor alone, among which a formula may lie."""

from collections.abc import Callable, Collection, Iterator, Mapping

import numpy as np
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import control_inputs
from graphpress.rewrite import elementwise

_MOST_NODES = 32  # Enough for two of Keras's layer norms on one tensor.


class Dependents:
    """`can_follow` takes a reader, and the tensors that have been found so far."""

    def __init__(
        self,
        source: str,
        readers: Mapping[str, list[NodeDef]],
        can_follow: Callable[[NodeDef, Collection[str]], bool],
    ) -> None:
        self._readers = readers
        self._needs: dict[str, set[str]] = {source: set()}  # Each node, after those that it needs.
        queue = list(readers[source])
        while queue and len(self._needs) <= _MOST_NODES:
            node = queue.pop(0)
            is_new = node.name not in self._needs and not control_inputs(node)
            if is_new and can_follow(node, self._needs):
                inner = (self._needs.get(edge, ()) for edge in node.input)
                self._needs[node.name] = {node.name}.union(*inner)
                queue += readers[node.name]

    def forget(self, nodes: Collection[str]) -> None:
        self._needs = {name: each for name, each in self._needs.items() if each.isdisjoint(nodes)}

    def closed_parts(self, keep: Collection[str]) -> Iterator[list[str]]:
        """Yields subgraphs of which only the last node is read from outside, largest first."""
        for end, needs in sorted(self._needs.items(), key=lambda item: -len(item[1])):
            inner = needs - {end}
            read = {reader.name for name in inner for reader in self._readers[name]}
            if needs and read <= needs and inner.isdisjoint(keep):
                yield [name for name in self._needs if name in needs]


def evaluate(
    graph: Graph,
    nodes: list[str],
    source: str,
    x: np.ndarray,
    factor: Callable[[str], np.ndarray | None],
    mean_axes: tuple[int, ...],
) -> np.ndarray:
    """The last node's result if the source is x. `factor` gives a constant, shaped to suit x."""
    values = {source: x}
    for node in map(graph.__getitem__, nodes):
        if node.op == "Mean":
            values[node.name] = values[node.input[0]].mean(mean_axes, keepdims=True)
        else:
            inputs: list = [values.get(edge, factor(edge)) for edge in node.input]
            values[node.name] = elementwise.apply(node, inputs)
    return values[nodes[-1]]
