"""Recognizes a language model: outputs that score the tokens of its own vocabulary."""

from collections.abc import Collection, Mapping

from graphpress.graph.index import Graph
from graphpress.graph.nodes import port_of
from graphpress.graph.products import PRODUCTS
from graphpress.graph.session import TensorSpec

# What may follow the product that gives logits. Some models scale them, or cap them with a tanh.
_PICKS = ("Identity", "IdentityN", "Squeeze", "Reshape", "StridedSlice", "Slice", "GatherV2")
_MAPS = ("BiasAdd", "Add", "AddV2", "Mul", "RealDiv", "Tanh", "Cast")


def find_logits(
    graph: Graph, specs: Mapping[str, TensorSpec], outputs: Collection[str]
) -> dict[str, str]:
    """By output: the last tensor that has the logits of every token, of which it may pick some."""
    tables = (x.input[0] for x in graph.nodes.values() if x.op in ("Gather", "GatherV2"))
    shapes = (specs[table].shape or () for table in tables if graph[table].op == "Const")
    vocabularies = {x[0] for x in shapes if len(x) == 2 and (x[0] or 0) > (x[1] or 0)}
    found = {}
    for output in (name for name in outputs if name in specs and specs[name].dtype.is_floating):
        shape = specs[output].shape or ()
        if len(shape) > 1 and shape[-1] in vocabularies and (whole := _whole(graph, output)):
            found[output] = whole
    return found


def _whole(graph: Graph, tensor: str) -> str | None:
    """None unless the tensor comes from a dense layer."""
    whole = None
    while (node := graph[tensor]).op in (*_PICKS, *_MAPS):
        if node.op in _PICKS:
            whole, tensor = None, node.input[port_of(tensor)]
            continue
        varying = [edge for edge in node.input if graph[edge].op != "Const"]
        if len(varying) != 1:
            return None
        whole, tensor = whole or tensor, varying[0]
    has_weights = any(graph[x].op == "Const" for x in node.input)
    return whole or tensor if node.op in (*PRODUCTS, "Einsum") and has_weights else None
