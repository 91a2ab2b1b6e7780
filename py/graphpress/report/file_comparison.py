"""compare_graphs --data: runs two graph files on samples, and tabulates their differences."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from tabulate import tabulate

from graphpress.base.errors import InputError, refusing_malformed_nodes
from graphpress.data.images import ImageOptions
from graphpress.data.samples import Samples
from graphpress.graph.session import Feeds
from graphpress.models.reading import read_main_part
from graphpress.quantize.pipeline import Job
from graphpress.quantize.verify.fidelity import OutputError
from graphpress.report.coded_inputs import take_float_inputs
from graphpress.report.layer_errors import measure_errors, shared_tensors
from graphpress.report.probe import Probe

_HEADERS = ("tensor", "actual op", "expected op", "signal-to-noise dB", "largest error")


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Adds the file's name to errors, since there are two graphs."""
    try:
        with refusing_malformed_nodes():
            yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


class _FileProbe(Probe):
    """Its errors name its file."""

    def __init__(self, path: Path, job: Job, samples: Samples) -> None:
        self.path = path
        with _naming(path):
            super().__init__(job.graph.to_graph_def(), samples.inputs, job.outputs)

    def runner(self, fetches: Iterable[str]) -> Callable[[Feeds], Feeds]:
        fetches = list(fetches)
        with _naming(self.path):
            needed = self.graph.ancestors(fetches, self.inputs)
            if unfed := [node.name for node in self.graph.placeholders() if node.name in needed]:
                raise InputError(
                    f"--data has nothing for its input {unfed[0]!r}: "
                    "give graphs whose inputs have the same names"
                )
            return _naming(self.path)(super().runner(fetches))


def _read_job(path: Path, outputs: Sequence[str]) -> Job:
    part = read_main_part(path, outputs)
    with _naming(path):
        graph, outputs = part.graph(), part.outputs or part.guessed_outputs()
        take_float_inputs(graph)
        return Job(graph.to_graph_def(), outputs, may_be_8_bit=True)


def compare_files(
    actual: Path, expected: Path, data: Path, outputs: Sequence[str], options: ImageOptions
) -> str:
    """Without `outputs`, each graph's own are guessed."""
    jobs = {path: _read_job(path, outputs) for path in (expected, actual)}
    # One graph may have lost an input, such as a training flag, that the other still needs.
    widest = max(jobs.values(), key=lambda job: len(job.graph.placeholders()))
    samples = Samples(data, widest.graph, widest.outputs, options)
    left, right = (_FileProbe(path, jobs[path], samples) for path in (actual, expected))
    layers, errors = shared_tensors(left, right), dict[str, OutputError]()
    if layers or set(left.outputs) & set(right.outputs):
        layers, errors = measure_errors(left, right, layers, samples.with_progress("Comparing"))
    if not layers and not any(error.elements or error.labels for error in errors.values()):
        return f"{actual} and {expected} share no tensor of the same name and shape."
    rows = [
        (
            x.actual.tensor,
            x.actual.op,
            x.expected.op,
            f"{x.error.decibels:.1f}",
            f"{x.error.largest:.3g}",
        )
        for x in layers
    ]
    alignment = ("left", "left", "left", "right", "right")
    table = rows and tabulate(rows, _HEADERS, "github", colalign=alignment, disable_numparse=True)
    lines = [f"{table}\n"] if table else []
    count = f"{len(samples)} sample{'s' * (len(samples) != 1)}"
    if not errors:
        lines.append(f"Measured on {count}. The graphs share no output: see --output_node_names.")
    else:
        lines.append(f"Error of the outputs, on {count}:")
    return "\n".join([*lines, *(f"  {name}: {error}" for name, error in errors.items())])
