"""Infers the layout and pixel scale of an image input from the nodes that read it."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.base.errors import InputError
from graphpress.data.images import ImageOptions, ImageSource, read_image
from graphpress.data.inputs import GraphInputs, Where
from graphpress.graph.index import Graph
from graphpress.graph.nodes import FEEDABLE, attribute, data_inputs, node_name
from graphpress.graph.session import Runner
from graphpress.rewrite.functions import inline_calls

_CHANNEL_COUNTS = (1, 3, 4)
_DEEPEST = 24  # Preprocessing takes few nodes.
_ARITHMETIC = {"Add", "AddV2", "BiasAdd", "Sub", "Mul", "RealDiv", "Div"}
# These keep the scale of their values. The first set also keeps their axes.
_COPIES = {"Identity", "IdentityN", "Cast", "StopGradient", "EnsureShape", "ReverseV2"}
_COPIES |= {"ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor", "ResizeArea"}
_COPIES |= {"ScaleAndTranslate", "Pad", "PadV2", "MirrorPad"}
_MOVES = _COPIES | {"Transpose", "Reshape", "ExpandDims", "Squeeze", "StridedSlice", "Slice"}
_MOVES |= {"Split", "SplitV", "Unpack", "Pack", "ConcatV2", "GatherV2", "Tile"}


class Layout(NamedTuple):
    """Axes count from the end, so that they hold with or without a batch axis."""

    channel_axis: int | None  # -1 or -3. None is for grey images without one.
    channels: int


class ImageInput:
    def __init__(self, inputs: GraphInputs, name: str) -> None:
        self._name, self._dtype = name, inputs.specs[name].dtype
        shape = inputs.specs[name].shape
        self._shape = (None,) * 4 if shape is None else shape
        self._graph, self._readers = inputs.graph, inputs.readers
        if self._graph.functions:
            inline_calls(graph := self._graph.copy())
            self._graph, self._readers = graph, graph.readers()
        self.layout = self._layout()  # None if the shape is not an image's.

    def reader(
        self, where: Where, options: ImageOptions | None
    ) -> Callable[[ImageSource], np.ndarray]:
        """Makes an image into one call's value. `options` is None if the user can give none."""
        assert self.layout
        axis, channels = self.layout
        chosen = self._scaling(where, options)
        chosen.check(channels)
        height, width = self._shape[-3:-1] if axis == -1 else self._shape[-2:]
        batch = [size or 1 for size in self._shape[: -3 if axis else -2]]
        keeps_16_bits = self._dtype == tf.uint16 or chosen.is_for_16_bits

        def read(file: ImageSource) -> np.ndarray:
            image = read_image(file, height, width, channels, chosen, keeps_16_bits)
            image = np.moveaxis(image, -1, axis) if axis else image[..., 0]
            return np.broadcast_to(image, (*batch, *image.shape))

        return read

    def _scaling(self, where: Where, given: ImageOptions | None) -> ImageOptions:
        options = given or ImageOptions()
        if options.mean or options.scale or not (self._dtype.is_floating or self._dtype == tf.int8):
            return options
        whites = set(self._pixel_maxima(self._name, 1.0, 0.0, _DEEPEST))
        if len(whites) != 1:
            cure = (
                "give --image_scale=1 for 0 to 255, --image_scale=0.00392157 for 0 to 1, or "
                "--image_mean=127.5 and --image_scale=0.00784314 for -1 to 1"
            )
            raise InputError(
                f"{where} holds images, and the graph does not show what range of pixels "
                f"{self._name!r} takes: {cure if given else 'give arrays, scaled as in training'}"
            )
        white = whites.pop()
        logging.getLogger("graphpress").info(
            f"Feeding pixels from 0 to {white}, which the graph's first nodes expect"
        )
        return replace(options, scale=(white / 255,))

    def _pixel_maxima(self, edge: str, gain: float, shift: float, depth: int) -> Iterator[int]:
        """Yields the input's largest pixel value by each path. `edge` is gain * input + shift."""
        for node in self._next(edge) if depth else ():
            if node.op in _MOVES:
                yield from self._pixel_maxima(node.name, gain, shift, depth - 1)
            elif step := self._affine(node, edge):
                both = gain * step[0], shift * step[0] + step[1]
                white = _pixel_maximum(*both)
                yield from [white] if white else self._pixel_maxima(node.name, *both, depth - 1)

    def _affine(self, node: NodeDef, edge: str) -> tuple[float, float] | None:
        """The node's gain and shift, averaged over the channels."""
        if node.op not in _ARITHMETIC:
            return None
        is_first = node_name(node.input[0]) == node_name(edge)
        values = self._constant(node.input[1 if is_first else 0])
        if values is None or not values.size or not (value := float(np.mean(values))):
            return None if values is None else (1.0, 0.0)
        match node.op:
            case "Mul":
                return value, 0.0
            case "RealDiv" | "Div":
                return (1 / value, 0.0) if is_first else None
            case "Sub":
                return (1.0, -value) if is_first else None
        return 1.0, value

    def _layout(self) -> Layout | None:
        shape = self._shape
        if len(shape) not in (3, 4):
            return None
        for axis, channels in self._filtered(self._name, [-4, -3, -2, -1], _DEEPEST):
            if axis in (-1, -3):
                count = shape[axis] or channels or 3
                return Layout(axis, count) if count in _CHANNEL_COUNTS else None
        if shape[-1] in _CHANNEL_COUNTS:
            return Layout(-1, shape[-1] or 3)
        if shape[-3] in _CHANNEL_COUNTS and (len(shape) == 4 or shape[-3] == 3):
            return Layout(-3, shape[-3] or 3)
        if shape[-1] is None:
            return Layout(-1, 3)
        return Layout(None, 1) if len(shape) == 3 and shape[1] and shape[-1] > 4 else None

    def _filtered(self, edge: str, axes: list[int], depth: int) -> Iterator[tuple[int, int | None]]:
        """The input's axis that a first convolution takes as channels, and their number."""
        for node in self._next(edge) if depth else ():
            if node.op in ("Conv2D", "DepthwiseConv2dNative"):
                filter = self._constant(node.input[1])
                is_nchw = attribute(node, "data_format") == "NCHW"
                yield axes[1 if is_nchw else 3], None if filter is None else filter.shape[2]
            elif node.op in _COPIES | _ARITHMETIC or self._adds_batch_axis(node):
                yield from self._filtered(node.name, axes, depth - 1)
            elif node.op == "Transpose" and (order := self._constant(node.input[1])) is not None:
                moved = axes[: len(axes) - len(order)] + [axes[i - len(order)] for i in order]
                yield from self._filtered(node.name, moved, depth - 1)

    def _adds_batch_axis(self, node: NodeDef) -> bool:
        return node.op == "ExpandDims" and bool(np.all(self._constant(node.input[1]) == 0))

    def _next(self, edge: str) -> Iterator[NodeDef]:
        readers = {node.name: node for node in self._readers[node_name(edge)]}
        return (n for n in readers.values() if node_name(edge) in map(node_name, data_inputs(n)))

    def _constant(self, edge: str) -> np.ndarray | None:
        """Keras casts its constants, and takes a variance's root, in the graph."""
        if (value := self._graph.constant(edge)) is not None:
            return value
        nodes = [self._graph[name] for name in self._graph.ancestors([edge])]
        if len(nodes) > _DEEPEST or any(node.op in FEEDABLE for node in nodes):
            return None
        return np.asarray(
            Runner(Graph(self._graph.to_graph_def(nodes)), [edge], optimized=False)({})[edge]
        )


def _pixel_maximum(gain: float, shift: float) -> int | None:
    """Returns the largest pixel value, if `gain * pixel + shift` is a usual normalization."""
    centre = -shift / gain if gain else -1
    if 1 / 260 < gain < 1 / 126 and 0 <= centre < 230:  # To 0..1 or -1..1.
        return 255
    if 1 / 260 < gain <= 1 and 25 < centre < 230:  # A data set's mean is taken off.
        return 255
    if (250 < gain < 260 and 0 <= centre < 0.6) or (1.9 < gain < 10 and 0.35 < centre < 0.6):
        return 1
    return None
