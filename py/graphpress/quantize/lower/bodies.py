"""The bodies of loops and branches, as graphs to quantize, and putting them back."""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from graphpress.graph import op_libraries
from graphpress.graph.branches import Branches
from graphpress.graph.index import Graph
from graphpress.graph.library import Body
from graphpress.graph.loops import WHILE, Loop
from graphpress.graph.nodes import data_inputs, edge_to, is_int8, set_attributes, write_out_defaults
from graphpress.graph.session import TensorSpec
from graphpress.rewrite.builder import Builder


def bodies_with_shapes(graph: Graph, name: str, specs: Mapping[str, TensorSpec]) -> list[Body]:
    """Each argument has the shape that holds whenever its body runs."""
    node = graph[name]
    if node.op in WHILE:
        loop = Loop(graph, node)
        pairs = enumerate(zip(loop.body.arguments, data_inputs(node), strict=True))
        bodies = [loop.body]
        tensors = [edge_to(name, i) if loop.is_carried(x) else edge for i, (x, edge) in pairs]
    else:
        branches = Branches(graph, node)
        bodies, tensors = branches.bodies, branches.inputs
    for body in bodies:
        body.prune()
        for argument, tensor in zip(body.arguments, tensors, strict=True):
            set_attributes(body.graph[argument], shape=tf.TensorShape(specs[tensor].shape))
        # Rewrites keep an output's node as it is, and that may be an inner loop.
        add = Builder(body.graph, "result")
        body.results = [
            add.op("Identity", edge, T=specs[edge_to(name, port)].dtype)
            for port, edge in enumerate(body.results)
        ]
    return bodies


def put_bodies(graph: Graph, name: str, lowered: Sequence[Body | None]) -> None:
    """`lowered` has None for a body that stays as it is."""
    op_libraries.load_all()  # A function names its nodes' outputs as their ops do.
    node = graph[name]
    owner = Loop(graph, node) if node.op in WHILE else Branches(graph, node)
    for body, new in zip(owner.bodies, lowered, strict=True):
        if new:
            arguments = {argument: body.graph[argument] for argument in body.arguments}
            body.graph, body.results = new.graph.light_copy(), list(new.results)
            body.graph.nodes |= arguments
            graph.functions |= body.graph.functions
            for each in filter(is_int8, body.graph.nodes.values()):
                write_out_defaults(each)
    owner.store()
