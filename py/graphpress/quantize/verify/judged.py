"""Chooses the tensors on which a graph's error is measured, and names them for the user."""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from graphpress.graph import cost
from graphpress.graph.control_flow import guarded_nodes
from graphpress.graph.index import Graph
from graphpress.graph.library import with_bodies
from graphpress.graph.nodes import data_inputs, node_name, port_of
from graphpress.graph.session import TensorSpec

_SELECTIONS = (
    *("ArgMax", "ArgMin", "TopK", "ApproxTopK", "NonMaxSuppression", "CombinedNonMaxSuppression"),
    *("Where", "Unique", "Multinomial", "StatelessMultinomial", "CTC", "Sign", "Round", "Rint"),
)
_SIZES = ("Shape", "ShapeN", "Size", "Rank")
# Their float results may be dead, or only order other ops.
_FLOWS = ("Switch", "TensorArrayScatterV3", "TensorArrayWriteV3")


def names_of(graph: Graph, outputs: Sequence[str], keys: Mapping[str, str]) -> dict[str, str]:
    """Each output's key, or else its own name. Outputs that only rename a tensor come once."""
    by_source: dict[str, str] = {}
    for output in outputs:
        source = output
        while graph[source].op in ("Identity", "IdentityN"):
            source = graph[source].input[port_of(source)]
        by_source.setdefault(source, output)
    names: dict[str, str] = {}
    for output in by_source.values():
        key = keys.get(output, output)
        names[output] = f"{key} ({output})" if key in names.values() else key
    return names


def scores_behind(graph: Graph, specs: Mapping[str, TensorSpec], output: str) -> list[str]:
    """Returns the float scores from which an output is selected, as by an argmax or by NMS.

    A tiny error changes such an output completely where two scores nearly tie, so the scores are
    measured instead. The list is empty for other outputs, and if layers follow the selection.
    """
    needed, guarded = graph.ancestors([output]), guarded_nodes(graph)
    is_discrete = not (specs[output].dtype.is_floating or specs[output].dtype.is_complex)
    computed, picked, scores = set[str](), set[str](), dict[str, None]()
    for node in (node for node in graph.in_order() if node.name in needed):
        inputs = [] if node.op in _SIZES else data_inputs(node)
        varying = [edge for edge in inputs if node_name(edge) in computed]
        ops = [each.op for each in with_bodies([node], graph.functions)]
        is_layer = any(op in cost.OPS for op in ops)
        ends_floats = is_discrete and node.name in specs and not specs[node.name].dtype.is_floating
        picks = ends_floats or (not is_layer and any(op.startswith(_SELECTIONS) for op in ops))
        if any(node_name(edge) in picked for edge in inputs) or (varying and picks):
            if is_layer:
                return []
            picked.add(node.name)
            scores |= dict.fromkeys(varying)
        elif varying or is_layer:
            computed.add(node.name)
    if node_name(output) not in picked:
        return []

    def outside_loops(edge: str) -> list[str]:
        """Returns the nearest float tensors outside control flow. Others cannot be fetched."""
        found, stack, seen = [], [edge], set()
        while stack:
            if (edge := stack.pop()) not in seen and node_name(edge) in computed:
                seen.add(edge)
                is_plain = edge in specs and specs[edge].dtype in (tf.float32, tf.float16)
                if is_plain and node_name(edge) not in guarded and graph[edge].op not in _FLOWS:
                    found.append(edge)
                else:
                    stack += data_inputs(graph[edge])
        return found

    return list(dict.fromkeys(tensor for edge in scores for tensor in outside_loops(edge)))
