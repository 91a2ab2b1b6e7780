"""Spells a 3-D convolution with a 2-D one, which has 8-bit kernels.

The taps along the width move into the channels. The height and the width then become one axis,
along which the filter is dilated by a row's length. The samples stay on the first axis.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import attribute
from graphpress.graph.session import TensorSpec
from graphpress.rewrite.builder import Builder
from graphpress.rewrite.sizes import TO_THE_END


class _Axis(NamedTuple):
    taps: int
    stride: int
    dilation: int
    outputs: int
    padding: tuple[int, int]

    @staticmethod
    def of(node: NodeDef, axis: int, size: int, taps: int) -> "_Axis":
        stride, dilation = (attribute(node, name)[axis] for name in ("strides", "dilations"))
        extent = (taps - 1) * dilation + 1
        total = 0
        if attribute(node, "padding") == "SAME":
            total = max((size - 1) // stride * stride + extent - size, 0)
        outputs = (size + total - extent) // stride + 1
        return _Axis(taps, stride, dilation, outputs, (total // 2, total - total // 2))


def expand_volume_convolution(graph: Graph, specs: Mapping[str, TensorSpec], node: NodeDef) -> None:
    """It needs a constant filter without groups, and all sizes but the batch's."""
    weights, shape = graph.constant(node.input[1]), specs[node.input[0]].shape or ()
    sizes = [size for size in shape[1:] if size]
    if weights is None or attribute(node, "data_format") != "NDHWC" or len(sizes) != 4:
        return
    depth, height, width = (_Axis.of(node, i + 1, sizes[i], weights.shape[i]) for i in range(3))
    if sizes[3] != weights.shape[3] or min(depth.outputs, height.outputs, width.outputs) < 1:
        return
    add = Builder(graph, node.name)
    x, rows = _taps_as_channels(add, node.input[0], 3, width), sizes[1]
    if height.stride > 1:  # The joined axis could not skip whole rows.
        x, rows = _taps_as_channels(add, x, 2, height), height.outputs
        height = _Axis(1, 1, 1, rows, (0, 0))
    filter = weights.reshape(depth.taps, height.taps, -1, weights.shape[4])
    x = add.reshape(x, 1, [sizes[0], rows * width.outputs, filter.shape[2]])
    edges = np.array([(0, 0), depth.padding, height.padding, (0, 0)])
    edges[2] *= width.outputs
    if edges.any():
        x = add.op("Pad", x, add.ints(edges))
    apart = height.dilation * width.outputs if height.taps > 1 else 1
    window = {"strides": [1, depth.stride, 1, 1], "dilations": [1, depth.dilation, apart, 1]}
    x = add.op("Conv2D", x, add.floats(filter), padding="VALID", **window)
    add.finish(add.reshape(x, 1, [depth.outputs, height.outputs, width.outputs, filter.shape[3]]))


def _taps_as_channels(add: Builder, x: str, index: int, axis: _Axis) -> str:
    if any(axis.padding):
        x = add.op("Pad", x, add.ints([axis.padding if i == index else (0, 0) for i in range(5)]))
    if axis.taps == axis.stride == 1:
        return x
    parts = []
    for first in range(0, axis.taps * axis.dilation, axis.dilation):
        begin, end, strides = [0] * 5, [TO_THE_END] * 5, [1] * 5
        begin[index], strides[index] = first, axis.stride
        end[index] = first + (axis.outputs - 1) * axis.stride + 1
        parts.append(add.slice(x, begin, end, strides))
    return add.op("ConcatV2", *parts, add.ints(4), N=len(parts)) if parts[1:] else parts[0]
