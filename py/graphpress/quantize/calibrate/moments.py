"""The mean and covariance of the windows that a weighted layer multiplies."""

import itertools
import math

import numpy as np

from graphpress.quantize.calibrate.saliency import dominant_rows
from graphpress.quantize.match.layers import Layer

# A deeper window needs more rows for its covariance.
_ROWS_PER_INPUT, _LEAST_ROWS, _MOST_ROWS = 64, 2048, 16384
_ROWS_AT_ONCE = 512
_STRIP = 256
_EMPHASIZED_SHARE, _LARGEST_DOMINANT_SHARE = 0.3, 0.9
_UNCORRELATED_SHARE = 0.5  # Of the dominant rows' variance. The rest may follow the other rows'.


def covariance_bytes(layer: Layer) -> int:
    groups, taps, inputs, _ = layer.grouped_filter().shape
    return 4 * groups * (taps * inputs) ** 2


class Covariance:
    """Sums of the products of rows, for each group of channels."""

    def __init__(self, groups: int, depth: int) -> None:
        # They are symmetric, so each strip of them ends past the diagonal.
        self._strips = [
            np.zeros((groups, end - first, end), np.float32)
            for first, end in itertools.pairwise([*range(0, depth, _STRIP), depth])
        ]

    def add(self, rows: np.ndarray) -> None:
        """They are [groups, count, depth]."""
        with np.errstate(all="ignore"):
            for strip in self._strips:
                end = strip.shape[2]
                strip += rows[:, :, end - strip.shape[1] : end].swapaxes(1, 2) @ rows[:, :, :end]

    def around(self, mean: np.ndarray, count: float) -> np.ndarray:
        mean = mean.astype(np.float32)
        covariance = np.empty((*mean.shape, mean.shape[1]), np.float32)
        for strip in self._strips:
            first, end = strip.shape[2] - strip.shape[1], strip.shape[2]
            part = strip / float(count) - mean[:, first:end, None] * mean[:, None, :end]
            covariance[:, first:end, :end] = part
            covariance[:, :end, first:end] = part.swapaxes(1, 2)
        return covariance


class Moments:
    """Estimated from a random sample of the windows, for each group of channels."""

    def __init__(self, layer: Layer, sample_count: int) -> None:
        self._layer = layer
        self._groups, taps, self._inputs, _ = layer.grouped_filter().shape
        wanted = np.clip(_ROWS_PER_INPUT * taps * self._inputs, _LEAST_ROWS, _MOST_ROWS)
        self._per_sample = math.ceil(wanted / sample_count)
        self._random = np.random.default_rng(0)
        self._waiting: list[np.ndarray] = []
        # Sums are taken around a first estimate of the mean, to avoid cancellation.
        self._center, self._sums = np.zeros((2, self._groups, taps * self._inputs))
        self._products = Covariance(self._groups, taps * self._inputs)
        self.count = 0
        self._emphasis = 0.0  # As many rows as the emphasized ones count for.
        self._uncorrelated = np.zeros(1, np.float32)  # Sums of squares, for the diagonal alone.
        self.dominant_share = 0.0

    def add(self, values: np.ndarray) -> None:
        windows = self._windows(values)  # [rows, taps, channels]
        by_group = windows.reshape(*windows.shape[:2], self._groups, self._inputs)
        rows = by_group.transpose(2, 0, 1, 3).reshape(
            self._groups, len(windows), self._sums.shape[1]
        )
        self._waiting += [rows] if len(windows) else []
        if sum(rows.shape[1] for rows in self._waiting) >= _ROWS_AT_ONCE:
            self._flush()

    def emphasize(self, rows: np.ndarray) -> None:
        """Gives a dense layer's salient rows a share of the moments. Call it last."""
        self._flush()
        is_dominant, rows = dominant_rows(rows), (rows - self._center).astype("f")
        self.dominant_share = min(float(is_dominant.mean()), _LARGEST_DOMINANT_SHARE)
        if not is_dominant.all():
            self._add_rows(rows[~is_dominant], _EMPHASIZED_SHARE)
        if is_dominant.any():
            # They show their mean, but not the directions in which others like them vary.
            weight = self._add_rows(rows[is_dominant].mean(0, keepdims=True), self.dominant_share)
            variances = rows[is_dominant].var(0)
            self._uncorrelated = weight * _UNCORRELATED_SHARE * (variances + variances.mean()) / 2

    def _add_rows(self, rows: np.ndarray, share: float) -> float:
        """Returns as many rows as they count for."""
        weight = (self.count + self._emphasis) * share / (1 - share)
        self._emphasis += weight
        self._sums += weight * rows.mean(0)
        self._products.add(math.sqrt(weight / len(rows)) * rows[None])
        return weight

    def _flush(self) -> None:
        if not self._waiting:
            return
        rows, self._waiting = np.ascontiguousarray(np.concatenate(self._waiting, 1)), []
        if not self.count:
            # Summed in float32, a constant input would leave rounding errors as its covariance.
            self._center = rows.mean(1, np.float64).astype(rows.dtype)
        rows -= self._center[:, None]
        self._sums += rows.sum(1)
        self._products.add(rows)
        self.count += rows.shape[1]

    def mean_and_covariance(self) -> tuple[np.ndarray, np.ndarray]:
        self._flush()
        total = max(self.count + self._emphasis, 1)
        shift = (self._sums / total).astype(np.float32)
        covariance = self._products.around(shift, total)
        np.einsum("gii->gi", covariance)[:] += self._uncorrelated / total
        return self._center + shift, covariance

    def _choose(self, count: int) -> np.ndarray:
        return np.sort(self._random.choice(count, min(count, self._per_sample), replace=False))

    def _windows(self, values: np.ndarray) -> np.ndarray:
        layer = self._layer
        assert layer.filter is not None
        if layer.filter.ndim == 2:
            rows = values.reshape(-1, 1, values.shape[-1])
            return rows[self._choose(len(rows))]
        ys, xs = (
            self._taps(axis, values.shape[axis], layer.filter.shape[axis - 1]) for axis in (1, 2)
        )
        counts = len(values), len(ys), len(xs)
        image, y, x = np.unravel_index(self._choose(math.prod(counts)), np.maximum(counts, 1))
        y, x = ys[y][:, :, None], xs[x][:, None, :]
        pixels = values[image[:, None, None], y, x]
        pixels[(y < 0) | (x < 0)] = 0
        return pixels.reshape(len(image), ys.shape[1] * xs.shape[1], values.shape[-1])

    def _taps(self, axis: int, size: int, taps: int) -> np.ndarray:
        """For each output along an axis, the inputs under it, with -1 for padding."""
        attributes = self._layer.attributes
        stride, dilation = attributes["strides"][axis], attributes["dilations"][axis]
        extent = (taps - 1) * dilation + 1
        before, after = (attributes["explicit_paddings"] or [0] * 8)[2 * axis : 2 * axis + 2]
        if attributes["padding"] == "SAME":
            total = max((size - 1) // stride * stride + extent - size, 0)
            before, after = total // 2, total - total // 2
        firsts = np.arange(-before, size + after - extent + 1, stride)
        places = firsts[:, None] + np.arange(taps) * dilation
        return np.where((places >= 0) & (places < size), places, -1)
