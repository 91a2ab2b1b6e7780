"""The whole job: check, simplify, plan, calibrate, lower, and measure the result."""

from collections.abc import Sequence
from dataclasses import dataclass

import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef

from graphpress.errors import InputError
from graphpress.graph.carried_state import is_unfrozen
from graphpress.graph.index import Graph
from graphpress.graph.nodes import is_int8, write_out_defaults
from graphpress.graph.session import (
    Feeds,
    Runner,
    clear_annotations,
    clear_devices,
    load_needed_ops,
    tensor_specs,
)
from graphpress.quantize import budget, builtin_modes
from graphpress.quantize.eightbit import Quantizer
from graphpress.quantize.fidelity import Model, compare_outputs
from graphpress.quantize.options import Options
from graphpress.quantize.samples import Samples
from graphpress.quantize.summary import Summary
from graphpress.rewrite.batch_norms import fold_batch_norms
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.folding import fold_filters
from graphpress.rewrite.functions import inline_partitionedcall
from graphpress.rewrite.pipeline import simplify
from graphpress.rewrite.standard_forms import has_nchw_layers, standardize

_SAMPLES_WHEN_FAST = 64
_SAMPLES_MEASURED_WHEN_FAST = 8


@dataclass
class Outcome:
    graph_def: GraphDef
    summary: Summary
    reference: Graph  # The float graph as it was given, if every CPU can run that.
    source: Graph  # The float graph whose tensors the result's layers are named after.
    plan: str = ""  # As JSON.


class Job:
    """A float graph and the outputs that are wanted of it."""

    def __init__(
        self, graph_def: GraphDef, outputs: Sequence[str], may_be_8_bit: bool = False
    ) -> None:
        """A job of an 8-bit graph serves to measure it, and cannot be run."""
        self.input_bytes = graph_def.ByteSize()
        self.graph = Graph(graph_def)
        self.outputs = self.graph.tensors(outputs, "--output_node_names")
        if not self.outputs:
            raise self.graph.missing_outputs("--output_node_names")
        self.graph.prune(self.outputs)
        clear_annotations(self.graph, self.graph.nodes.values())
        clear_devices(self.graph)
        for node in self.graph.nodes.values():
            if is_int8(node) and not may_be_8_bit:
                raise InputError(f"node {node.name!r} is 8-bit already: give the float graph")
            if is_unfrozen(node):
                raise InputError(
                    f"node {node.name!r} is a variable: freeze the graph first, with freeze_graph"
                )
        self.specs = tensor_specs(self.graph)

    def run(self, options: Options, samples: Samples | None = None) -> tuple[GraphDef, Summary]:
        outcome = self.outcome(options, samples)
        return outcome.graph_def, outcome.summary

    def outcome(self, options: Options, samples: Samples | None) -> Outcome:
        if not samples and (options.has_budget or options.calibration != "auto"):
            flag = "a budget" if options.has_budget else "--calibration"
            raise InputError(f"{flag} needs samples: give --calibration_data")
        if options.mode == "eightbit":
            return self._to_8_bits(options, samples)
        graph = self.graph.copy()
        inline_partitionedcall(Edit(graph, [], self.outputs))
        match options.mode:
            case "weights":
                builtin_modes.store_weights_in_8_bits(graph)
            case "weights_rounded":
                builtin_modes.round_weights(graph, options.bitdepth)
            case "round":
                builtin_modes.simulate_rounding(graph, options.bitdepth)
            case "quantize":
                builtin_modes.simulate_quantization(graph)
        result = graph.to_graph_def()
        summary = self._summarize(self.graph, result, options, samples)
        return Outcome(result, summary, self.graph, self.graph)

    def _to_8_bits(self, options: Options, samples: Samples | None) -> Outcome:
        feeds = samples.inputs if samples else []
        edit = Edit(simplify(self.graph, self.outputs, feeds), feeds, self.outputs)
        source = edit.graph
        reference = source if has_nchw_layers(source) else self.graph
        if standardize(edit):
            fold_batch_norms(edit)
        verdict, calibration = "", samples
        if samples and options.has_budget:
            expected = self._model(reference.copy(), feeds)
            judge = budget.Judge(expected, samples, options, self.outputs[0])
            calibration, samples = budget.split(samples)
            quantizer = Quantizer(source, self.outputs, options, calibration)
            plan, found = budget.meet_budget(
                quantizer, judge, lambda g: self._model(Graph(g), feeds, options)
            )
            verdict = str(found)
        else:
            if samples and options.effort == "fast":
                calibration = samples.spread(_SAMPLES_WHEN_FAST)
                samples = calibration.spread(_SAMPLES_MEASURED_WHEN_FAST)
            quantizer = Quantizer(source, self.outputs, options, calibration)
            plan = quantizer.plan()
        graph, coverage = quantizer.apply(plan)
        result, saved_plan = graph.to_graph_def(), quantizer.saved_plan(plan)
        load_needed_ops(result)
        for node in result.node:  # A reader then needs no op's definition.
            write_out_defaults(node)
        del quantizer  # It holds a session and the statistics.
        summary = self._summarize(reference, result, options, samples)
        summary.coverage, summary.verdict = coverage, verdict
        return Outcome(result, summary, reference, source, saved_plan)

    def _summarize(
        self, reference: Graph, result: GraphDef, options: Options, samples: Samples | None
    ) -> Summary:
        """Runs the graph that is written against the one that was read."""
        errors = {}
        if samples:
            expected = self._model(reference.copy(), samples.inputs)
            actual = self._model(Graph(result), samples.inputs, options)
            errors = compare_outputs(expected, actual, samples.with_progress("Measuring the error"))
        return Summary(self.input_bytes, result.ByteSize(), None, errors, len(samples or ()))

    def _model(self, graph: Graph, fed: Sequence[str], made_with: Options | None = None) -> Model:
        """It takes float samples, even if the graph's inputs are 8-bit. The graph is changed."""
        fold_filters(Edit(graph, list(fed), self.outputs))
        fetches = [name for name in self.outputs if name in self.specs]
        run = Runner(graph.to_graph_def(), fetches, optimized=False)
        if made_with is None or (bounds := made_with.input_range) is None:
            return run
        floats = [n.name for n in self.graph.placeholders() if self.specs[n.name][0] == tf.float32]

        def run_on_codes(feeds: Feeds) -> dict:
            given = (name for name in floats if name in feeds)
            return run(
                {**feeds, **{n: builtin_modes.to_input_codes(feeds[n], *bounds) for n in given}}
            )

        return run_on_codes
