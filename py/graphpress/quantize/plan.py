"""Decides which nodes become which 8-bit layers. It edits nothing; lowering does."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.control_flow import guarded_nodes
from graphpress.graph.cost import call_specs
from graphpress.graph.index import Graph
from graphpress.graph.nodes import attribute, control_inputs
from graphpress.graph.session import TensorSpec, tensor_specs
from graphpress.quantize.arithmetic import Quantization
from graphpress.quantize.layers import KEEPS_CODES, Layer, Unsupported, read_layer
from graphpress.quantize.payoff import losing_layers
from graphpress.rewrite.affine import Affine, match_affine

_ACTIVATIONS = {"Relu": "RELU", "Relu6": "RELU6"}
_FAKE_QUANTS = ("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxArgs")


@dataclass
class Entry:
    """Float steps that are folded into a tensor's quantization: an affine map, then a clamp."""

    affine: Affine
    activation: str


@dataclass
class Plan:
    specs: dict[str, TensorSpec]  # Of the float graph that it was made for.
    call_specs: dict[str, TensorSpec]  # The same in a typical call, for counting work.
    layers: dict[str, Layer] = field(default_factory=dict)  # By result, each after its inputs.
    entries: dict[str, Entry] = field(default_factory=dict)  # By the tensor that a layer reads.
    reasons: dict[str, str] = field(default_factory=dict)  # Why a node stays float.
    # A tensor that has neither of these two gets its quantization at run time.
    quantizations: dict[str, Quantization] = field(default_factory=dict)
    # Tensors that only feed a Concat take its quantization, so that they are rounded just once.
    shares_with: dict[str, str] = field(default_factory=dict)
    # Results that the graph itself rounds, with a FakeQuant node.
    always_rounded: set[str] = field(default_factory=set)

    def quantization_of(self, tensor: str) -> Quantization | None:
        return self.quantizations.get(tensor) or self.quantizations.get(
            self.shares_with.get(tensor, tensor)
        )

    def tensors_to_calibrate(self) -> list[str]:
        operands = dict.fromkeys(t for layer in self.layers.values() for t in layer.operands)
        inherited = {name for name, layer in self.layers.items() if layer.op in KEEPS_CODES}
        settled = inherited | self.quantizations.keys() | self.shares_with.keys()
        return [tensor for tensor in operands if tensor not in settled]


def make_plan(
    graph: Graph, outputs: Sequence[str], feeds: Mapping[str, TensorSpec], has_ranges: bool
) -> Plan:
    """`feeds` are the calibration data's. An inner one, and what comes before it, stays float.

    Without `has_ranges`, they will be found at run time.
    """
    return _Planner(graph, outputs, feeds, has_ranges).plan


