"""Removes dropout: x / keep, where a uniform random number says so, and zero elsewhere."""

from typing import NamedTuple

import numpy as np
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import attribute, control_inputs, make_node, node_name
from graphpress.rewrite.constants import Constants
from graphpress.rewrite.edit import Edit

_UNIFORM = ("RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2")
_ADDS = ("Add", "AddV2")
_COMPARISONS = ("Greater", "GreaterEqual", "Less", "LessEqual")
_DIVISIONS = ("RealDiv", "Div")


class Mask(NamedTuple):
    """Ones and zeros from comparing random numbers with a threshold."""

    threshold: str
    is_drop_rate: bool  # Or else the threshold is the share that is kept.

    def kept_share(self, constants: Constants) -> float | None:
        value = _scalar(constants, self.threshold)
        return 1 - value if value is not None and self.is_drop_rate else value


def _scalar(constants: Constants, tensor: str) -> float | None:
    value = constants.get(tensor)
    return float(value.item()) if value is not None and value.size == 1 else None


def _behind(graph: Graph, tensor: str, *ops: str) -> NodeDef:
    while graph[tensor].op in ("Identity", *ops):
        tensor = graph[tensor].input[0]
    return graph[tensor]


def _is_uniform(graph: Graph, constants: Constants, tensor: str) -> bool:
    """On [0, 1). TensorFlow spells that `random * (1 - 0) + 0`."""
    node = _behind(graph, tensor, "Cast")
    for ops, neutral in ((_ADDS, 0), (("Mul",), 1)):
        source = _behind(graph, node.input[0]) if node.op in ops else node
        if node.op in ops and source.op in ("Mul", *_UNIFORM):
            if _scalar(constants, node.input[1]) != neutral:
                return False
            node = source
    return node.op in _UNIFORM


def find_masks(graph: Graph, constants: Constants) -> dict[str, Mask]:
    if not any(node.op in _UNIFORM for node in graph.nodes.values()):
        return {}
    masks = {}
    for node in graph.nodes.values():
        if node.op == "Floor" and (total := graph[node.input[0]]).op in _ADDS:
            for random, threshold in (total.input[:2], total.input[1::-1]):
                if _is_uniform(graph, constants, random):
                    masks[node.name] = Mask(threshold, is_drop_rate=False)
        elif node.op in _COMPARISONS and _is_uniform(graph, constants, node.input[0]):
            masks[node.name] = Mask(node.input[1], node.op.startswith("Greater"))
    return masks


def remove_dropout(edit: Edit, keep_active: bool = False) -> None:
    """With `keep_active`, only dropout that drops nothing goes."""
    graph = edit.graph
    constants = Constants(graph, edit.fed)
    masks = find_masks(graph, constants)
    constants.compute(mask.threshold for mask in masks.values())
    with edit.dropping_orphans():
        for node in list(graph.nodes.values()) if masks else ():
            for mask, scaled in _masked_operands(graph, constants, node):
                found = masks.get(_behind(graph, mask, "Cast").name)
                if found is None or (share := found.kept_share(constants)) is None:
                    continue
                source = _unscaled(graph, constants, scaled, share)
                if source is None or node_name(scaled) in edit.fed:
                    source = scaled if share == 1 else None
                if source is not None and keep_active and share != 1:
                    edit.note("kept dropout that is always on (see keep_dropout)", node.name)
                    break
                if source is not None:
                    edges = [source, *control_inputs(node)]
                    graph.replace(make_node("Identity", node.name, edges, T=attribute(node, "T")))
                    edit.removed_active_dropout |= share != 1
                    remark = "" if share == 1 else " that was always on (see keep_dropout)"
                    edit.note(f"removed dropout{remark}", node.name)
                    break


def _masked_operands(graph: Graph, constants: Constants, node: NodeDef) -> list[tuple[str, str]]:
    """The ways to read a node as a mask applied to a tensor."""
    if node.op == "Mul":
        return [(node.input[0], node.input[1]), (node.input[1], node.input[0])]
    if node.op in ("Select", "SelectV2"):
        other = graph[node.input[2]]
        if other.op == "ZerosLike" or _is_zero(constants, other, node.input[2]):
            return [(node.input[0], node.input[1])]
    return []


def _is_zero(constants: Constants, node: NodeDef, tensor: str) -> bool:
    value = constants.get(node.input[1] if node.op == "Fill" else tensor)
    return value is not None and not value.any()


def _unscaled(graph: Graph, constants: Constants, tensor: str, share: float) -> str | None:
    """The x of x / share."""
    node = graph[tensor]
    if node.op not in ("Mul", *_DIVISIONS) or not (value := _scalar(constants, node.input[1])):
        return None
    factor = value if node.op == "Mul" else 1 / value
    tolerance = 0 if share == 1 else 0.01 if attribute(node, "T").size == 2 else 1e-5
    return node.input[0] if np.isclose(factor * share, 1, tolerance, 0) else None
