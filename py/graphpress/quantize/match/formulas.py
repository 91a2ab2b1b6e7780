"""Recognizes activations, layer norms and RMS norms by what they compute, however spelt."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import attribute
from graphpress.graph.session import TensorSpec
from graphpress.opset import int8
from graphpress.quantize.match.dependents import Dependents, evaluate
from graphpress.quantize.match.layers import Layer
from graphpress.rewrite import elementwise
from graphpress.rewrite.affine import Affine
from graphpress.rewrite.elementwise import elu, erf, sigmoid, softplus

NORM_SCALES = np.geomspace(1e-8, 1e4, 13)  # Of the samples that a norm is tried on.
# Allows for constants that were typed with five digits.
_TOLERANCE = 5e-5
# A curve that is stretched further loses its digits, and resembles any straight line.
_LEAST_SCALE = 0.02
_MAGNITUDES = np.geomspace(1e-4, 1e8, 25)
_POINTS = np.concatenate([np.arange(-7.03, 7, 0.125), _MAGNITUDES, -_MAGNITUDES, [0]])[:, None]
_JUST_ABOVE_ZERO, _WELL_ABOVE_ZERO = 60, 96  # Indices of points.
_CURVES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "RELU": lambda x: np.maximum(x, 0),
    "RELU6": lambda x: np.clip(x, 0, 6),
    "SIGMOID": sigmoid,
    "TANH": np.tanh,
    "SWISH": lambda x: x * sigmoid(x),
    "HARD_SIGMOID": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "HARD_SWISH": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "GELU": lambda x: x * (1 + erf(x / np.sqrt(2))) / 2,
    "GELU_TANH": lambda x: x * sigmoid(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3)),
    "SOFTPLUS": softplus,
    "MISH": lambda x: x * np.tanh(softplus(x)),
}


def find_formulas(
    graph: Graph, specs: Mapping[str, TensorSpec], eligible: Collection[str], keep: Collection[str]
) -> dict[str, Layer]:
    """Returns the matches by their last node. Nothing outside a match reads its other nodes."""
    readers, found = graph.readers(), {}
    taken: set[str] = set()
    for node in graph.in_order():
        spec = specs.get(node.name)
        is_inside = node.name in taken and node.name not in found
        if is_inside or node.op == "Const" or spec is None or spec.dtype != tf.float32:
            continue
        search = _Search(graph, specs, node.name, lambda n: n in eligible and n not in taken)
        parts = Dependents(node.name, readers, search.can_follow)
        while layer := next(filter(None, map(search.recognize, parts.closed_parts(keep))), None):
            found[layer.name] = layer
            taken.update(layer.nodes)
            parts.forget(layer.nodes)
    return found


class _Search:
    """Tells what some nodes compute from one tensor."""

    def __init__(
        self,
        graph: Graph,
        specs: Mapping[str, TensorSpec],
        source: str,
        is_free: Callable[[str], bool],
    ) -> None:
        self.graph, self.source, self.is_free = graph, source, is_free
        shape = specs[source].shape
        self.rank, self.channels = len(shape or ()), shape[-1] if shape else None

    def can_follow(self, node: NodeDef, found: Collection[str]) -> bool:
        if not self.is_free(node.name):
            return False
        if node.op == "Mean":
            axes = self.graph.constant(node.input[1])
            is_last = axes is not None and axes.ravel().tolist() in ([-1], [self.rank - 1])
            return is_last and attribute(node, "keep_dims") and node.input[0] in found
        return node.op in elementwise.FUNCTIONS and all(
            edge in found or self._factor(edge) is not None for edge in node.input
        )

    def _factor(self, edge: str) -> np.ndarray | None:
        value = self.graph.constant(edge)
        if value is None or value.ndim > self.rank:
            return None
        is_per_channel = value.size == 1 or value.size == value.shape[-1] == self.channels
        return value.ravel().astype(np.float64) if is_per_channel else None

    def _evaluate(self, nodes: list[str], x: np.ndarray) -> np.ndarray:
        return evaluate(self.graph, nodes, self.source, x, self._factor, (-1,))

    def recognize(self, nodes: list[str]) -> Layer | None:
        if self.graph[nodes[-1]].op in ("Identity", "Greater"):
            return None
        with np.errstate(all="ignore"):
            has_mean = any(self.graph[name].op == "Mean" for name in nodes)
            return self._layer_norm(nodes) if has_mean else self._activation(nodes)

    def _activation(self, nodes: list[str]) -> Layer | None:
        y = self._evaluate(nodes, _POINTS)
        layer = Layer(int8.ACTIVATION, nodes, [self.source])
        for name, scale, shift in (x for x in _guesses(y) if abs(x[1]) >= _LEAST_SCALE):
            values = _CURVES[name](_POINTS * scale + shift)
            gains = np.ones(1)
            if not name.startswith("RELU"):
                gains = y[_WELL_ABOVE_ZERO] / values[_WELL_ABOVE_ZERO]
            if gains.any() and _matches(y, values * gains, np.abs(gains)):
                layer.attributes["activation"], layer.curve_gains = name, gains
                if (scale, shift) != (1, 0):
                    layer.affine = Affine(self.source, np.array([scale]), np.array([shift]))
                return layer
        slopes = y[0] / _POINTS[0]
        if (slopes != 1).any() and _matches(y, np.where(_POINTS < 0, slopes, 1) * _POINTS, 0):
            layer.attributes.update(activation="PRELU", slopes=slopes.tolist())
            return layer
        gains = y[_WELL_ABOVE_ZERO] / _POINTS[_WELL_ABOVE_ZERO]
        slopes = y[0] / elu(_POINTS[0]) / gains
        values = np.where(_POINTS < 0, slopes, 1) * elu(_POINTS)
        if slopes.all() and _matches(y, values * gains, np.abs(gains)):
            layer.attributes.update(activation="ELU", slopes=slopes.tolist())
            layer.curve_gains = gains
            return layer
        return None

    def _layer_norm(self, nodes: list[str]) -> Layer | None:
        if (self.channels or 0) < 3:
            return None
        shape = len(NORM_SCALES), self.channels or 0
        x = np.random.default_rng(0).normal(0.5, 1, shape) * NORM_SCALES[:, None]
        factors = [self._factor(edge) for name in nodes for edge in self.graph[name].input]
        fit = fit_norm(partial(self._evaluate, nodes), x, factors, (1,), 1, (True, False))
        if fit is None:
            return None
        layer = Layer(int8.LAYER_NORM, nodes, [self.source], {"epsilon": fit.epsilon})
        layer.attributes |= {} if fit.centers else {"centers": False}
        layer.constants = {"gamma": fit.gamma, "beta": fit.beta}
        return layer


class NormFit(NamedTuple):
    centers: bool
    epsilon: float
    gamma: np.ndarray
    beta: np.ndarray


def fit_norm(
    function: Callable[[np.ndarray], np.ndarray],
    x: np.ndarray,
    factors: Iterable[np.ndarray | None],
    axes: tuple[int, ...],
    channel_axes: int,
    centerings: tuple[bool, ...],
) -> NormFit | None:
    """None unless the function normalizes x over `axes`, with one of the factors as its epsilon."""
    y, others = function(x), tuple(range(x.ndim - channel_axes))
    if y.shape != x.shape:
        return None
    beta = function(np.zeros_like(x))[(0,) * len(others)]
    epsilons = [value.item() for value in factors if value is not None and value.size == 1]
    for centers, epsilon in itertools.product(centerings, epsilons):
        centered = x - centers * x.mean(axes, keepdims=True)
        normal = centered / np.sqrt(np.square(centered).mean(axes, keepdims=True) + epsilon)
        gamma = ((y - beta) * normal).sum(others) / np.square(normal).sum(others)
        if gamma.any() and _matches(y, normal * gamma + beta, np.abs(gamma)):
            return NormFit(centers, epsilon, gamma.ravel(), beta.ravel())
    return None


def _guesses(y: np.ndarray) -> Iterator[tuple[str, float, float]]:
    """Curves that might give these values, with a scale and a shift of their input."""
    yield from ((name, 1, 0) for name in _CURVES)
    x, y = _POINTS[:, 0], y[:, 0]
    top = y[x.argmax()]
    inside = np.flatnonzero((y / top > 0) & (y / top < 1))
    if len(inside) > 1 and top != 6:  # Any ramp from zero to a cap. RELU6 is cheaper.
        first, last = inside[x[inside].argmin()], inside[x[inside].argmax()]
        slope = (y[last] - y[first]) / (x[last] - x[first]) / top
        yield "HARD_SIGMOID", 6 * slope, 6 * (y[first] / top - slope * x[first]) - 3
    gate = y[_JUST_ABOVE_ZERO] / x[_JUST_ABOVE_ZERO]
    yield "SWISH", np.log(gate / (1 - gate)) / x[_JUST_ABOVE_ZERO], 0


def _matches(actual: np.ndarray, expected: np.ndarray, unit: np.ndarray | float) -> bool:
    errors = np.abs(actual - expected)
    return bool((np.isfinite(errors) & (errors <= _TOLERANCE * (np.abs(expected) + unit))).all())
