"""Our 8-bit graphs against float TensorFlow and LiteRT, at several thread counts."""

import multiprocessing
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor

from tabulate import tabulate

from graphpress.measure import litert
from graphpress.measure.machine import describe_machine
from graphpress.measure.timing import median_milliseconds
from graphpress.measure.trial import Trial
from graphpress.quiet import silenced_stderr

_HEADERS = (
    "network",
    "threads",
    "float ms",
    "LiteRT ms",
    "8-bit ms",
    "x float",
    "x LiteRT",
    "size",
    "in 8 bits",
)


def _time(trial: Trial, peer: bytes | None, threads: int, rounds: int) -> dict[str, float]:
    calls = trial.calls(threads)
    if peer:
        calls["LiteRT"] = litert.litert_call(peer, trial.samples[0], threads)
    return median_milliseconds(calls, rounds)


def compare(trials: Iterable[tuple[str, Trial]], thread_counts: Sequence[int], rounds: int) -> str:
    litert.require_litert()
    machine, rows = describe_machine(), []
    for name, trial in trials:
        peer, summary = litert.convert(trial), trial.summary
        for threads in thread_counts:
            # A new process, because TensorFlow's thread pool keeps its first size.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
                with silenced_stderr():  # The child starts here, and inherits the silence.
                    future = child.submit(_time, trial, peer, threads, rounds)
                times = future.result()
            rivals, ours = (times["float"], times.get("LiteRT")), times["8-bit"]
            ratios = [rival and rival / ours for rival in rivals]
            size = summary.output_bytes / summary.input_bytes
            share = summary.coverage and summary.coverage.share_text
            rows.append([name, threads, *rivals, ours, *ratios, size, share])
    table = tabulate(rows, _HEADERS, "github", floatfmt=".2f", missingval="cannot convert")
    return f"{table}\n\n{machine}"
