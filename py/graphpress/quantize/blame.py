"""Tells, from one pass over a few samples, how much of the outputs' error each layer makes.

A rounding error reaches the outputs times the float graph's gradient, to first order. The gradient
of a random sum of the outputs measures that for all tensors at once.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from graphpress.errors import InputError
from graphpress.graph.index import Graph
from graphpress.graph.nodes import port_name, tensor_name
from graphpress.graph.session import Feeds, Runner, import_graph
from graphpress.quantize.arithmetic import Quantization
from graphpress.quantize.layers import Layer
from graphpress.quantize.plan import Plan

_Pass = tuple[Feeds, Feeds]  # One sample's values and gradients, by tensor.


@dataclass
class Blame:
    """Squared errors of the outputs, over their variance."""

    inputs: float = 0.0  # From rounding what a layer reads,
    weights: float = 0.0  # and from rounding its weights.

    @property
    def total(self) -> float:
        return self.inputs + self.weights


def blame_layers(
    graph: Graph, plan: Plan, variances: Mapping[str, float], samples: Iterable[Feeds]
) -> dict[str, Blame]:
    """`variances` are those of the outputs that count. `samples` may be read twice."""
    layers = [x for x in plan.layers.values() if x.has_weights or x.code_operands]
    layers = [layer for layer in layers if not layer.keeps_codes]
    tensors = [
        t
        for x in layers
        for t in (_product(x), *(x.operands if x.filter is not None else x.code_operands))
    ]
    tensors = list(dict.fromkeys(tensors))
    try:
        return _totals(plan, layers, _with_gradients(graph, tensors, variances, samples))
    except (InputError, LookupError, ValueError, TypeError, NotImplementedError):
        # Some ops have no gradient. Each error then counts relative to its own tensor.
        run = Runner(graph.to_graph_def(), tensors, optimized=False)
        return _totals(plan, layers, ((values, {}) for values in map(run, samples)))


def _product(layer: Layer) -> str:
    """The tensor that a layer's weights give, before its activation."""
    return layer.nodes[0] if layer.has_weights else layer.inputs[0]


def _with_gradients(
    graph: Graph, tensors: list[str], variances: Mapping[str, float], samples: Iterable[Feeds]
) -> Iterator[_Pass]:
    with import_graph(graph.to_graph_def()).as_default() as imported:
        terms: list[tf.Tensor] = []
        for name, variance in variances.items():
            output = tf.cast(imported.get_tensor_by_name(port_name(name)), tf.float32)
            norm = tf.sqrt(np.float32(variance) * tf.cast(tf.size(output), tf.float32))
            signs = tf.sign(tf.random.normal(tf.shape(output), seed=len(terms) + 1))
            terms.append(tf.reduce_sum(output * tf.stop_gradient(signs / norm)))
        sources = [imported.get_tensor_by_name(port_name(name)) for name in tensors]
        gradients = {
            name: tensor_name(tf.convert_to_tensor(gradient).name)
            for name, gradient in zip(tensors, tf.gradients(terms, sources), strict=True)
            if gradient is not None
        }
    run = Runner(imported.as_graph_def(), [*tensors, *gradients.values()], optimized=False)
    for values in map(run, samples):
        yield (
            values,
            {name: np.nan_to_num(values[x], posinf=0, neginf=0) for name, x in gradients.items()},
        )


def _totals(plan: Plan, layers: list[Layer], passes: Iterable[_Pass]) -> dict[str, Blame]:
    blames: dict[str, Blame] = defaultdict(Blame)
    for values, gradients in passes:

        def squared_gradient(
            tensor: str, values: Feeds = values, known: Feeds = gradients
        ) -> np.ndarray:
            if tensor in known:
                return np.square(known[tensor], dtype=np.float64)
            x = values[tensor]
            return np.full(x.shape, 1 / (x.var(dtype=np.float64) * x.size or np.inf))

        with np.errstate(all="ignore"):
            for layer in layers:
                blame = blames[layer.name]
                for tensor, error in _input_errors(plan, layer, values):
                    blame.inputs += _finite(np.sum(squared_gradient(tensor) * np.square(error)))
                if layer.has_weights:
                    noise = _weight_noise(plan, layer, values)
                    blame.weights += _finite(np.sum(squared_gradient(_product(layer)) * noise))
    return dict(blames)


def _finite(value: float) -> float:
    return float(value) if np.isfinite(value) else 0.0


def _input_errors(plan: Plan, layer: Layer, values: Feeds) -> Iterator[tuple[str, np.ndarray]]:
    if scaling := plan.row_scalings.get(layer.name):
        x = (values[layer.inputs[0]] - scaling.centers) * scaling.gains
        axis = -1 if layer.op == "Int8RowMatMul" else None
        step = np.ptp(x, axis, keepdims=True) / 255
        yield layer.inputs[0], np.broadcast_to(step / np.sqrt(12) / scaling.gains, x.shape)
    for tensor in layer.code_operands:
        gains, owner = plan.gains_of(tensor), plan.range_owner(tensor)
        x = values[tensor] * gains
        own = Quantization.spanning(x.min(initial=0), x.max(initial=0))
        scale, zero_point = plan.quantization_of(owner) or own
        codes = np.clip(np.rint(x / scale), -zero_point, 255 - zero_point)
        yield tensor, (codes * scale - x) / gains


def _weight_noise(plan: Plan, layer: Layer, values: Feeds) -> np.ndarray:
    """The variance that rounding to nearest adds to each channel of the product."""
    if layer.filter is None:
        return np.square(np.abs(values[_product(layer)]).max(-1, keepdims=True) / 127) / 12
    groups, taps, inputs, outputs = layer.grouped_filter().shape
    scaling = plan.scaling_of(layer)
    x = (values[layer.inputs[0]] - scaling.centers) * scaling.gains
    squares = np.square(x, dtype=np.float64).reshape(-1, groups, inputs).mean(0).sum(1) * taps
    return np.repeat(squares, outputs) * np.square(plan.weights[layer.name].scales) / 12
