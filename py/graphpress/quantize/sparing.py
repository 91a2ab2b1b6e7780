"""Chooses the nodes that a rewrite with TensorFlow's own ops must leave in float.

One backward pass through the float graph tells how strongly each tensor reaches the outputs. Times
the noise of that tensor's rounding, this predicts each node's share of the error.
"""

import contextlib
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np
import tensorflow as tf

from graphpress.graph.control_flow import guarded_nodes
from graphpress.graph.index import Graph
from graphpress.graph.nodes import node_name, port_name
from graphpress.graph.session import Feeds, clear_annotations, open_session
from graphpress.quantize.fidelity import OutputError
from graphpress.quantize.guard import fewest
from graphpress.quantize.spread import is_masked
from graphpress.quiet import silenced_stderr
from graphpress.rewrite.rounding import Rounding, Roundings

T = TypeVar("T")

RANKING_SAMPLES = 8
# The search favours what suits its samples by chance, so it aims 3 dB past the default limit.
_AIM = 0.7
# TensorFlow raises all of these for an op whose gradient it lacks, cannot build or cannot run.
_NO_GRADIENT = (LookupError, ValueError, TypeError, AttributeError, NotImplementedError)


def spare_fewest(
    errors: Mapping[T, float], holds: Callable[[Sequence[T], float], bool], has_margin: bool
) -> list[T] | None:
    """`holds` takes the nodes to spare, and the share of the limit that the error may reach.

    Gives None if it holds only where nothing is left of the rewrite, or not even then.
    """
    order = sorted(errors, key=lambda each: -errors[each])
    for aim in (_AIM, 1.0) if has_margin else (1.0,):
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
    feeds = [{port_name(name): each[name] for name in fed} for each in samples]
    (graph := graph.copy()).prune([*outputs, *fed])
    clear_annotations(graph, graph.nodes.values())
    # An imported graph does not keep what the gradients of its Switch nodes need.
    for ends in ([],) if guarded else (outputs, []):
        with (
            silenced_stderr(),
            contextlib.suppress(tf.errors.OpError, *_NO_GRADIENT),
            open_session(graph.to_graph_def(), optimized=False) as session,
        ):
            return errors | _measured(session, ends, visible, feeds)
    return errors


def _measured(
    session: tf.compat.v1.Session,
    outputs: Sequence[str],
    roundings: Roundings,
    feeds: Sequence[Feeds],
) -> dict[str, float]:
    """A tensor that has no gradient is judged by its own error."""

    def tensor(name: str) -> tf.Tensor:
        return session.graph.get_tensor_by_name(port_name(name))

    ends = _nearest_floats([*map(tensor, outputs)])
    names = sorted({each.tensor for group in roundings.values() for each in group})
    directions = [tf.compat.v1.placeholder(end.dtype) for end in ends]
    gradients = tf.gradients(ends, [*map(tensor, names)], directions) if ends else []
    gradient_of = dict(zip(names, gradients, strict=False))
    fetches = {
        name: [_error(each, tensor(each.tensor), gradient_of.get(each.tensor)) for each in group]
        for name, group in roundings.items()
    }
    results = [session.run(ends, each) for each in feeds]
    spreads = [OutputError() for _ in ends]
    for result in results:
        for spread, value in zip(spreads, result, strict=True):
            spread.add_expected(value)

    random, totals = np.random.default_rng(0), dict.fromkeys(roundings, 0.0)
    runs = itertools.cycle(zip(feeds, results, strict=True))
    for each, result in itertools.islice(runs, RANKING_SAMPLES):
        for direction, spread, value in zip(directions, spreads, result, strict=True):
            size = math.sqrt(spread.variance * value.size) or 1
            each = {**each, direction: random.normal(size=value.shape) * ~is_masked(value) / size}
        for name, errors in session.run(fetches, each).items():
            totals[name] += float(np.nansum(errors)) / RANKING_SAMPLES
    return totals


def _nearest_floats(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    """For a label, the scores that it comes from."""
    found: dict[str, tf.Tensor] = {}
    while tensors:
        if (tensor := tensors.pop()).name not in found:
            found[tensor.name] = tensor
            tensors += [] if tensor.dtype.is_floating else tensor.op.inputs
    return [tensor for tensor in found.values() if tensor.dtype.is_floating]


def _error(rounding: Rounding, x: tf.Tensor, gradient: tf.Tensor | None) -> tf.Tensor:
    low, high = rounding.bounds or (tf.reduce_min(x), tf.reduce_max(x))
    step = tf.cast(high - low, x.dtype) / rounding.levels
    for scale in rounding.scales:
        step *= scale
    noise = tf.minimum(tf.square(x), tf.square(step) / 12)  # Small values become zero.
    if rounding.bounds and not rounding.is_weight:
        noise += tf.square(x - tf.clip_by_value(x, low, high))
    if gradient is None:
        return tf.math.divide_no_nan(tf.reduce_sum(noise), tf.reduce_sum(tf.square(x)))
    shares = noise * tf.square(tf.convert_to_tensor(gradient))
    return tf.reduce_sum(tf.where(tf.math.is_nan(shares), 0.0, shares))
