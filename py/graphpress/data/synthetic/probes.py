"""Generates inputs on which a graph runs, when the user gives no samples."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

from graphpress.base.errors import InputError
from graphpress.data.dtypes import is_float
from graphpress.data.synthetic import realistic
from graphpress.data.synthetic.input_hints import InputHints
from graphpress.data.synthetic.trial_run import TrialRun, obstacle
from graphpress.graph.index import Graph
from graphpress.graph.nodes import Shape, attribute
from graphpress.graph.session import Feeds, TensorSpec
from graphpress.rewrite.functions import inline_calls, is_call

RUN_SECONDS = 60

# A graph may take only some sizes, or only positive values: batch, other open sizes, least value.
_ATTEMPTS = ((2, 32, -1.0), (1, 224, -1.0), (1, 32, 0.1), (1, 256, 0.1), (1, 1, 0.1))
_SHAPES_OF_UNKNOWN_RANK = ((None, None), (None, None, None, 3), (), (None, None, None, 1), (None,))
_SOUND_LENGTH = 16000
_LARGEST_BATCHED = 2**17
_NUDGE = 1e-5
_MAX_ELEMENTS, _MAX_TOTAL_ELEMENTS = 2**24, 2**27

Bounds = tuple[float, float] | None
Results = Mapping[str, np.ndarray]
_Sizes = dict[str, list[int]]


class NoInputs(Exception):
    """Its message says why no made-up input suits the graph."""


def generated_feeds(
    graph: Graph, outputs: Sequence[str], count: int, bounds: Bounds = None
) -> list[Feeds]:
    """Seeded inputs on which the graph runs, or none. Huge inputs come in smaller numbers."""
    if obstacle(graph, outputs, ()):
        return []
    needed, specs = graph.ancestors(outputs), {}
    for node in (node for node in graph.placeholders() if node.name in needed):
        shape = graph.declared_shape(node.name)
        sizes = None if shape.rank is None else tuple(shape.as_list())
        specs[node.name] = TensorSpec(attribute(node, "dtype"), sizes)
    try:
        run = TrialRun(graph, outputs, specs)
        guesses = realistic_feeds(graph, specs, bounds, count)
        return [feeds for feeds, _ in first_that_run(lambda x: run(x, RUN_SECONDS), guesses)]
    except (InputError, NoInputs):
        return []


def first_that_run(
    run: Callable[[Feeds], Results], guesses: Iterator[Iterator[Feeds]]
) -> list[tuple[Feeds, Results]]:
    """Returns the first series whose outputs are all finite, or else one with some that are."""
    partly_finite, failures = [], []
    for series in guesses:
        found = []
        for feeds in series:
            try:
                results = run(feeds)
            except InputError as error:
                failures.append(str(error))
                break
            flags = [finite(value) for value in results.values()]
            if all(each.size and each.all() for each in flags):
                found.append((feeds, results))
            elif not found:
                if any(each.any() for each in flags):
                    partly_finite.append((feeds, results))
                else:
                    failures.append("it gives no finite output")
                break
        if found:
            return found
        if failures and "Timed out" in failures[-1]:
            break
    if not partly_finite:
        raise NoInputs(failures[0] if failures else "they would be too large")
    return partly_finite[:1]


def finite(value: np.ndarray) -> np.ndarray:
    return np.isfinite(value) if is_float(value) else np.ones(value.shape, bool)


def seeded_feeds(graph: Graph, inputs: Mapping[str, TensorSpec], bounds: Bounds) -> Iterator[Feeds]:
    """Several guesses, the likeliest first. `bounds` is the range of float inputs, if known."""
    hints = _hints(graph, inputs)
    for sizes, least in _attempts(hints, inputs):
        yield from _series(hints, inputs, sizes, least, bounds, {}, 1)


def realistic_feeds(
    graph: Graph, inputs: Mapping[str, TensorSpec], bounds: Bounds, count: int
) -> Iterator[Iterator[Feeds]]:
    """Like `seeded_feeds`, but each guess is a series of inputs that resemble real data."""
    hints = _hints(graph, inputs)
    for sizes, least in _attempts(hints, inputs):
        samplers = {
            name: draw
            for name, (dtype, _) in inputs.items()
            if (draw := realistic.sampler(hints, name, dtype, sizes[name], bounds))
        }
        yield _series(hints, inputs, sizes, least, bounds, samplers, count)
        if samplers and least > 0:
            yield _series(hints, inputs, sizes, least, bounds, {}, count)


def _hints(graph: Graph, inputs: Mapping[str, TensorSpec]) -> InputHints:
    if any(is_call(graph, node) for node in graph.nodes.values()):
        inline_calls(graph := graph.copy())
    return InputHints(graph, inputs)


def _attempts(
    hints: InputHints, inputs: Mapping[str, TensorSpec]
) -> Iterator[tuple[_Sizes, float]]:
    sample_sizes = (math.prod(filter(None, spec.shape or ())) for spec in inputs.values())
    is_large = max(sample_sizes, default=0) > _LARGEST_BATCHED
    attempts = list(enumerate(_ATTEMPTS))
    if all(spec.dtype.is_floating for spec in inputs.values()):  # A sound must fill a few frames.
        attempts += [(index, (1, _SOUND_LENGTH, -1.0)) for index in (0, 4)]
    tried = []
    for attempt, (batch, length, least) in attempts:
        sizes = {}
        for name, spec in inputs.items():
            shape = _guess_shape(hints, name, spec, attempt)
            first = length if length == _SOUND_LENGTH and len(shape) == 1 else batch
            opened = itertools.chain([1 if is_large else first], itertools.repeat(length))
            sizes[name] = [a if n is None else n for n, a in zip(shape, opened, strict=False)]
        counts = [math.prod(each) for each in sizes.values()]
        fits = max(counts, default=0) <= _MAX_ELEMENTS and sum(counts) <= _MAX_TOTAL_ELEMENTS
        if fits and (sizes, least) not in tried:
            tried.append((sizes, least))
            yield sizes, least


def _guess_shape(hints: InputHints, name: str, spec: TensorSpec, attempt: int) -> Shape:
    dtype, declared = spec
    if declared is not None and (len(declared) < 2 or declared[-1] is not None):
        return declared
    if dtype.is_floating and len(filter_shape := hints.first_weights(name)) > 1:
        return (*(declared or (None,) * len(filter_shape))[:-1], filter_shape[-2])
    if declared is not None:
        return declared
    if dtype == tf.string:
        return (None,) * (attempt % 2)
    is_setting = dtype.is_bool or "keep" in name.lower() or "drop" in name.lower()
    return () if is_setting else _SHAPES_OF_UNKNOWN_RANK[attempt]


def _series(
    hints: InputHints,
    inputs: Mapping[str, TensorSpec],
    sizes: _Sizes,
    least: float,
    bounds: Bounds,
    samplers: Mapping[str, realistic.Sampler],
    count: int,
) -> Iterator[Feeds]:
    random = np.random.default_rng(0)

    def draw(name: str, dtype: tf.DType, shape: list[int]) -> np.ndarray:
        if name in samplers:
            return samplers[name](random)
        if dtype == tf.string:
            return realistic.strings(hints.reading_ops(name), shape, random)
        if dtype.is_floating or dtype.is_complex:
            low, high = bounds or (least if shape else 0.5, 1)
            return random.uniform(low, high, shape)
        if dtype.is_bool:
            return np.zeros(shape) if math.prod(shape) == 1 else random.random(shape) < 0.5
        # Bytes are pixels, and other integers may be indices or lengths.
        top = 256 if dtype in (tf.uint8, tf.quint8) else 2 if least > 0 else 4
        return random.integers(int(least > 0), top, shape)

    elements = sum(map(math.prod, sizes.values()))
    for _ in range(min(count, _MAX_TOTAL_ELEMENTS // elements) if elements else 1):
        yield {
            name: np.asarray(draw(name, dtype, sizes[name])).astype(dtype.as_numpy_dtype)
            for name, (dtype, _) in inputs.items()
        }


def nudged(feeds: Feeds) -> Feeds:
    """The same inputs, changed by little more than rounding."""
    random = np.random.default_rng(1)

    def nudge(value: np.ndarray) -> np.ndarray:
        size = max(_NUDGE, float(np.finfo(value.dtype).eps))
        return (value * (1 + size * random.choice([-1, 1], value.shape))).astype(value.dtype)

    return {name: nudge(x) if x.dtype.kind == "f" and x.ndim else x for name, x in feeds.items()}
