"""Spells 3-D convolutions and pools with 2-D ones, which have 8-bit kernels.

Each slice along the depth counts as an image. A convolution first joins the channels of the slices
under its filter. What acts along the depth alone sees each slice as one row of an image.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import Shape, attribute
from graphpress.graph.session import TensorSpec
from graphpress.rewrite.builder import Builder
from graphpress.rewrite.sizes import TO_THE_END

POOLS_3D = {"MaxPool3D": "MaxPool", "AvgPool3D": "AvgPool"}


class _Axis(NamedTuple):
    size: int
    taps: int
    stride: int
    dilation: int
    outputs: int
    padding: tuple[int, int]

    @staticmethod
    def of(node: NodeDef, axis: int, size: int, taps: int) -> "_Axis":
        stride = attribute(node, "strides")[axis]
        dilation = (attribute(node, "dilations") or [1] * 5)[axis]
        extent = (taps - 1) * dilation + 1
        total = 0
        if attribute(node, "padding") == "SAME":
            total = max((size - 1) // stride * stride + extent - size, 0)
        outputs = (size + total - extent) // stride + 1
        return _Axis(size, taps, stride, dilation, outputs, (total // 2, total - total // 2))

    @property
    def is_idle(self) -> bool:
        return self.taps == self.stride == 1


def _axes_of(node: NodeDef, shape: Shape, taps: Sequence[int]) -> list[_Axis]:
    """The depth, the height and the width. Empty, unless all sizes but the batch's are known."""
    sizes = [size for size in shape[1:] if size]
    if attribute(node, "data_format") != "NDHWC" or len(sizes) != 4:
        return []
    axes = [_Axis.of(node, i + 1, sizes[i], taps[i]) for i in range(3)]
    return axes if all(axis.outputs > 0 for axis in axes) else []


def expand_volume_convolution(graph: Graph, specs: Mapping[str, TensorSpec], node: NodeDef) -> None:
    """It needs a constant filter without groups."""
    weights, shape = graph.constant(node.input[1]), specs[node.input[0]].shape or ()
    if weights is None or shape[4:] != weights.shape[3:4]:
        return
    if not (axes := _axes_of(node, shape, weights.shape)):
        return
    add, x, (depth, height, width) = Builder(graph, node.name), node.input[0], axes
    if height.is_idle and width.is_idle:
        plane, filter = _as_rows(depth, height.size * width.size), weights[:, 0]
    else:
        x, plane = _slices_as_channels(add, x, depth), (height, width)
        filter = np.concatenate(list(weights), 2)
    x = _as_images(add, x, plane, filter.shape[2])
    dilations = [1, *(axis.dilation for axis in plane), 1]
    x = add.op("Conv2D", x, add.floats(filter), dilations=dilations, **_window(node, plane))
    add.finish(_as_volumes(add, x, axes, filter.shape[3]))


def expand_volume_pool(graph: Graph, specs: Mapping[str, TensorSpec], node: NodeDef) -> None:
    shape, taps = specs[node.input[0]].shape or (), attribute(node, "ksize")
    if {*taps[::4], *attribute(node, "strides")[::4]} != {1}:
        return
    if not (axes := _axes_of(node, shape, taps[1:])):
        return
    add, x, (depth, height, width) = Builder(graph, node.name), node.input[0], axes
    channels = shape[4] or 0
    for plane in ((height, width), _as_rows(depth, height.outputs * width.outputs)):
        if not all(axis.is_idle for axis in plane):
            x, ksize = _as_images(add, x, plane, channels), [1, *(axis.taps for axis in plane), 1]
            x = add.op(POOLS_3D[node.op], x, ksize=ksize, **_window(node, plane))
    add.finish(_as_volumes(add, x, axes, channels))


def _as_rows(depth: _Axis, pixels: int) -> tuple[_Axis, _Axis]:
    return depth, _Axis(pixels, 1, 1, 1, pixels, (0, 0))


def _window(node: NodeDef, plane: Sequence[_Axis]) -> dict[str, object]:
    return {"strides": [1, *(x.stride for x in plane), 1], "padding": attribute(node, "padding")}


def _as_images(add: Builder, x: str, plane: Sequence[_Axis], channels: int) -> str:
    return add.op("Reshape", x, add.ints([-1, *(axis.size for axis in plane), channels]))


def _as_volumes(add: Builder, x: str, axes: Sequence[_Axis], channels: int) -> str:
    return add.op("Reshape", x, add.ints([-1, *(axis.outputs for axis in axes), channels]))


def _slices_as_channels(add: Builder, x: str, depth: _Axis) -> str:
    if any(depth.padding):
        x = add.op("Pad", x, add.ints([(0, 0), depth.padding, (0, 0), (0, 0), (0, 0)]))
    if depth.is_idle:
        return x
    parts = []
    for first in range(0, depth.taps * depth.dilation, depth.dilation):
        end = first + (depth.outputs - 1) * depth.stride + 1
        parts.append(add.slice(x, [0, first], [TO_THE_END, end], [1, depth.stride]))
    return add.op("ConcatV2", *parts, add.ints(4), N=len(parts)) if parts[1:] else parts[0]
