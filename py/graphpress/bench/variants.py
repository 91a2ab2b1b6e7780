"""compare_variants: each form of one model, timed in turns and compared with the frozen one."""

import functools
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from tabulate import tabulate
from tensorflow.core.framework.graph_pb2 import GraphDef

from graphpress.base.errors import InputError
from graphpress.bench.machine import describe_machine
from graphpress.bench.timing import fast_session, median_milliseconds, session_callable
from graphpress.bench.trial import timing_samples
from graphpress.data.samples import Samples
from graphpress.graph.nodes import FEEDABLE
from graphpress.graph.session import Feeds, import_graph, in_one_line
from graphpress.quantize.pipeline import Job
from graphpress.quantize.plan.options import Options
from graphpress.quantize.verify.fidelity import OutputError, compare_outputs
from graphpress.quantize.verify.split import Split
from graphpress.transform.inference import optimize
from graphpress.transform.runner import Checking

_HEADERS = ("variant", "nodes", "bytes", "ms", "speed-up", "relative error", "same top class")
_CALLS_BEFORE_XLA_COMPILES = 3


class _Variant:
    """Its error is measured in the session that is timed."""

    def __init__(
        self, graph_def: GraphDef, fed: Iterable[str], job: Job, threads: int, use_xla: bool = False
    ) -> None:
        self.nodes, self.size = len(graph_def.node), graph_def.ByteSize()
        kept = {node.name for node in graph_def.node if node.op in FEEDABLE}
        self._fed, self._outputs = [name for name in fed if name in kept], job.outputs
        session = fast_session(import_graph(graph_def), threads, use_xla)
        with in_one_line("TensorFlow cannot run it"):
            self._run = session_callable(session, self._fed, self._outputs)

    def bound(self, feeds: Feeds) -> functools.partial[list[np.ndarray]]:
        return functools.partial(self._run, *(np.array(feeds[x], order="C") for x in self._fed))

    def __call__(self, feeds: Feeds) -> dict[str, np.ndarray]:
        with in_one_line("it does not run on the samples"):
            return dict(zip(self._outputs, self.bound(feeds)(), strict=True))


def compare_variants(job: Job, samples: Samples | None, threads: int, rounds: int) -> str:
    first = (some := timing_samples(job, samples))[0]
    edit = optimize(job.graph, list(first), job.outputs, [1], (), False, Checking(False))
    optimised = edit.graph.to_graph_def()
    graphs: dict[str, Callable[[], GraphDef]] = {
        "frozen": job.graph.to_graph_def,
        "optimised": lambda: optimised,
        "XLA": lambda: optimised,
        "8-bit weights": lambda: Job(optimised, job.outputs).run(Options("weights"), samples)[0],
        "8-bit": lambda: job.run(Options(), samples)[0],
    }
    split = Split(None, some, "random input")
    if samples:
        split = Split.of(samples, job.graph, job.outputs[0], Options())
    variants, notes = dict[str, _Variant](), []
    for name, make in graphs.items():
        try:
            variant = _Variant(make(), first, job, threads, use_xla=name == "XLA")
            for _ in range(_CALLS_BEFORE_XLA_COMPILES):
                variant(first)
            variants[name] = variant
        except InputError as error:
            if name == "frozen":
                raise InputError(f"the frozen graph fails, as {error}") from None
            notes.append(f"{name} is left out, as {error}")
    times = median_milliseconds({name: x.bound(first) for name, x in variants.items()}, rounds)
    rows = [
        (
            *(name, f"{variant.nodes:,}", f"{variant.size:,}"),
            *(f"{times[name]:.3f}", f"{times['frozen'] / times[name]:.2f}"),
            *_error_cells([*compare_outputs(variants["frozen"], variant, split.held_out).values()]),
        )
        for name, variant in variants.items()
    ]
    alignment = ("left", *["right"] * (len(_HEADERS) - 1))
    table = tabulate(rows, _HEADERS, "github", colalign=alignment, disable_numparse=True)
    method = f"The error is the worst output's, on {split}."
    return "\n".join([table, "", *notes, method, f"{describe_machine()}; threads: {threads}"])


def _error_cells(errors: Sequence[OutputError]) -> tuple[str, str]:
    agreements = [error.same_top / error.rows for error in errors if error.rows]
    worst = max(error.relative for error in errors)
    return f"{worst:.2g}", f"{min(agreements):.1%}" if agreements else ""
