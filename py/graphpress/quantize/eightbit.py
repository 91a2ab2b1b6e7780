"""--mode=eightbit: from a float graph to a complete plan, and from that to the 8-bit graph."""

import itertools
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
from tensorflow.core.framework.graph_pb2 import GraphDef

from graphpress.base.errors import InputError, nearest
from graphpress.graph.cost import call_specs
from graphpress.graph.index import Graph
from graphpress.graph.library import Body
from graphpress.graph.nodes import PLACEHOLDERS
from graphpress.graph.session import Feeds, tensor_specs
from graphpress.opset import int8
from graphpress.opset.arithmetic import Quantization
from graphpress.opset.portable import spell_with_fake_quant
from graphpress.quantize.calibrate.calibration import Calibration
from graphpress.quantize.calibrate.equalization import equalize
from graphpress.quantize.calibrate.moments import Moments
from graphpress.quantize.calibrate.rounding import round_weights
from graphpress.quantize.dynamic_ranges import DynamicRanges
from graphpress.quantize.grouped.grouping import Grouping
from graphpress.quantize.lower import bounds, builtin_modes
from graphpress.quantize.lower.bodies import bodies_with_shapes
from graphpress.quantize.lower.lowering import Crossings, lower
from graphpress.quantize.lower.regions import wrap_regions
from graphpress.quantize.lower.whole_model import wrap_whole_model
from graphpress.quantize.match.fusion import Candidates
from graphpress.quantize.match.layers import Layer
from graphpress.quantize.plan.channel_statistics import ChannelStatistics
from graphpress.quantize.plan.coverage import Coverage
from graphpress.quantize.plan.options import Options
from graphpress.quantize.plan.plan import Plan, Weights
from graphpress.quantize.plan.plan_file import PlanFile, SavedPlan
from graphpress.quantize.plan.planner import Choices, make_plan
from graphpress.quantize.plan.sharing import Roundings, Sharing
from graphpress.quantize.plan.tied_embeddings import tie_embeddings
from graphpress.quantize.plan.work import multiply_adds_by_node
from graphpress.quantize.verify.split import Split
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.pipeline import put_in_standard_form, simplify, spare_pixels

# Roughly the share of the weights' rounding noise that GPTQ leaves.
_WEIGHT_NOISE_SHARES = {"fast": 1.0, "normal": 0.4}
_BEFORE_ACTIVATION = "rounding before the activation would add error"


