"""Estimates where 8 bits would be slower than float.

Quantizing a layer's input and widening its output pay only if there is enough arithmetic between
them. The figures are cycles on an AVX2 core, where 8 bits gain least, against the faster of
TensorFlow's two sets of float kernels. They are fixed, so a file never depends on who wrote it.
"""

import math
from collections.abc import Callable, Iterator, Mapping

from graphpress.graph.index import Graph
from graphpress.opset import int8
from graphpress.quantize.match.layers import Layer
from graphpress.quantize.plan.plan import Plan

_LANES = 8
# Each is for one element.
_FLOAT_ACCESS, _CODE_ACCESS, _QUANTIZING, _FINDING_RANGE, _REQUANTIZING = (
    0.25,
    0.07,
    0.5,
    0.4,
    0.375,
)
# A few microseconds, which vanish in the cost of calling any graph.
_UNNOTICED_LOSS = 10_000
# Between float ops, such losses can repeat, and a region costs a little more to start than an op.
_LEAST_SAVING_BETWEEN_FLOAT_OPS = 150
_NEGLIGIBLE_SHARE = 0.002  # Of the weights, and of the multiply-adds.


def slower_layers(graph: Graph, plan: Plan, has_ranges: bool) -> Iterator[Layer]:
    """Yields the layers of each connected group that would, as a whole, be slower in 8 bits."""
    layers, readers = plan.layers, graph.readers()
    inside = {name for layer in layers.values() for name in layer.nodes}

    def size(tensor: str) -> int:
        shape = plan.call_specs[tensor].shape
        return 0 if shape is None else math.prod(length or 0 for length in shape)

    def feeds_float_op(tensor: str) -> bool:
        return any(n.name not in inside and n.op != "Identity" for n in readers[tensor])

    def follows_float_op(tensor: str) -> bool:
        source = plan.entries[tensor].affine.source if tensor in plan.entries else tensor
        return tensor not in layers and bool(graph[source].input)

    def is_float(tensor: str) -> bool:
        """Without ranges, layers hand each other floats."""
        layer = layers.get(tensor)
        return not layer or layer.gives_only_floats or not (has_ranges or layer.keeps_codes)

    for group in _connected(layers):
        operands = {tensor for layer in group for tensor in layer.operands}
        if not all(size(layer.name) for layer in group) or not all(map(size, operands)):
            continue  # With sizes unknown, most layers gain.
        if any(layer.op in (int8.EMBEDDING, *int8.GROUPED) for layer in group):
            continue  # These are quantized for size, not speed.
        saving = sum(_saving(layer, size) for layer in group)
        rounded = set(filter(is_float, (t for layer in group for t in layer.code_operands)))
        widened = {x.name for x in group if not x.gives_only_floats} & (
            plan.float_results | rounded
        )
        saving -= sum(map(size, rounded)) * (_QUANTIZING + (0 if has_ranges else _FINDING_RANGE))
        saving -= sum(map(size, widened)) * _FLOAT_ACCESS
        is_between = any(feeds_float_op(x.name) for x in group) and any(
            map(follows_float_op, operands)
        )
        if saving < (_LEAST_SAVING_BETWEEN_FLOAT_OPS if is_between else -_UNNOTICED_LOSS):
            yield from group


def negligible_layers(plan: Plan) -> Iterator[Layer]:
    """Yields each lone dense layer that is too small to matter, such as a head with few classes.

    Rounding it would save nothing, and its error would go straight into the result.
    """
    weights, work = {}, {}
    for layer in plan.weighted_layers():
        assert layer.filter is not None
        weights[layer.name], work[layer.name] = layer.filter.size, plan.multiply_adds_of(layer)
    for layer, *others in _connected(plan.layers):
        if others or not layer.is_dense:
            continue
        if {layer.name, *layer.inputs}.isdisjoint(plan.given) and all(
            sizes[layer.name] < _NEGLIGIBLE_SHARE * sum(sizes.values()) for sizes in (weights, work)
        ):
            yield layer


def _connected(layers: Mapping[str, Layer]) -> Iterator[list[Layer]]:
    """Layers are connected by a tensor that they share, since that is quantized only once."""
    touching: dict[str, list[Layer]] = {}
    for layer in layers.values():
        for tensor in (layer.name, *layer.operands):
            touching.setdefault(tensor, []).append(layer)
    for first in layers:
        group, tensors = {}, [first]
        while tensors:
            for layer in touching.pop(tensors.pop(), ()):
                if layer.name not in group:
                    group[layer.name] = layer
                    tensors += (layer.name, *layer.operands)
        if group:
            yield list(group.values())


def _saving(layer: Layer, size: Callable[[str], int]) -> float:
    """The cycles that a layer saves in 8 bits, given codes and giving codes."""
    outputs = size(layer.name)
    traffic = outputs + sum(map(size, layer.operands))
    if layer.op == int8.FLOAT_DEPTHWISE:
        return _depthwise_saving(outputs, math.prod(layer.constants["filter"].shape[:2]))
    if layer.op == int8.GROUP_NORM:  # Its ops would pass over the values several more times.
        return traffic * _FLOAT_ACCESS
    if layer.op == int8.RESHAPE or (layer.reads_floats and layer.filter is None):
        return 0
    # The divisors below are multiply-adds, or gathered elements, in a cycle.
    if layer.filter is None:
        return traffic * (_FLOAT_ACCESS - _CODE_ACCESS)
    taps = math.prod(layer.filter.shape[:-2])
    saving = traffic * _FLOAT_ACCESS + layer.filter.size * 2 * (_FLOAT_ACCESS - _CODE_ACCESS)
    if layer.reads_floats:
        saving -= size(layer.inputs[0]) * (_QUANTIZING + _FINDING_RANGE)
    if layer.op == int8.DEPTHWISE_CONV2D:
        return saving + _depthwise_saving(outputs, taps)
    channels = layer.filter.shape[-1]
    rows, depth = math.ceil(outputs / channels), layer.filter.size // channels
    padded = _LANES * math.ceil(channels / _LANES)
    # TensorFlow has a kernel of its own for one channel.
    in_float = depth * (padded if channels > 1 else 1) / 14
    in_8_bits = padded * (4 * math.ceil(depth / 4) / 40 + _REQUANTIZING)
    if taps > 1:  # Both gather each window first.
        in_float, in_8_bits = in_float + depth / 2, in_8_bits + depth / 16
    return saving + rows * (in_float - in_8_bits)


def _depthwise_saving(outputs: int, taps: int) -> float:
    # In float, oneDNN does 8 multiply-adds in a cycle, and TensorFlow's own kernel 2. Judging by
    # the first alone would give up a threefold gain on the second, to spare a tie.
    return outputs * (taps / 4 - taps / 13)
