"""What calibration keeps of a tensor as samples pass. None of it grows with their number."""

import numpy as np

from graphpress.quantize.arithmetic import Quantization

_KEPT_ROWS = 512
_BINS = 2048
_KEPT_PEAKS = 9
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


class SomeRows:
    """An even random choice among the rows that have passed."""

    def __init__(self, length: int) -> None:
        self.rows, self._tickets = np.zeros((0, length), np.float32), np.zeros(0)
        self._random = np.random.default_rng(0)

    def add(self, values: np.ndarray) -> None:
        rows = values.reshape(-1, self.rows.shape[1])
        tickets = self._random.random(len(rows))
        wins = tickets < (self._tickets[-1] if len(self._tickets) == _KEPT_ROWS else 1)
        tickets = np.concatenate([self._tickets, tickets[wins]])
        kept = np.argsort(tickets)[:_KEPT_ROWS]
        self.rows, self._tickets = np.concatenate([self.rows, rows[wins]])[kept], tickets[kept]


class Histogram:
    """Of values times their channels' gains. It leaves out zero, which every range holds."""

    def __init__(self, low: float, high: float, gains: np.ndarray, reach: float = 0.0) -> None:
        self.low, self.high = low, high
        self.reach = reach  # Where a channel that seldom passes its Relu may yet go.
        self.counts, self.zeros = np.zeros(_BINS), 0
        self._width = max((high - low) / _BINS, 1e-30)
        self._factors = (gains / self._width).astype(np.float32)
        # The greatest of the samples' own extremes, below and above zero, as sizes in rising order.
        self.peaks = np.zeros((2, 0))

    def add(self, values: np.ndarray) -> None:
        places = values * self._factors
        ends = [[-places.min(initial=0) * self._width], [places.max(initial=0) * self._width]]
        self.peaks = np.sort(np.hstack([self.peaks, ends]))[:, -_KEPT_PEAKS:]
        places -= np.float32(self.low / self._width)
        bins = np.clip(places, 0, _BINS - 1).astype(np.intp)
        self.counts += np.bincount(bins.ravel(), minlength=_BINS)
        zero = min(int(np.float32(-self.low / self._width)), _BINS - 1)
        self.counts[zero] -= (zeros := int(np.count_nonzero(values == 0)))
        self.zeros += zeros

    def shares_at_ends(self, quantization: Quantization) -> tuple[float, float]:
        """The shares of the values that get the code 0, and 255. The zero point may get all."""
        zero_point = quantization.zero_point
        codes = self.centers / quantization.scale + zero_point
        shares = self.counts / (self.counts.sum() + self.zeros)
        return (
            float(shares[codes < 1].sum()) if zero_point > 1 else 1.0,
            float(shares[codes > 254].sum()) if zero_point < 254 else 1.0,
        )

    @property
    def centers(self) -> np.ndarray:
        return self.low + (np.arange(_BINS) + 0.5) * self._width
