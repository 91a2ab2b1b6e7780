"""Chooses among a graph's possible layers, and which tensors are codes. It edits nothing."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from graphpress.graph.nodes import control_inputs, node_name
from graphpress.graph.session import TensorSpec
from graphpress.opset import int8
from graphpress.opset.arithmetic import quantize_to_int16
from graphpress.quantize.match.fusion import Candidates, copy_of, use_floats
from graphpress.quantize.match.layers import CLAMPS, Layer
from graphpress.quantize.plan.cost_model import negligible_layers, slower_layers
from graphpress.quantize.plan.plan import Entry, Plan, RowScaling
from graphpress.rewrite.affine import Affine, match_affine

_CLAMPS = {"Relu": "RELU", "Relu6": "RELU6"}
_WRITE_FLOATS = (int8.FLOAT_DEPTHWISE, int8.ROW_MATMUL)
_NEED_NO_CODES = (int8.MEAN, int8.AVG_POOL, int8.CONCAT)


@dataclass(frozen=True)
class Choices:
    has_ranges: bool  # Without them, they will be found at run time.
    floats: Mapping[str, str] = field(default_factory=dict)  # Layers that stay float, and why.
    dynamic: Collection[str] = ()  # The layers that read floats, and use no fixed range.
    per_sample: Collection[str] = ()  # Those of them that must give each sample one range.
    wide: Collection[str] = ()  # Those of them whose input has 16 bits.
    uses_cost_model: bool = True


def make_plan(
    candidates: Candidates,
    call_specs: dict[str, TensorSpec],
    keep: Sequence[str],
    choices: Choices,
) -> Plan:
    planner = _Planner(candidates, call_specs, keep, choices)
    if not choices.has_ranges:
        planner.keep_samples_apart()
    planner.drop_layers_between_floats()
    planner.drop_layers_at_the_edges()
    planner.choose_types()
    if choices.uses_cost_model:
        planner.drop_slower_layers()
    planner.share_concat_quantizations()
    planner.fuse_attention()
    planner.fuse_rotaries()
    return planner.plan


class _Planner:
    def __init__(
        self,
        candidates: Candidates,
        call_specs: dict[str, TensorSpec],
        keep: Sequence[str],
        choices: Choices,
    ) -> None:
        self.candidates, self.graph, self.keep = candidates, candidates.graph, keep
        self.has_ranges = choices.has_ranges
        self.plan = plan = Plan(dict(candidates.specs), call_specs)
        plan.layers = {name: copy_of(layer) for name, layer in candidates.layers.items()}
        plan.reasons, plan.quantizations = dict(candidates.reasons), dict(candidates.given)
        plan.cells, plan.caches = candidates.cells, candidates.caches
        plan.given = candidates.given.keys()
        plan.always_rounded, plan.chosen_floats = candidates.always_rounded, choices.floats
        for layer in list(plan.layers.values()):
            if layer.name in choices.floats:
                self._drop(layer, choices.floats[layer.name])
            elif layer.name in choices.dynamic:
                self._make_dynamic(layer, layer.name in choices.per_sample)
                if layer.name in choices.wide and plan.can_widen(layer):
                    layer.inputs, layer.residual, layer.has_wide_input = layer.operands, None, True

    def _make_dynamic(self, layer: Layer, is_per_sample: bool) -> None:
        layer.reads_floats = True
        may_give_floats = layer.name not in self.plan.always_rounded
        if layer.is_plain_depthwise and may_give_floats and not is_per_sample:
            return _to_float_depthwise(layer)
        if layer.is_pointwise and not is_per_sample:
            _to_dense(layer, may_give_floats)
        layer.op = int8.ROW_MATMUL if layer.op == int8.MATMUL else layer.op
        self.plan.row_scalings[layer.name] = RowScaling()

    def _drop(self, layer: Layer, reason: str) -> None:
        del self.plan.layers[layer.name]
        self.plan.row_scalings.pop(layer.name, None)
        self.plan.reasons |= dict.fromkeys(layer.nodes, reason)

    def _could_work_on_floats(self, layer: Layer) -> bool:
        is_plain = layer.activation == "NONE" and layer.name not in self.plan.always_rounded
        return layer.op in (int8.ACTIVATION, *int8.MOVES, *int8.ONLY_FLOATS) or (
            is_plain and layer.op in (int8.ADD, int8.MUL)
        )

    def _works_on_floats(self, layer: Layer) -> bool:
        """Turns a layer to floats if it can work on them."""
        if self._could_work_on_floats(layer):
            use_floats(layer)
        return layer.reads_floats

    def keep_samples_apart(self) -> None:
        """Dynamic ranges are per sample, so layers that mix samples must work in float."""
        has_fixed = set(self.plan.quantizations)
        for layer in list(self.plan.layers.values()):
            if has_fixed.issuperset(layer.code_operands):
                has_fixed.update([layer.name] if layer.keeps_codes else ())
            elif self._mixes_samples(layer) and not self._works_on_floats(layer):
                self._drop(layer, "without calibration, its ranges would span several samples")

    def _mixes_samples(self, layer: Layer) -> bool:
        if layer.filter is not None or layer.reads_floats:
            return False
        if layer.op in (*int8.MOVES, int8.ACTIVATION):  # They lose nothing by working on floats.
            return True
        if layer.op in int8.SPATIAL:
            return False
        shapes = [self.plan.specs[t].shape or () for t in (layer.name, *layer.code_operands)]
        rank, attributes = len(shapes[-1]), layer.attributes
        # As where time comes first, the batch may lie on a later axis.
        if any(len(s) < 2 or (len(s) != 4 and s[0] and None in s[1:]) for s in shapes):
            return True
        if layer.op == int8.PAD:
            return any(attributes["paddings"][:2])
        if layer.op in (int8.MEAN, int8.CONCAT):
            return any(
                axis % rank == 0 for axis in attributes.get("axes", [attributes.get("axis")])
            )
        return len(set(map(len, shapes))) > 1

    def drop_layers_at_the_edges(self) -> None:
        """Rounding gains nothing before the first weighted layer, or after the last."""
        layers, count = self.plan.layers, -1
        while count != len(layers):
            count = len(layers)
            for layer in list(layers.values()):
                inside = [tensor in layers for tensor in layer.inputs]
                if layer.has_weights or layer.stands_alone or all(inside):
                    continue
                if any(inside) and layer.op == int8.CONCAT:
                    continue
                if not any(inside) or not self._works_on_floats(layer):
                    self._drop(layer, "its input is float")
            wanted: set[str] = set()  # As codes, in the end.
            for layer in reversed(list(layers.values())):
                if layer.filter is not None:
                    wanted.update(layer.operands)
                elif layer.name in wanted:
                    wanted.update(() if layer.op in int8.ONLY_FLOATS else layer.operands)
                elif not self._works_on_floats(layer):
                    self._drop(layer, "no 8-bit layer reads it")

    def drop_layers_between_floats(self) -> None:
        """A mean or a concatenation takes less time than rounding its inputs would."""
        layers = self.plan.layers
        as_codes = {t for x in layers.values() if x.filter is not None for t in x.code_operands}
        as_codes.update(self.plan.always_rounded)
        floats = {x.name for x in layers.values() if x.op in _WRITE_FLOATS} - as_codes
        for layer in list(layers.values()):
            if not floats.issuperset(layer.inputs) or layer.name in as_codes:
                continue
            if layer.op in _NEED_NO_CODES:
                self._drop(layer, "its input is float")
            elif not self._could_work_on_floats(layer):
                continue
            elif len(layer.nodes) > 1 and layers.keys().isdisjoint(layer.inputs):
                use_floats(layer)  # A norm or a curve stays one op.
                layer.stands_alone = True
            floats.add(layer.name)

    def choose_types(self) -> None:
        """A move or an activation takes floats where codes would round something needlessly."""
        plan, layers = self.plan, self.plan.layers
        self._find_float_results()
        as_codes: set[str] = set()
        for layer in reversed(layers.values()):
            if layer.op in int8.MOVES and layer.name in plan.float_results:
                use_floats(layer)
            elif layer.op in (int8.ADD, int8.MUL) and layer.name not in as_codes:
                self._works_on_floats(layer)
            as_codes.update(layer.code_operands)
            if layer.reads_floats:
                plan.float_results.update(layer.inputs)
        for layer in layers.values():
            source = layers.get(layer.inputs[0])
            if source and (layer.op in int8.MOVES or layer.op == int8.ACTIVATION):
                is_rounded = source.keeps_codes or source.name in plan.always_rounded
                is_float = source.name in plan.float_results or not self.has_ranges
                if source.gives_only_floats or (is_float and not is_rounded):
                    use_floats(layer)
        self._find_float_results()

    def _find_float_results(self) -> None:
        plan = self.plan
        plan.entries = {t: self._entry(t) for t in plan.code_tensors() if t not in plan.layers}
        stack = [*self.keep, *(entry.affine.source for entry in plan.entries.values())]
        if not self.has_ranges:  # Finding a range needs the float tensor itself.
            stack += (tensor for tensor in plan.entries if tensor not in plan.quantizations)
        stack += (t for layer in plan.layers.values() if layer.reads_floats for t in layer.inputs)
        stack += (layer.name for layer in plan.layers.values() if layer.ends_in_floats)
        plan.float_results = set()
        while stack:
            name = node_name(stack.pop())
            if name not in plan.float_results and name not in plan.layers:
                stack += self.graph[name].input
            plan.float_results.add(name)

    def drop_slower_layers(self) -> None:
        # Ranges that the graph brings are those of its FakeQuant nodes.
        has_ranges = self.has_ranges or bool(self.plan.quantizations)
        slower = {x.name: x for x in slower_layers(self.graph, self.plan, has_ranges)}
        gains = any(x.has_weights and x.name not in slower for x in self.plan.layers.values())
        for layer in slower.values():
            if not (gains and layer.nodes[0] in self.candidates.score_products):
                self._drop(layer, "8 bits would be slower")
        for layer in list(negligible_layers(self.plan)):
            self._drop(layer, "too small to gain from 8 bits")
        self._find_float_results()

    def share_concat_quantizations(self) -> None:
        shares_with, layers = self.plan.shares_with, self.plan.layers
        for concat in reversed(layers.values()):
            for tensor in concat.inputs if concat.op == int8.CONCAT else ():
                inherits = tensor in layers and layers[tensor].keeps_codes
                if self.candidates.is_private(tensor, concat.nodes) and not inherits:
                    owner = concat.name
                    has_its_own = owner in self.plan.quantizations
                    shares_with[tensor] = owner if has_its_own else shares_with.get(owner, owner)

    def fuse_attention(self) -> None:
        """If no part is wanted in float, and its first product is a layer or there are groups."""
        plan = self.plan
        plan.attention = [
            each
            for each in self.candidates.attention
            if any(x.grouped or x.nodes[0] == each.products[0] for x in plan.layers.values())
            and not any(name in plan.chosen_floats for name in each.nodes)
        ]

    def fuse_rotaries(self) -> None:
        """Where all parts work on floats, and some are layers or there are groups."""
        plan, layers = self.plan, self.plan.layers
        has_groups = any(layer.grouped for layer in layers.values())
        plan.rotaries = [
            each
            for each in self.candidates.rotaries
            if (has_groups or any(name in layers for name in each.nodes))
            and all(layers[name].reads_floats for name in each.nodes if name in layers)
            and not any(name in plan.chosen_floats for name in each.nodes)
        ]

    def _entry(self, tensor: str) -> Entry:
        eligible, specs = self.candidates.eligible, self.plan.specs
        entry = Entry(Affine.identity(tensor), "NONE")
        node = self.graph[tensor]
        if node.op in _CLAMPS and node.name in eligible and not control_inputs(node):
            entry = Entry(Affine.identity(node.input[0]), _CLAMPS[node.op])
        while True:
            source = entry.affine.source
            shape = specs[source].shape
            if source not in eligible or source in self.plan.layers or not shape:
                return entry
            affine = match_affine(self.graph.constant, self.graph[source], len(shape), shape[-1])
            if affine is None or specs[affine.source].shape != shape:
                return entry
            entry.affine = affine.then(entry.affine)


def _to_dense(layer: Layer, may_give_floats: bool) -> None:
    assert layer.filter is not None
    layer.op, layer.filter, layer.needs_fine_weights = int8.MATMUL, layer.filter[0, 0], True
    for name in ("strides", "dilations", "padding", "explicit_paddings", "groups"):
        del layer.attributes[name]
    # A fixed range for the residual would undo what the rows' own ranges gain.
    if layer.residual and layer.activation == "NONE" and may_give_floats:
        layer.inputs, layer.residual = layer.operands, None


def _to_float_depthwise(layer: Layer) -> None:
    assert layer.filter is not None
    filter, scales = quantize_to_int16(layer.filter)
    bias = np.broadcast_to(layer.bias_or_zero, scales.shape)
    layer.constants = {"filter": filter, "scales": scales, "bias": bias}
    if layer.activation not in CLAMPS:
        layer.attributes["gains"] = layer.curve_gains.tolist()
    layer.op, layer.filter, layer.stands_alone = int8.FLOAT_DEPTHWISE, None, True
