"""Our 8-bit graphs against float TensorFlow and the peers, at several thread counts."""

import multiprocessing
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path
from typing import Any

from tabulate import tabulate

from graphpress.base.children import end_with
from graphpress.base.errors import InputError
from graphpress.base.quiet import silenced_stderr
from graphpress.base.scratch import scratch_folder
from graphpress.bench import machine
from graphpress.bench.peers import Peer
from graphpress.bench.timing import median_milliseconds, tensorflow_call
from graphpress.bench.trial import Trial
from graphpress.graph.session import import_graph


def _measure(
    trial: Trial, models: Mapping[Peer, Path | None], threads: int, rounds: int, engine: bool
) -> dict[str, Any]:
    """Gives one row's figures by their headings. It needs a process in which nothing has run."""
    peak = machine.Peak()
    with machine.MemoryGrowth() as memory:
        graph = import_graph(trial.int8_graph)
        start = time.perf_counter()
        ours = tensorflow_call(graph, trial.samples[0], trial.outputs, threads)
        ours()
        first_seconds = time.perf_counter() - start
    calls = {
        "float": tensorflow_call(
            import_graph(trial.float_graph), trial.samples[0], trial.outputs, threads
        )
    }
    for peer, model in models.items():
        if model:
            calls[peer.title] = peer.call(model, trial.samples[0], threads)
    alone = trial.engine_calls(threads) if engine else {}
    times = median_milliseconds({**calls, "8-bit": ours, **alone, "peak": peak.run}, rounds)

    titles, summary = [peer.title for peer in models], trial.summary
    fastest = min((times[title] for title in titles if title in times), default=None)
    rival = titles[0] if len(titles) == 1 else "fastest peer"
    assert summary.coverage
    rate = sum(summary.coverage.multiply_adds.values()) / times["8-bit"]
    return {
        **{f"{title} ms": times.get(title) for title in ("float", *titles, "8-bit", *alone)},
        "x float": times["float"] / times["8-bit"],
        **({f"x {rival}": fastest and fastest / times["8-bit"]} if titles else {}),
        "size": summary.output_bytes / summary.input_bytes,
        "in 8 bits": summary.coverage.share_text,
        "of peak": f"{rate / (threads * peak.multiply_adds / times['peak']):.0%}",
        "peak MB": round(memory.bytes / 1e6),
        "first call s": first_seconds,
    }


def _measure_in_child(*arguments: Any) -> dict[str, Any]:
    """A new process, because TensorFlow's thread pool keeps its first size."""
    spawn = multiprocessing.get_context("spawn")
    # The child inherits the silenced standard error.
    with silenced_stderr(), ProcessPoolExecutor(1, spawn, end_with, (os.getpid(),)) as pool:
        try:
            return pool.submit(_measure, *arguments).result()
        except BrokenProcessPool:
            raise InputError(
                "the process that times the graphs died: free some memory, or give fewer --peers"
            ) from None
        except (KeyboardInterrupt, SystemExit):  # The pool would wait for the whole measurement.
            for child in multiprocessing.active_children():
                child.kill()
            raise


def compare(
    trials: Iterable[tuple[str, Trial]],
    peers: Sequence[Peer],
    thread_counts: Sequence[int],
    rounds: int,
    engine: bool,
) -> str:
    for peer in peers:
        peer.require()
    description, rows = machine.describe_machine(), []
    for name, trial in trials:
        with scratch_folder() as folder:
            models = {peer: peer.convert(trial, folder) for peer in peers}
            for threads in thread_counts:
                figures = _measure_in_child(trial, models, threads, rounds, engine)
                rows.append({"network": name, "threads": threads, **figures})
    table = tabulate(rows, "keys", "github", floatfmt=".2f", missingval="cannot convert")
    return f"{table}\n\n{description}"
