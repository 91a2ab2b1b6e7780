"""Stores weights in 8 bits, or rounds them to compress well, where that keeps their meaning."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import (
    attribute,
    constant_size,
    constant_value,
    data_inputs,
    is_int8,
    make_compact_constant,
    make_constant,
    make_node,
    node_name,
)
from graphpress.rewrite.affine import BATCH_NORMS
from graphpress.rewrite.edit import Edit

# Attention masks hold -1e4 or less, beside values that one step of that range would swallow.
SMALLEST_MASK = 1e4
_SMALLEST_ROUNDED = 16
_STEEP_NEAR_ZERO = ("Rsqrt", "Sqrt", "Log", "Reciprocal")
_NEAR_COPIES = ("Identity", "Cast", "Reshape", "Switch", "Enter", "Add", "AddV2")


def roundable_constants(edit: Edit, minimum_size: int) -> Iterator[tuple[NodeDef, np.ndarray]]:
    fed = edit.fed
    for node in list(edit.graph.nodes.values()):
        if node.op != "Const" or attribute(node, "dtype") != tf.float32 or node.name in fed:
            continue
        size = constant_size(node)
        is_stored_short = size > _SMALLEST_ROUNDED and node.attr["value"].ByteSize() < size
        if size < max(minimum_size, 1) or is_stored_short:  # Such as one repeated value.
            continue
        values = constant_value(node)
        if np.abs(values).max() < SMALLEST_MASK:
            yield node, values
        else:
            edit.note("left in float, holding NaN, infinity or a mask's huge values", node.name)


def small_channel_share(values: np.ndarray, axis: int, ratio: float) -> float:
    """The share of the channels that are `ratio` times smaller than the largest."""
    peaks = np.abs(values).max(_other_axes(values, axis), initial=0)
    live = peaks[peaks > 1e-6 * peaks.max(initial=0)]  # Training leaves some channels dead.
    return float(np.mean(live < peaks.max() / ratio)) if live.size else 0


def _uneven_axis(values: np.ndarray) -> int | None:
    """That along which one range for all would cost some channels over two bits."""
    axes = [values.ndim - 1, values.ndim - 2, 0] if values.ndim > 1 else []
    # Where a channel has few values, all of them are often small by chance.
    ratios = {
        a: 4 if values.size >= 8 * values.shape[a] else 16
        for a in axes
        if values.size >= 4 * values.shape[a]
    }
    shares = {axis: small_channel_share(values, axis, ratio) for axis, ratio in ratios.items()}
    return max((a for a in shares if shares[a] > 0.05), key=shares.__getitem__, default=None)


def _other_axes(values: np.ndarray, axis: int | None) -> tuple[int, ...]:
    return tuple(each for each in range(values.ndim) if each != axis)


def _is_swamped(values: np.ndarray, axis: int | None) -> bool:
    """Whether outliers stretch the range so far that much of the rest would round to zero."""
    sizes = np.abs(values)
    peaks = sizes.max(_other_axes(values, axis), keepdims=True)
    # Each element of a vector stands for a whole channel, so fewer of them may be lost.
    fraction, share = (20, 0.25) if values.size == max(values.shape, default=1) else (256, 0.5)
    small = np.count_nonzero((sizes < peaks / fraction) & (sizes > peaks * 1e-20))
    return bool(small > share * np.count_nonzero(values))


def _weights(edit: Edit, minimum_size: int) -> Iterator[tuple[NodeDef, np.ndarray, int | None]]:
    """Each with the axis, if any, that needs a range for each channel."""
    delicate = _delicate_constants(edit.graph)
    for node, values in roundable_constants(edit, minimum_size):
        if node.name in delicate:
            edit.note("left in float, being statistics or divisors", node.name)
        elif values.min() == values.max():
            edit.graph.replace(make_compact_constant(node.name, values, tf.float32, node.input))
        elif _is_swamped(values, axis := _uneven_axis(values)):
            edit.note("left in float, since a few large values would swamp the rest", node.name)
        else:
            if axis is not None:
                edit.note("given a range for each channel", node.name)
            yield node, values, axis


def _delicate_constants(graph: Graph) -> set[str]:
    """Those in which a small error changes a result by a large factor."""
    stack: list[str] = []
    for node in graph.nodes.values():
        if node.op in (*BATCH_NORMS, "RealDiv", "Div", "Dequantize") or is_int8(node):
            stack += data_inputs(node)[1:]
        elif node.op in _STEEP_NEAR_ZERO:
            stack += node.input[:1]
    found: set[str] = set()
    while stack:
        if (name := node_name(stack.pop())) not in found:
            found.add(name)
            stack += data_inputs(graph[name]) if graph[name].op in _NEAR_COPIES else []
    return found


def _bounds(values: np.ndarray, axis: int | None) -> tuple[np.ndarray, np.ndarray]:
    others = _other_axes(values, axis)
    low, high = values.min(others, keepdims=True), values.max(others, keepdims=True)
    return low.astype(np.float64), high.astype(np.float64)


def round_weights(edit: Edit, num_steps: int) -> None:
    for node, values, axis in _weights(edit, _SMALLEST_ROUNDED):
        low, high = _bounds(values, axis)
        if axis is not None:  # Channels share a few grids, so that they still compress.
            largest = np.abs(values).max()
            peaks = np.maximum(np.maximum(-low, high), largest * 2.0**-100)
            high = largest / 2.0 ** np.floor(np.log2(largest / peaks))
            low = -high
        step = (high - low) / max(num_steps - 1, 1)
        # Zero is one of the levels, so that pruned weights stay pruned.
        low = np.where((low <= 0) & (high >= 0), np.rint(low / step) * step, low)
        levels = np.clip(np.rint((values - low) / step), 0, num_steps - 1)
        rounded = np.where(values == 0, 0, low + levels * step)
        edit.graph.replace(make_constant(node.name, rounded, tf.float32, node.input))


def quantize_weights(edit: Edit, minimum_size: int) -> None:
    graph = edit.graph
    for node, values, axis in _weights(edit, minimum_size):
        low, high = _bounds(values, axis)
        low, high = np.minimum(low, 0), np.maximum(high, 0)
        # With a short mantissa, each multiple of the step is exact in float32, and so is zero.
        mantissa, exponent = np.frexp(np.maximum((high - low) / 255, 1e-37))
        step = np.ldexp(np.ceil(mantissa * 2**15), exponent - 15)
        zero = np.rint(-low / step)
        codes = np.clip(np.rint(values / step) + zero, 0, 255).astype(np.uint8)
        shape = () if axis is None else (-1,)
        parts = (
            ("const", codes, tf.quint8),
            ("min", (-zero * step).reshape(shape), tf.float32),
            ("max", ((255 - zero) * step).reshape(shape), tf.float32),
        )
        inputs = [
            graph.put_constant(f"{node.name}_quantized_{role}", value, dtype, node.input)
            for role, value, dtype in parts
        ]
        mode = {"mode": "MIN_FIRST"} if axis is None else {"mode": "MIN_COMBINED", "axis": axis}
        graph.replace(make_node("Dequantize", node.name, inputs, T=tf.quint8, **mode))
