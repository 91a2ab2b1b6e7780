"""Decides which layers give each row or sample of their input a range of its own, and how."""

import itertools
from typing import NamedTuple

import numpy as np

from graphpress.graph.index import Graph
from graphpress.quantize.calibrate.equalization import (
    LARGEST_INPUT_GAIN,
    best_gains,
    max_gains,
    preferred_gains,
)
from graphpress.quantize.calibrate.noise import NoiseModel
from graphpress.quantize.calibrate.saliency import Saliency, dominant_rows, row_identities
from graphpress.quantize.match.layers import Layer
from graphpress.quantize.plan.channel_statistics import ChannelStatistics
from graphpress.quantize.plan.plan import RowScaling

# Ranges at run time must take away this much noise, relative to the signal, and half of all.
_LEAST_SAVING = 10 ** (-42 / 10)
_ZERO_POINTS = np.array([0, 2, 4, 6, 8, 12, *range(16, 241, 8), 248, 252, 255])
_LARGEST_GAIN, _POWERS = 8, (0, 0.5, 1, 1.5)
_LEAST_ROWS_TO_FIT, _ENOUGH_ROWS = 6, 256
_LEAST_EVEN_ROWS, _NOTABLE_DOMINANT_SHARE = 0.1, 0.1  # Both relative to the salient rows.
_STANDARDIZING_GAIN = 4  # Its gains have no bound, so they must take away most of the noise.
# Rows are massive if each has this many times the median squared norm, and together this many times
# that of the rest.
_MASSIVE_RATIO = 100
_GAIN_BOUNDS = (1e-12, 1e12)
_UNUSUAL_STRENGTH = 16  # Times the median, or over it.
_NOT_NEGATIVE = ("Relu", "Relu6", "Sigmoid", "Softmax", "Softplus", "Abs", "Square")
_KEEP_SIGNS = ("Identity", "Reshape", "Squeeze", "ExpandDims", "MaxPool", "AvgPool", "Mean", "Max")


class RowChoice(NamedTuple):
    scaling: RowScaling
    pays: bool  # Whether a fixed range would lose too much.
    typical_mean: np.ndarray | None = None  # The mean of the other rows, if a few are massive.


class _Rows(NamedTuple):
    values: np.ndarray
    model: NoiseModel
    mean: np.ndarray
    ranges: np.ndarray
    # A channel that was quiet in the samples may fire later. A large gain would then ruin its row.
    trusts_quiet_channels: bool

    def with_values(self, values: np.ndarray) -> "_Rows":
        model, mean, ranges = self.model.given(values.var(0)), values.mean(0), np.ptp(values, 0)
        return _Rows(values, model, mean, ranges, self.trusts_quiet_channels)

    def fit(self, power: float | None, is_centered: bool) -> tuple[np.ndarray, np.ndarray]:
        """Gains and centers. Without a power of the balance, each column gets the same range."""
        if power is None:
            return _standardizing_gains(self.model, self.ranges), self.mean
        balance = self.model.balance(self.trusts_quiet_channels)
        balance = np.clip(balance / np.median(balance), 1 / _LARGEST_GAIN, _LARGEST_GAIN)
        return balance**power if power else np.ones(1), self.mean if is_centered else np.zeros(1)

    def tried(self, gains: np.ndarray, centers: np.ndarray) -> tuple[float, RowScaling]:
        zero_point, squared_step = _best_zero_point((self.values - centers) * gains)
        scaling = RowScaling(zero_point, gains.astype(np.float32), centers.astype(np.float32))
        return self.model.noise(gains, squared_step), scaling


