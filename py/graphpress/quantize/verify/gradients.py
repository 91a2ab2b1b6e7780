"""Tells, from a backward pass through a float graph, how strongly each tensor reaches the outputs.

A rounding error reaches the outputs times the gradient, to first order. The gradient of a random
sum of the outputs measures that for all tensors at once.
"""

import contextlib
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np
import tensorflow as tf

from graphpress.base.quiet import silenced_stderr
from graphpress.graph.control_flow import guarded_nodes
from graphpress.graph.held_weights import HeldWeights
from graphpress.graph.index import Graph
from graphpress.graph.masks import masked_values
from graphpress.graph.nodes import node_name, port_name, set_attributes
from graphpress.graph.randomness import with_fixed_seeds
from graphpress.graph.session import Feeds, in_one_line, open_session, release_held_weights
from graphpress.quantize.verify.fidelity import OutputError
from graphpress.rewrite.quick_forms import in_quick_forms

K = TypeVar("K")
T = TypeVar("T")
Noises = Iterable[tuple[K, str, np.ndarray]]  # The source, its tensor, and the variance.
Passes = Iterable[tuple[Feeds, Feeds]]  # The values and the gradients, by tensor.

_FEWEST_PASSES = 8  # One random sum says little, so a few samples each run several times.
# TensorFlow raises all of these for an op whose gradient it lacks, cannot build or cannot run.
_NO_GRADIENT = (LookupError, ValueError, TypeError, AttributeError, NotImplementedError)


_UPDATE_GRADIENT = "GraphpressDynamicUpdateSlice"


@tf.RegisterGradient(_UPDATE_GRADIENT)
def _gradient_of_update(update: tf.Operation, gradient: tf.Tensor) -> list[tf.Tensor | None]:
    """For a cache. What the block overwrites is old, and no layer of this call has given it."""
    _, block, starts = update.inputs
    sizes = tf.shape(block, starts.dtype)
    starts = tf.clip_by_value(starts, 0, tf.shape(gradient, starts.dtype) - sizes)
    return [gradient, tf.slice(gradient, starts, sizes), None]


def output_errors(
    graph: Graph,
    outputs: Mapping[str, float | None],
    tensors: Sequence[str],
    samples: Sequence[Feeds],
    noises_of: Callable[[Feeds], Noises[K]],
    are_logits: bool = False,
) -> dict[K, float]:
    """The squared error, over the outputs' variance, that each source of noise makes.

    `outputs` gives their variances, where those are known. `noises_of` takes one sample's values
    of `tensors`. Noise in a tensor that has no gradient counts against that tensor's own variance.
    For logits, the error is the KL divergence of a token.
    """

    def errors(passes: Passes) -> dict[K, float]:
        return _mean_errors(passes, noises_of)

    return with_gradients(graph, outputs, tensors, tensors, samples, errors, are_logits)


def with_gradients(
    graph: Graph,
    outputs: Mapping[str, float | None],
    fetched: Sequence[str],
    tensors: Sequence[str],
    samples: Sequence[Feeds],
    use: Callable[[Passes], T],
    are_logits: bool = False,
) -> T:
    """Gives `use` the values of `fetched`, and the gradients at those `tensors` that have one."""
    feeds = [{port_name(name): value for name, value in each.items()} for each in samples]
    weights = HeldWeights(in_quick_forms(graph))
    graph_def = with_fixed_seeds(weights.graph_def)
    for node in (node for node in graph_def.node if node.op == "XlaDynamicUpdateSlice"):
        set_attributes(node, _gradient_op_type=_UPDATE_GRADIENT)
    passes = _passes_from_logits if are_logits else _passes

    def measured(ends: Mapping[str, float | None]) -> T:
        with (
            silenced_stderr(),
            in_one_line("the graph does not run"),
            open_session(graph_def, optimized=False) as session,
        ):
            weights.assign_in(session)
            return use(passes(session, ends, fetched, tensors, feeds))

    try:
        # An imported graph does not keep what the gradients of its Switch nodes need.
        if graph.ancestors(guarded_nodes(graph)).isdisjoint(map(node_name, tensors)):
            with contextlib.suppress(*_NO_GRADIENT):
                return measured(outputs)
        return measured({})
    finally:
        release_held_weights()


