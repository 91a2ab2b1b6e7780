"""Decides which matrix products give each row of their input a range of its own, and how."""

import itertools

import numpy as np

from graphpress.quantize.equalization import best_gains, room
from graphpress.quantize.layers import Layer
from graphpress.quantize.noise import NoiseModel
from graphpress.quantize.plan import RowScaling
from graphpress.quantize.statistics import ChannelStatistics

# Ranges at run time must take away this much noise, relative to the signal, and half of all.
_LEAST_SAVING = 10 ** (-42 / 10)
_ZERO_POINTS = np.array([0, 2, 4, 6, 8, 12, *range(16, 241, 8), 248, 252, 255])
_LARGEST_GAIN = 8
# With fewer rows, the statistics of single channels are mostly chance.
_LEAST_ROWS_TO_SMOOTH = 32


def choose_row_scaling(
    layer: Layer, statistics: ChannelStatistics, rows: np.ndarray, weight_share: float
) -> tuple[RowScaling, bool]:
    """Also returns whether a fixed range would lose too much."""
    if not rows.any():
        return RowScaling(), False
    model = NoiseModel(layer, statistics.variance, weight_share)
    balance = model.balance()
    balance = np.clip(balance / np.median(balance), 1 / _LARGEST_GAIN, _LARGEST_GAIN)
    smooths = len(rows) >= _LEAST_ROWS_TO_SMOOTH and len(statistics.mean) == len(balance)
    all_gains = [np.ones(1), *(balance**power for power in (0.5, 1, 1.5) if smooths)]
    found = []
    for gains, centers in itertools.product(
        all_gains, [np.zeros(1), statistics.mean][: 1 + smooths]
    ):
        zero_point, squared_step = _best_zero_point((rows - centers) * gains)
        noise = model.noise(gains, squared_step) / (model.signal or 1)
        scaling = RowScaling(zero_point, gains.astype(np.float32), centers.astype(np.float32))
        found.append((noise, scaling))
    noise, scaling = min(found, key=lambda pair: pair[0])
    low, high = statistics.bounds(np.ones(1))
    _, fixed_noise = best_gains([model], room(statistics, low, high), high - low)
    return scaling, fixed_noise - noise > max(noise, _LEAST_SAVING)


def _best_zero_point(rows: np.ndarray) -> tuple[int, float]:
    """All rows share it. Also returns their mean squared step."""
    above = rows.max(1, initial=0)[:, None] / np.maximum(255 - _ZERO_POINTS, 1e-9)
    below = -rows.min(1, initial=0)[:, None] / np.maximum(_ZERO_POINTS, 1e-9)
    squared_steps = np.square(np.maximum(above, below)).mean(0)
    return int(_ZERO_POINTS[squared_steps.argmin()]), float(squared_steps.min())
