"""quantize_graph's HTML report: one page that needs no other file and no network."""

from collections.abc import Sequence

from tensorflow.core.framework.graph_pb2 import GraphDef

from graphpress.data.samples import Samples
from graphpress.quantize.pipeline import Job
from graphpress.quantize.summary import Summary
from graphpress.report.findings import Speed, measure_layers, measure_speed, sample_count
from graphpress.report.page import page


def render_report(
    reference: GraphDef,
    simplified: GraphDef,
    result: GraphDef,
    outputs: Sequence[str],
    samples: Samples | None,
    summary: Summary,
) -> str:
    """`reference` is the user's graph, and `simplified` the float one that `result` was made of."""
    job = Job(reference, outputs)
    speed = measure_speed(job, result, samples)
    microseconds = speed.layers if isinstance(speed, Speed) else {}
    # Only eightbit folds, and folding a batch norm changes what its convolution's name stands for.
    floats = simplified if summary.coverage else reference
    layers = measure_layers(floats, result, job.outputs, samples, microseconds)
    return page(summary, speed, layers, sample_count(samples))
