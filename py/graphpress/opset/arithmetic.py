"""How real values become 8-bit codes."""

from typing import NamedTuple

import numpy as np

# Keeps products of scales clear of denormals, which some CPUs flush to zero.
SMALLEST_SCALE = 1e-18
# Two weights of one sign may sum to 128; this leaves room for rounding both up.
_LARGEST_PAIR = 127.9
# 255 times the magnitudes of a channel's weights must fit in int32.
_LARGEST_MAGNITUDE_SUM = (2**31 - 1) // 255
_ROWS_AT_ONCE = 1024


class Quantization(NamedTuple):
    """real value = scale * (code - zero_point), with codes from 0 to 255."""

    scale: float
    zero_point: int

    @staticmethod
    def of(scale: float, zero_point: int) -> "Quantization":
        return Quantization(float(np.float32(max(scale, SMALLEST_SCALE))), zero_point)

    @property
    def bounds(self) -> tuple[float, float]:
        return -self.zero_point * self.scale, (255 - self.zero_point) * self.scale

    @staticmethod
    def spanning(low: float, high: float) -> "Quantization":
        """Covers the range and zero, which padding needs to be exact."""
        low, high = min(float(low), 0.0), max(float(high), 0.0)
        scale = max((high - low) / 255, SMALLEST_SCALE)
        return Quantization.of(scale, min(int(-low / scale + 0.5), 255))


def filter_scales(filter: np.ndarray, is_depthwise: bool) -> np.ndarray:
    """For each output channel, the smallest scale at which its weights suit the kernels."""
    channels = filter.shape[-1] * (filter.shape[-2] if is_depthwise else 1)
    rows = filter.reshape(filter.shape[0] if filter.ndim == 4 else 1, -1, channels)
    magnitudes = np.abs(rows)
    scales = magnitudes.max((0, 1)) / 127
    # Rounding can double a weight, at most.
    scales = np.maximum(scales, 2 * magnitudes.sum((0, 1), np.float64) / _LARGEST_MAGNITUDE_SUM)
    if not is_depthwise:
        # AVX2 multiplies neighbouring weights in pairs. It is exact for any, but spends an extra
        # step on a pair that sums past 128.
        pairs = rows[:, :-1:2] + rows[:, 1::2]
        scales = np.maximum(scales, np.abs(pairs).max((0, 1), initial=0) / _LARGEST_PAIR)
    return np.maximum(scales, SMALLEST_SCALE).astype(np.float32)


def quantize_table(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns int8 rows, and a scale for each."""
    largest = np.maximum(table.max(1), -table.min(1))
    scales = np.maximum(largest / 127, SMALLEST_SCALE).astype(np.float32)
    codes = np.empty(table.shape, np.int8)
    for first in range(0, len(table), _ROWS_AT_ONCE):  # A table can be most of a model.
        rows = slice(first, first + _ROWS_AT_ONCE)
        codes[rows] = np.rint(table[rows] / scales[rows, None])
    return codes, scales


def quantize_to_int16(filter: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The codes of a depthwise filter, and a scale for each channel."""
    scales = np.maximum(np.abs(filter).max((0, 1, 3)) / 32767, SMALLEST_SCALE).astype(np.float32)
    return np.rint(filter / scales[:, None]).astype(np.int16), scales
