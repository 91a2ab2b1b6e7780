"""What the samples show of a grouped layer's input."""

from typing import NamedTuple

import numpy as np

from graphpress.quantize.calibrate.moments import Covariance
from graphpress.quantize.plan.channel_statistics import NotFinite

# A row counts as if its squared norm were at most this many times the median. A language model's
# first token has huge values, which would hide all others.
_LARGEST_ROW = 4
_ROWS_AT_ONCE, _ENOUGH_ROWS = 512, 16384
_DEEPEST_COVARIANCE = 8192


class Seen(NamedTuple):
    rows: int
    mean: np.ndarray
    variances: np.ndarray
    covariance: np.ndarray | None  # The caller may overwrite it.


class InputMoments:
    def __init__(self, depth: int, sample_count: int, wants_covariance: bool) -> None:
        self._depth, self._per_sample = depth, -(-_ENOUGH_ROWS // max(sample_count, 1))
        self._random = np.random.default_rng(0)
        self._waiting: list[np.ndarray] = []
        self._wants_covariance = wants_covariance and depth <= _DEEPEST_COVARIANCE
        self._products: Covariance | None = None
        # Sums are taken around a first estimate of the mean, to avoid cancellation.
        self._center, self._sums, self._squares = np.zeros((3, depth))
        self._rows, self._weight = 0, 0.0

    def add(self, values: np.ndarray) -> None:
        rows = values.reshape(-1, self._depth)
        if not np.isfinite(rows).all():
            raise NotFinite
        if len(rows) > self._per_sample:
            rows = rows[self._random.choice(len(rows), self._per_sample, replace=False)]
        self._waiting += [rows] if len(rows) else []
        if sum(map(len, self._waiting)) >= _ROWS_AT_ONCE:
            if self._wants_covariance and not self._products:
                self._products = Covariance(1, self._depth)
            self._flush(self._products)

    def _flush(self, products: Covariance | None) -> None:
        rows, self._waiting = np.concatenate(self._waiting), []
        if not self._rows:
            self._center = np.median(rows, 0)
        rows -= self._center.astype(np.float32)
        norms = np.square(rows, dtype=np.float64).sum(1)
        cap = _LARGEST_ROW * np.median(norms[norms > 0]) if norms.any() else 1
        weights = cap / np.maximum(norms, cap)
        self._sums, self._squares = self._sums + weights @ rows, self._squares + weights @ rows**2.0
        self._rows, self._weight = self._rows + len(rows), self._weight + weights.sum()
        if products:
            products.add((rows * np.sqrt(weights, dtype=np.float32)[:, None])[None])

    def finish(self) -> None:
        """Lets go of the last rows, unless they are all that there is."""
        if self._waiting and self._rows:
            self._flush(self._products)

    def seen(self) -> Seen:
        """With too few rows to hold a matrix of products, it makes one each time."""
        self.finish()
        if self._waiting:
            once = InputMoments(self._depth, 1, False)
            once._waiting = self._waiting
            once._products = Covariance(1, self._depth) if self._wants_covariance else None
            once._flush(once._products)
            return once.seen()
        weight = self._weight or 1
        shift = self._sums / weight
        variances = np.maximum(self._squares / weight - shift**2, 0)
        covariance = self._products.around(shift[None], weight)[0] if self._products else None
        return Seen(self._rows, self._center + shift, variances, covariance)
