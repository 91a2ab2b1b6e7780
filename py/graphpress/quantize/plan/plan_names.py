"""Finds the layer that an entry of a plan stands for.

An entry has the name of its layer's last node. The release that wrote it may have fused more nodes
into that layer than this one does, or fewer.
"""

from collections.abc import Collection

from graphpress.graph.nodes import data_inputs
from graphpress.opset import int8
from graphpress.quantize.match.fusion import Candidates
from graphpress.quantize.match.layers import Layer

_WEIGHTED = tuple(map(int8.short_name, (int8.MATMUL, int8.CONV2D, int8.DEPTHWISE_CONV2D)))


class PlanNames:
    def __init__(self, candidates: Candidates, named: Collection[str]) -> None:
        self._candidates, self._named = candidates, named
        layers = candidates.layers
        self._holders = {name: x for x in layers.values() for name in x.nodes} | layers

    def layer_of(self, name: str, op: object) -> Layer | None:
        """None for a node that now stays float."""
        holder = self._holders.get(name)
        if op in _WEIGHTED and (holder is None or holder.filter is None):
            return self._weighted_layer_before(name) or holder
        return holder

    def _weighted_layer_before(self, name: str) -> Layer | None:
        """It has no entry of its own, and only this node reads its result."""
        graph, stack = self._candidates.graph, [name]
        while stack:
            tensor = stack.pop()
            holder = self._holders.get(tensor)
            if holder and holder.filter is not None:
                if holder.name not in self._named:
                    return holder
                continue
            nodes = holder.nodes if holder else [tensor]
            inputs = holder.inputs if holder else data_inputs(graph[tensor])
            is_private = self._candidates.is_private
            stack += (x for x in reversed(inputs) if x in graph.nodes and is_private(x, nodes))
        return None
