"""A graph as its layers: regions opened, calls inlined, and each node's shape and cost."""

import contextlib
from collections import defaultdict
from collections.abc import Mapping

from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.base.errors import InputError
from graphpress.graph import cost
from graphpress.graph.control_flow import guarded_nodes
from graphpress.graph.index import Graph
from graphpress.graph.library import with_bodies
from graphpress.graph.nodes import VARIABLES, constant_size, data_inputs, variable_size
from graphpress.graph.session import TensorSpec, known_specs
from graphpress.opset.shapes import float_graph
from graphpress.quantize.lower.regions import unwrap_regions
from graphpress.rewrite.functions import inline_calls


class Layers:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph = graph.copy()
        unwrap_regions(graph)
        with contextlib.suppress(InputError):  # A function with an unknown op stays one node.
            inline_calls(graph)
        self._floats, self._origins = float_graph(graph)
        self.specs = self._infer({})
        self.stored, self.parameters = self._find_parameters()

    def _infer(self, inputs: Mapping[str, TensorSpec]) -> dict[str, TensorSpec]:
        try:
            return known_specs(self._floats, inputs)
        except InputError:  # A graph that does not load can still be looked at.
            return {}

    def multiply_adds(self) -> tuple[dict[str, int], bool]:
        """By node, for one sample; and whether all sizes are known and each layer runs once."""
        floats = self._floats
        specs = self.specs and self._infer(cost.one_sample(floats, self.specs))
        layers = [
            n for n in with_bodies(floats.nodes.values(), floats.functions) if n.op in cost.OPS
        ]
        shapes = {name: spec.shape for name, spec in specs.items()}
        counts = {
            name: cost.multiply_adds(node, specs)
            for name, node in floats.nodes.items()
            if node.op in cost.OPS and {name, *data_inputs(node)} <= specs.keys()
        }
        known = (
            n for n in counts.keys() - guarded_nodes(floats) if None not in (shapes[n] or [None])
        )
        totals: dict[str, int] = defaultdict(int)
        for name, count in counts.items():
            totals[self._origins.get(name, name)] += count
        return dict(totals), len(list(known)) == len(layers)

    def _find_parameters(self) -> tuple[set[str], dict[str, int]]:
        """The nodes that no input reaches, and the elements that each other node reads first."""
        stored: set[str] = set()
        unclaimed: dict[str, int] = {}
        parameters: dict[str, int] = defaultdict(int)
        for node in self.graph.in_order():
            sources = [self.graph[edge].name for edge in data_inputs(node)]
            size = _own_size(node) + sum(unclaimed.pop(name, 0) for name in sources)
            is_stored = node.op in ("Const", *VARIABLES) or (sources and stored.issuperset(sources))
            if is_stored and not node.op.startswith(("Placeholder", "Decode", "Random")):
                stored.add(node.name)
                unclaimed[node.name] = size
            else:
                parameters[node.name] += size
        return stored, parameters | unclaimed


def _own_size(node: NodeDef) -> int:
    if node.op in VARIABLES:
        return variable_size(node)
    return constant_size(node) if node.op == "Const" else 0
