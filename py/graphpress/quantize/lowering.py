"""Applies a plan: writes its layers into the graph as 8-bit ops."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from graphpress.graph.index import Graph
from graphpress.graph.nodes import make_node, set_attributes
from graphpress.quantize.arithmetic import Quantization, quantize_table
from graphpress.quantize.layers import CLAMPS, MOVES, ONLY_FLOATS, Layer
from graphpress.quantize.plan import Entry, Plan
from graphpress.rewrite.affine import Affine

_REAL_VALUES = Quantization(1.0, 0)


class _Codes(NamedTuple):
    codes: str
    quantization: str


def lower(graph: Graph, plan: Plan, keep: Sequence[str], strip_redundant: bool = True) -> None:
    """Without `strip_redundant`, each layer's result goes through float and back."""
    lowering = _Lowering(graph, plan, strip_redundant)
    for layer in plan.layers.values():
        lowering.add(layer)
        if layer.name in plan.float_results:
            # The ops cannot infer shapes, and the float nodes that follow may need them.
            set_attributes(
                graph[layer.name], _output_shapes=[tf.TensorShape(plan.specs[layer.name].shape)]
            )
    graph.prune(keep)


class _Lowering:
    def __init__(self, graph: Graph, plan: Plan, strip_redundant: bool) -> None:
        self.graph, self.plan, self.strip_redundant = graph, plan, strip_redundant
        self.codes: dict[str, _Codes] = {}

    def add(self, layer: Layer) -> None:
        if layer.gives_only_floats:
            inputs = [*map(self._floats_of, layer.inputs), *self._constants(layer)]
            types = {} if layer.op in ONLY_FLOATS else {"T": tf.float32}
            self.graph.put(make_node(layer.op, layer.name, inputs, **layer.attributes, **types))
        elif layer.keeps_codes:
            source = self._codes_of(layer.inputs[0])
            inputs = [*(source if layer.op == "Int8Pad" else source[:1]), *self._constants(layer)]
            types = {"T": tf.uint8} if layer.op in MOVES else {}
            codes = self._node(layer.op, layer.name, "", inputs, **layer.attributes, **types)
            self._publish(layer.name, _Codes(codes, source.quantization))
        else:
            self._add_rounding(layer)

    def _add_rounding(self, layer: Layer) -> None:
        name, attributes = layer.name, dict(layer.attributes)
        # A result that is read in float is written in float, rather than rounded and widened.
        fixed = self.plan.quantization_of(name)
        if name in self.plan.float_results and name not in self.plan.always_rounded:
            fixed = None
        quantization = self._constant(name, "quantization", fixed or _REAL_VALUES)
        operands = [self._codes_of(tensor) for tensor in layer.code_operands]
        if layer.reads_floats:
            scaling = self.plan.row_scalings.get(name)
            unit = self._constant(name, "unit", (1, scaling.zero_point if scaling else 0))
            operands.insert(0, _Codes(self._floats_of(layer.inputs[0]), unit))

        # Other layers hand on the gains of their operands.
        sets_gains = layer.op == "Int8Activation" or (layer.has_weights and not layer.residual)
        gains = np.ones(1) if sets_gains and not fixed else self.plan.gains_of(name)
        inner_gains = gains if layer.activation in CLAMPS else np.ones(1)
        if layer.activation not in CLAMPS and (gains * layer.curve_gains != 1).any():
            attributes["gains"] = (gains * layer.curve_gains).tolist()
        if layer.filter is not None:
            source, *residual = operands
            inputs = [*source, quantization, *self._weights(layer, inner_gains, attributes)]
            inputs += [tensor for pair in residual for tensor in pair]
            attributes["residuals"] = len(residual)
        elif layer.op == "Int8Activation":
            affine = layer.affine or Affine.identity(name)
            before = 1 if layer.reads_floats else self.plan.gains_of(layer.inputs[0])
            factors = self._factors(
                name, affine.scale * inner_gains / before, affine.shift * inner_gains
            )
            inputs = [*operands[0], quantization, *factors]
            attributes["T"] = tf.float32 if layer.reads_floats else tf.uint8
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
        elif (gains != 1).any():
            values = self._node(
                layer.op, name, "_gained", inputs, out_type=tf.float32, **attributes
            )
            self._remove_gains(name, _Codes(values, quantization), tf.float32)
        else:
            self.graph.put(make_node(layer.op, name, inputs, out_type=tf.float32, **attributes))

    def _weights(self, layer: Layer, gains: np.ndarray, attributes: dict) -> list[str]:
        if scaling := self.plan.row_scalings.get(layer.name):
            attributes["input_multipliers"] = scaling.gains.tolist()
            attributes["input_offsets"] = (-scaling.centers * scaling.gains).tolist()
        weights = self.plan.weights[layer.name]
        return [
            self._constant(layer.name, "filter", weights.filter, tf.int8),
            self._constant(layer.name, "scales", weights.scales * gains),
            self._constant(layer.name, "bias", weights.bias * gains),
        ]

    def _constants(self, layer: Layer) -> list[str]:
        constants = layer.constants
        if layer.op == "Int8Embedding":
            constants = dict(
                zip(("table", "scales"), quantize_table(constants["table"]), strict=True)
            )
        return [
            self._constant(layer.name, role, x, tf.float32 if x.dtype.kind == "f" else x.dtype)
            for role, x in constants.items()
        ]

    def _factors(self, tensor: str, multiplier: np.ndarray, offset: np.ndarray) -> list[str]:
        return [
            self._constant(tensor, "multiplier", multiplier),
            self._constant(tensor, "offset", offset),
        ]

    def _remove_gains(self, name: str, source: _Codes, dtype: tf.DType) -> None:
        unit = self._constant(name, "unit", _REAL_VALUES)
        inputs = [*source, unit, *self._factors(name, 1 / self.plan.gains[name], np.zeros(1))]
        self.graph.put(make_node("Int8Activation", name, inputs, T=dtype, out_type=tf.float32))

    def _publish(self, name: str, result: _Codes) -> None:
        """The float node's name goes on giving its value. Pruning removes it if nothing asks."""
        if name in self.plan.gains:
            self._note_gains(name, result.codes)
            self._remove_gains(name, result, tf.uint8)
        else:
            self.graph.put(make_node("Int8Dequantize", name, result))
        self.codes[name] = (
            result if self.strip_redundant else self._quantize(name, result.quantization)
        )

    def _note_gains(self, tensor: str, node: str) -> None:
        """The engine has no use for them, but tools that compare tensors do."""
        if tensor in self.plan.gains:
            set_attributes(self.graph[node], _channel_gains=self.plan.gains[tensor].tolist())

    def _floats_of(self, tensor: str) -> str:
        """The engine reads constants only in the form that `put_constant` writes."""
        value = self.graph.constant(tensor)
        return tensor if value is None else self._constant(tensor, "value", value, value.dtype)

    def _codes_of(self, tensor: str) -> _Codes:
        if tensor not in self.codes:
            if fixed := self.plan.quantization_of(tensor):
                quantization = self._constant(tensor, "range", fixed)
            else:
                quantization = self._node("Int8FindQuantization", tensor, "_range", [tensor])
            self.codes[tensor] = self._quantize(tensor, quantization)
        return self.codes[tensor]

    def _quantize(self, tensor: str, quantization: str) -> _Codes:
        entry, gains = Entry(Affine.identity(tensor), "NONE"), self.plan.gains_of(tensor)
        # Finding a range at run time needs the float tensor itself, so nothing is folded then.
        if self.plan.quantization_of(tensor):
            entry = self.plan.entries.get(tensor, entry)
        factors = self._factors(tensor, entry.affine.scale * gains, entry.affine.shift * gains)
        inputs = [entry.affine.source, quantization, *factors]
        codes = self._node("Int8Quantize", tensor, "_quantize", inputs, activation=entry.activation)
        self._note_gains(tensor, codes)
        return _Codes(codes, quantization)

    def _node(
        self, op: str, tensor: str, suffix: str, inputs: list[str], **attributes: object
    ) -> str:
        name = self.graph.free_name(f"{tensor}_eightbit{suffix}")
        return self.graph.put(make_node(op, name, inputs, **attributes))

    def _constant(self, tensor: str, role: str, value: object, dtype: object = tf.float32) -> str:
        return self.graph.put_constant(f"{tensor}_eightbit_{role}", value, tf.as_dtype(dtype))
