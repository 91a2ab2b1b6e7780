"""Finds the embeddings that can look their rows up in the 8-bit weights of a dense layer.

A language model uses one table twice: for its input, and transposed, for its logits.
"""

import numpy as np

from graphpress.opset import int8
from graphpress.quantize.match.layers import Layer
from graphpress.quantize.plan.plan import Plan

# Of the noise to the signal. The weights were rounded to suit the dense layer, so check them.
_LARGEST_NOISE = 10 ** (-26 / 10)
_ROWS_TO_CHECK = 1024


def tie_embeddings(plan: Plan) -> dict[str, str]:
    """By embedding, its dense layer."""
    return {
        embedding.name: dense.name
        for embedding in plan.layers.values()
        if embedding.op == int8.EMBEDDING
        for dense in plan.weighted_layers()
        if _can_serve(plan, dense, embedding.constants["table"])
    }


def _can_serve(plan: Plan, dense: Layer, table: np.ndarray) -> bool:
    is_reordered = dense.name in plan.orders or dense.inputs[0] in plan.orders
    if is_reordered or dense.filter is None or not np.array_equal(dense.filter.T, table):
        return False
    rows, weights = slice(0, None, len(table) // _ROWS_TO_CHECK + 1), plan.weights[dense.name]
    rounded = (weights.filter[:, rows] * weights.scales[rows]).T * plan.scaling_of(dense).gains
    return bool(
        np.square(rounded - table[rows]).sum() < _LARGEST_NOISE * np.square(table[rows]).sum()
    )