class Quantizer:
    """Plans and lowers a graph in standard form. Later plans reuse the first one's measurements."""

    def __init__(
        self,
        graph: Graph,
        outputs: Sequence[str],
        options: Options,
        split: Split | None,
        others: Roundings | None = None,
    ) -> None:
        """`others` is given if other signatures use the same weights. It holds their roundings.

        The graph's convolutions may be reordered, in place.
        """
        self.graph, self.options = graph, options
        samples = split.calibration if split else None
        feeds = samples.first_specs() if samples else {}
        self._fed, self._keep = list(feeds), [*outputs, *feeds]
        plan_file = PlanFile(options.plan) if options.plan else None
        spared = spare_pixels(Edit(graph, self._fed, [*outputs]), self._named_by_user(plan_file))
        specs = tensor_specs(graph)
        self._call_specs = call_specs(graph, specs, feeds)
        self._candidates = Candidates(graph, specs, outputs, feeds)
        # Sums of taps round less precisely, and finer weights in all layers make up for that.
        for layer in self._candidates.layers.values():
            layer.needs_fine_weights |= spared.has_merged_taps
        if options.input_range:
            for node in graph.placeholders():
                self._candidates.given[node.name] = Quantization.spanning(*options.input_range)
        self._saved = SavedPlan.read(plan_file, self._candidates) if plan_file else SavedPlan()
        self.grouping = Grouping(self._candidates, options, self._saved, others or {}, self._draft)
        self.grouping.check_lengths(
            itertools.chain(samples, split.held_out) if split and samples else ()
        )
        self._sharing = Sharing(self._candidates.layers.values(), others or {})
        self._has_other_signatures = others is not None
        if self._saved.is_calibrated and not samples:
            raise InputError(
                f"{options.plan} holds no weights, and rounding them as well again needs samples: "
                'give --calibration_data, or set "calibrated" to false to round them to nearest'
            )
        self._calibration = Calibration(graph, samples, options) if samples else None
        self._held_out = split.held_out if split else ()
        self.weight_share = _WEIGHT_NOISE_SHARES[options.effort]
        self._rounded: dict[tuple[object, ...], Weights] = {}
        self._recurrent_weights = {
            loop: {x.name: round_weights(x, np.ones(1), np.zeros(1)) for x in layers}
            for loop, layers in self._candidates.recurrent.items()
        }
        has_ranges = bool(samples or options.fallback_range or self._saved.quantizations)
        floats = self._saved.floats | self._kept_by_hand()
        floats |= dict.fromkeys(spared.interpolations, _BEFORE_ACTIVATION)
        self._choices = Choices(has_ranges, floats, per_sample=self._saved.per_sample)
        self._bodies: dict[str, list[Body | None]] = {}
        self._ranges = DynamicRanges(
            self._candidates, self._calibration, self._saved, self._sharing, self.weight_share
        )
        self._dynamic = self._choose_dynamic_layers(outputs)
        self.grouping.calibrate(samples, self.input_range)

    @property
    def input_range(self) -> tuple[float, float] | None:
        """What the inputs are known to lie in, without samples."""
        known = (self._saved.quantizations.get(node.name) for node in self.graph.placeholders())
        return self.options.input_range or next((each.bounds for each in known if each), None)

    def _named_by_user(self, plan_file: PlanFile | None) -> set[str]:
        pattern = self.options.keep_float
        matches = {name for name in self.graph.nodes if pattern and re.search(pattern, name)}
        return matches | (plan_file.names if plan_file else set())

    def _kept_by_hand(self) -> dict[str, str]:
        layers, pattern = self._candidates.layers, self.options.keep_float
        if not pattern:
            return {}
        kept = [
            x.name for x in layers.values() if any(re.search(pattern, name) for name in x.nodes)
        ]
        loops = *self._candidates.recurrent, *self._candidates.control_flow
        kept += (loop for loop in loops if re.search(pattern, loop))
        if not kept:
            raise InputError(
                f"--keep_float={pattern} matches no 8-bit layer; "
                f"the nearest are {nearest(pattern, layers)}"
            )
        return dict.fromkeys(kept, "--keep_float names it")

    def _outline(self, **changes: object) -> Plan:
        choices = replace(self._choices, **changes)  # type: ignore[arg-type]
        return make_plan(self._candidates, self._call_specs, self._keep, choices)

    def _choose_dynamic_layers(self, outputs: Sequence[str]) -> set[str]:
        plan, calibration = self._outline(uses_cost_model=False), self._calibration
        if in_gated_blocks := self._ranges.in_gated_blocks(plan):
            plan = self._outline(uses_cost_model=False, dynamic=in_gated_blocks)
        if calibration:
            for group in self._ranges.sharing_groups(plan):
                calibration.pool(group)
            calibration.collect_statistics(plan)
        is_transformer = self._candidates.sensitive.has_norms or any(
            layer.op == int8.LAYER_NORM for layer in plan.layers.values()
        )
        if calibration and is_transformer and self.options.effort != "fast":
            calibration.measure_saliency(plan, outputs)
        others = self._ranges.choose(plan, is_transformer, self._choices.has_ranges)
        return {*in_gated_blocks, *others}

    def plan(
        self,
        floats: Mapping[str, str] = {},
        dynamic: Collection[str] = (),
        rounds_inner_products: bool = True,
        widenings: int = 0,
        wide: Collection[str] = (),
    ) -> Plan:
        """`floats` maps further layers that stay float to the reason.

        `dynamic` ones get dynamic ranges, and `wide` ones also 16 bits for their input. The inner
        products are those inside attention, loops and branches. Each widening halves the error of
        grouped weights.
        """
        options, calibration, saved = self.options, self._calibration, self._saved
        rounds_inner_products &= saved.rounds_inner_products
        # TensorFlow's ops cannot simulate the rounding inside a fused layer.
        rounds_fused = rounds_inner_products and not options.portable
        floats = {**floats, **self._choices.floats}
        wide = {*wide, *saved.wide}
        plan = self._outline(floats=floats, dynamic={*self._dynamic, *dynamic, *wide}, wide=wide)
        if calibration:
            calibration.collect_statistics(plan)
        plan.row_scalings = {x: self._ranges.scaling_of(plan.layers[x]) for x in plan.row_scalings}
        unknown = plan.tensors_to_calibrate()
        if calibration:
            plan.seen = calibration.statistics
            if self._refuses_outliers:  # The held-out samples must not count as outliers.
                plan.seen = calibration.widened(self._held_out)
            self._equalize(plan, calibration.statistics)
            plan.quantizations |= calibration.ranges(plan)
            for tensor, levels in calibration.pixel_levels(plan, saved.quantizations).items():
                plan.quantizations[tensor] = levels.quantization
                plan.centers[tensor] = levels.offset
            plan.sparsities = calibration.sparsities()
            # Layers that share their weights would each want another order.
            if not (self._has_other_signatures or self._sharing.common_gains(plan)):
                plan.orders = calibration.channel_orders(plan)
            # A language model's keys have outliers, and a step has too few queries to gain.
            if rounds_fused and not (self._candidates.logits and self.grouping.names):
                plan.rounded_attention = calibration.attention_to_round(plan)
        else:
            self._equalize(plan, {})
            if options.fallback_range:
                fallback = Quantization.spanning(*options.fallback_range)
                plan.quantizations |= dict.fromkeys(unknown, fallback)
        plan.quantizations |= {
            t: saved.quantizations[t] for t in unknown if t in saved.quantizations
        }
        plan.shares_at_ends = calibration.shares_at_ends(plan, unknown) if calibration else {}
        plan.weights = {layer.name: self._weights(plan, layer) for layer in plan.weighted_layers()}
        grouped = [name for name in plan.layers if name in self.grouping.names]
        plan.grouped_weights = self.grouping.weights(grouped, widenings)
        plan.is_calibrated = bool(plan.seen or (calibration and grouped))
        if not options.portable:
            plan.tied_embeddings = tie_embeddings(plan)
        if rounds_fused:
            plan.recurrent_weights = {
                loop: each for loop, each in self._recurrent_weights.items() if loop not in floats
            }
        if rounds_inner_products:
            for name in (name for name in self._candidates.control_flow if name not in floats):
                if name not in self._bodies:
                    bodies = bodies_with_shapes(self.graph, name, plan.specs)
                    self._bodies[name] = [_lower_body(body, options.portable) for body in bodies]
                plan.bodies |= {name: self._bodies[name]} if any(self._bodies[name]) else {}
        return plan

    def _equalize(self, plan: Plan, statistics: Mapping[str, ChannelStatistics]) -> None:
        given = self._sharing.earlier_gains(plan) | self._saved.gains
        plan.gains = equalize(plan, statistics, self.weight_share, given)
        if common := self._sharing.common_gains(plan):
            plan.gains = equalize(plan, statistics, self.weight_share, common | given)

    def _weights(self, plan: Plan, layer: Layer) -> Weights:
        weights = self._weights_without_bias(plan, layer)
        return weights._replace(bias=weights.bias + layer.bias_or_zero)

    def _weights_without_bias(self, plan: Plan, layer: Layer) -> Weights:
        tensor = layer.inputs[0]
        _, gains, centers = scaling = plan.scaling_of(layer)
        if (earlier := self._sharing.earlier(layer)) and earlier.scaling.rounds_like(scaling):
            return earlier.weights
        order = plan.orders.get(tensor)
        arrays = gains, centers, np.zeros(0) if order is None else order
        key = (self._sharing.keys[layer.name], *(np.float32(x).tobytes() for x in arrays))
        if key not in self._rounded:
            seen: Moments | np.ndarray | None = self._ranges.typical_means.get(layer.name)
            if seen is None and (calibration := self._calibration):
                groups, _, inputs, _ = layer.grouped_filter().shape
                means = calibration.statistics[tensor].mean
                seen = calibration.moments_of(layer)
                if seen is None and len(means) == groups * inputs:
                    seen = means
            keeps_trained_grid = (
                bool(self._candidates.always_rounded)
                or plan.range_owner(tensor) in self._candidates.given
            )
            is_convolution = layer.op in (int8.CONV2D, int8.DEPTHWISE_CONV2D)
            self._rounded[key] = round_weights(
                layer, gains, centers, seen, keeps_trained_grid, is_convolution, order
            )
        return self._rounded[key]

    @property
    def _refuses_outliers(self) -> bool:
        """Only a region can give a sample its own ranges. Elsewhere an outlier is an error."""
        return self.options.portable or not self.options.regions

    def _lower(self, plan: Plan) -> tuple[Graph, Crossings]:
        margin = bounds.MARGIN_FOR_ERRORS if self._refuses_outliers else bounds.MARGIN
        strips = self.options.strip_redundant_quantization
        if self._refuses_outliers or not strips:  # Users can fetch these codes, or their floats.
            plan = replace(plan, orders={})
        crossings = lower(graph := self.graph.light_copy(), plan, self._keep, strips, margin)
        return graph, crossings

    def _draft(self) -> GraphDef:
        """For the engine alone."""
        return self._lower(self.plan())[0].to_graph_def()

    def apply(self, plan: Plan, measured: Collection[str] = ()) -> Graph:
        """`measured` are further float tensors that must not vanish into a region."""
        options = self.options
        # Outside a region, each write would copy the whole cache.
        plan = replace(plan, caches=()) if self._refuses_outliers else plan
        graph, crossings = self._lower(plan)
        if options.portable:
            spell_with_fake_quant(graph, self._keep)
        if options.input_range:
            builtin_modes.take_8_bit_inputs(graph, *options.input_range)
        if options.regions and not options.portable:
            # Samples that feed an inner tensor need it to stay outside.
            may_be_whole = all(graph[name].op in PLACEHOLDERS for name in self._fed)
            keep = list(dict.fromkeys([*self._keep, *measured]))
            if not (may_be_whole and wrap_whole_model(graph, keep, plan.specs)):
                wrap_regions(graph, self._keep, crossings)
        return graph

    def coverage(self, plan: Plan, sample: Feeds | None) -> Coverage:
        multiply_adds = multiply_adds_by_node(self.graph, self._call_specs, sample)
        if sample is not None:  # Attention reads only the filled part of a cache.
            share = self.grouping.filled_share(sample)
            for name in (x for each in plan.attention for x in each.products if x in multiply_adds):
                multiply_adds[name] = math.ceil(share * multiply_adds[name])
        return Coverage.of(self._lower(plan)[0], plan, multiply_adds)

    def rounded_weights(self, plan: Plan) -> Roundings:
        return self._sharing.rounded_in(plan) | self.grouping.roundings(plan.grouped_weights)

    def saved_plan(self, plan: Plan) -> str:
        return SavedPlan.text_of(plan, self._candidates)


def _lower_body(body: Body, portable: bool) -> Body | None:
    """With ranges at run time, since a body's tensors change from trip to trip."""
    outputs = list(body.results)
    if body.effects:
        return None
    try:
        edit = Edit(simplify(body.graph, outputs), [], outputs)
        put_in_standard_form(edit)
        quantizer = Quantizer(edit.graph, outputs, Options(regions=False, portable=portable), None)
    except InputError:  # TensorFlow cannot infer its shapes outside the function.
        return None
    plan = quantizer.plan()
    gains = plan.weights or plan.grouped_weights or plan.has_inner_products
    return replace(body, graph=quantizer.apply(plan)) if gains else None
