"""Fixed-size statistics of a tensor, gathered as samples pass."""

import numpy as np

from graphpress.opset.arithmetic import Quantization

_KEPT_ROWS = 512
_BINS = 2048
_KEPT_PEAKS = 9


class RowReservoir:
    """A uniform random sample of the rows seen so far."""

    def __init__(self, length: int) -> None:
        self.rows, self._keys = np.zeros((0, length), np.float32), np.zeros(0)
        self._random = np.random.default_rng(0)

    def add(self, values: np.ndarray) -> None:
        rows = values.reshape(-1, self.rows.shape[1])
        keys = self._random.random(len(rows))
        is_kept = keys < (self._keys[-1] if len(self._keys) == _KEPT_ROWS else 1)
        if not is_kept.any():
            return
        keys = np.concatenate([self._keys, keys[is_kept]])
        kept = np.argsort(keys)[:_KEPT_ROWS]
        self.rows, self._keys = np.concatenate([self.rows, rows[is_kept]])[kept], keys[kept]


class Histogram:
    """Counts values times their channels' gains. It leaves out zero, which every range holds."""

    def __init__(
        self, low: float, high: float, gains: np.ndarray, expected_high: float = 0.0
    ) -> None:
        self.low, self.high = low, high
        # The largest value that a rarely active channel may reach.
        self.expected_high = expected_high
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
