"""--portable: spells each 8-bit layer with TensorFlow's own float and fake-quant ops.

A tensor of codes becomes the real values that the codes stand for, so a layer has no use for its
inputs' quantizations, and ends by rounding to its own.
"""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import attribute, constant_value, is_int8, make_node
from graphpress.graph.session import tensor_specs
from graphpress.opset.arithmetic import SMALLEST_SCALE, Quantization
from graphpress.opset.portable_activations import activate
from graphpress.rewrite.builder import Builder
from graphpress.rewrite.pieces import decode_in_pieces

_Ranges = dict[str, tuple[str, str]]  # The least and the largest value, by Int8FindQuantization.
_ARITHMETIC = {"ADD": "AddV2", "SUB": "Sub", "MUL": "Mul", "DIV": "RealDiv"}
_LOWEST = np.finfo(np.float32).min
_WINDOW = ("ksize", "strides", "padding")


def spell_with_fake_quant(graph: Graph, keep: Sequence[str]) -> None:
    ranges: _Ranges = {}
    products = []
    for node in filter(is_int8, graph.in_order()):
        layer = _Layer(graph, node, ranges)
        if node.op == "Int8FindQuantization":
            ranges[node.name] = layer.range_of(node.input[0], by_sample=True)
        else:
            layer.check_bounds()
            layer.finish(_SPELLINGS[node.op](layer, *node.input))
            products += layer.products
    graph.prune(keep)
    # Ranks are known only now, and TensorFlow fuses nothing into a BatchMatMul.
    specs = tensor_specs(graph)
    for node in (graph[name] for name in products):
        if len(specs[node.name].shape or ()) == 2:
            graph.put(make_node("MatMul", node.name, node.input, T=tf.float32))


class _Layer(Builder):
    def __init__(self, graph: Graph, node: NodeDef, ranges: _Ranges) -> None:
        super().__init__(graph, node.name)
        self.node, self._ranges = node, ranges
        self.products: list[str] = []

    def attributes(self, *names: str) -> dict[str, object]:
        return {name: attribute(self.node, name) for name in names}

    def numbers(self, name: str) -> np.ndarray:
        return np.array(self.node.attr[name].list.f if name in self.node.attr else (), np.float32)

    def value(self, constant: str) -> np.ndarray:
        return constant_value(self.graph[constant])

    def affine(self, x: str, multiplier: np.ndarray, offset: np.ndarray) -> str:
        for op, factor, neutral in (("Mul", multiplier, 1), ("AddV2", offset, 0)):
            if (factor != neutral).any():
                x = self.op(op, x, self.floats(np.squeeze(factor)))
        return x

    def range_of(self, x: str, by_sample: bool) -> tuple[str, str]:
        """Of each sample or of each row. It includes zero."""
        axes, zero = self.ints(-1), self.floats(np.zeros(()))
        if by_sample:
            axes = self.op("Range", self.ints(1), self.op("Rank", x), self.ints(1), T=None)
        return (
            self.op("Minimum", self.op("Min", x, axes, keep_dims=True), zero),
            self.op("Maximum", self.op("Max", x, axes, keep_dims=True), zero),
        )

    def check_bounds(self) -> None:
        """Fake-quant ops would clip an outlier, so it is an error."""
        lows, highs, x = self.numbers("input_lows"), self.numbers("input_highs"), self.node.input[0]
        if not lows.size:
            return
        # A Relu, whose input has no lower bound, takes -inf too.
        is_below = self.op("Less", x, self.floats(np.where(lows > _LOWEST, lows, -np.inf)))
        is_within = self.op("LessEqual", x, self.floats(highs))
        is_good = self.op("LogicalAnd", is_within, self.op("LogicalNot", is_below, T=None), T=None)
        flat = self.op("Reshape", is_good, self.ints([-1]), T=tf.bool)
        message = (
            f"{x!r} holds NaN, or a value outside the range {lows.min():.4g} to {highs.max():.4g} "
            "that it was calibrated for: check the input, or calibrate with samples like it"
        )
        text = self.graph.put_constant(f"{self.name}/message", message.encode(), tf.string)
        check = self.op("Assert", self.op("All", flat, self.ints(0), T=None), text, T=[tf.string])
        self.node.input[0] = self.op("Identity", x, f"^{check}")

    def rounded_to_range(self, x: str, low: str, high: str) -> str:
        """Fake-quant ops take no range for each sample."""
        top, least = self.floats(np.array(255)), self.floats(np.array(SMALLEST_SCALE))
        scale = self.op("Sub", self.op("RealDiv", high, top), self.op("RealDiv", low, top))
        scale = self.op("Maximum", scale, least)
        lowest = self.op("Round", self.op("RealDiv", low, scale))
        steps = self.op("Maximum", self.op("Round", self.op("RealDiv", x, scale)), lowest)
        return self.op("Mul", self.op("Minimum", steps, self.op("AddV2", lowest, top)), scale)

    def fake_quant(self, x: str, quantization: Quantization) -> str:
        bounds = (self.floats(np.array(bound)) for bound in quantization.bounds)
        return self.op("FakeQuantWithMinMaxVars", x, *bounds, T=None)

    def result(self, x: str, quantization: str) -> str:
        """Applies the activation, and rounds unless the layer gives floats."""
        x = activate(self, x, attribute(self.node, "activation") or "NONE", self.numbers("slopes"))
        x = self.affine(x, self.numbers("gains"), np.zeros(1))
        if attribute(self.node, "out_type") == tf.float32:
            return x
        if quantization in self._ranges:
            return self.rounded_to_range(x, *self._ranges[quantization])
        return self.fake_quant(x, Quantization(*self.value(quantization).tolist()))

    def weights(self, codes: np.ndarray, scales: np.ndarray) -> str:
        """They stay bytes in the file. The fake-quant op tells converters of their scales."""
        name = f"{self.name}/filter"

        def decode(piece: np.ndarray) -> str:
            stored = self.graph.put_constant(name, piece, tf.int8)
            return self.op("Cast", stored, T=None, SrcT=tf.int8, DstT=tf.float32)

        values = decode_in_pieces(self.graph, name, codes, decode)
        values = self.op("Mul", values, factors := self.floats(scales))
        bounds = (self.op("Mul", factors, self.floats(np.array(end))) for end in (-127, 127))
        return self.op(
            "FakeQuantWithMinMaxVarsPerChannel", values, *bounds, T=None, narrow_range=True
        )

    def padded(self, x: str, value: float) -> tuple[str, str]:
        """Returns the input and the padding of a window that takes no explicit one."""
        if (padding := attribute(self.node, "padding")) != "EXPLICIT":
            return x, padding
        edges = self.ints(np.reshape(attribute(self.node, "explicit_paddings"), (4, 2)))
        if value:
            return self.op("PadV2", x, edges, self.floats(np.array(value))), "VALID"
        return self.op("Pad", x, edges), "VALID"


