"""Decides which layers give each row or sample of their input a range of its own, and how."""

import itertools

import numpy as np

from graphpress.graph.index import Graph
from graphpress.quantize.equalization import LARGEST_INPUT_GAIN, best_gains, room, wish
from graphpress.quantize.layers import Layer
from graphpress.quantize.noise import NoiseModel
from graphpress.quantize.plan import RowScaling
from graphpress.quantize.statistics import ChannelStatistics

# Ranges at run time must take away this much noise, relative to the signal, and half of all.
_LEAST_SAVING = 10 ** (-42 / 10)
_ZERO_POINTS = np.array([0, 2, 4, 6, 8, 12, *range(16, 241, 8), 248, 252, 255])
_LARGEST_GAIN = 8
# With fewer rows, the statistics of single channels are mostly chance.
_LEAST_ROWS_TO_SMOOTH = 16
# Columns in different units are told from chance by a tenth of the noise, even in few rows.
_LEAST_ROWS_TO_STANDARDIZE, _STANDARDIZING_GAIN = 4, 10
_MASSIVE_ENERGY = 100  # Times the median row's.
_GAIN_BOUNDS = (1e-12, 1e12)
_UNUSUAL_STRENGTH = 16  # Times the median, or over it.
_NOT_NEGATIVE = ("Relu", "Relu6", "Sigmoid", "Softmax", "Softplus", "Abs", "Square")
_KEEP_SIGNS = ("Identity", "Reshape", "Squeeze", "ExpandDims", "MaxPool", "AvgPool", "Mean", "Max")


def choose_row_scaling(
    layer: Layer, statistics: ChannelStatistics, rows: np.ndarray, weight_share: float
) -> tuple[RowScaling, bool]:
    """Also returns whether a fixed range would lose too much."""
    if not rows.any():
        return RowScaling(), False
    model, mean = NoiseModel(layer, statistics.variance, weight_share), statistics.mean
    # A language model's first token is so large that every other row's error would seem small.
    energies = np.square(rows - np.median(rows, 0), dtype=np.float64) @ model.strengths
    is_typical = energies <= _MASSIVE_ENERGY * np.median(
        energies[energies > 0] if energies.any() else 0
    )
    if has_massive_rows := energies[~is_typical].sum() > energies[is_typical].sum():
        rows = rows[is_typical]
        model, mean = NoiseModel(layer, rows.var(0), weight_share), rows.mean(0)
    balance = model.balance()
    balance = np.clip(balance / np.median(balance), 1 / _LARGEST_GAIN, _LARGEST_GAIN)
    smooths = len(rows) >= _LEAST_ROWS_TO_SMOOTH and len(statistics.mean) == len(balance)
    all_gains = [np.ones(1), *(balance**power for power in (0.5, 1, 1.5) if smooths)]

    def tried(gains: np.ndarray, centers: np.ndarray) -> tuple[float, RowScaling]:
        zero_point, squared_step = _best_zero_point((rows - centers) * gains)
        noise = model.noise(gains, squared_step) / (model.signal or 1)
        return noise, RowScaling(zero_point, gains.astype(np.float32), centers.astype(np.float32))

    all_centers = [np.zeros(1), mean][: 1 + smooths]
    found = itertools.starmap(tried, itertools.product(all_gains, all_centers))
    noise, scaling = min(found, key=lambda pair: pair[0])
    if len(rows) >= _LEAST_ROWS_TO_STANDARDIZE and len(statistics.mean) == len(balance):
        standardized = tried(_standardizing_gains(model, statistics), mean)
        if standardized[0] * _STANDARDIZING_GAIN < noise:
            noise, scaling = standardized
    low, high = statistics.bounds(np.ones(1))
    _, fixed_noise = best_gains([model], room(statistics, low, high), high - low)
    return scaling, has_massive_rows or fixed_noise - noise > max(noise, _LEAST_SAVING)


def _standardizing_gains(model: NoiseModel, statistics: ChannelStatistics) -> np.ndarray:
    """They give each column the same range. One that hardly varied is judged by its weights."""
    ranges, strengths = statistics.most - statistics.least, np.sqrt(model.strengths)
    effects = ranges * strengths
    if not effects.any():
        return np.ones(1)
    with np.errstate(divide="ignore"):
        ranges = np.maximum(ranges, np.median(effects[effects > 0]) / 4 / strengths)
    return np.clip(1 / ranges, *_GAIN_BOUNDS)


def choose_sample_scaling(
    layer: Layer, statistics: ChannelStatistics, weight_share: float
) -> RowScaling:
    """For a convolution that gives each sample a range."""
    low, high = statistics.bounds(np.ones(1))
    limit = room(statistics, low, high, LARGEST_INPUT_GAIN)
    return RowScaling(gains=wish([layer], statistics, limit, high - low, weight_share).astype("f"))


def guess_scaling(graph: Graph, layer: Layer) -> RowScaling:
    """Without samples. Weights that are far smaller than the rest are for a far larger column."""
    node = graph[layer.inputs[0]]
    while node.op in _KEEP_SIGNS:
        node = graph[node.input[0]]
    zero_point = 0 if node.op in _NOT_NEGATIVE else 128
    strengths = np.sqrt(NoiseModel(layer, np.ones(1), 1).strengths)
    ratios = strengths / np.median(strengths[strengths > 0]) if strengths.any() else np.ones(1)
    is_unusual = (ratios > _UNUSUAL_STRENGTH) | (ratios < 1 / _UNUSUAL_STRENGTH)
    if not is_unusual.any():
        return RowScaling(zero_point)
    return RowScaling(zero_point, np.where(is_unusual, ratios, 1).clip(*_GAIN_BOUNDS).astype("f"))


def _best_zero_point(rows: np.ndarray) -> tuple[int, float]:
    """All rows share it. Also returns their mean squared step."""
    above = rows.max(1, initial=0)[:, None] / np.maximum(255 - _ZERO_POINTS, 1e-9)
    below = -rows.min(1, initial=0)[:, None] / np.maximum(_ZERO_POINTS, 1e-9)
    squared_steps = np.square(np.maximum(above, below)).mean(0)
    return int(_ZERO_POINTS[squared_steps.argmin()]), float(squared_steps.min())