class _Planner:
    def __init__(
        self,
        graph: Graph,
        outputs: Sequence[str],
        feeds: Mapping[str, TensorSpec],
        has_ranges: bool,
    ) -> None:
        self.graph, self.outputs = graph, set(outputs)
        self.specs, self.readers = tensor_specs(graph), graph.readers()
        self.plan = Plan(self.specs, call_specs(graph, self.specs, feeds))
        guarded, computed = guarded_nodes(graph), graph.ancestors(outputs, feeds)
        self.eligible = computed - guarded
        for node in graph.in_order():
            if node.name in guarded:
                self.plan.reasons[node.name] = "in a loop or a branch"
            elif node.name not in computed:
                self.plan.reasons[node.name] = "the calibration data enters after it"
            else:
                self._visit(node)
        self._drop_layers_that_lead_nowhere()
        self._drop_layers_that_lose(has_ranges)
        self._share_concat_quantizations()
        for layer in self.plan.layers.values():
            for tensor in layer.operands:
                if tensor not in self.plan.layers:
                    self.plan.entries[tensor] = self._entry(tensor)

    def _visit(self, node: NodeDef) -> None:
        if quantization := self._fake_quantization(node):
            self.plan.quantizations[node.name] = quantization
        layers = self.plan.layers
        for tensor in node.input:
            if tensor in layers and self._is_private(tensor) and self._fuse(layers[tensor], node):
                layers[tensor].nodes.append(node.name)
                layers[node.name] = layers.pop(tensor)
                return
        try:
            layer = read_layer(self.graph, self.specs, node)
            enough = any if layer.op == "Int8Concat" else all
            if layer.filter is None and not enough(tensor in layers for tensor in layer.inputs):
                raise Unsupported("its input is float")
        except Unsupported as reason:
            self.plan.reasons[node.name] = str(reason)
            return
        if layer.filter is not None and layer.op != "Int8MatMul":
            self._absorb_padding(layer)
        layers[node.name] = layer

    def _is_private(self, tensor: str) -> bool:
        return len(self.readers[tensor]) == 1 and tensor not in self.outputs

    def _fuse(self, layer: Layer, node: NodeDef) -> bool:
        """Extends a layer over the one node that reads it: bias, residual, activation, rounding."""
        if control_inputs(node) or layer.name in self.plan.always_rounded:
            return False
        if node.name in self.plan.quantizations and layer.op not in KEEPS_CODES:
            self.plan.always_rounded.add(node.name)
            return True
        if "activation" in layer.attributes:
            return False
        if node.op in _ACTIVATIONS:
            fuses = layer.filter is not None or layer.op in ("Int8Add", "Int8Mul")
            if fuses:
                layer.attributes["activation"] = _ACTIVATIONS[node.op]
            return fuses
        if layer.filter is None or layer.residual is not None:
            return False
        if node.op == "BatchToSpaceND":
            return self._absorb_dilation(layer, node)
        if layer.bias is None and (bias := self._bias(layer, node)) is not None:
            layer.bias = bias
            return True
        if node.op in ("Add", "AddV2"):
            (other,) = (tensor for tensor in node.input if tensor != layer.name)
            shape = self.specs[layer.name].shape
            if other in self.plan.layers and shape and shape == self.specs[other].shape:
                layer.residual = other
        return layer.residual is not None

    def _bias(self, layer: Layer, node: NodeDef) -> np.ndarray | None:
        is_bias_add = node.op == "BiasAdd" and attribute(node, "data_format") == "NHWC"
        bias = self.graph.constant(node.input[1]) if is_bias_add or node.op == "AddV2" else None
        if bias is None or not np.isfinite(bias).all():
            return None
        is_per_channel = bias.shape == (self.specs[layer.name].shape or ())[-1:]
        return bias if is_bias_add or is_per_channel else None

    def _fake_quantization(self, node: NodeDef) -> Quantization | None:
        if node.op not in _FAKE_QUANTS:
            return None
        bounds = [self.graph.constant(edge) for edge in node.input[1:]]
        low, high = bounds or (attribute(node, "min"), attribute(node, "max"))
        has_256_levels = attribute(node, "num_bits") == 8 and not attribute(node, "narrow_range")
        if low is None or high is None or not has_256_levels or not low < high:
            return None
        shift = np.clip(0.0, low, high)  # FakeQuant slides a range that lacks zero.
        return Quantization.spanning(float(low - shift), float(high - shift))

    def _absorb_padding(self, layer: Layer) -> None:
        before = self.graph[layer.inputs[0]]
        if layer.attributes["padding"] == "SAME" or before.name not in self.eligible:
            return
        with contextlib.suppress(Unsupported):
            pad = read_layer(self.graph, self.specs, before)
            edges = pad.attributes.get("paddings", [])
            if len(edges) == 8 and not any(edges[:2] + edges[6:]):
                own = layer.attributes["explicit_paddings"] or [0] * 8
                layer.inputs = pad.inputs
                layer.attributes["padding"] = "EXPLICIT"
                layer.attributes["explicit_paddings"] = np.add(own, edges).tolist()

    def _absorb_dilation(self, layer: Layer, join: NodeDef) -> bool:
        """A plain convolution between SpaceToBatchND and BatchToSpaceND is a dilated one.

        This is no float rewrite, because TensorFlow cannot run a dilated depthwise on every CPU.
        """
        split = self.graph[layer.inputs[0]]
        window = [layer.attributes.get(name) for name in ("strides", "dilations", "padding")]
        is_plain = window == [[1] * 4, [1] * 4, "VALID"]
        if split.op != "SpaceToBatchND" or split.name not in self.eligible or not is_plain:
            return False
        constants = [self.graph.constant(edge) for edge in (*split.input[1:], *join.input[1:])]
        values = [value for value in constants if value is not None]
        if len(values) != 4 or control_inputs(split):
            return False
        rates, paddings, joined_rates, crops = values
        if len(rates) != 2 or rates.tolist() != joined_rates.tolist() or (paddings < crops).any():
            return False
        layer.inputs = [split.input[0]]
        layer.attributes.update(
            dilations=[1, *rates.tolist(), 1],
            padding="EXPLICIT",
            explicit_paddings=[0, 0, *(paddings - crops).ravel().tolist(), 0, 0],
        )
        return True

    def _drop_layers_that_lead_nowhere(self) -> None:
        """After the last multiplying layer, rounding would cost accuracy and gain nothing."""
        read: set[str] = set()
        for layer in reversed(list(self.plan.layers.values())):
            if layer.filter is not None or layer.name in read:
                read.update(layer.operands)
                continue
            self._drop(layer, "no 8-bit layer reads it")

    def _drop_layers_that_lose(self, has_ranges: bool) -> None:
        layers = self.plan.layers
        operands = {tensor for layer in layers.values() for tensor in layer.operands}
        inside = {name for layer in layers.values() for name in layer.nodes}
        read_by_float_ops = {
            name
            for name in layers
            if any(n.name not in inside and n.op != "Identity" for n in self.readers[name])
        }
        from_float_ops = {
            tensor
            for tensor in operands - layers.keys()
            if self.graph[self._entry(tensor).affine.source].input
        }

        def is_between_float_ops(group: list[Layer]) -> bool:
            return any(x.name in read_by_float_ops for x in group) and any(
                tensor in from_float_ops for x in group for tensor in x.operands
            )

        float_reads = read_by_float_ops | self.outputs | (layers.keys() - operands)
        # Ranges that the graph brings are those of its FakeQuant nodes.
        has_ranges |= bool(self.plan.quantizations)
        for layer in list(
            losing_layers(
                layers, self.plan.call_specs, float_reads, is_between_float_ops, has_ranges
            )
        ):
            self._drop(layer, "8 bits would be slower")

    def _drop(self, layer: Layer, reason: str) -> None:
        del self.plan.layers[layer.name]
        self.plan.reasons |= dict.fromkeys(layer.nodes, reason)

    def _share_concat_quantizations(self) -> None:
        shares_with, layers = self.plan.shares_with, self.plan.layers
        for concat in reversed(layers.values()):
            for tensor in concat.inputs if concat.op == "Int8Concat" else ():
                inherits = tensor in layers and layers[tensor].op in KEEPS_CODES
                if self._is_private(tensor) and not inherits:
                    owner = concat.name
                    has_its_own = owner in self.plan.quantizations
                    shares_with[tensor] = owner if has_its_own else shares_with.get(owner, owner)

    def _entry(self, tensor: str) -> Entry:
        entry = Entry(Affine.identity(tensor), "NONE")
        node = self.graph[tensor]
        if node.op in _ACTIVATIONS and node.name in self.eligible and not control_inputs(node):
            entry = Entry(Affine.identity(node.input[0]), _ACTIVATIONS[node.op])
        while True:
            source = entry.affine.source
            shape = self.specs[source].shape
            if source not in self.eligible or source in self.plan.layers or not shape:
                return entry
            step = match_affine(self.graph.constant, self.graph[source], len(shape), shape[-1])
            if step is None or self.specs[step.source].shape != shape:
                return entry
            entry.affine = step.then(entry.affine)
