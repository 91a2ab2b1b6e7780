"""Applies the modes whose result needs only TensorFlow's own ops."""

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence

from graphpress.graph.index import Graph
from graphpress.graph.session import Feeds
from graphpress.quantize.lower import builtin_modes
from graphpress.quantize.plan.options import Options
from graphpress.quantize.verify.sparing import RANKING_SAMPLES, predicted_errors, spare_fewest
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.rounding import Roundings
from graphpress.rewrite.weights import quantize_weights, round_weights

_SMALLEST_STORED = 100  # Below that, the nodes that decode a constant outweigh what it saves.


def apply_mode(
    graph: Graph,
    outputs: Sequence[str],
    options: Options,
    holds: Callable[[Graph, float], bool],
    feeds: Iterable[Feeds],
) -> tuple[Graph, list[str]]:
    """Returns a rewritten copy of `graph`, and the nodes that had to stay in float.

    `holds` takes a graph and a share of the error limit, and tells whether the graph is within it.
    If leaving nodes in float does not help, the result has all of them rewritten.
    """
    samples = list(itertools.islice(feeds, RANKING_SAMPLES))

    def applied(spared: Collection[str]) -> tuple[Graph, Roundings]:
        edit = Edit(graph.copy(), list(samples[0]) if samples else [], list(outputs))
        roundings = _apply(edit, options, spared)
        return edit.graph, roundings

    result, roundings = applied(())
    if holds(result, 1.0):
        return result, []
    errors = predicted_errors(graph, outputs, roundings, samples)
    spared = spare_fewest(
        errors, lambda names, share: holds(applied(names)[0], share), options.max_error is None
    )
    return (applied(spared)[0], spared) if spared else (result, [])


def _apply(edit: Edit, options: Options, spared: Collection[str]) -> Roundings:
    match options.mode:
        case "weights":
            return quantize_weights(edit, _SMALLEST_STORED, spared, "MIN_COMBINED")
        case "weights_rounded":
            return round_weights(edit, 2**options.bitdepth, spared)
        case "round":
            return builtin_modes.simulate_rounding(edit, options.bitdepth, spared)
    return builtin_modes.simulate_quantization(edit, spared)
