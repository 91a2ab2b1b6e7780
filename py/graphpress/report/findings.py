"""The measurements behind the report."""

import itertools
import statistics
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tensorflow.core.framework.graph_pb2 import GraphDef
from tqdm import tqdm

from graphpress.base.cpus import default_thread_count
from graphpress.base.errors import InputError
from graphpress.bench.layer_times import LayerTime, observing
from graphpress.bench.machine import describe_machine
from graphpress.bench.timing import median_milliseconds, tensorflow_call
from graphpress.bench.trial import timing_samples
from graphpress.data.samples import Samples
from graphpress.graph.index import Graph
from graphpress.graph.nodes import node_name
from graphpress.graph.session import Feeds, import_graph, in_one_line
from graphpress.quantize.pipeline import Job
from graphpress.quantize.verify.fidelity import OutputError
from graphpress.report.coded_inputs import as_fed
from graphpress.report.histograms import Histogram, measure_histograms
from graphpress.report.layer_errors import measure_errors, shared_tensors
from graphpress.report.probe import Probe

MOST_SAMPLES = 32
_ROUNDS = 5
_LAYER_SECONDS = 0.5


@dataclass
class Speed:
    before: float  # Milliseconds a call.
    after: float
    layers: dict[str, float]  # Microseconds, by 8-bit node.
    conditions: str


@dataclass
class Layer:
    """A node of the result. What could not be measured of it is None."""

    name: str  # Of the float tensor that it stands for.
    op: str
    error: OutputError | None = None
    microseconds: float | None = None
    histogram: Histogram | None = None


def measure_speed(job: Job, result: GraphDef, samples: Samples | None) -> Speed | str:
    """Of the job's graph against `result`, or else why that cannot be measured."""
    # TensorFlow sized its pool at the process's first session, so no other count would hold.
    threads = default_thread_count()
    outputs = [name for name in job.outputs if name in job.specs]
    try:
        feeds = timing_samples(job, samples)[0]
        with in_one_line("the graph does not run on the timing input"):
            before, after = (
                tensorflow_call(
                    import_graph(graph.to_graph_def()), as_fed(graph, feeds), outputs, threads
                )
                for graph in (job.graph, Graph(result))
            )
            times = median_milliseconds({"before": before, "after": after}, _ROUNDS)
    except InputError as error:
        return str(error)
    layers: dict[str, LayerTime] = {}
    calls, end = 0, time.perf_counter() + _LAYER_SECONDS
    with observing(layers):
        while (calls := calls + 1) <= _ROUNDS or time.perf_counter() < end:
            after()
    shapes = ", ".join(f"{name} {list(value.shape)}" for name, value in feeds.items())
    fed = "the first sample" if samples else "random values"
    return Speed(
        times["before"],
        times["after"],
        {name: 1e6 * statistics.median(layer.seconds) for name, layer in layers.items()},
        f"The graph as given and the result, timed in turns on {fed} ({shapes}). "
        f"{describe_machine()}; threads: {threads}.",
    )


def measure_layers(
    floats: GraphDef,
    result: GraphDef,
    outputs: Sequence[str],
    samples: Samples | None,
    microseconds: dict[str, float],
) -> list[Layer]:
    """The nodes of `result` that have an error or a time, in order."""
    inputs = samples.inputs if samples else []
    actual, expected = Probe(result, inputs, outputs), Probe(floats, inputs, outputs)
    errors, histograms = shared_tensors(actual, expected, conversions=True), {}
    names = {each.actual.edge: each.actual.tensor for each in errors}

    def first_samples() -> Iterable[Feeds]:
        first, count = itertools.islice(samples or (), MOST_SAMPLES), sample_count(samples)
        return tqdm(first, "Measuring the layers", count, False, unit="sample", disable=None)

    layers: dict[str, list[Layer]] = {}
    if samples and errors:
        errors, _ = measure_errors(actual, expected, errors, first_samples())
        histograms = measure_histograms(actual, expected, errors, first_samples)
        for each in errors:
            edge = each.actual.edge
            layer = Layer(names[edge], each.actual.op, each.error, histogram=histograms.get(edge))
            layers.setdefault(node_name(edge), []).append(layer)
    for name in microseconds.keys() & actual.graph.nodes.keys():
        untested = Layer(names.get(name, name), actual.graph[name].op)
        layers.setdefault(name, [untested])[0].microseconds = microseconds[name]
    return [layer for node in actual.graph.in_order() for layer in layers.get(node.name, ())]


def sample_count(samples: Samples | None) -> int:
    """How many of them the layers are measured on."""
    return min(len(samples or ()), MOST_SAMPLES)
