"""Each 8-bit layer's time, and how near it comes to the CPU's peak."""

import contextlib
import ctypes
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from tabulate import tabulate
from tensorflow.core.framework.graph_pb2 import GraphDef

from graphpress.graph.session import Feeds, import_graph
from graphpress.measure import machine
from graphpress.measure.timing import tensorflow_call

_HEADERS = ("layer", "op", "output KB", "M multiply-adds", "µs", "of time", "G/s", "of peak")


class _LayerRun(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_char_p) for name in ("node", "layer", "op")),
        *((name, ctypes.c_int64) for name in ("nanoseconds", "output_bytes", "multiply_adds")),
    )


@dataclass
class _Layer:
    op: str = ""
    output_bytes: int = 0
    multiply_adds: int = 0
    seconds: list[float] = field(default_factory=list)


@contextlib.contextmanager
def _observing(observe: Callable[[_LayerRun], None]) -> Iterator[None]:
    callback = ctypes.CFUNCTYPE(None, ctypes.POINTER(_LayerRun))(lambda run: observe(run[0]))
    set_observer = machine.kernel_library().GraphpressSetObserver
    set_observer(callback)
    try:
        yield
    finally:
        set_observer(None)


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def roofline(
    graph_def: GraphDef, feeds: Feeds, outputs: Sequence[str], threads: int, seconds: float
) -> str:
    peak, layers = machine.Peak(), defaultdict[str, _Layer](_Layer)
    call = tensorflow_call(import_graph(graph_def), feeds, outputs, threads)
    call()

    def note(run: _LayerRun) -> None:
        layer = layers[run.layer.decode()]
        layer.op, layer.output_bytes = run.op.decode(), run.output_bytes
        layer.multiply_adds = run.multiply_adds
        layer.seconds.append(run.nanoseconds / 1e9)

    # The three take turns, so that all meet the same clock speed and the same neighbours.
    peaks, wholes, end = [], [], time.perf_counter() + seconds
    while True:
        peaks.append(_seconds(peak.run))
        wholes.append(_seconds(call))
        with _observing(note):
            call()
        if time.perf_counter() > end:
            break

    peak_rate = threads * peak.multiply_adds / statistics.median(peaks)
    whole = statistics.median(wholes)

    def row(name: str, layer: _Layer) -> list:
        spent = statistics.median(layer.seconds)
        rate = layer.multiply_adds / spent
        rates = [rate / 1e9, f"{rate / peak_rate:.0%}"] if rate else []
        sizes = [layer.output_bytes / 1e3 or None, layer.multiply_adds / 1e6 or None]
        return [name, layer.op, *sizes, spent * 1e6, f"{spent / whole:.1%}", *rates]

    total = _Layer(multiply_adds=sum(x.multiply_adds for x in layers.values()), seconds=wholes)
    rows = [*(row(name, layer) for name, layer in layers.items()), row("the whole call", total)]
    return (
        f"{tabulate(rows, _HEADERS, 'github', floatfmt='.1f', disable_numparse=[0])}\n\n"
        f"{machine.describe_machine()}; threads: {threads}; "
        f"peak: {peak_rate / 1e9:.0f} G multiply-adds a second"
    )
