"""Finds, from a graph's structure alone, the tensors that no 8-bit range suits."""

from collections.abc import Collection, Mapping

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph import cost, masks
from graphpress.graph.index import Graph
from graphpress.graph.nodes import attribute, constant_size, data_inputs, node_name
from graphpress.graph.session import TensorSpec

_MOVES = (
    *("Identity", "Reshape", "Squeeze", "ExpandDims", "Transpose", "Slice", "StridedSlice"),
    *("Split", "SplitV", "Pack", "Unpack", "ConcatV2", "Tile", "Pad", "PadV2", "BroadcastTo"),
)
_SUMS = ("Add", "AddV2", "Sub", "BiasAdd", "AddN")
_CHOICES = ("Select", "SelectV2")
# Near zero, their results' relative error is at least that of their inputs.
_KEEP_ZERO = (
    *(*_MOVES, *_SUMS, *_CHOICES, "Mul", "RealDiv", "Neg", "Abs", "Square", "Sqrt", "Pow", "Cast"),
    *("SquaredDifference", "Maximum", "Minimum", "ClipByValue", "Complex", "ComplexAbs"),
)
_REDUCTIONS = ("Sum", "Mean", "Max")
# For each op, the input whose small values it magnifies.
_DIVISORS = {"RealDiv": 1, "Div": 1, "DivNoNan": 1, "Reciprocal": 0, "Inv": 0, "Rsqrt": 0}
_LARGEST_MASK_TABLE = 1 << 22


class Sensitive:
    """`ignored` are nodes that a fused kernel computes well, such as those of a layer norm."""

    def __init__(
        self, graph: Graph, specs: Mapping[str, TensorSpec], ignored: Collection[str]
    ) -> None:
        self._graph, self._specs = graph, specs
        self.layers: dict[str, str] = {}  # Layers with weights that stay float, and why.
        self.streams: set[str] = set()  # Sums and products that should not be rounded.
        self.masked: set[str] = set()  # Nodes that give a mask's huge values among others.
        self.has_norms = False
        for node in (node for node in graph.in_order() if node.name not in ignored):
            if node.op == "Log":
                self._trace_back(node.input[0], "a logarithm magnifies its small results", True)
            elif node.op in _DIVISORS:
                divisor = node.input[_DIVISORS[node.op]]
                self._trace_back(divisor, "a division magnifies its small results", False)
            if self._gives_masked_values(node):
                self.masked.add(node.name)

    def _trace_back(self, tensor: str, reason: str, passes_reductions: bool) -> None:
        """Finds the layers whose small results reach `tensor` and are still small there."""
        stack, seen = [(tensor, True)], set()
        while stack:
            if (item := stack.pop()) in seen:
                continue
            seen.add(item)
            node, is_nearest = self._graph[item[0]], item[1]
            if node.op in cost.OPS:  # Linear layers in a row are one map, as filter banks are.
                self.layers[node.name] = reason
                stack.append((node.input[0], False))
            elif node.op in _REDUCTIONS and not passes_reductions:
                self._note_norm(node)
            elif self._keeps_zero(node) or (node.op == "Relu" and is_nearest):
                self.streams.add(node.name)
                stack += ((edge, is_nearest) for edge in self._float_inputs(node))

    def _keeps_zero(self, node: NodeDef) -> bool:
        if node.op in ("Add", "AddV2"):  # As in x / (1 + |x|).
            values = map(self._scalar, node.input)
            return not any(value is not None and value >= 1 for value in values)
        return node.op in _KEEP_ZERO or node.op in _REDUCTIONS

    def _note_norm(self, reduction: NodeDef) -> None:
        """A sum of squares is safe to divide by, but the stream that it measures has outliers."""
        squares = self._graph[reduction.input[0]]
        if squares.op in ("Square", "SquaredDifference", "Pow", "Mul"):
            self.streams |= {squares.name, node_name(squares.input[0])}
            self.has_norms |= len(self._specs[reduction.input[0]].shape or ()) == 3

    def _float_inputs(self, node: NodeDef) -> list[str]:
        types = {edge: self._specs[edge].dtype for edge in data_inputs(node) if edge in self._specs}
        return [edge for edge, dtype in types.items() if dtype.is_floating or dtype.is_complex]

    def _scalar(self, edge: str) -> float | None:
        is_scalar = self._graph[edge].op == "Const" and constant_size(self._graph[edge]) == 1
        value = self._graph.constant(edge) if is_scalar else None
        return None if value is None or value.dtype.kind != "f" else float(value.item())

    def _gives_masked_values(self, node: NodeDef) -> bool:
        if node.op not in (*_MOVES, *_SUMS, *_CHOICES, "Mul", "Neg", "Minimum", "Fill", "Cast"):
            return False
        inputs = self._float_inputs(node)
        if any(node_name(edge) in self.masked for edge in inputs):
            return True
        if node.op in ("Mul", "Fill"):
            has_flags = any(map(self._is_flag, inputs))
            return any(masks.is_mask_factor(self._scalar(x) or 0, has_flags) for x in inputs)
        if node.op in (*_CHOICES, "PadV2"):
            return any(masks.is_mask_filler(self._scalar(edge) or 0) for edge in inputs)
        return node.op in _SUMS and any(map(self._is_mask_table, inputs))

    def _is_flag(self, edge: str) -> bool:
        """Whether a tensor is a bool or an integer as floats, perhaps taken from 1."""
        node = self._graph[edge]
        while node.op in (*_MOVES, "Sub", "Neg"):
            varying = [x for x in self._float_inputs(node) if self._graph[x].op != "Const"]
            if len(varying) != 1:
                return False
            node = self._graph[varying[0]]
        return node.op == "Cast" and attribute(node, "SrcT") in (tf.bool, tf.int32, tf.int64)

    def _is_mask_table(self, edge: str) -> bool:
        if (
            self._graph[edge].op != "Const"
            or constant_size(self._graph[edge]) > _LARGEST_MASK_TABLE
        ):
            return False
        values = self._graph.constant(edge)
        return values is not None and values.dtype.kind == "f" and masks.is_additive_mask(values)
