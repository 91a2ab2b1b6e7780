"""Stores weights in 8 bits, or rounds them to compress well, where that keeps their meaning."""

import functools
import math
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.library import Body
from graphpress.graph.masks import holds_mask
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
from graphpress.graph.signatures import op_definition
from graphpress.rewrite.affine import BATCH_NORMS
from graphpress.rewrite.channel_scales import Scaling, even_out, shared_scale, stored_scale
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.nearest_levels import LAYERS, nearest_levels, output_axes
from graphpress.rewrite.pieces import decode_in_pieces
from graphpress.rewrite.rounding import Rounding, Roundings

_SMALLEST_ROUNDED, _FEW_LEVELS = 16, 16
_STEEP_NEAR_ZERO = ("Rsqrt", "Sqrt", "Log", "Reciprocal")
_ARITHMETIC = ("BiasAdd", "Add", "AddV2", "Sub", "Mul")
_NEAR_COPIES = ("Identity", "Cast", "Reshape", "Switch", "Enter", "Add", "AddV2")


class _Weights(NamedTuple):
    node: NodeDef
    evened: np.ndarray  # Times the scales, it gives the node's values.
    scales: list[np.ndarray]
    output_axes: tuple[int, ...]  # Of the layer that reads it, if there is one.

    def levels(self, first: float, step: float, count: int) -> np.ndarray:
        positions = (self.evened.astype(np.float64) - first) / step
        return np.clip(nearest_levels(positions, self.scales, self.output_axes), 0, count - 1)


def round_weights(edit: Edit, num_steps: int, spared: Collection[str] = ()) -> Roundings:
    rewrite = functools.partial(_round, count=num_steps)
    return _everywhere(edit, rewrite, _SMALLEST_ROUNDED, spared, shared_scale)


def quantize_weights(
    edit: Edit, minimum_size: int, spared: Collection[str] = (), mode: str = "MIN_FIRST"
) -> Roundings:
    """Both modes give the same values. quantize_nodes reads MIN_FIRST, and XLA MIN_COMBINED."""

    def rewrite(graph: Graph, weights: _Weights) -> Rounding:
        return _store_in_8_bits(graph, weights, mode if graph is edit.graph else "MIN_COMBINED")

    return _everywhere(edit, rewrite, minimum_size, spared, stored_scale)


def _everywhere(
    edit: Edit,
    rewrite: Callable[[Graph, _Weights], Rounding],
    minimum_size: int,
    spared: Collection[str],
    scaling: Scaling,
) -> Roundings:
    """A constant in a function's body is called FUNCTION/NODE."""

    def rewrite_in(part: Edit, prefix: str) -> Roundings:
        kept = {name.removeprefix(prefix) for name in spared if name.startswith(prefix)}
        weights = _weights(part, minimum_size, kept, scaling)
        return {prefix + each.node.name: [rewrite(part.graph, each)] for each in weights}

    roundings, functions = rewrite_in(edit, ""), edit.graph.functions
    for name, function in functions.items():
        sizes = (constant_size(node) for node in function.node_def if node.op == "Const")
        is_known = all(op_definition(node, functions) for node in function.node_def)
        if max(sizes, default=0) >= minimum_size and is_known and not function.signature.attr:
            body = Body.of(function, functions, {})
            if found := rewrite_in(Edit(body.graph, [], body.results, edit.notes), f"{name}/"):
                body.store_in(function)
                roundings |= found
    return roundings


def _round(graph: Graph, weights: _Weights, count: int) -> Rounding:
    node, evened, scales, _ = weights
    low, high = float(evened.min()), float(evened.max())
    span = high - low or 1.0
    # Zero is one of the levels, so that pruned weights stay pruned.
    step = span / max(count - 1, 1)
    first = round(low / step) * step if low <= 0 <= high else low
    grids = [np.where(evened == 0, 0, first + step * weights.levels(first, step, count))]
    if count <= _FEW_LEVELS and evened.all():  # Centres of equal buckets waste no level.
        first, step = low + span / count / 2, span / count
        grids.append(first + step * weights.levels(first, step, count))
    best = min(grids, key=lambda grid: np.square(grid - evened).sum())
    rounded = functools.reduce(np.multiply, scales, best)
    graph.replace(make_constant(node.name, rounded, tf.float32, node.input))
    return Rounding(node.name, count, (low, high), scales, is_weight=True)


