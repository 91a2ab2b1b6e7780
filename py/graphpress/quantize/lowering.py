"""Applies a plan: writes its layers into the graph as 8-bit ops."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from graphpress.graph.index import Graph
from graphpress.graph.nodes import make_node, node_name, set_attributes
from graphpress.quantize.arithmetic import Quantization, quantize_filter
from graphpress.quantize.layers import KEEPS_CODES, Layer
from graphpress.quantize.plan import Entry, Plan
from graphpress.rewrite.affine import Affine

_REAL_VALUES = Quantization(1.0, 0)


class _Codes(NamedTuple):
    codes: str
    quantization: str


def lower(graph: Graph, plan: Plan, keep: Sequence[str], strip_redundant: bool = True) -> None:
    """Without `strip_redundant`, each layer's result goes through float and back."""
    lowering = _Lowering(graph, plan, _float_results(graph, plan, keep), strip_redundant)
    for layer in plan.layers.values():
        lowering.add(layer)
        if layer.name in lowering.float_results:
            # The ops cannot infer shapes, and the float nodes that follow may need them.
            set_attributes(
                graph[layer.name], _output_shapes=[tf.TensorShape(plan.specs[layer.name].shape)]
            )
    graph.prune(keep)


def _entry(plan: Plan, tensor: str) -> Entry:
    """Finding a range at run time needs the float tensor itself, so nothing is folded then."""
    if tensor in plan.entries and plan.quantization_of(tensor):
        return plan.entries[tensor]
    return Entry(Affine.identity(tensor), "NONE")


def _float_results(graph: Graph, plan: Plan, keep: Sequence[str]) -> set[str]:
    """The nodes whose result something still reads in float."""
    stack = [*keep, *(_entry(plan, tensor).affine.source for tensor in plan.entries)]
    found: set[str] = set()
    while stack:
        name = node_name(stack.pop())
        if name not in found and name not in plan.layers:
            stack += graph[name].input
        found.add(name)
    return found


class _Lowering:
    def __init__(
        self, graph: Graph, plan: Plan, float_results: set[str], strip_redundant: bool
    ) -> None:
        self.graph, self.plan, self.float_results = graph, plan, float_results
        self.strip_redundant = strip_redundant
        self.codes: dict[str, _Codes] = {}

    def add(self, layer: Layer) -> None:
        name, attributes = layer.name, dict(layer.attributes)
        operands = [self._codes_of(tensor) for tensor in layer.operands]
        if layer.op in KEEPS_CODES:
            source = operands[0]
            inputs = list(source) if layer.op == "Int8Pad" else [source.codes]
            if "shape" in attributes:
                inputs.append(self._constant(name, "shape", attributes.pop("shape"), tf.int32))
            codes = self._node(layer.op, name, "", inputs, **attributes)
            self._publish(name, _Codes(codes, source.quantization))
            return

        # A result that is read in float is written in float, rather than rounded and widened.
        fixed = self.plan.quantization_of(name)
        if name in self.float_results and name not in self.plan.always_rounded:
            fixed = None
        quantization = self._constant(name, "quantization", fixed or _REAL_VALUES)
        if layer.filter is not None:
            source, *residual = operands
            inputs = [*source, quantization, *self._weights(layer, layer.filter)]
            inputs += [tensor for pair in residual for tensor in pair]
            attributes["residuals"] = len(residual)
        elif layer.op == "Int8Concat":
            inputs = [
                *(x.codes for x in operands),
                *(x.quantization for x in operands),
                quantization,
            ]
        else:
            inputs = [*(tensor for pair in operands for tensor in pair), quantization]
        if fixed:
            codes = self._node(layer.op, name, "", inputs, out_type=tf.uint8, **attributes)
            self._publish(name, _Codes(codes, quantization))
        else:
            self.graph.put(make_node(layer.op, name, inputs, out_type=tf.float32, **attributes))

    def _weights(self, layer: Layer, filter: np.ndarray) -> list[str]:
        weights, scales = quantize_filter(filter, layer.op == "Int8DepthwiseConv2D")
        bias = np.zeros_like(scales) if layer.bias is None else layer.bias
        return [
            self._constant(layer.name, "filter", weights, tf.int8),
            self._constant(layer.name, "scales", scales),
            self._constant(layer.name, "bias", bias),
        ]

    def _publish(self, name: str, result: _Codes) -> None:
        """The float node's name goes on giving its value. Pruning removes it if nothing asks."""
        self.graph.put(make_node("Int8Dequantize", name, result))
        if not self.strip_redundant:
            result = self._quantize(name, _entry(self.plan, name), result.quantization)
        self.codes[name] = result

    def _codes_of(self, tensor: str) -> _Codes:
        if tensor not in self.codes:
            if fixed := self.plan.quantization_of(tensor):
                quantization = self._constant(tensor, "range", fixed)
            else:
                quantization = self._node("Int8FindQuantization", tensor, "_range", [tensor])
            self.codes[tensor] = self._quantize(tensor, _entry(self.plan, tensor), quantization)
        return self.codes[tensor]

    def _quantize(self, tensor: str, entry: Entry, quantization: str) -> _Codes:
        multiplier = self._constant(tensor, "multiplier", entry.affine.scale)
        offset = self._constant(tensor, "offset", entry.affine.shift)
        inputs = [entry.affine.source, quantization, multiplier, offset]
        codes = self._node("Int8Quantize", tensor, "_quantize", inputs, activation=entry.activation)
        return _Codes(codes, quantization)

    def _node(
        self, op: str, tensor: str, suffix: str, inputs: list[str], **attributes: object
    ) -> str:
        name = self.graph.free_name(f"{tensor}_eightbit{suffix}")
        return self.graph.put(make_node(op, name, inputs, **attributes))

    def _constant(self, tensor: str, role: str, value: object, dtype: tf.DType = tf.float32) -> str:
        return self.graph.put_constant(f"{tensor}_eightbit_{role}", value, dtype)
