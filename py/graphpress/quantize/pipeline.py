"""The whole job: check, simplify, plan, calibrate, lower, and measure the result."""

from collections.abc import Sequence

import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef

from graphpress.errors import InputError
from graphpress.graph.index import Graph
from graphpress.graph.nodes import VARIABLES, is_int8
from graphpress.graph.session import Feeds, Runner, clear_annotations, tensor_specs
from graphpress.quantize import builtin_modes
from graphpress.quantize.arithmetic import Quantization
from graphpress.quantize.calibration import calibrate
from graphpress.quantize.fidelity import OutputError, compare_outputs
from graphpress.quantize.lowering import lower
from graphpress.quantize.options import Options
from graphpress.quantize.plan import make_plan
from graphpress.quantize.regions import wrap_regions
from graphpress.quantize.samples import Samples
from graphpress.quantize.summary import Coverage, Summary
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.functions import inline_partitionedcall
from graphpress.rewrite.pipeline import simplify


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
            guesses = ",".join(self.graph.likely_outputs()[:5])
            raise InputError(f"--output_node_names is required; perhaps {guesses}")
        self.graph.prune(self.outputs)
        clear_annotations(self.graph, self.graph.nodes.values())
        for node in self.graph.nodes.values():
            if is_int8(node) and not may_be_8_bit:
                raise InputError(f"node {node.name!r} is 8-bit already: give the float graph")
            if node.op in VARIABLES:
                raise InputError(
                    f"node {node.name!r} is a variable: freeze the graph first, with freeze_graph"
                )
        self.specs = tensor_specs(self.graph)

    def run(self, options: Options, samples: Samples | None = None) -> tuple[GraphDef, Summary]:
        coverage = None
        if options.mode == "eightbit":
            graph, coverage = self._to_8_bits(options, samples)
        else:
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
        errors = self._measure(result, options, samples) if samples else {}
        count = len(samples or ())
        return result, Summary(self.input_bytes, result.ByteSize(), coverage, errors, count)

    def _to_8_bits(self, options: Options, samples: Samples | None) -> tuple[Graph, Coverage]:
        feeds = samples.inputs if samples else []
        keep = [*self.outputs, *feeds]
        graph = simplify(self.graph, self.outputs, feeds)
        has_ranges = bool(samples or options.fallback_range)
        plan = make_plan(graph, self.outputs, samples.first_specs() if samples else {}, has_ranges)
        if options.input_range:
            for node in graph.placeholders():
                plan.quantizations[node.name] = Quantization.spanning(*options.input_range)
        unknown = plan.tensors_to_calibrate()
        if samples:
            plan.quantizations |= calibrate(graph, unknown, samples)
        elif options.fallback_range:
            fallback = Quantization.spanning(*options.fallback_range)
            plan.quantizations |= dict.fromkeys(unknown, fallback)
        coverage = Coverage.of_plan(graph, plan)
        lower(graph, plan, keep, options.strip_redundant_quantization)
        coverage.note_result(graph, plan)
        if options.input_range:
            builtin_modes.take_8_bit_inputs(graph, *options.input_range)
        if options.regions:
            wrap_regions(graph, keep)
        return graph, coverage

    def _measure(
        self, result: GraphDef, options: Options, samples: Samples
    ) -> dict[str, OutputError]:
        """Runs the very graph that is written against the one that was read."""
        fetches = [name for name in self.outputs if name in self.specs]
        run_result = Runner(result, fetches)
        floats = [n.name for n in self.graph.placeholders() if self.specs[n.name][0] == tf.float32]

        def run(feeds: Feeds) -> dict:
            if bounds := options.input_range:
                fed = [name for name in floats if name in feeds]
                feeds = {
                    **feeds,
                    **{n: builtin_modes.to_input_codes(feeds[n], *bounds) for n in fed},
                }
            return run_result(feeds)

        original = Runner(self.graph.to_graph_def(), fetches)
        return compare_outputs(original, run, samples.with_progress("Measuring the error"))
