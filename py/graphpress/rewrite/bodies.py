"""Moves weights into the loop or the branch that uses them, where a rewrite can see them."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph import cost
from graphpress.graph.branches import BRANCHING, Branches
from graphpress.graph.index import Graph
from graphpress.graph.library import Body, prune_library, with_bodies
from graphpress.graph.loops import Loop
from graphpress.graph.nodes import node_name
from graphpress.rewrite.bypass import remove_pass_through_nodes
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.folding import fold_without_growth
from graphpress.rewrite.precision import drop_idle_casts


def has_products(graph: Graph, node: NodeDef) -> bool:
    return any(each.op in cost.OPS for each in with_bodies([node], graph.functions))


def move_weights_into_loop(loop: Loop, captures: Mapping[str, str]) -> None:
    body = loop.body
    for argument in captures:
        body.results[body.arguments.index(argument)] = argument
    weights = {
        name: x for name, edge in captures.items() if (x := _weights(loop.graph, edge)) is not None
    }
    for argument in weights:
        loop.retire(argument)
    _take_in(body, weights)


def move_weights_into_branches(edit: Edit, node: NodeDef) -> None:
    graph = edit.graph
    if node.op not in BRANCHING or not has_products(graph, node):
        return
    branches, weights = Branches(graph, node), {}
    for index, edge in enumerate(branches.inputs):
        is_result = any(body.arguments[index] in body.results for body in branches.bodies)
        value = None if is_result or node_name(edge) in edit.fed else _weights(graph, edge)
        if value is not None:
            weights[index] = value
            branches.retire(index)
    for body in branches.bodies:
        _take_in(body, {body.arguments[index]: value for index, value in weights.items()})
    branches.store()
    prune_library(graph)


def _weights(graph: Graph, edge: str) -> np.ndarray | None:
    value = graph.constant(edge)
    return value if value is not None and value.dtype == np.float32 else None


def _take_in(body: Body, values: Mapping[str, np.ndarray]) -> None:
    """Puts constants in the place of arguments."""
    constants = {x: body.graph.put_constant(f"{x}_value", values[x], tf.float32) for x in values}
    inner = Edit(body.graph, body.arguments, [*body.results, *body.effects])
    inner.rewire(constants)
    inner.prune()
    drop_idle_casts(body.graph)
    fold_without_growth(inner)
    remove_pass_through_nodes(inner)
