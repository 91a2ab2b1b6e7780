"""The 8-bit layers, callable eagerly or in a tf.function. docs/ops.md describes them.

An `output` argument is the result's quantization, [scale, zero_point]. Without one, the result is
a float tensor.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf

from graphpress.graph import op_libraries

__all__ = [
    "Quantized",
    "add",
    "avg_pool",
    "concat",
    "conv2d",
    "depthwise_conv2d",
    "dequantize",
    "matmul",
    "max_pool",
    "mean",
    "mul",
    "pad",
    "quantize",
    "raw",
    "reshape",
]

# `raw` has TensorFlow's generated function for each op, such as `raw.Int8Conv2D`.
raw: Any = op_libraries.load_all()

_Pair = int | Sequence[int]
_Padding = str | Sequence[Sequence[int]]  # "SAME", "VALID" or [[top, bottom], [left, right]].
_Sizes = Sequence[int | None]


class Quantized(NamedTuple):
    """Stands for the real values scale * (codes - zero_point)."""

    codes: tf.Tensor
    quantization: tf.Tensor  # float32 [scale, zero_point]


_Result: TypeAlias = Quantized | tf.Tensor


def _shaped(tensor: tf.Tensor, shape: _Sizes | None) -> tf.Tensor:
    tensor.set_shape(shape)
    return tensor


def _layer(op: Any, output: Any, shape: _Sizes | None, **arguments: Any) -> _Result:
    quantization = tf.convert_to_tensor([1, 0] if output is None else output, tf.float32)
    out_type = tf.float32 if output is None else tf.uint8
    result = _shaped(op(output_quantization=quantization, out_type=out_type, **arguments), shape)
    return result if output is None else Quantized(result, quantization)


def _input(x: Quantized) -> dict[str, tf.Tensor]:
    return {"input": x.codes, "input_quantization": x.quantization}


def _sizes(tensor: Any, rank: int) -> list[int | None]:
    return tf.convert_to_tensor(tensor).shape.with_rank(rank).as_list()


def _known_sizes(x: Quantized) -> list[int | None] | None:
    shape = tf.convert_to_tensor(x.codes).shape
    return None if shape.rank is None else shape.as_list()


def _nhwc(pair: _Pair) -> list[int]:
    return [1, pair, pair, 1] if isinstance(pair, int) else [1, *pair, 1]


def _window(
    x: Quantized, taps: _Sizes, strides: _Pair, padding: _Padding, dilations: _Pair = 1
) -> tuple[list[int | None], dict[str, Any]]:
    """Returns the output's batch, height and width, and the op's attributes."""
    pads = [[0, 0], [0, 0]] if isinstance(padding, str) else padding
    attributes: dict[str, Any] = {"strides": _nhwc(strides), "padding": padding}
    if not isinstance(padding, str):
        attributes.update(padding="EXPLICIT", explicit_paddings=[0, 0, *pads[0], *pads[1], 0, 0])
    sizes = _sizes(x.codes, 4)[:3]
    for axis in (1, 2):
        size, count, stride = sizes[axis], taps[axis - 1], _nhwc(strides)[axis]
        if size is None or count is None or stride < 1:
            sizes[axis] = None
            continue
        reach = 0 if padding == "SAME" else (count - 1) * _nhwc(dilations)[axis]
        sizes[axis] = max((size + sum(pads[axis - 1]) - reach - 1) // stride + 1, 0)
    return sizes, attributes


def _weighted(
    x: Quantized, filter: Any, scales: Any, bias: Any, residual: Quantized | None
) -> dict[str, Any]:
    return _input(x) | {
        "filter": filter,
        "filter_scales": scales,
        "bias": tf.zeros_like(scales, tf.float32) if bias is None else bias,
        "residual": [] if residual is None else [residual.codes],
        "residual_quantization": [] if residual is None else [residual.quantization],
    }


def quantize(x: Any, quantization: Any = None) -> Quantized:
    """Rounds floats to codes. Without a quantization, finds the one that spans `x`."""
    if quantization is None:
        quantization = _shaped(raw.Int8FindQuantization(input=x), [2])
    quantization = tf.convert_to_tensor(quantization, tf.float32)
    codes = raw.Int8Quantize(input=x, output_quantization=quantization, multiplier=1, offset=0)
    return Quantized(codes, quantization)


def dequantize(x: Quantized) -> tf.Tensor:
    return raw.Int8Dequantize(**_input(x))


def conv2d(
    x: Quantized,
    filter: Any,
    filter_scales: Any,
    bias: Any = None,
    *,
    strides: _Pair = 1,
    padding: _Padding = "SAME",
    dilations: _Pair = 1,
    groups: int = 1,
    residual: Quantized | None = None,
    activation: str = "NONE",
    output: Any = None,
) -> _Result:
    """`filter` is int8 [height, width, input channels / groups, output channels]."""
    *taps, _, channels = _sizes(filter, 4)
    sizes, arguments = _window(x, taps, strides, padding, dilations)
    arguments |= _weighted(x, filter, filter_scales, bias, residual)
    arguments.update(dilations=_nhwc(dilations), groups=groups, activation=activation)
    return _layer(raw.Int8Conv2D, output, [*sizes, channels], **arguments)


def depthwise_conv2d(
    x: Quantized,
    filter: Any,
    filter_scales: Any,
    bias: Any = None,
    *,
    strides: _Pair = 1,
    padding: _Padding = "SAME",
    dilations: _Pair = 1,
    residual: Quantized | None = None,
    activation: str = "NONE",
    output: Any = None,
) -> _Result:
    """`filter` is int8 [height, width, input channels, multiplier]."""
    sizes, arguments = _window(x, _sizes(filter, 4)[:2], strides, padding, dilations)
    arguments |= _weighted(x, filter, filter_scales, bias, residual)
    arguments.update(dilations=_nhwc(dilations), activation=activation)
    return _layer(raw.Int8DepthwiseConv2D, output, sizes + _sizes(filter_scales, 1), **arguments)


def matmul(
    x: Quantized,
    filter: Any,
    filter_scales: Any,
    bias: Any = None,
    *,
    residual: Quantized | None = None,
    activation: str = "NONE",
    output: Any = None,
) -> _Result:
    """Multiplies the last axis of `x` by `filter`, which is int8 [inputs, outputs]."""
    sizes = _known_sizes(x)
    shape = sizes and sizes[:-1] + _sizes(filter, 2)[1:]
    arguments = _weighted(x, filter, filter_scales, bias, residual)
    return _layer(raw.Int8MatMul, output, shape, activation=activation, **arguments)


def _binary(op: Any, a: Quantized, b: Quantized, activation: str, output: Any) -> _Result:
    shape = tf.broadcast_static_shape(*(tf.TensorShape(_known_sizes(x)) for x in (a, b)))
    operands = {"a": a.codes, "b": b.codes}
    operands.update(a_quantization=a.quantization, b_quantization=b.quantization)
    return _layer(op, output, shape, activation=activation, **operands)


def add(a: Quantized, b: Quantized, *, activation: str = "NONE", output: Any = None) -> _Result:
    return _binary(raw.Int8Add, a, b, activation, output)


def mul(a: Quantized, b: Quantized, *, activation: str = "NONE", output: Any = None) -> _Result:
    return _binary(raw.Int8Mul, a, b, activation, output)


def _pool(
    x: Quantized, ksize: _Pair, strides: _Pair, padding: _Padding
) -> tuple[_Sizes, dict[str, Any]]:
    sizes, attributes = _window(x, _nhwc(ksize)[1:3], strides, padding)
    return sizes + _sizes(x.codes, 4)[3:], attributes | {"ksize": _nhwc(ksize)}


def max_pool(x: Quantized, ksize: _Pair, strides: _Pair, padding: _Padding) -> Quantized:
    shape, attributes = _pool(x, ksize, strides, padding)
    return Quantized(_shaped(raw.Int8MaxPool(input=x.codes, **attributes), shape), x.quantization)


def avg_pool(
    x: Quantized, ksize: _Pair, strides: _Pair, padding: _Padding, *, output: Any = None
) -> _Result:
    shape, attributes = _pool(x, ksize, strides, padding)
    return _layer(raw.Int8AvgPool, output, shape, **_input(x), **attributes)


def mean(
    x: Quantized, axes: Sequence[int], *, keepdims: bool = False, output: Any = None
) -> _Result:
    if shape := _known_sizes(x):
        kept = [axis not in axes and axis - len(shape) not in axes for axis in range(len(shape))]
        shape = [n if keep else 1 for n, keep in zip(shape, kept, strict=True) if keep or keepdims]
    return _layer(raw.Int8Mean, output, shape, axes=list(axes), keep_dims=keepdims, **_input(x))


def concat(values: Sequence[Quantized], axis: int, *, output: Any = None) -> _Result:
    if shape := _known_sizes(values[0]):
        lengths: list[Any] = [_sizes(x.codes, len(shape))[axis] for x in values]
        shape[axis] = None if None in lengths else sum(lengths)
    codes, quantizations = (list(column) for column in zip(*values, strict=True))
    return _layer(
        raw.Int8Concat, output, shape, inputs=codes, input_quantizations=quantizations, axis=axis
    )


def pad(x: Quantized, paddings: Sequence[Sequence[int]]) -> Quantized:
    """Pads with zeros, by [before, after] on each axis."""
    sizes = zip(_sizes(x.codes, len(paddings)), paddings, strict=True)
    shape = [None if size is None else size + sum(edges) for size, edges in sizes]
    codes = raw.Int8Pad(paddings=[edge for edges in paddings for edge in edges], **_input(x))
    return Quantized(_shaped(codes, shape), x.quantization)


def reshape(x: Quantized, shape: Any) -> Quantized:
    codes = raw.Int8Reshape(input=x.codes, shape=shape)
    # TensorFlow's Reshape copies nothing; it is here to infer the shape.
    return Quantized(_shaped(codes, tf.reshape(x.codes, shape).shape), x.quantization)
