"""Compares a transformed graph with its original, by running both."""

import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import tensorflow as tf

from graphpress.base.errors import InputError
from graphpress.data.images import ImageOptions
from graphpress.data.samples import Samples
from graphpress.data.synthetic.probes import (
    RUN_SECONDS,
    NoInputs,
    Results,
    first_that_run,
    nudged,
    realistic_feeds,
    seeded_feeds,
)
from graphpress.data.synthetic.trial_run import TrialRun, obstacle
from graphpress.graph.index import Graph, renamed
from graphpress.graph.library import with_bodies
from graphpress.graph.nodes import FEEDABLE, attribute
from graphpress.graph.session import Feeds, TensorSpec, known_specs
from graphpress.quantize.lower.builtin_modes import to_input_codes
from graphpress.quantize.verify.fidelity import OutputError
from graphpress.quantize.verify.guard import blank_results
from graphpress.quantize.verify.sparing import RANKING_SAMPLES
from graphpress.rewrite.dropout import remove_dropout
from graphpress.rewrite.edit import Edit
from graphpress.transform.distance import describe_change, distance

# Of an output's largest value. Folding changes how sums round, and nothing more.
_TOLERANCE, _TOLERANCE_16_BITS = 1e-3, 3e-2
_GRACE_SECONDS, _GRAPPLER_SECONDS = 10, 120
_GENERATED_SAMPLES = 8


class Unchecked(Exception):
    """Its message says why the graphs cannot be compared."""


@dataclass(frozen=True)
class Data:
    """The user's samples."""

    path: Path
    images: ImageOptions | None = None
    most: int = sys.maxsize  # Of those that a comparison runs.


@dataclass
class Probe:
    """Inputs and the original's results, by the original's names."""

    feeds: Feeds
    expected: Results
    seconds: float


@dataclass
class Comparison:
    fault: str | None = None  # What the result does wrong, on `probe`.
    probe: Probe | None = None
    largest: float = 0.0
    errors: dict[str, OutputError] = field(default_factory=dict)
    unstable: set[str] = field(default_factory=set)
    samples: int = 0
    first_feeds: list[Feeds] = field(default_factory=list)


class Verifier:
    def __init__(self, original: Graph, outputs: list[str], data: Data | None) -> None:
        self._original, self._outputs, self._data = original, outputs, data
        nodes = with_bodies(original.nodes.values(), original.functions)
        types = {value.type for node in nodes for value in node.attr.values()}
        is_narrow = types & {tf.float16.as_datatype_enum, tf.bfloat16.as_datatype_enum}
        self._tolerance = _TOLERANCE_16_BITS if is_narrow else _TOLERANCE

    def compare(self, edit: Edit, exact: bool, as_shipped: bool = False) -> Comparison:
        """Without `exact`, only failing to run is a fault. Raises Unchecked.

        `as_shipped` runs the result with Grappler, which takes longer to start.
        """
        fed = _needed_inputs(edit)
        first_fed = [renamed(name, edit.first_names) for name in fed]
        reference = self._reference(edit)
        # What only an assert or a training branch read is needed by the original alone.
        needed = reference.ancestors(self._outputs, [*first_fed, *edit.pins])
        extras = [n.name for n in reference.placeholders() if n.name in needed]
        for graph, outputs, names in (
            (reference, self._outputs, [*first_fed, *edit.pins]),
            (edit.graph, edit.outputs, fed),
        ):
            if reason := obstacle(graph, outputs, names):
                raise Unchecked(reason)
        try:
            original = TrialRun(reference, self._outputs, [*first_fed, *extras, *edit.pins])
            specs = self._input_specs(edit, fed, extras)
        except InputError as error:
            raise Unchecked(str(error)) from None
        comparison = Comparison()
        result = None
        for probe in self._probes(edit, original, specs, exact):
            result = result or _Result(edit, probe, as_shipped)
            comparison.probe, comparison.samples = probe, comparison.samples + 1
            if comparison.samples <= RANKING_SAMPLES:
                comparison.first_feeds.append(probe.feeds)
            try:
                actual = result(probe)
            except InputError as error:
                comparison.fault = f"breaks the graph ({error})"
                break
            for name, expected in probe.expected.items():
                comparison.errors.setdefault(name, OutputError()).add(expected, actual[name])
            if exact:
                self._judge(comparison, original, probe, actual)
            if comparison.fault:
                break
        if not exact and not comparison.fault and comparison.first_feeds:
            blanks = blank_results(lambda x: original(x, RUN_SECONDS), comparison.first_feeds[0])
            for name, value in blanks.items():
                comparison.errors[name].add_blank(value)
        return comparison

    def shows_fault(self, edit: Edit, probe: Probe) -> bool:
        try:
            actual = _Result(edit, probe)(probe)
        except InputError:
            return True
        distances = (distance(value, actual[name]) for name, value in probe.expected.items())
        return max(distances, default=0) > self._tolerance

    def _reference(self, edit: Edit) -> Graph:
        if not edit.removed_active_dropout:
            return self._original
        inputs = [renamed(name, edit.first_names) for name in edit.inputs]
        reference = Edit(self._original.copy(), inputs, self._outputs)
        remove_dropout(reference)
        return reference.graph

    def _input_specs(self, edit: Edit, fed: list[str], extras: list[str]) -> dict[str, TensorSpec]:
        """The result's shapes, which may be narrower, and the original's types."""
        shaped = [(renamed(name, edit.first_names), edit.graph, name) for name in fed]
        shaped += [(name, self._original, name) for name in extras]
        inferred = (
            known_specs(edit.graph) if any(g[n].op not in FEEDABLE for _, g, n in shaped) else {}
        )
        specs = {}
        for first_name, graph, name in shaped:
            if graph[name].op in FEEDABLE:
                declared = self._original[first_name]
                declared = declared if declared.op in FEEDABLE else graph[name]
                shape = graph.declared_shape(name)
                sizes = None if shape.rank is None else tuple(shape.as_list())
                specs[first_name] = TensorSpec(attribute(declared, "dtype"), sizes)
            elif name in inferred:
                specs[first_name] = inferred[name]
            else:
                raise Unchecked(f"the type of the input {name!r} is unknown")
        return specs

    def _probes(
        self, edit: Edit, original: TrialRun, specs: dict[str, TensorSpec], exact: bool
    ) -> Iterator[Probe]:
        guesses = seeded_feeds(self._original, specs, edit.input_range)
        if self._data is None:
            series = (
                (iter([feeds]) for feeds in guesses)
                if exact
                else realistic_feeds(self._original, specs, edit.input_range, _GENERATED_SAMPLES)
            )
            probes = _first_that_run(original, series, edit.pins)
            if exact:
                original.release()
            yield from probes
            return
        # The user's data is for the result, and need not cover what only the original reads.
        rest = {**next(guesses, {}), **edit.pins}
        # TensorFlow's quantize_nodes can make the inputs 8-bit, but the data stays float.
        graph, outputs = (
            (self._original, self._outputs) if edit.input_range else (edit.graph, edit.outputs)
        )
        samples = Samples(self._data.path, graph, outputs, self._data.images)
        for feeds in samples.spread(self._data.most):
            given = {renamed(name, edit.first_names): value for name, value in feeds.items()}
            try:
                yield _run(original, {**rest, **given})
            except InputError as error:
                raise InputError(
                    f"{self._data.path} does not suit the original graph: {error}"
                ) from None

    def _judge(
        self, comparison: Comparison, original: TrialRun, probe: Probe, actual: Results
    ) -> None:
        distances = {name: distance(value, actual[name]) for name, value in probe.expected.items()}
        off = {name: size for name, size in distances.items() if size > self._tolerance}
        if off:
            # An argmax or a threshold can turn rounding into a large change, in the original too.
            shaken = original(nudged(probe.feeds), RUN_SECONDS)
            for name, size in off.items():
                if 10 * distance(probe.expected[name], shaken[name]) >= size:
                    comparison.unstable.add(name)
                else:
                    change = describe_change(probe.expected[name], actual[name])
                    comparison.fault = f"changes the output {name!r} {change}"
        kept = (size for name, size in distances.items() if name not in off)
        comparison.largest = max(comparison.largest, *kept, 0)


