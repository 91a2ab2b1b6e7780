"""Reads what a graph computes from its own tensors' shapes, and the bounds of its slices."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import attribute, data_inputs
from graphpress.graph.session import TensorSpec

TO_THE_END = 2**31 - 1
_DEEPEST_EXPRESSION = 12


class OpenSize(NamedTuple):
    """tensor.shape[axis] * factor + extra, which only a call decides."""

    tensor: str
    axis: int
    factor: int = 1
    extra: int = 0


Size = int | OpenSize | None


def sizes_of(specs: Mapping[str, TensorSpec], tensor: str) -> list[Size]:
    return [
        OpenSize(tensor, i) if n is None else n for i, n in enumerate(specs[tensor].shape or ())
    ]


def multiple_of(size: Size, unit: Size) -> int:
    """How many times `unit` the size is in every call, or else 0."""
    if isinstance(size, int) and isinstance(unit, int):
        return size // unit if unit and size % unit == 0 else 0
    return size.factor if isinstance(size, OpenSize) and size._replace(factor=1) == unit else 0


def read_sizes(
    graph: Graph, specs: Mapping[str, TensorSpec], edge: str, depth: int = 0
) -> list[Size] | None:
    """The elements of an integer scalar or vector, each as far as it is understood."""
    node, shape = graph[edge], specs[edge].shape
    if not specs[edge].dtype.is_integer or shape is None or len(shape) > 1:
        return None
    if (value := graph.constant(edge)) is not None:
        return value.ravel().tolist()
    unknown: list[Size] | None = None if None in shape else [None] * ((shape or (1,))[0] or 0)
    if node.op == "Shape" and specs[node.input[0]].shape is not None:
        return sizes_of(specs, node.input[0])
    if depth > _DEEPEST_EXPRESSION or node.op not in _OPS:
        return unknown
    inputs = [read_sizes(graph, specs, source, depth + 1) for source in data_inputs(node)]
    known = [sizes for sizes in inputs if sizes is not None]
    return (_combine(node, known) if len(known) == len(inputs) else None) or unknown


def read_resize(
    graph: Graph, specs: Mapping[str, TensorSpec], node: NodeDef
) -> tuple[list[Size], list[Size]]:
    """The height and width of a resize's result, and those of its input."""
    given, own = read_sizes(graph, specs, node.input[1]), sizes_of(specs, node.input[0])[1:3]
    return given or [None] * 2, own or [None] * 2


_OPS = ("Pack", "ConcatV2", "Mul", "Add", "AddV2", "Sub", "Prod", "GatherV2", "StridedSlice")


def _combine(node: NodeDef, inputs: list[list[Size]]) -> list[Size] | None:
    first, *others = inputs
    numbers = [[size for size in sizes if isinstance(size, int)] for sizes in inputs]
    if node.op in ("Pack", "ConcatV2"):
        return [size for sizes in inputs[: attribute(node, "N")] for size in sizes]
    if node.op in ("Mul", "Add", "AddV2", "Sub"):
        count = max(map(len, inputs))
        left, right = (sizes * count if len(sizes) == 1 else sizes for sizes in inputs)
        return [_calculate(node.op, *pair) for pair in zip(left, right, strict=True)]
    if numbers[1:] != others:
        return None
    if node.op == "Prod":
        return [math.prod(numbers[0])] if numbers[0] == first and numbers[1] else None
    if node.op == "GatherV2":
        return (
            [first[i] for i in numbers[1]] if all(0 <= i < len(first) for i in numbers[1]) else None
        )
    if len(numbers[1]) != 1 or attribute(node, "ellipsis_mask") or attribute(node, "new_axis_mask"):
        return None
    (begin,), (end,), (stride,) = numbers[1:]
    if attribute(node, "shrink_axis_mask"):
        return first[begin:][:1]
    has_begin, has_end = (not attribute(node, name) for name in ("begin_mask", "end_mask"))
    return first[begin if has_begin else None : end if has_end else None : stride]


def _calculate(op: str, left: Size, right: Size) -> Size:
    if op == "Sub":
        return _calculate("Add", left, -right) if isinstance(right, int) else None
    if not isinstance(right, int):
        left, right = right, left
    if left is None or not isinstance(right, int):
        return None
    if isinstance(left, int):
        return left * right if op == "Mul" else left + right
    if op == "Mul":
        return left._replace(factor=left.factor * right, extra=left.extra * right)
    return left._replace(extra=left.extra + right)


def read_reshape(
    graph: Graph, specs: Mapping[str, TensorSpec], node: NodeDef
) -> tuple[int, list[int]] | None:
    """How many first axes a Reshape, Squeeze or ExpandDims keeps, and the sizes of the others."""
    shape, own, kept = specs[node.name].shape, sizes_of(specs, node.input[0]), 0
    if node.op == "Reshape":
        if (given := read_sizes(graph, specs, node.input[1])) is None:
            return None
        if not all(isinstance(size, int) for size in given):
            kept = next((i for i, size in enumerate(given) if own[i : i + 1] != [size]), len(given))
        shape = tuple(size if isinstance(size, int) and size >= 0 else None for size in given)
    elif shape is not None and shape.count(None) > 1:
        axes = attribute(node, "squeeze_dims") or graph.constant(node.input[-1])
        if axes is None:
            return None
        kept = int(np.min(np.mod(axes, max(len(shape), len(own)))))
    elif shape and None not in shape:
        shape = (None, *shape[1:])
    if shape is None or shape[kept:].count(None) > 1 or 0 in shape:
        return None
    return kept, [size or -1 for size in shape[kept:]]


class Bounds(NamedTuple):
    """Python's begin:end:stride for each axis, and the axes that are then squeezed."""

    begin: list[int]
    end: list[int]
    strides: list[int]
    dropped: list[int]


def read_bounds(graph: Graph, specs: Mapping[str, TensorSpec], node: NodeDef) -> Bounds | None:
    """Of a Slice or StridedSlice that is constant, steps forward and adds no axis."""
    shape = specs[node.input[0]].shape
    found = [read_sizes(graph, specs, edge) or [None] for edge in data_inputs(node)[1:]]
    lists = [[size for size in sizes if isinstance(size, int)] for sizes in found]
    if shape is None or lists != found or attribute(node, "new_axis_mask"):
        return None
    if node.op == "Slice":
        ends = [TO_THE_END if size < 0 else at + size for at, size in zip(*lists, strict=True)]
        return Bounds(lists[0], ends, [1] * len(shape), [])
    bounds = Bounds([0] * len(shape), [TO_THE_END] * len(shape), [1] * len(shape), [])
    skipped = 0
    for index, (begin, end, stride) in enumerate(zip(*lists, strict=True)):
        is_ellipsis, is_dropped, is_from_start, is_to_end = (
            attribute(node, f"{name}_mask") >> index & 1
            for name in ("ellipsis", "shrink_axis", "begin", "end")
        )
        axis = index + skipped
        if is_ellipsis:
            skipped = len(shape) - len(lists[0])
        elif is_dropped:
            bounds.begin[axis], bounds.end[axis] = begin, begin + 1 or TO_THE_END
            bounds.dropped.append(axis)
        elif stride > 0:
            bounds.begin[axis] = 0 if is_from_start else begin
            bounds.end[axis], bounds.strides[axis] = TO_THE_END if is_to_end else end, stride
        else:
            return None
    return bounds
