"""Reads one float node as an 8-bit layer, or says why it cannot be one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import Shape, attribute, control_inputs
from graphpress.graph.products import PRODUCTS, flips_of
from graphpress.graph.session import TensorSpec
from graphpress.opset import int8
from graphpress.quantize.match.layers import Layer, Unsupported
from graphpress.rewrite.affine import match_affine
from graphpress.rewrite.sizes import multiple_of, read_bounds, read_reshape, read_resize

# Smaller tables gain little, and tend to hold coordinates, which must stay exact.
_LEAST_TABLE_SHAPE = (32, 16)


@dataclass
class _Site:
    graph: Graph
    specs: Mapping[str, TensorSpec]
    node: NodeDef

    def __getitem__(self, name: str) -> Any:
        return attribute(self.node, name)

    def constant(self, index: int, what: str) -> np.ndarray:
        value = self.graph.constant(self.node.input[index])
        if value is None:
            raise Unsupported(f"its {what} computed at run time")
        return value

    def weights(self) -> np.ndarray:
        weights = self.constant(1, "weights are")
        if not weights.size or not np.isfinite(weights).all():
            raise Unsupported("its weights are empty or not finite")
        return weights

    def input_shape(self) -> Shape:
        return self.specs[self.node.input[0]].shape or ()

    def layer(self, op: str, inputs: int = 1, **attributes: Any) -> Layer:
        tensors = list(self.node.input[:inputs])
        return Layer(op, [self.node.name], tensors, attributes, reads_floats=op in int8.ONLY_FLOATS)

    def numbers(self, index: int, what: str) -> list[int]:
        return self.constant(index, what).ravel().tolist()

    def window(self, *names: str) -> dict[str, Any]:
        if self["data_format"] != "NHWC":
            raise Unsupported(f"its layout is {self['data_format']}, not NHWC")
        window = {name: self[name] for name in ("strides", *names)}
        if any(len(sizes) != 4 or sizes[0] != 1 or sizes[3] != 1 for sizes in window.values()):
            raise Unsupported("its window moves across the batch or the channels")
        paddings = self["explicit_paddings"] or []
        return window | {"padding": self["padding"], "explicit_paddings": paddings}


def _convolution(site: _Site) -> Layer:
    layer = site.layer(int8.DEPTHWISE_CONV2D, **site.window("dilations"))
    layer.filter = site.weights()
    if site.node.op == "Conv2D":
        height, width, group_inputs, _ = layer.filter.shape
        channels = (site.input_shape() or (None,))[-1]
        groups = channels // group_inputs if channels else 1
        if groups > 1 and group_inputs == 1:
            layer.filter = layer.filter.reshape(height, width, groups, -1)
        else:
            layer.op, layer.attributes["groups"] = int8.CONV2D, groups
    return layer


def _matmul(site: _Site) -> Layer:
    flips_x, flips_y = flips_of(site.node)
    if site.graph.constant(site.node.input[1]) is None:
        return site.layer(int8.BATCH_MATMUL, inputs=2, scale=1.0, adj_x=flips_x, adj_y=flips_y)
    weights = site.weights()
    if weights.ndim <= len(site.input_shape()) and set(weights.shape[:-2]) == {1}:
        weights = weights.reshape(weights.shape[-2:])
    if flips_x or weights.ndim != 2:
        raise Unsupported("its input is transposed, or its weights are not one matrix")
    layer = site.layer(int8.MATMUL)
    layer.filter = weights.T if flips_y else weights
    return layer


def _embedding(site: _Site) -> Layer:
    table = site.graph.constant(site.node.input[0])
    is_by_row = site.node.op == "Gather" or site.numbers(2, "axis is") in ([0], [-2])
    if table is None or table.ndim != 2 or not is_by_row or site["batch_dims"]:
        raise Unsupported("it does not look up the rows of a constant table")
    if np.less(table.shape, _LEAST_TABLE_SHAPE).any() or not np.isfinite(table).all():
        raise Unsupported("its table is small or not finite")
    if site["Tindices"] not in (tf.int32, tf.int64):
        raise Unsupported("its ids are not int32 or int64")
    layer = site.layer(int8.EMBEDDING, Tids=site["Tindices"])
    layer.inputs, layer.constants = [site.node.input[1]], {"table": table}
    return layer


def _elementwise(site: _Site) -> Layer:
    shape, op = site.specs[site.node.name].shape or (), site.node.op
    affine = match_affine(site.graph.constant, site.node, len(shape), (shape or (None,))[-1])
    if op == "BiasAdd" and not shape and site["data_format"] == "NHWC":
        affine = match_affine(site.graph.constant, site.node, 1, site.constant(1, "bias is").size)
    if affine and (site.specs[affine.source].shape or ()) == shape:
        return Layer(int8.ACTIVATION, [site.node.name], [affine.source], affine=affine)
    if op in ("Add", "AddV2", "Mul"):
        return site.layer(int8.MUL if op == "Mul" else int8.ADD, inputs=2)
    if op in ("Sub", "RealDiv"):
        return site.layer(int8.ARITHMETIC, inputs=2, operation="SUB" if op == "Sub" else "DIV")
    raise Unsupported("it is no constant map of the last axis")


def _clamp(site: _Site) -> Layer:
    return site.layer(int8.ACTIVATION, activation=site.node.op.upper())


def _slice(site: _Site) -> Layer:
    bounds = read_bounds(site.graph, site.specs, site.node)
    if bounds is None or bounds.dropped:
        raise Unsupported("its bounds are computed at run time, run backwards or add an axis")
    return site.layer(int8.SLICE, begin=bounds.begin, end=bounds.end, strides=bounds.strides)


def _transpose(site: _Site) -> Layer:
    order = site.numbers(1, "order is")
    return site.layer(int8.TRANSPOSE, perm=[axis % len(order) for axis in order])


def _depth_to_space(site: _Site) -> Layer:
    if site["data_format"] != "NHWC":
        raise Unsupported(f"its layout is {site['data_format']}, not NHWC")
    return site.layer(int8.DEPTH_TO_SPACE, block_size=site["block_size"])


def _resize(site: _Site) -> Layer:
    sizes, own = read_resize(site.graph, site.specs, site.node)
    fixed = [size for size in sizes if isinstance(size, int)]
    factors = [*map(multiple_of, sizes, own)]
    if len(fixed) != 2 and not all(factors):
        raise Unsupported("its size is neither fixed nor a multiple of its input's")
    flags = {name: site[name] for name in ("align_corners", "half_pixel_centers")}
    op = int8.RESIZE_BILINEAR if site.node.op == "ResizeBilinear" else int8.RESIZE_NEAREST
    return site.layer(
        op, size=fixed if len(fixed) == 2 else factors, relative=len(fixed) != 2, **flags
    )


def _pool(site: _Site) -> Layer:
    op = int8.MAX_POOL if site.node.op == "MaxPool" else int8.AVG_POOL
    layer = site.layer(op, **site.window("ksize"))
    edges = layer.attributes["explicit_paddings"]
    if any(edge >= site["ksize"][index // 2] for index, edge in enumerate(edges)):
        raise Unsupported("its padding is as large as its window")
    return layer


def _mean(site: _Site) -> Layer:
    axes = site.numbers(1, "axes are")
    return site.layer(int8.MEAN, axes=axes, keep_dims=site["keep_dims"])


def _concat(site: _Site) -> Layer:
    inputs = list(site.node.input)
    axis_index = 0 if site.node.op == "Concat" else -1
    axis = site.constant(axis_index, "axis is").item()
    del inputs[axis_index]
    return Layer(int8.CONCAT, [site.node.name], inputs, {"axis": axis, "N": len(inputs)})


def _pad(site: _Site) -> Layer:
    if site.node.op == "PadV2" and site.constant(2, "value is") != 0:
        raise Unsupported("it pads with a value other than zero")
    return site.layer(int8.PAD, paddings=site.numbers(1, "paddings are"))


def _reshape(site: _Site) -> Layer:
    if (found := read_reshape(site.graph, site.specs, site.node)) is None:
        raise Unsupported("its shape is computed at run time")
    layer = site.layer(int8.RESHAPE, kept_axes=found[0])
    layer.constants["shape"] = np.array(found[1], np.int32)
    return layer


_READERS: dict[str, Callable[[_Site], Layer]] = {
    **dict.fromkeys(("Conv2D", "DepthwiseConv2dNative"), _convolution),
    **dict.fromkeys(PRODUCTS, _matmul),
    **dict.fromkeys(("Gather", "GatherV2"), _embedding),
    **dict.fromkeys(("Add", "AddV2", "Sub", "Mul", "RealDiv", "Neg", "BiasAdd"), _elementwise),
    **dict.fromkeys(("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"), _elementwise),
    **dict.fromkeys(("Relu", "Relu6"), _clamp),
    "Softmax": lambda site: site.layer(int8.SOFTMAX),
    **dict.fromkeys(("Slice", "StridedSlice"), _slice),
    "Transpose": _transpose,
    "Tile": lambda site: site.layer(int8.TILE, multiples=site.numbers(1, "multiples are")),
    "DepthToSpace": _depth_to_space,
    **dict.fromkeys(("ResizeBilinear", "ResizeNearestNeighbor"), _resize),
    **dict.fromkeys(("MaxPool", "AvgPool"), _pool),
    "Mean": _mean,
    **dict.fromkeys(("Concat", "ConcatV2"), _concat),
    **dict.fromkeys(("Pad", "PadV2"), _pad),
    **dict.fromkeys(("Reshape", "Squeeze", "ExpandDims"), _reshape),
}


def read_layer(graph: Graph, specs: Mapping[str, TensorSpec], node: NodeDef) -> Layer:
    if node.op not in _READERS:
        raise Unsupported("no 8-bit kernel")
    if {attribute(node, name) for name in ("T", "Tparams", "Ta", "Tb", "Tout")} != {
        None,
        tf.float32,
    }:
        raise Unsupported("its type is not float32")
    if control_inputs(node):
        raise Unsupported("it waits for a control dependency")
    return _READERS[node.op](_Site(graph, specs, node))
