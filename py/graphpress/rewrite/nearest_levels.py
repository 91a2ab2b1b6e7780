"""Rounds a layer's weights so that the errors of each output channel cancel.

Inputs after a ReLU are all positive, so errors that do not sum to zero shift the whole channel.
The few weights that lie nearest to halfway go to the other side instead, which costs little.
"""

import functools
from collections.abc import Mapping, Sequence

import numpy as np
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.nodes import attribute, node_name

LAYERS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative", "MatMul", "BatchMatMul", "BatchMatMulV2")
_ELEMENTS_AT_ONCE = 2**20


def output_axes(name: str, readers: Mapping[str, list[NodeDef]]) -> tuple[int, ...]:
    """The axes of a constant that count a layer's outputs. Empty if it is no layer's weights."""
    for node in readers[name]:
        if node.op in ("Identity", "Switch", "Enter") and (axes := output_axes(node.name, readers)):
            return axes
        if node.op in LAYERS and node_name(node.input[1]) == name:
            if node.op == "DepthwiseConv2dNative":
                return -2, -1
            return (-2,) if attribute(node, "transpose_b") or attribute(node, "adj_y") else (-1,)
    return ()


def nearest_levels(
    positions: np.ndarray, scales: Sequence[np.ndarray], output_axes: tuple[int, ...]
) -> np.ndarray:
    """`positions` count in steps, and `scales` tell the relative size of each weight's step."""
    if not output_axes or positions.ndim < 2:
        return np.rint(positions)
    front = range(len(output_axes))
    steps = np.broadcast_to(
        functools.reduce(np.multiply, scales, np.ones(1, np.float32)), positions.shape
    )
    positions, steps = (np.moveaxis(each, output_axes, front) for each in (positions, steps))
    levels = np.empty(positions.shape, np.float32)
    count = max(_ELEMENTS_AT_ONCE * len(positions) // positions.size, 1)
    terms = int(np.prod(positions.shape[len(front) :]))
    for start in range(0, len(positions), count):
        rows = (each[start : start + count].reshape(-1, terms) for each in (positions, steps))
        levels[start : start + count].reshape(-1, terms)[:] = _balanced(*rows)
    return np.moveaxis(levels, front, output_axes)


def _balanced(positions: np.ndarray, steps: np.ndarray) -> np.ndarray:
    levels = np.rint(positions)
    errors = (positions - levels).astype(np.float32)
    totals = (errors * steps).sum(1, keepdims=True)
    errors *= np.sign(totals)
    order = np.argsort(-errors, 1, kind="stable")
    gains = np.take_along_axis(steps, order, 1)
    is_useful = np.cumsum(gains, 1) - gains / 2 < np.abs(totals)
    moves = np.zeros(levels.shape, bool)
    np.put_along_axis(moves, order, is_useful, 1)
    # A weight that is nearly on its level stays there, as zeros must.
    return levels + np.sign(totals) * (moves & (errors > 0.1))
