"""Finds the products of a recurrent layer's state and its weights."""

from collections.abc import Collection

import numpy as np
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.loops import WHILE, Loop
from graphpress.graph.nodes import attribute
from graphpress.opset import int8
from graphpress.quantize.match.layers import Layer

# With fewer weights, rounding the state takes longer than 8 bits save.
_LEAST_WEIGHTS = 2048
_SQUASHING = ("Tanh", "Sigmoid")


def find_recurrent_products(graph: Graph, eligible: Collection[str]) -> dict[str, list[Layer]]:
    """By While node. The layers' tensors are those of its body."""
    found = {}
    for node in graph.in_order():
        if node.name in eligible and is_recurrent(graph, node):
            ops = {each.op for each in graph.functions[node.attr["body"].func.name].node_def}
            # Calibration cannot see into a loop. A squashed state has no outliers to look for.
            if "MatMul" in ops and not ops.isdisjoint(_SQUASHING):
                found[node.name] = _products(Loop(graph, node))
    return {name: layers for name, layers in found.items() if layers}


def is_recurrent(graph: Graph, node: NodeDef) -> bool:
    """Whether a loop goes through a sequence, and multiplies its state at each step."""
    if node.op not in WHILE:
        return False
    loop = Loop(graph, node)
    reads_steps = any(each.op == "TensorListGetItem" for each in loop.body.graph.nodes.values())
    return reads_steps and bool(_products(loop, least_weights=1))


def _products(loop: Loop, least_weights: int = _LEAST_WEIGHTS) -> list[Layer]:
    body, layers = loop.body.graph, []
    for node in body.in_order():
        if node.op != "MatMul" or attribute(node, "transpose_a"):
            continue
        weights, source = body.constant(node.input[1]), body[loop.source(node.input[0])]
        factors = source.input if source.op == "Mul" else [source.name]  # As with a reset gate.
        if weights is None or not any(loop.is_carried(loop.source(x)) for x in factors):
            continue
        is_sound = weights.dtype == np.float32 and np.isfinite(weights).all()
        if is_sound and weights.size >= least_weights:
            filter = weights.T if attribute(node, "transpose_b") else weights
            layers.append(Layer(int8.ROW_MATMUL, [node.name], node.input[:1], filter=filter))
    return layers