def _passes(
    session: tf.compat.v1.Session,
    outputs: Mapping[str, float | None],
    fetched: Sequence[str],
    names: Sequence[str],
    feeds: Sequence[Feeds],
) -> Passes:
    tensor = session.graph.get_tensor_by_name
    tensors = {name: tensor(port_name(name)) for name in names}
    fetches = {name: port_name(name) for name in fetched}
    ends = _nearest_floats([tensor(port_name(name)) for name in outputs])
    directions = [tf.compat.v1.placeholder(end.dtype) for end in ends]
    gradients = _gradients(ends, tensors, directions)

    spreads, unmasked = [OutputError() for _ in ends], []
    for each in feeds:
        values = session.run(ends, each)
        unmasked.append([~masked_values(np.asarray(value)) for value in values])
        for spread, value in zip(spreads, values, strict=True):
            spread.add_expected(value)
    known = {port_name(name): variance for name, variance in outputs.items()}
    variances = [known.get(x.name) or own.variance for x, own in zip(ends, spreads, strict=True)]

    random, runs = np.random.default_rng(0), itertools.cycle(zip(feeds, unmasked, strict=True))
    for each, masks in itertools.islice(runs, max(len(feeds), _FEWEST_PASSES if ends else 0)):
        drawn = {
            direction: _unit_vector(random, mask.shape) * mask / (math.sqrt(variance) or 1)
            for direction, variance, mask in zip(directions, variances, masks, strict=True)
        }
        yield session.run((fetches, gradients), {**each, **drawn})


def _unit_vector(random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Random signs weigh every output alike in each pass.

    But two logits are nearly opposite, and half of all signs would miss their difference.
    """
    values = random.standard_normal(shape) if shape[-1:] == (2,) else random.choice([-1, 1], shape)
    return np.asarray(values / (np.linalg.norm(values) or 1))


def _passes_from_logits(
    session: tf.compat.v1.Session,
    outputs: Collection[str],
    fetched: Sequence[str],
    names: Sequence[str],
    feeds: Sequence[Feeds],
) -> Passes:
    """The random directions have half the Fisher information of the softmax as their covariance."""
    tensor = session.graph.get_tensor_by_name
    tensors = {name: tensor(port_name(name)) for name in names}
    fetches = {name: port_name(name) for name in fetched}
    ends, directions = [tensor(port_name(name)) for name in outputs], []
    seed = tf.compat.v1.placeholder(tf.int32, [2])
    for logits in ends:
        shares = tf.nn.softmax(logits)
        draws = tf.sqrt(shares) * tf.sign(
            tf.random.stateless_uniform(tf.shape(logits), seed, -1, 1)
        )
        draws -= shares * tf.reduce_sum(draws, -1, keepdims=True)
        directions.append(draws / tf.sqrt(2 * tf.reduce_sum(shares)))
    gradients = _gradients(ends, tensors, directions)
    for index, each in enumerate(feeds):
        yield session.run((fetches, gradients), {**each, seed: [index, 0]})


def _gradients(
    ends: list[tf.Tensor], tensors: Mapping[str, tf.Tensor], directions: list[tf.Tensor]
) -> dict[str, tf.Tensor]:
    found = tf.gradients(ends, list(tensors.values()), directions) if ends else []
    pairs = zip(tensors, found, strict=False)
    return {name: tf.convert_to_tensor(each) for name, each in pairs if each is not None}


def _nearest_floats(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    """Replaces each tensor that is not float, such as a label, with the floats behind it."""
    found: dict[str, tf.Tensor] = {}
    while tensors:
        if (tensor := tensors.pop()).name not in found:
            found[tensor.name] = tensor
            tensors += [] if tensor.dtype.is_floating else tensor.op.inputs
    return [tensor for tensor in found.values() if tensor.dtype.is_floating]


def _mean_errors(passes: Passes, noises_of: Callable[[Feeds], Noises[K]]) -> dict[K, float]:
    totals, count = defaultdict[K, float](float), 0
    for values, gradients in passes:
        count += 1
        with np.errstate(all="ignore"):
            for source, tensor, noise in noises_of(values):
                if tensor in gradients:
                    gain = np.square(gradients[tensor], dtype=np.float64)
                else:
                    x = np.asarray(values[tensor], np.float64)
                    gain = np.broadcast_to(1 / (x.size * (x.var() or np.mean(x * x))), x.shape)
                shares = gain * noise
                totals[source] += float(np.sum(shares, where=np.isfinite(shares)))
    return {source: total / count for source, total in totals.items()}
