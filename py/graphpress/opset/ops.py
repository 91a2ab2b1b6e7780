"""The 8-bit layers, callable eagerly or in a tf.function. docs/engine.md describes them.

An `output` argument is the result's quantization, [scale, zero_point]. Without one, the result is
a float tensor.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf

from graphpress.graph import op_libraries
from graphpress.opset.shapes import output_shape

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


class Quantized(NamedTuple):
    """Stands for the real values scale * (codes - zero_point)."""

    codes: tf.Tensor
    quantization: tf.Tensor  # float32 [scale, zero_point]


_Result: TypeAlias = Quantized | tf.Tensor


def _shaped(result: tf.Tensor) -> tf.Tensor:
    if tf.is_symbolic_tensor(result):
        result.set_shape(output_shape(result.op))
    return result


def _layer(op: Any, output: Any, **arguments: Any) -> _Result:
    quantization = tf.convert_to_tensor([1, 0] if output is None else output, tf.float32)
    out_type = tf.float32 if output is None else tf.uint8
    result = _shaped(op(output_quantization=quantization, out_type=out_type, **arguments))
    return result if output is None else Quantized(result, quantization)


def _input(x: Quantized) -> dict[str, tf.Tensor]:
    return {"input": x.codes, "input_quantization": x.quantization}


def _nhwc(pair: _Pair) -> list[int]:
    return [1, pair, pair, 1] if isinstance(pair, int) else [1, *pair, 1]


def _window(strides: _Pair, padding: _Padding) -> dict[str, Any]:
    if isinstance(padding, str):
        return {"strides": _nhwc(strides), "padding": padding}
    edges = [0, 0, *padding[0], *padding[1], 0, 0]
    return {"strides": _nhwc(strides), "padding": "EXPLICIT", "explicit_paddings": edges}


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
        quantization = raw.Int8FindQuantization(input=x)
        quantization.set_shape([2])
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
    arguments = _weighted(x, filter, filter_scales, bias, residual) | _window(strides, padding)
    arguments.update(dilations=_nhwc(dilations), groups=groups, activation=activation)
    return _layer(raw.Int8Conv2D, output, **arguments)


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
    arguments = _weighted(x, filter, filter_scales, bias, residual) | _window(strides, padding)
    arguments.update(dilations=_nhwc(dilations), activation=activation)
    return _layer(raw.Int8DepthwiseConv2D, output, **arguments)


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
    arguments = _weighted(x, filter, filter_scales, bias, residual)
    return _layer(raw.Int8MatMul, output, activation=activation, **arguments)


def _binary(op: Any, a: Quantized, b: Quantized, activation: str, output: Any) -> _Result:
    operands = {"a": a.codes, "b": b.codes}
    operands.update(a_quantization=a.quantization, b_quantization=b.quantization)
    return _layer(op, output, activation=activation, **operands)


def add(a: Quantized, b: Quantized, *, activation: str = "NONE", output: Any = None) -> _Result:
    return _binary(raw.Int8Add, a, b, activation, output)


def mul(a: Quantized, b: Quantized, *, activation: str = "NONE", output: Any = None) -> _Result:
    return _binary(raw.Int8Mul, a, b, activation, output)


def max_pool(x: Quantized, ksize: _Pair, strides: _Pair, padding: _Padding) -> Quantized:
    codes = raw.Int8MaxPool(input=x.codes, ksize=_nhwc(ksize), **_window(strides, padding))
    return Quantized(_shaped(codes), x.quantization)


def avg_pool(
    x: Quantized, ksize: _Pair, strides: _Pair, padding: _Padding, *, output: Any = None
) -> _Result:
    arguments = _input(x) | _window(strides, padding)
    return _layer(raw.Int8AvgPool, output, ksize=_nhwc(ksize), **arguments)


def mean(
    x: Quantized, axes: Sequence[int], *, keepdims: bool = False, output: Any = None
) -> _Result:
    return _layer(raw.Int8Mean, output, axes=list(axes), keep_dims=keepdims, **_input(x))


def concat(values: Sequence[Quantized], axis: int, *, output: Any = None) -> _Result:
    codes, quantizations = (list(column) for column in zip(*values, strict=True))
    return _layer(
        raw.Int8Concat, output, inputs=codes, input_quantizations=quantizations, axis=axis
    )


def pad(x: Quantized, paddings: Sequence[Sequence[int]]) -> Quantized:
    """Pads with zeros, by [before, after] on each axis."""
    codes = raw.Int8Pad(paddings=[edge for edges in paddings for edge in edges], **_input(x))
    return Quantized(_shaped(codes), x.quantization)


def reshape(x: Quantized, shape: Any) -> Quantized:
    codes = raw.Int8Reshape(input=x.codes, shape=shape)
    # Only TensorFlow's own Reshape sees the values that `shape` has so far. It copies nothing.
    codes.set_shape(tf.reshape(x.codes, shape).shape)
    return Quantized(codes, x.quantization)
