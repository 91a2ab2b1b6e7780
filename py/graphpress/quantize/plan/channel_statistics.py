"""The range, mean and variance of each channel of a tensor, gathered as samples pass."""

import numpy as np

_REACH = 0.6
_SURPRISING_SHARE = 0.99


class NotFinite(Exception):
    pass


class Depths:
    """How far below zero each channel went, before a Relu or its like."""

    def __init__(self, channels: int) -> None:
        self.values = np.zeros(channels)

    def add(self, values: np.ndarray) -> None:
        least = values.reshape(-1, len(self.values)).min(0, initial=0)
        self.values = np.maximum(self.values, np.where(np.isfinite(least), -least, 0))


class ChannelStatistics:
    def __init__(self, channels: int, must_be_finite: bool = True) -> None:
        self.least, self.most = np.full(channels, np.inf), np.full(channels, -np.inf)
        self.depths = Depths(channels)
        self._sizes_by_half = np.zeros((2, channels))  # Of the even samples, and of the odd ones.
        self._sums = np.zeros((2, channels))
        self._rows = self.samples = 0
        self._must_be_finite = must_be_finite

    def add(self, values: np.ndarray) -> None:
        rows = values.reshape(-1, len(self.least))
        least, most = rows.min(0, initial=np.inf), rows.max(0, initial=-np.inf)
        if len(rows) and not (np.isfinite(least).all() and np.isfinite(most).all()):
            if self._must_be_finite:
                raise NotFinite
            return self.add(np.where(np.isfinite(rows), rows, 0))
        self.least, self.most = np.minimum(self.least, least), np.maximum(self.most, most)
        half = self._sizes_by_half[self.samples % 2]
        np.maximum(half, np.maximum(most, -least), out=half)
        with np.errstate(over="ignore"):
            sums = np.einsum("rc->c", rows), np.einsum("rc,rc->c", rows, rows)
        self._sums += np.nan_to_num(sums)
        self._rows += len(rows)
        self.samples += 1

    @property
    def low(self) -> np.ndarray:
        """With `high`, the range of each channel that also holds zero."""
        return np.minimum(self.least, 0)

    @property
    def high(self) -> np.ndarray:
        return np.maximum(self.most, 0)

    @property
    def reach(self) -> np.ndarray:
        """A channel that seldom passes its Relu may yet go about as far above zero as below."""
        return np.maximum(self.high, _REACH * self.depths.values)

    @property
    def surprise(self) -> float:
        """How many times its size in half of the samples a channel may reach in the other half."""
        smaller, larger = np.sort(np.maximum(self._sizes_by_half, _REACH * self.depths.values), 0)
        ratios = larger[smaller > 0] / smaller[smaller > 0]
        return float(np.quantile(ratios, _SURPRISING_SHARE)) if len(ratios) else 1.0

    @property
    def mean(self) -> np.ndarray:
        return self._sums[0] / max(self._rows, 1)

    @property
    def variance(self) -> np.ndarray:
        return np.maximum(self._sums[1] / max(self._rows, 1) - np.square(self.mean), 0)

    def bounds(self, gains: np.ndarray) -> tuple[float, float]:
        return float((self.low * gains).min()), float((self.high * gains).max())
