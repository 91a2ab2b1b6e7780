"""Rewrites a transposed convolution as a plain one that gives each pixel a block of outputs."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import attribute
from graphpress.graph.session import TensorSpec
from graphpress.rewrite.builder import Builder
from graphpress.rewrite.sizes import TO_THE_END, OpenSize, Size, read_sizes
from graphpress.rewrite.views import TO_NCHW, TO_NHWC, View


class _Axis(NamedTuple):
    stride: int
    taps: int  # Of the plain convolution,
    padding: tuple[int, int]
    blocks: int | None  # and its outputs.
    crop: tuple[int, int]


def expand_transposed_convolution(
    graph: Graph, specs: Mapping[str, TensorSpec], node: NodeDef
) -> View | None:
    """Returns the node as a view of the plain convolution, unless it stays or is just that."""
    x, filter = node.input[2], graph.constant(node.input[1])
    sizes, shape = read_sizes(graph, specs, node.input[0]), specs[x].shape or (None,) * 4
    is_nchw = attribute(node, "data_format") == "NCHW"
    if filter is None or len(sizes or ()) != 4 or attribute(node, "dilations") != [1] * 4:
        return None
    assert sizes
    found = [
        _read_axis(
            node, axis, taps, OpenSize(x, axis) if shape[axis] is None else shape[axis], sizes
        )
        for axis, taps in zip((2, 3) if is_nchw else (1, 2), filter.shape, strict=False)
    ]
    down, across = found
    channels = filter.shape[2]
    if down is None or across is None or sizes[1 if is_nchw else 3] not in (channels, None):
        return None
    is_square = down.stride == across.stride
    if not is_square and across.blocks is None and (down.stride, down.blocks) != (1, 1):
        return None

    builder = Builder(graph, node.name)
    plain = builder.op(
        "Conv2D",
        builder.transpose(x, TO_NHWC) if is_nchw else x,
        builder.floats(_plain_filter(filter, down, across)),
        strides=[1] * 4,
        padding="EXPLICIT",
        explicit_paddings=[0, 0, *down.padding, *across.padding, 0, 0],
    )

    def spread(builder: Builder, y: str) -> str:
        if is_square:
            y = builder.op("DepthToSpace", y, block_size=down.stride) if down.stride > 1 else y
        elif across.blocks is None:
            y = builder.reshape(y, 1, [1, -1, channels])
        else:
            if across.blocks > 1 and down.stride > 1:
                y = builder.reshape(y, 3, [down.stride, across.stride * channels])
                y = builder.transpose(y, [0, 1, 3, 2, 4])
            y = builder.reshape(y, 1, [-1, across.blocks * across.stride, channels])
        if any(down.crop + across.crop):
            ends = [-crop or TO_THE_END for crop in (0, down.crop[1], across.crop[1], 0)]
            y = builder.slice(y, [0, down.crop[0], across.crop[0], 0], ends)
        return builder.transpose(y, TO_NCHW) if is_nchw else y

    result = spread(builder, plain)
    builder.finish(result)
    if result == plain:
        return None
    return View.of_blocks(plain, spread, down.stride * across.stride, -3 if is_nchw else -1)


def _read_axis(node: NodeDef, axis: int, taps: int, input: Size, sizes: list[Size]) -> _Axis | None:
    stride, output = attribute(node, "strides")[axis], sizes[axis]
    if isinstance(input, int) and isinstance(output, int):
        extra = output - input * stride
    elif isinstance(input, OpenSize) and isinstance(output, OpenSize):
        if output._replace(extra=0) != input._replace(factor=stride):
            return None
        extra = output.extra
    else:
        return None
    match attribute(node, "padding"):
        case "SAME":
            skipped = max(taps - stride - extra, 0) // 2
        case "EXPLICIT":
            skipped = attribute(node, "explicit_paddings")[2 * axis]
        case _:
            skipped = 0
    plain_taps = math.ceil(taps / stride)
    padding = plain_taps - 1 - skipped // stride, (extra - 1 + skipped) // stride + 1
    if min(padding) < 0:
        return None
    blocks = input + sum(padding) - plain_taps + 1 if isinstance(input, int) else None
    return _Axis(
        stride, plain_taps, padding, blocks, (skipped % stride, -(extra + skipped) % stride)
    )


def _plain_filter(filter: np.ndarray, down: _Axis, across: _Axis) -> np.ndarray:
    height, width, outputs, inputs = filter.shape
    whole = np.zeros((down.taps * down.stride, across.taps * across.stride, outputs, inputs))
    whole[:height, :width] = filter
    whole = whole.reshape(down.taps, down.stride, across.taps, across.stride, outputs, inputs)
    return (
        whole[::-1, :, ::-1].transpose(0, 2, 5, 1, 3, 4).reshape(down.taps, across.taps, inputs, -1)
    )