def _weighted(
    product: Callable[[_Layer, str, np.ndarray, np.ndarray], str],
) -> Callable[..., str]:
    def spell(
        add: _Layer, x: str, _: str, to: str, filter: str, scales: str, bias: str, *residual: str
    ) -> str:
        x = product(add, x, add.value(filter), add.value(scales))
        # TensorFlow would fuse a BiasAdd into a kernel that lacks groups.
        is_grouped = (attribute(add.node, "groups") or 1) > 1 or (
            product is _depthwise and add.graph[x].op == "Conv2D"
        )
        x = add.op("AddV2" if is_grouped else "BiasAdd", x, bias)
        return add.result(add.op("AddV2", x, residual[0]) if residual else x, to)

    return spell


def _convolution(add: _Layer, x: str, codes: np.ndarray, scales: np.ndarray) -> str:
    x, padding = add.padded(x, 0)
    window = add.attributes("strides", "dilations")
    return add.op("Conv2D", x, add.weights(codes, scales), padding=padding, **window)


def _depthwise(add: _Layer, x: str, codes: np.ndarray, scales: np.ndarray) -> str:
    # Without oneDNN, TensorFlow's kernel ignores dilations and takes only equal strides.
    _, rows, columns, _ = attribute(add.node, "dilations")
    height, width, *channels = codes.shape
    spread = np.zeros(((height - 1) * rows + 1, (width - 1) * columns + 1, *channels), np.int8)
    spread[::rows, ::columns] = codes
    filter = add.weights(spread.reshape(*spread.shape[:2], 1, -1), scales)
    x, padding = add.padded(x, 0)
    strides = attribute(add.node, "strides")
    if strides[1] != strides[2]:
        return add.op("Conv2D", x, filter, strides=strides, padding=padding)
    filter = add.op("Reshape", filter, add.ints(spread.shape))
    return add.op("DepthwiseConv2dNative", x, filter, strides=strides, padding=padding)


def _matmul(add: _Layer, x: str, codes: np.ndarray, scales: np.ndarray) -> str:
    add.products.append(add.op("BatchMatMulV2", x, add.weights(codes, scales)))
    return add.products[-1]


def _row_matmul(add: _Layer, x: str, codes: np.ndarray, scales: np.ndarray) -> str:
    x = add.affine(x, add.numbers("input_multipliers"), add.numbers("input_offsets"))
    unit = Quantization(*add.value(add.node.input[1]).tolist())
    scale = add.floats(np.array(SMALLEST_SCALE))
    for extreme, code in zip(add.range_of(x, by_sample=False), unit.bounds, strict=True):
        if code:
            scale = add.op("Maximum", scale, add.op("RealDiv", extreme, add.floats(np.array(code))))
    rounded = add.op("Mul", add.fake_quant(add.op("RealDiv", x, scale), unit), scale)
    return _matmul(add, rounded, codes, scales)


def _embedding(add: _Layer, ids: str, table: str, scales: str) -> str:
    types = {"T": None, "Tindices": attribute(add.node, "Tids"), "Taxis": tf.int32}
    rows = add.op("GatherV2", table, ids, add.ints(0), Tparams=tf.int8, **types)
    column = add.floats(add.value(scales)[:, None])
    factors = add.op("GatherV2", column, ids, add.ints(0), Tparams=tf.float32, **types)
    return add.op("Mul", add.op("Cast", rows, T=None, SrcT=tf.int8, DstT=tf.float32), factors)