class _Result:
    """The transformed graph, fed and read by the original's names."""

    def __init__(self, edit: Edit, probe: Probe, optimized: bool = False) -> None:
        self._edit, self._optimized = edit, optimized
        names = {first: name for name, first in edit.first_names.items()}
        self._names = {first: renamed(first, names) for first in probe.feeds}
        nodes = edit.graph.nodes
        self._fed = [
            name
            for name in self._names.values()
            if name in edit.inputs or (name in nodes and nodes[name].op in FEEDABLE)
        ]
        self._run: TrialRun | None = None

    def __call__(self, probe: Probe) -> Results:
        edit = self._edit
        self._run = self._run or TrialRun(edit.graph, edit.outputs, self._fed, self._optimized)
        feeds = {self._names[first]: value for first, value in probe.feeds.items()}
        for name in self._fed if edit.input_range else ():
            if feeds[name].dtype.kind == "f" and attribute(edit.graph[name], "dtype") == tf.quint8:
                feeds[name] = to_input_codes(feeds[name], *(edit.input_range or (0, 1)))
        grace = _GRAPPLER_SECONDS if self._optimized else _GRACE_SECONDS
        results = self._run(feeds, grace + 20 * probe.seconds)
        return {renamed(name, edit.first_names): value for name, value in results.items()}


def _needed_inputs(edit: Edit) -> list[str]:
    needed = edit.graph.ancestors(edit.outputs, edit.inputs)
    others = [node.name for node in edit.graph.placeholders() if node.name in needed]
    return list(dict.fromkeys([*edit.inputs, *others]))


def _run(original: TrialRun, feeds: Feeds) -> Probe:
    start = time.monotonic()
    expected = original(feeds, RUN_SECONDS)
    return Probe(feeds, expected, time.monotonic() - start)


def _first_that_run(
    original: TrialRun, guesses: Iterator[Iterator[Feeds]], pins: Feeds
) -> list[Probe]:
    seconds = []

    def run(feeds: Feeds) -> Results:
        probe = _run(original, {**feeds, **pins})
        seconds.append(probe.seconds)
        return probe.expected

    try:
        found = first_that_run(run, guesses)
    except NoInputs as reason:
        raise Unchecked(f"the original cannot be fed made-up inputs ({reason})") from None
    return [Probe({**feeds, **pins}, results, max(seconds)) for feeds, results in found]
