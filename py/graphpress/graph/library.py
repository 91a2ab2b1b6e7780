"""A graph's function library: who calls what, and bodies as ordinary graphs."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.function_pb2 import FunctionDef, FunctionDefLibrary
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.base.errors import InputError
from graphpress.graph.index import Graph
from graphpress.graph.nodes import edge_to, node_name, port_of
from graphpress.graph.signatures import Functions, output_labels


def callees(node: NodeDef, functions: Functions) -> list[str]:
    if not functions:
        return []
    names = [node.op]
    for value in node.attr.values():
        names += [value.func.name, *(each.name for each in value.list.func)]
    return [name for name in names if name in functions]


def reachable_functions(nodes: Iterable[NodeDef], functions: Functions) -> set[str]:
    found: set[str] = set()
    stack = list(nodes)
    while stack:
        for name in set(callees(stack.pop(), functions)) - found:
            found.add(name)
            stack += functions[name].node_def
    return found


def with_bodies(nodes: Iterable[NodeDef], functions: Functions) -> Iterator[NodeDef]:
    """The nodes, and those of every function that they lead to."""
    yield from (nodes := list(nodes))
    for name in sorted(reachable_functions(nodes, functions)):
        yield from functions[name].node_def


def prune_library(graph: Graph) -> None:
    used = reachable_functions(graph.nodes.values(), graph.functions)
    graph.functions = {name: each for name, each in graph.functions.items() if name in used}
    graph.gradients = FunctionDefLibrary()  # They are for training, and name dropped functions.


def add_function(graph: Graph, function: FunctionDef) -> str:
    """Adds a changed copy of a function, under a name that tells its content. Returns that name."""
    function.attr.pop("_input_shapes", None)
    digest = hashlib.sha256(function.SerializeToString(deterministic=True)).hexdigest()
    function.signature.name += f"_{digest[:8]}"
    graph.functions[function.signature.name] = function
    return function.signature.name


@dataclass
class Body:
    """A function as a graph, with a Placeholder for each argument."""

    graph: Graph
    arguments: list[str]
    results: list[str]
    effects: list[str]  # The nodes that run even if no result needs them.

    @staticmethod
    def of(function: FunctionDef, functions: Functions, bound: Mapping[str, AttrValue]) -> "Body":
        """`bound` gives the attributes that the function leaves open."""
        arguments = [each.name for each in function.signature.input_arg]
        graph_def = GraphDef(node=function.node_def)
        edges: dict[str, list[str]] = {}
        for node in graph_def.node:
            for value in node.attr.values():
                if value.placeholder:
                    value.CopyFrom(bound[value.placeholder])
            for port, label in enumerate(output_labels(node, functions)):
                for spelling in (label, label.partition(":")[0]):
                    edges.setdefault(f"{node.name}:{spelling}", []).append(edge_to(node.name, port))

        def flat(spellings: Iterable[str]) -> list[str]:
            for unknown in (each for each in spellings if ":" in each and each not in edges):
                raise InputError(
                    f"function {function.signature.name!r} reads {unknown!r} from an op that "
                    "TensorFlow lacks: load the library that defines it"
                )
            return [edge for each in spellings for edge in edges.get(each, [each])]

        for node in graph_def.node:
            node.input[:] = flat(node.input)
        graph_def.node.extend(NodeDef(op="Placeholder", name=name) for name in arguments)
        graph = Graph(graph_def)
        graph.functions = dict(functions)
        results = flat([function.ret[each.name] for each in function.signature.output_arg])
        return Body(graph, arguments, results, sorted(function.control_ret.values()))

    def prune(self) -> None:
        # What once read a variable is still listed as an effect, and would keep its weights.
        graph = self.graph
        self.effects = [x for x in self.effects if graph[x].op != "Const" or graph[x].input]
        graph.prune([*self.results, *self.effects, *self.arguments])

    def store_in(self, function: FunctionDef) -> None:
        """Replaces the nodes of the function that it came from."""

        def spelling(edge: str) -> str:
            if edge.startswith("^") or edge in self.arguments:
                return edge
            labels = output_labels(self.graph[edge], self.graph.functions)
            return f"{node_name(edge)}:{labels[port_of(edge)]}"

        del function.node_def[:]
        for node in self.graph.in_order():
            if node.name not in self.arguments:
                function.node_def.append(node)
                function.node_def[-1].input[:] = map(spelling, node.input)
        for output, edge in zip(function.signature.output_arg, self.results, strict=True):
            function.ret[output.name] = spelling(edge)
        for output, name in list(function.control_ret.items()):
            if name not in self.effects:
                del function.control_ret[output]
                function.signature.control_output.remove(output)
