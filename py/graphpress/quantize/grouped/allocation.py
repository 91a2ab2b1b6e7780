"""Gives further bits to the matrices whose error they lower most, byte for byte."""

import itertools
import math
from collections.abc import Hashable, Mapping
from typing import TypeVar

from graphpress.opset.groups import WIDTHS
from graphpress.quantize.grouped.rounding import NOISE

K = TypeVar("K", bound=Hashable)


def allocate_bits(
    sensitivities: Mapping[K, float],
    sizes: Mapping[K, int],
    target: float,
    most_mean_bits: float = math.inf,
) -> dict[K, int]:
    """A matrix adds its sensitivity times NOISE to the error. Widths rise until it is `target`."""
    bits = dict.fromkeys(sensitivities, WIDTHS[0])
    spare = (most_mean_bits - WIDTHS[0]) * sum(sizes[key] for key in bits)
    error = error_of(sensitivities, bits)
    steps = [
        (key, old, new, sensitivity * (NOISE[old] - NOISE[new]), (new - old) * sizes[key])
        for key, sensitivity in sensitivities.items()
        for old, new in itertools.pairwise(WIDTHS)
    ]
    for key, old, new, saving, cost in sorted(steps, key=lambda step: -step[3] / step[4]):
        if error > target and bits[key] == old and cost <= spare:
            bits[key], error, spare = new, error - saving, spare - cost
    return bits


def error_of(sensitivities: Mapping[K, float], bits: Mapping[K, int]) -> float:
    return sum(sensitivity * NOISE[bits[key]] for key, sensitivity in sensitivities.items())
