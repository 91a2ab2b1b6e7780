"""Estimates where 8 bits would be slower than float.

Quantizing a layer's input and widening its output pay only if there is enough arithmetic between
them. The figures are cycles on an AVX2 core, where 8 bits gain least, against the faster of
TensorFlow's two sets of float kernels. They are fixed, so a file never depends on who wrote it.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping

from graphpress.graph.session import TensorSpec
from graphpress.quantize.layers import KEEPS_CODES, Layer

_LANES = 8
# Each is for one element.
_FLOAT_ACCESS, _CODE_ACCESS, _QUANTIZING, _FINDING_RANGE, _FINISHING = 0.25, 0.07, 0.5, 0.4, 0.375
# A few microseconds, which vanish in the cost of calling any graph.
_UNNOTICED_LOSS = 10_000
# Between float ops, such losses can repeat, and a region costs a little more to start than an op.
_LEAST_GAIN_BETWEEN_FLOAT_OPS = 150


def losing_layers(
    layers: Mapping[str, Layer],
    specs: Mapping[str, TensorSpec],
    float_reads: Collection[str],
    is_between_float_ops: Callable[[list[Layer]], bool],
    has_ranges: bool,
) -> Iterator[Layer]:
    """Judges each connected group as a whole. `float_reads` are the results wanted in float."""

    def size(tensor: str) -> int:
        shape = specs[tensor].shape
        return 0 if shape is None else math.prod(length or 0 for length in shape)

    for group in _connected(layers):
        operands = {tensor for layer in group for tensor in layer.operands}
        if not all(size(layer.name) for layer in group) or not all(map(size, operands)):
            continue  # With sizes unknown, most layers gain.
        gain = sum(_gain(layer, size) for layer in group)
        # Without ranges, layers hand each other floats.
        rounded = {t for t in operands if t not in layers or not (has_ranges or _keeps(layers[t]))}
        widened = {x.name for x in group if x.name in float_reads or x.name in rounded}
        gain -= sum(map(size, rounded)) * (_QUANTIZING + (0 if has_ranges else _FINDING_RANGE))
        gain -= sum(map(size, widened)) * _FLOAT_ACCESS
        least = _LEAST_GAIN_BETWEEN_FLOAT_OPS if is_between_float_ops(group) else -_UNNOTICED_LOSS
        if gain < least:
            yield from group


def _keeps(layer: Layer) -> bool:
    return layer.op in KEEPS_CODES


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


def _gain(layer: Layer, size: Callable[[str], int]) -> float:
    """The cycles that a layer saves in 8 bits, given codes and giving codes."""
    outputs = size(layer.name)
    traffic = outputs + sum(map(size, layer.operands))
    if layer.op == "Int8Reshape":
        return 0
    # The divisors below are multiply-adds, or gathered elements, in a cycle.
    if layer.filter is None:
        return traffic * (_FLOAT_ACCESS - _CODE_ACCESS)
    taps = math.prod(layer.filter.shape[:-2])
    gain = traffic * _FLOAT_ACCESS + layer.filter.size * 2 * (_FLOAT_ACCESS - _CODE_ACCESS)
    if layer.op == "Int8DepthwiseConv2D":
        # In float, oneDNN does 8 and TensorFlow's own kernel 2. Judging by the first alone would
        # give up a threefold gain on the second, to spare a tie.
        return gain + outputs * (taps / 4 - taps / 13)
    channels = layer.filter.shape[-1]
    rows, depth = math.ceil(outputs / channels), layer.filter.size // channels
    padded = _LANES * math.ceil(channels / _LANES)
    # TensorFlow has a kernel of its own for one channel.
    in_float = depth * (padded if channels > 1 else 1) / 14
    in_8_bits = padded * (4 * math.ceil(depth / 4) / 40 + _FINISHING)
    if taps > 1:  # Both gather each window first.
        in_float, in_8_bits = in_float + depth / 2, in_8_bits + depth / 16
    return gain + rows * (in_float - in_8_bits)