def choose_row_scaling(
    layer: Layer,
    statistics: ChannelStatistics,
    values: np.ndarray,
    weight_share: float,
    saliency: Saliency | None = None,
) -> RowChoice:
    """`values` are some of the input's rows."""
    if not values.any():
        return RowChoice(RowScaling(), False)
    output_weights = saliency.output_weights if saliency else None
    model = NoiseModel(layer, statistics.variance, weight_share, output_weights)
    typical = _without_massive_rows(values, model)
    has_channels = len(statistics.mean) == values.shape[1]
    is_rectified = statistics.negative_peaks.values.any()
    ranges = statistics.most - statistics.least
    rows = _Rows(values, model, statistics.mean, ranges, not (is_rectified or saliency))
    halves = None
    if len(typical) < len(values) or not has_channels:
        rows = rows.with_values(typical)
    elif saliency and len(values) >= _ENOUGH_ROWS:
        # Up to half are drawn evenly, so that no kind of row is served badly.
        dominant_share = dominant_rows(saliency.rows).mean()
        evenly = int(len(saliency.rows) * max(1 - dominant_share, _LEAST_EVEN_ROWS))
        mixed = np.concatenate([values[:evenly], saliency.rows])
        rows = rows.with_values(mixed)._replace(ranges=ranges)
        halves = row_identities(mixed) % 2 if dominant_share > _NOTABLE_DOMINANT_SHARE else None
    noise, scaling = rows.tried(*rows.fit(*_best_fit(rows, halves)))
    if len(typical) < len(values):
        return RowChoice(scaling, True, rows.mean)
    low, high = statistics.bounds(np.ones(1))
    _, fixed_noise = best_gains([model], max_gains(statistics, low, high), high - low)
    noise /= model.signal or 1
    return RowChoice(scaling, fixed_noise - noise > max(noise, _LEAST_SAVING))


def _without_massive_rows(values: np.ndarray, model: NoiseModel) -> np.ndarray:
    """Drops outlier rows, such as a language model's first token, which would hide other errors."""
    squared_norms = np.square(values - np.median(values, 0), dtype=np.float64) @ model.strengths
    if len(values) < _LEAST_ROWS_TO_FIT or not squared_norms.any():
        return values
    is_typical = squared_norms <= _MASSIVE_RATIO * np.median(squared_norms[squared_norms > 0])
    are_dominated = squared_norms[is_typical].sum() * _MASSIVE_RATIO < squared_norms.sum()
    return values[is_typical] if are_dominated else values


def _best_fit(rows: _Rows, halves: np.ndarray | None) -> tuple[float | None, bool]:
    """Chooses the arguments of `fit`. With few rows, it uses two-fold cross-validation.

    So it does if `halves` gives each row's fold, 0 or 1.
    """
    if len(rows.values) < _LEAST_ROWS_TO_FIT:
        return 0, False
    folds = [(rows, rows)]
    if len(rows.values) < _ENOUGH_ROWS:
        halves = np.arange(len(rows.values)) % 2
    if halves is not None and halves.any():
        first, second = (rows.with_values(rows.values[halves == half]) for half in (0, 1))
        folds = [(first, second), (second, first)]
    fits: list[tuple[float | None, bool]] = [*itertools.product(_POWERS, (False, True))]
    noises = [sum(test.tried(*seen.fit(*each))[0] for seen, test in folds) for each in fits]
    standardized = sum(test.tried(*seen.fit(None, True))[0] for seen, test in folds)
    if standardized * _STANDARDIZING_GAIN < min(noises):
        return None, True
    return fits[np.argmin(noises)]


def _standardizing_gains(model: NoiseModel, ranges: np.ndarray) -> np.ndarray:
    """Gives each column the same range. One that hardly varied gets a range from its weights."""
    strengths = np.sqrt(model.strengths)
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
    limit = max_gains(statistics, low, high, LARGEST_INPUT_GAIN)
    return RowScaling(
        gains=preferred_gains([layer], statistics, limit, high - low, weight_share).astype("f")
    )


def guess_scaling(graph: Graph, layer: Layer) -> RowScaling:
    """Guesses gains without samples: much smaller weights suggest a much larger input column."""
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


def with_own_zero_point(
    scaling: RowScaling, graph: Graph, layer: Layer, rows: np.ndarray | None
) -> RowScaling:
    """Fits another layer's scaling to this one's input, of which `rows` are samples."""
    if rows is not None and len(rows):
        zero_point, _ = _best_zero_point((rows - scaling.centers) * scaling.gains)
    else:
        zero_point = 128 if scaling.centers.any() else guess_scaling(graph, layer).zero_point
    return scaling._replace(zero_point=zero_point)


def _best_zero_point(rows: np.ndarray) -> tuple[int, float]:
    """All rows share it. Also returns their mean squared step."""
    above = rows.max(1, initial=0)[:, None] / np.maximum(255 - _ZERO_POINTS, 1e-9)
    below = -rows.min(1, initial=0)[:, None] / np.maximum(_ZERO_POINTS, 1e-9)
    squared_steps = np.square(np.maximum(above, below)).mean(0)
    return int(_ZERO_POINTS[squared_steps.argmin()]), float(squared_steps.min())
