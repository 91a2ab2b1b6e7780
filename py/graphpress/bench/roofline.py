"""Each 8-bit layer's time, and how near it comes to the CPU's peak."""

import statistics
import time
from collections.abc import Callable, Sequence

from tabulate import tabulate
from tensorflow.core.framework.graph_pb2 import GraphDef

from graphpress.bench import machine
from graphpress.bench.layer_times import LayerTime, observing
from graphpress.bench.timing import tensorflow_call
from graphpress.graph.session import Feeds, import_graph

_HEADERS = ("layer", "op", "output KB", "M multiply-adds", "µs", "of time", "G/s", "of peak")


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def roofline(
    graph_def: GraphDef, feeds: Feeds, outputs: Sequence[str], threads: int, seconds: float
) -> str:
    peak, layers = machine.Peak(), dict[str, LayerTime]()
    call = tensorflow_call(import_graph(graph_def), feeds, outputs, threads)
    call()

    # Interleaved, so that all three see the same clock speed and background load.
    peaks, wholes, end = [], [], time.perf_counter() + seconds
    while True:
        peaks.append(_seconds(peak.run))
        wholes.append(_seconds(call))
        with observing(layers):
            call()
        if time.perf_counter() > end:
            break

    peak_rate = threads * peak.multiply_adds / statistics.median(peaks)
    whole = statistics.median(wholes)

    def row(name: str, layer: LayerTime) -> list:
        spent = statistics.median(layer.seconds)
        rate = layer.multiply_adds / spent
        rates = [rate / 1e9, f"{rate / peak_rate:.0%}"] if rate else []
        sizes = [layer.output_bytes / 1e3 or None, layer.multiply_adds / 1e6 or None]
        return [name, layer.op, *sizes, spent * 1e6, f"{spent / whole:.1%}", *rates]

    total = LayerTime(multiply_adds=sum(x.multiply_adds for x in layers.values()), seconds=wholes)
    rows = [*(row(name, layer) for name, layer in layers.items()), row("the whole call", total)]
    return (
        f"{tabulate(rows, _HEADERS, 'github', floatfmt='.1f', disable_numparse=[0])}\n\n"
        f"{machine.describe_machine()}; threads: {threads}; "
        f"peak: {peak_rate / 1e9:.0f} G multiply-adds a second"
    )
