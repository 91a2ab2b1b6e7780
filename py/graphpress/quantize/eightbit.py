"""--mode=eightbit: from a float graph to a complete plan, and from that to the 8-bit graph."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from graphpress.errors import InputError, nearest
from graphpress.graph.cost import call_specs
from graphpress.graph.index import Graph
from graphpress.graph.session import tensor_specs
from graphpress.quantize import builtin_modes
from graphpress.quantize.arithmetic import Quantization
from graphpress.quantize.calibration import Calibration
from graphpress.quantize.equalization import equalize
from graphpress.quantize.fusion import Candidates
from graphpress.quantize.layers import Layer
from graphpress.quantize.lowering import lower
from graphpress.quantize.options import Options
from graphpress.quantize.plan import Plan, RowScaling, Weights
from graphpress.quantize.plan_file import SavedPlan
from graphpress.quantize.planner import Choices, make_plan
from graphpress.quantize.portable import spell_with_fake_quant
from graphpress.quantize.regions import wrap_regions
from graphpress.quantize.rounding import round_weights
from graphpress.quantize.row_scaling import choose_row_scaling
from graphpress.quantize.samples import Samples
from graphpress.quantize.summary import Coverage

# What passing errors on leaves of the weights' noise, roughly.
_WEIGHT_NOISE_SHARES = {"fast": 1.0, "normal": 0.4}


class Quantizer:
    """Of a graph in standard form. Further plans reuse what the first has measured and rounded."""

    def __init__(
        self, graph: Graph, outputs: Sequence[str], options: Options, samples: Samples | None
    ) -> None:
        self.graph, self.options = graph, options
        feeds = samples.first_specs() if samples else {}
        self._keep = [*outputs, *feeds]
        specs = tensor_specs(graph)
        self._call_specs = call_specs(graph, specs, feeds)
        self._candidates = Candidates(graph, specs, outputs, feeds)
        if options.input_range:
            for node in graph.placeholders():
                self._candidates.given[node.name] = Quantization.spanning(*options.input_range)
        self._saved = (
            SavedPlan.read(options.plan, self._candidates) if options.plan else SavedPlan()
        )
        self._calibration = Calibration(graph, samples) if samples else None
        self._weight_share = _WEIGHT_NOISE_SHARES[options.effort]
        self._rounded: dict[str, tuple[bytes, Weights]] = {}
        has_ranges = bool(samples or options.fallback_range or self._saved.quantizations)
        self._choices = Choices(has_ranges, self._saved.floats | self._kept_by_hand())
        self._row_scalings = self._choose_row_scalings()

    def _kept_by_hand(self) -> dict[str, str]:
        layers, pattern = self._candidates.layers, self.options.keep_float
        if not pattern:
            return {}
        kept = [
            x.name for x in layers.values() if any(re.search(pattern, name) for name in x.nodes)
        ]
        if not kept:
            raise InputError(
                f"--keep_float={pattern} matches no 8-bit layer; "
                f"the nearest are {nearest(pattern, layers)}"
            )
        return dict.fromkeys(kept, "--keep_float names it")

    def _outline(self, **changes: object) -> Plan:
        choices = replace(self._choices, **changes)  # type: ignore[arg-type]
        return make_plan(self._candidates, self._call_specs, self._keep, choices)

    def _choose_row_scalings(self) -> dict[str, RowScaling]:
        plan, calibration = self._outline(judges_speed=False), self._calibration
        if calibration:
            calibration.survey(plan)
        is_transformer = any(layer.op == "Int8LayerNorm" for layer in plan.layers.values())
        scalings = {}
        for layer in plan.weighted_layers():
            tensor = layer.inputs[0]
            if layer.op != "Int8MatMul" or plan.range_owner(tensor) in plan.quantizations:
                continue
            scaling, pays = RowScaling(), is_transformer and not self._choices.has_ranges
            if calibration:
                seen = calibration.statistics[tensor], calibration.rows[tensor].rows
                scaling, pays = choose_row_scaling(layer, *seen, self._weight_share)
                # Floats must be rounded anyway, and then a range for each row costs little more.
                pays |= (
                    is_transformer
                    and tensor in plan.layers
                    and plan.layers[tensor].gives_only_floats
                )
            if self._saved.per_row.get(layer.name, pays):
                scalings[layer.name] = self._saved.row_scalings.get(layer.name, scaling)
        return scalings

    def plan(self, floats: Mapping[str, str] = {}, judges_speed: bool = True) -> Plan:
        """`floats` are further layers that stay float, and why."""
        options, calibration, saved = self.options, self._calibration, self._saved
        floats = {**floats, **self._choices.floats}
        plan = self._outline(floats=floats, per_row=self._row_scalings, judges_speed=judges_speed)
        plan.row_scalings = {name: self._row_scalings[name] for name in plan.row_scalings}
        unknown = plan.tensors_to_calibrate()
        if calibration:
            calibration.survey(plan)
            plan.gains = equalize(plan, calibration.statistics, self._weight_share, saved.gains)
            plan.quantizations |= calibration.refine(plan, options.method, options.effort != "fast")
        else:
            plan.gains = equalize(plan, {}, self._weight_share, saved.gains)
            if options.fallback_range:
                fallback = Quantization.spanning(*options.fallback_range)
                plan.quantizations |= dict.fromkeys(unknown, fallback)
        plan.quantizations |= {
            t: saved.quantizations[t] for t in unknown if t in saved.quantizations
        }
        plan.weights = {layer.name: self._weights(plan, layer) for layer in plan.weighted_layers()}
        return plan

    def _weights(self, plan: Plan, layer: Layer) -> Weights:
        tensor = layer.inputs[0]
        _, gains, centers = plan.row_scalings.get(
            layer.name, RowScaling(gains=plan.gains_of(tensor))
        )
        key = gains.tobytes()
        if layer.name not in self._rounded or self._rounded[layer.name][0] != key:
            seen = None
            if calibration := self._calibration:
                groups, _, inputs, _ = layer.grouped_filter().shape
                means = calibration.statistics[tensor].mean
                seen = calibration.moments.get(
                    layer.name, means if len(means) == groups * inputs else None
                )
            seeks_grid = plan.range_owner(tensor) in self._candidates.given
            self._rounded[layer.name] = key, round_weights(layer, gains, centers, seen, seeks_grid)
        return self._rounded[layer.name][1]

    def apply(self, plan: Plan) -> tuple[Graph, Coverage]:
        graph, options = self.graph.copy(), self.options
        coverage = Coverage.of_plan(graph, plan)
        lower(graph, plan, self._keep, options.strip_redundant_quantization)
        coverage.note_result(graph, plan)
        if options.portable:
            spell_with_fake_quant(graph, self._keep)
        if options.input_range:
            builtin_modes.take_8_bit_inputs(graph, *options.input_range)
        if options.regions and not options.portable:
            wrap_regions(graph, self._keep)
        return graph, coverage

    def saved_plan(self, plan: Plan) -> str:
        return SavedPlan.text_of(plan, self._candidates)
