"""Chooses the nodes that a rewrite with TensorFlow's own ops must leave in float.

The noise of each tensor's rounding, times its gradient, predicts each node's share of the error.
"""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from graphpress.base.errors import InputError
from graphpress.graph.control_flow import guarded_nodes
from graphpress.graph.index import Graph
from graphpress.graph.nodes import node_name
from graphpress.graph.session import Feeds, clear_annotations
from graphpress.quantize.verify.gradients import Noises, output_errors
from graphpress.quantize.verify.guard import AIMS, fewest
from graphpress.rewrite.rounding import Rounding, Roundings

T = TypeVar("T")

RANKING_SAMPLES = 8


def spare_fewest(
    errors: Mapping[T, float], holds: Callable[[Sequence[T], float], bool], has_margin: bool
) -> list[T] | None:
    """`holds` takes the nodes to spare, and the share of the limit that the error may reach.

    Gives None if it holds only where nothing is left of the rewrite, or not even then.
    """
    order = sorted(errors, key=lambda each: -errors[each])
    for aim in AIMS if has_margin else (1.0,):
        spared = fewest(order, lambda some: holds(some, aim)) if order else None  # noqa: B023
        if spared and len(spared) < len(order):
            return spared
    return None


def predicted_errors(
    graph: Graph, outputs: Sequence[str], roundings: Roundings, samples: Sequence[Feeds]
) -> dict[str, float]:
    """Each node's squared error, over the outputs' variance. `graph` is from before the rewrite."""
    fed = [name for name in samples[0] if node_name(name) in graph.nodes] if samples else []
    needed, guarded = graph.ancestors(outputs, fed) | set(fed), guarded_nodes(graph)
    # Nothing can be fetched from a loop's body, where errors add up. So those nodes come first.
    hidden = guarded | (roundings.keys() - graph.nodes.keys())
    errors = {name: math.inf if name in hidden else 0.0 for name in roundings}
    visible = {
        name: [each for each in roundings[name] if node_name(each.tensor) in needed]
        for name in roundings.keys() - hidden
    }
    tensors = sorted({each.tensor for group in visible.values() for each in group})
    feeds = [{name: each[name] for name in fed} for each in samples]
    (graph := graph.copy()).prune([*outputs, *fed])
    clear_annotations(graph, graph.nodes.values())

    def noises(values: Feeds) -> Noises[str]:
        for name, group in visible.items():
            yield from ((name, x.tensor, _noise(x, values[x.tensor])) for x in group)

    with contextlib.suppress(InputError):  # The search then takes the nodes as they come.
        errors |= output_errors(graph, dict.fromkeys(outputs), tensors, feeds, noises)
    return errors


def _noise(rounding: Rounding, values: np.ndarray) -> np.ndarray:
    x = np.asarray(values, np.float32)
    low, high = rounding.bounds or (x.min(initial=np.inf), x.max(initial=-np.inf))
    step = math.prod(rounding.scales, start=np.float32((high - low) / rounding.levels))
    noise = np.minimum(np.square(x), np.square(step) / 12)  # Small values become zero.
    if rounding.bounds and not rounding.is_weight:
        noise += np.square(x - np.clip(x, low, high))
    return noise
