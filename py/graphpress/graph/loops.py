"""A While node with its body as a graph, for rewrites that change both."""

import copy

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.library import Body, add_function
from graphpress.graph.nodes import data_inputs, edge_to, set_attributes

WHILE = ("While", "StatelessWhile")


class Loop:
    """Changes reach the graph with `store`."""

    def __init__(self, graph: Graph, node: NodeDef) -> None:
        self.graph, self.node = graph, node
        self.body = Body.of(self._function("body"), graph.functions, node.attr["body"].func.attr)
        for name, dtype in zip(self.body.arguments, node.attr["T"].list.type, strict=True):
            set_attributes(self.body.graph[name], dtype=tf.as_dtype(dtype))
        self._changed: set[int] = set()

    @property
    def bodies(self) -> list[Body]:
        return [self.body]

    def _function(self, role: str) -> FunctionDef:
        return self.graph.functions[self.node.attr[role].func.name]

    def source(self, edge: str) -> str:
        """What an edge of the body stands for, past any Identity."""
        while self.body.graph[edge].op == "Identity":
            edge = self.body.graph[edge].input[0]
        return edge

    def is_carried(self, argument: str) -> bool:
        """Whether a tensor of the body is an argument that changes from trip to trip."""
        pairs = zip(self.body.arguments, self.body.results, strict=True)
        return any(name == argument != self.source(result) for name, result in pairs)

    def captures(self) -> dict[str, str]:
        """The arguments that never change and that only the body reads, with their inputs."""
        condition = self._function("cond")
        tested = {edge for node in condition.node_def for edge in node.input}
        tested.update(condition.ret.values())
        read = {edge for node in self.graph.nodes.values() for edge in node.input}
        inputs = zip(self.body.arguments, data_inputs(self.node), strict=True)
        return {
            name: edge
            for index, (name, edge) in enumerate(inputs)
            if not self.is_carried(name)
            and condition.signature.input_arg[index].name not in tested
            and edge_to(self.node.name, index) not in read
        }

    def feed(self, argument: str, edge: str) -> None:
        """Gives a captured argument another input, of the same type and any shape."""
        index = self.body.arguments.index(argument)
        self.node.input[index], self.body.results[index] = edge, argument
        self._changed.add(index)

    def retire(self, argument: str) -> None:
        """Empties a captured argument. It keeps its place, since ports are known by number."""
        dtype = tf.as_dtype(self.body.graph[argument].attr["dtype"].type)
        empty = np.zeros(0, dtype.as_numpy_dtype)
        self.feed(argument, self.graph.put_constant(f"{self.node.name}/unused", empty, dtype))

    def store(self) -> None:
        """Writes new functions, since other nodes may call the old ones."""
        body = self.body
        body.prune()
        shapes = self.node.attr["output_shapes"].list.shape
        for index in self._changed if shapes else ():
            shapes[index].CopyFrom(tf.TensorShape(None).as_proto())
        for role in ("cond", "body"):
            function = copy.deepcopy(self._function(role))
            if role == "body":
                body.store_in(function)
            for index in self._changed:
                function.arg_attr.pop(index, None)
                for ends in (function.signature.input_arg, function.signature.output_arg):
                    if index < len(ends):
                        ends[index].ClearField("handle_data")
            self.node.attr[role].func.name = add_function(self.graph, function)