def _mapped(add: _Layer, x: str, to: str, multiplier: str, offset: str) -> str:
    return add.result(add.affine(x, add.value(multiplier), add.value(offset)), to)


def _max_pool(add: _Layer, x: str) -> str:
    x, padding = add.padded(x, float(np.finfo(np.float32).min))
    return add.op("MaxPool", x, **add.attributes(*_WINDOW) | {"padding": padding})


def _mean(add: _Layer, x: str, _: str, to: str) -> str:
    axes = add.ints(attribute(add.node, "axes"))
    return add.result(add.op("Mean", x, axes, **add.attributes("keep_dims")), to)


def _concat(add: _Layer, *inputs: str) -> str:
    count, axis = len(inputs) // 2, add.ints(attribute(add.node, "axis"))
    return add.result(add.op("ConcatV2", *inputs[:count], axis, N=count), inputs[-1])


def _reshape(add: _Layer, x: str, shape: str) -> str:
    kept = attribute(add.node, "kept_axes")
    return add.reshape(x, kept, add.value(shape).tolist()) if kept else add.op("Reshape", x, shape)


def _slice(add: _Layer, x: str) -> str:
    bounds = (attribute(add.node, name) for name in ("begin", "end", "strides"))
    return add.slice(x, *(np.clip(each, -(2**31) + 1, 2**31 - 1).tolist() for each in bounds))


def _with_list(op: str, name: str, *shape: int) -> Callable[..., str]:
    """An op that takes as an input what ours has as an attribute."""
    return lambda add, x, *_: add.op(op, x, add.ints(np.reshape(attribute(add.node, name), shape)))


def _resize(add: _Layer, op: str, x: str) -> str:
    size = add.ints(attribute(add.node, "size"))
    if attribute(add.node, "relative"):
        size = add.op("Mul", add.slice(add.op("Shape", x), [1], [3], T=tf.int32), size, T=tf.int32)
    return add.op(op, x, size, **add.attributes("align_corners", "half_pixel_centers"))


def _batch_matmul(add: _Layer, a: str, b: str) -> str:
    product = add.op("BatchMatMulV2", a, b, **add.attributes("adj_x", "adj_y"))
    return add.affine(product, np.array(attribute(add.node, "scale")), np.zeros(1))


def _layer_norm(add: _Layer, x: str, gamma: str, beta: str) -> str:
    axis, epsilon = add.ints(-1), add.floats(np.array(attribute(add.node, "epsilon")))
    centered = add.op("Sub", x, add.op("Mean", x, axis, keep_dims=True))
    variance = add.op("Mean", add.op("Square", centered), axis, keep_dims=True)
    normal = add.op("Mul", centered, add.op("Rsqrt", add.op("AddV2", variance, epsilon)))
    return add.op("AddV2", add.op("Mul", normal, gamma), beta)


# Each takes the layer and its node's inputs.
_SPELLINGS: dict[str, Callable[..., str]] = {
    "Int8Conv2D": _weighted(_convolution),
    "Int8DepthwiseConv2D": _weighted(_depthwise),
    "Int8MatMul": _weighted(_matmul),
    "Int8RowMatMul": _weighted(_row_matmul),
    "Int8Embedding": _embedding,
    "Int8Quantize": _mapped,
    "Int8Dequantize": lambda add, x, _: x,
    "Int8Activation": lambda add, x, _, *rest: _mapped(add, x, *rest),
    "Int8Add": lambda add, a, _, b, __, to: add.result(add.op("AddV2", a, b), to),
    "Int8Mul": lambda add, a, _, b, __, to: add.result(add.op("Mul", a, b), to),
    "Int8MaxPool": _max_pool,
    "Int8AvgPool": lambda add, x, _, to: add.result(
        add.op("AvgPool", x, **add.attributes(*_WINDOW)), to
    ),
    "Int8Mean": _mean,
    "Int8Concat": _concat,
    "Int8Pad": _with_list("Pad", "paddings", -1, 2),
    "Int8Reshape": _reshape,
    "Int8Transpose": _with_list("Transpose", "perm", -1),
    "Int8Slice": _slice,
    "Int8Tile": _with_list("Tile", "multiples", -1),
    "Int8DepthToSpace": lambda add, x: add.op("DepthToSpace", x, **add.attributes("block_size")),
    "Int8ResizeNearest": lambda add, x: _resize(add, "ResizeNearestNeighbor", x),
    "Int8ResizeBilinear": lambda add, x, _, to: add.result(_resize(add, "ResizeBilinear", x), to),
    "Int8Arithmetic": lambda add, a, b: add.op(_ARITHMETIC[attribute(add.node, "operation")], a, b),
    "Int8BatchMatMul": _batch_matmul,
    "Int8Softmax": lambda add, x: add.op("Softmax", x),
    "Int8LayerNorm": _layer_norm,
}
