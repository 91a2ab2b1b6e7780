"""Splits a product with a stack of constant matrices into a dense layer for each.

The experts of a mixture and the members of an ensemble keep their weights that way.
"""

import numpy as np
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import Shape
from graphpress.graph.products import flips_of
from graphpress.rewrite.builder import Builder

# Smaller or more matrices would cost more in layers than they save.
_LEAST_WEIGHTS, _MOST_MATRICES = 4096, 256


def is_worth_splitting(matrices: np.ndarray) -> bool:
    return 1 < len(matrices) <= _MOST_MATRICES and matrices[0].size >= _LEAST_WEIGHTS


def multiply_each(builder: Builder, x: str, matrices: np.ndarray) -> str:
    """The first axis of `x` has a place for each matrix."""
    products = [
        builder.op("BatchMatMulV2", builder.slice(x, [i], [i + 1]), builder.floats(matrix))
        for i, matrix in enumerate(matrices)
    ]
    return builder.op("ConcatV2", *products, builder.ints(0), N=len(products))


def split_stacked_product(graph: Graph, input_shape: Shape | None, node: NodeDef) -> None:
    flips_input, flips_weights = flips_of(node)
    if flips_input or len(input_shape or ()) != 3:
        return
    matrices = graph.constant(node.input[1])
    if matrices is None or matrices.ndim != 3 or (input_shape or ())[0] != len(matrices):
        return
    if is_worth_splitting(matrices):
        builder = Builder(graph, node.name)
        matrices = matrices.swapaxes(1, 2) if flips_weights else matrices
        builder.finish(multiply_each(builder, node.input[0], matrices))
