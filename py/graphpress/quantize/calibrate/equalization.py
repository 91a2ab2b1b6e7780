"""Scales up a tensor's small channels, so that one range suits all.

The layer that writes the tensor applies the gains and those that read it undo them, in constants
that they have anyway. This is cross-layer equalisation, and SmoothQuant too.
"""

import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from graphpress.opset import int8
from graphpress.quantize.calibrate.noise import NoiseModel
from graphpress.quantize.match.layers import Layer
from graphpress.quantize.plan.channel_statistics import ChannelStatistics
from graphpress.quantize.plan.channels import Channels
from graphpress.quantize.plan.plan import Plan

_LARGEST_GAIN = 64
# Inputs may be in any units, and their bounds are checked at run time.
LARGEST_INPUT_GAIN = 1e9
# Larger codes are slower on AVX2, so gains must take away this much noise, relative to the signal.
_LEAST_SAVING = 10 ** (-40 / 10)
_WITH_A_FLOOR = ("SWISH", "HARD_SWISH", "GELU", "GELU_TANH", "MISH")
_SHARES_BELOW_ZERO = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2)  # Of the range above it.
_Statistics = Mapping[str, ChannelStatistics]


def equalize(
    plan: Plan, statistics: _Statistics, weight_share: float, given: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Chooses each tensor's gains. `given` are those from the user's plan file."""
    channels, readers = Channels(plan), defaultdict(list)
    for layer in plan.layers.values():
        if not layer.reads_floats and (layer.filter is not None or layer.op == int8.ACTIVATION):
            readers[layer.inputs[0]].append(layer)
    limits, preferences = {}, {}
    for tensor in channels.tensors:
        if tensor in given:
            preferences[tensor] = given[tensor]
        elif _activation_of(plan, tensor) == "RELU6" and _has_one_cap(plan, tensor):
            limits[tensor] = np.ones(1)
        elif tensor in statistics and plan.range_owner(tensor) in statistics:
            low, high = statistics[plan.range_owner(tensor)].bounds(np.ones(1))
            is_capped = _activation_of(plan, tensor) == "RELU6"  # The cap applies after the gain.
            largest = LARGEST_INPUT_GAIN if tensor in plan.entries else _LARGEST_GAIN
            top = min(high, 6) if is_capped else high
            if readers[tensor] and _activation_of(plan, tensor) in _WITH_A_FLOOR:
                low = _best_low(readers[tensor], statistics[tensor], low, high, weight_share)
            limits[tensor] = max_gains(statistics[tensor], low, top, largest)
            if readers[tensor]:
                preferences[tensor] = preferred_gains(
                    readers[tensor], statistics[tensor], limits[tensor], high - low, weight_share
                )
        elif _activation_of(plan, tensor) == "RELU6":
            limits[tensor] = np.ones(1)
    return channels.resolve(preferences, limits)


def _best_low(
    readers: list[Layer],
    statistics: ChannelStatistics,
    low: float,
    high: float,
    weight_share: float,
) -> float:
    """Nearly every channel reaches such an activation's floor, so gains need room below it."""
    models = [
        NoiseModel(x, statistics.variance, weight_share) for x in readers if x.filter is not None
    ]

    def noise(end: float) -> float:
        limit = max_gains(statistics, end, high)
        gains = preferred_gains(readers, statistics, limit, high - end, weight_share)
        return _relative_noise(models, gains, high - end)

    ends = [low, *(-share * high for share in _SHARES_BELOW_ZERO if -share * high < low)]
    noises = np.array([noise(end) for end in ends])
    return ends[np.argmax(noises <= noises.min() + _LEAST_SAVING)]


def _activation_of(plan: Plan, tensor: str) -> str:
    source = plan.layers.get(tensor) or plan.entries.get(tensor)
    return source.activation if source else "NONE"


def _has_one_cap(plan: Plan, tensor: str) -> bool:
    """Whether an outlier would be capped at 6 after its gains, which is too low."""
    return tensor not in plan.layers or tensor in plan.shares_with or tensor in plan.float_results


def max_gains(
    statistics: ChannelStatistics, low: float, high: float, largest: float = _LARGEST_GAIN
) -> np.ndarray:
    """The gain that each channel can take within a range. Fewer samples leave a wider margin."""
    used = np.maximum(statistics.expected_high / (high or 1), statistics.low / (low or -1))
    margin = max(1 + 3 / math.sqrt(statistics.samples), statistics.split_half_ratio)
    # A channel that was always zero says nothing of its size.
    return np.where(used > 0, np.clip(1 / np.maximum(used * margin, 1e-30), 1, largest), 1)


def preferred_gains(
    readers: list[Layer],
    statistics: ChannelStatistics,
    limit: np.ndarray,
    span: float,
    weight_share: float,
) -> np.ndarray:
    mixing = [layer for layer in readers if layer.op in (int8.CONV2D, int8.MATMUL)]
    # These readers have a scale for each channel, so gains cost their weights nothing.
    if not mixing:
        return limit
    models = [NoiseModel(layer, statistics.variance, weight_share) for layer in mixing]
    return best_gains(models, limit, span)[0]


def best_gains(
    models: list[NoiseModel], limit: np.ndarray, span: float
) -> tuple[np.ndarray, float]:
    """Also returns the noise that is left, relative to the signal."""
    choices, balance = [np.ones(1)], models[0].balance()
    if len(limit) == len(balance):
        choices += (
            np.clip(balance / np.median(balance) * 2 ** (n / 2), 1, limit) for n in range(-1, 9)
        )
        if limit.max() > _LARGEST_GAIN:
            choices.append(limit)
    noises = np.array([_relative_noise(models, gains, span) for gains in choices])
    first = np.argmax(noises <= noises.min() + _LEAST_SAVING)
    return choices[first], noises[first]


def _relative_noise(models: list[NoiseModel], gains: np.ndarray, span: float) -> float:
    return sum(model.noise(gains, (span / 255) ** 2) / (model.signal or 1) for model in models)