def _store_in_8_bits(graph: Graph, weights: _Weights, mode: str) -> Rounding:
    node, evened, scales, _ = weights
    name, waits = f"{node.name}_quantized", node.input
    low, high = min(float(evened.min()), 0), max(float(evened.max()), 0)
    # With a short mantissa, each multiple of the step is exact in float32, and so is zero.
    mantissa, exponent = math.frexp(max((high - low) / 255, 1e-37))
    step = math.ldexp(math.ceil(mantissa * 2**15), exponent - 15)
    zero = round(-low / step)
    bounds = [
        graph.put_constant(f"{name}_{role}", (code - zero) * step, tf.float32, waits)
        for role, code in (("min", 0), ("max", 255))
    ]

    def add(op: str, *inputs: str, **attributes: object) -> str:
        return graph.put(make_node(op, graph.free_name(name), inputs, **attributes))

    def dequantize(codes: np.ndarray) -> str:
        stored = graph.put_constant(f"{name}_const", codes, tf.quint8, waits)
        return add("Dequantize", stored, *bounds, T=tf.quint8, mode=mode)

    codes = weights.levels(-zero * step, step, 256).astype(np.uint8)
    tensor = decode_in_pieces(graph, name, codes, dequantize, waits)
    for scale in scales:
        factor = graph.put_constant(f"{name}_scale", scale, tf.float32, waits)
        tensor = add("Mul", tensor, factor, T=tf.float32)
    last = graph.nodes.pop(tensor)
    last.name = node.name
    graph.replace(last)
    return Rounding(node.name, 256, (low, high), scales, is_weight=True)


def _weights(
    edit: Edit, minimum_size: int, spared: Collection[str], scaling: Scaling
) -> Iterator[_Weights]:
    fed, sensitive, readers = edit.fed, _sensitive_constants(edit.graph), edit.graph.readers()
    for node in list(edit.graph.nodes.values()):
        if node.op != "Const" or attribute(node, "dtype") != tf.float32 or node.name in fed:
            continue
        size = constant_size(node)
        is_stored_short = size > _SMALLEST_ROUNDED and node.attr["value"].ByteSize() < size
        if size < max(minimum_size, 1) or is_stored_short or node.name in spared:
            continue
        values = constant_value(node)
        if holds_mask(values):
            edit.note("left in float, holding NaN, infinity or a mask's huge values", node.name)
        elif node.name in sensitive:
            edit.note("left in float, being biases, statistics, scales or divisors", node.name)
        elif values.min() == values.max():
            edit.graph.replace(make_compact_constant(node.name, values, tf.float32, node.input))
        elif _has_large_outliers((evened := even_out(values, scaling))[0]):
            edit.note("left in float, since a few large values would swamp the rest", node.name)
        else:
            yield _Weights(node, *evened, output_axes(node.name, readers))


def _has_large_outliers(values: np.ndarray) -> bool:
    """Whether outliers stretch the range so far that much of the rest would round to zero."""
    sizes = np.abs(values)
    peak = sizes.max()
    # Each element of a vector stands for a whole channel, so fewer of them may be lost.
    fraction, share = (20, 0.25) if values.size == max(values.shape, default=1) else (256, 0.5)
    small = np.count_nonzero((sizes < peak / fraction) & (sizes > peak * 1e-20))
    return bool(small > share * np.count_nonzero(values))


def _sensitive_constants(graph: Graph) -> set[str]:
    """Returns the constants in which a small error changes a result by a large factor."""
    stack = list(_channel_vectors(graph))
    for node in graph.nodes.values():
        if node.op in (*BATCH_NORMS, "RealDiv", "Div", "Dequantize") or is_int8(node):
            stack += data_inputs(node)[1:]
        elif node.op in _STEEP_NEAR_ZERO:
            stack += node.input[:1]
        elif node.op == "Mul" and _is_decoded(graph, node):
            stack += node.input[1:2]
    found: set[str] = set()
    while stack:
        if (name := node_name(stack.pop())) not in found:
            found.add(name)
            stack += data_inputs(graph[name]) if graph[name].op in _NEAR_COPIES else []
    return found


def _is_decoded(graph: Graph, node: NodeDef) -> bool:
    """Whether a node gives weights that are stored in 8 bits already."""
    while node.op in ("Mul", "Reshape", "ConcatV2"):
        node = graph[node.input[0]]
    return node.op in ("Dequantize", "Cast") and graph[node.input[0]].op == "Const"


def _channel_vectors(graph: Graph) -> Iterator[str]:
    """Finds biases and gains: they are tiny, and their error shifts a whole channel."""
    if not any(node.op in LAYERS for node in graph.nodes.values()):
        return
    for node in graph.nodes.values():
        for operand in map(graph.__getitem__, node.input[:2] if node.op in _ARITHMETIC else ()):
            while operand.op in ("Identity", "Reshape", "ExpandDims", "Switch", "Enter"):
                operand = graph[operand.input[0]]
            if operand.op == "Const":
                sizes = (dim.size for dim in attribute(operand, "value").tensor_shape.dim)
                if constant_size(operand) in sizes:
                    yield operand.name
