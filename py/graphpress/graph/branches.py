"""An If or Case node with its branches as graphs, for rewrites that change both."""

import copy

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.library import Body, add_function
from graphpress.graph.nodes import data_inputs, set_attributes

BRANCHING = ("If", "StatelessIf", "Case", "StatelessCase")


class Branches:
    """Changes reach the graph with `store`."""

    def __init__(self, graph: Graph, node: NodeDef) -> None:
        self.graph, self.node = graph, node
        if "branches" in node.attr:
            self._targets = list(node.attr["branches"].list.func)
        else:
            self._targets = [node.attr[f"{side}_branch"].func for side in ("then", "else")]
        functions = graph.functions
        self.bodies = [Body.of(functions[x.name], functions, x.attr) for x in self._targets]
        for body in self.bodies:
            for name, dtype in zip(body.arguments, node.attr["Tin"].list.type, strict=True):
                set_attributes(body.graph[name], dtype=tf.as_dtype(dtype))

    @property
    def inputs(self) -> list[str]:
        """One for each argument."""
        return data_inputs(self.node)[1:]

    def retire(self, index: int) -> None:
        """Empties a float argument that no branch reads. It keeps its place."""
        name = f"{self.node.name}/unused"
        self.node.input[index + 1] = self.graph.put_constant(name, np.zeros(0), tf.float32)

    def store(self) -> None:
        """Writes new functions, since other nodes may call the old ones."""
        for target, body in zip(self._targets, self.bodies, strict=True):
            body.prune()
            body.store_in(function := copy.deepcopy(self.graph.functions[target.name]))
            function.ClearField("arg_attr")
            target.name = add_function(self.graph, function)
