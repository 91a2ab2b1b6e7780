"""Finds each tensor's range by running the float graph on samples, one at a time."""

from collections.abc import Sequence

import numpy as np

from graphpress.errors import InputError
from graphpress.graph.index import Graph
from graphpress.graph.session import Runner
from graphpress.quantize.arithmetic import Quantization
from graphpress.quantize.samples import Samples


def calibrate(graph: Graph, tensors: Sequence[str], samples: Samples) -> dict[str, Quantization]:
    if not tensors:
        return {}
    run = Runner(graph.to_graph_def(), tensors)
    ranges = dict.fromkeys(tensors, (0.0, 0.0))
    for index, feeds in enumerate(samples.with_progress("Calibrating")):
        for tensor, values in run(feeds).items():
            low, high = values.min(initial=ranges[tensor][0]), values.max(initial=ranges[tensor][1])
            if not np.isfinite([low, high]).all():
                raise InputError(
                    f"node {tensor!r} gives NaN or infinity on sample {index} of {samples.path}: "
                    "remove that sample, or mend the graph"
                )
            ranges[tensor] = low, high
    return {tensor: Quantization.spanning(*bounds) for tensor, bounds in ranges.items()}
