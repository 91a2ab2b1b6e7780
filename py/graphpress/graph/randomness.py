"""Makes a graph's random numbers repeat, so that two forms of it can be compared."""

import copy
import itertools
import zlib

from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.python.framework import op_def_registry

from graphpress.graph.nodes import attribute, set_attributes


def random_nodes(graph_def: GraphDef) -> list[NodeDef]:
    """Stateless ops do not count: their seeds are constants, inputs or carried state."""
    bodies = (function.node_def for function in graph_def.library.function)
    return list(filter(_draws, itertools.chain(graph_def.node, *bodies)))


def with_fixed_seeds(graph_def: GraphDef) -> GraphDef:
    """Every new session of the result draws the same numbers."""
    if not random_nodes(graph_def):
        return graph_def
    for node in random_nodes(graph_def := copy.deepcopy(graph_def)):
        if not attribute(node, "seed") and not attribute(node, "seed2"):
            # Inlining a call changes the start of a name, and not its end.
            tail = "/".join(node.name.split("/")[-2:])
            set_attributes(node, seed=1, seed2=zlib.crc32(tail.encode()))
    return graph_def


def _draws(node: NodeDef) -> bool:
    return any(each.name == "seed2" for each in getattr(op_def_registry.get(node.op), "attr", ()))
