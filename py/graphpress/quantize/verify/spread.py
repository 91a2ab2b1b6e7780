"""How much an output varies. An error is judged against that, and not against the output's size."""

import numpy as np

_FLOAT_RESOLUTION = 1e-6
_VALUES_AT_ONCE = 1 << 18


def pieces(rows: int, row_length: int = 1) -> list[slice]:
    """Cuts up a large output, of which float64 copies would take many times its memory."""
    step = max(_VALUES_AT_ONCE // row_length, 1)
    return [slice(first, first + step) for first in range(0, rows, step)]


class Spread:
    """The count, mean and sum of squared deviations of each channel, which is the last axis."""

    def __init__(self) -> None:
        self._counts, self._means, self._squares = np.zeros((3, 0))
        self._has_offsets = False

    def add(self, values: np.ndarray, wanted: np.ndarray) -> None:
        if not wanted.any():
            return
        channels = values.shape[-1] if values.ndim > 1 else 1
        if not len(self._counts):
            self._counts, self._means, self._squares = np.zeros((3, channels))
        elif channels != len(self._counts):  # That axis is a length, so all values are one channel.
            self._counts, self._means, self._squares = np.reshape(self._pooled(), (3, 1))
            channels = 1
        values, wanted = values.reshape(-1, channels), wanted.reshape(-1, channels)
        for piece in pieces(len(values), channels):
            self._add_rows(values[piece], wanted[piece])

    def _add_rows(self, values: np.ndarray, wanted: np.ndarray) -> None:
        rows = np.where(wanted, values, 0).astype(np.float64)
        counts = wanted.sum(0)
        means = rows.sum(0) / np.maximum(counts, 1)
        shift, share = means - self._means, counts / np.maximum(self._counts + counts, 1)
        self._squares += np.square(rows - means).sum(0, where=wanted)
        self._squares += np.square(shift) * self._counts * share
        self._means += shift * share
        self._counts += counts

    def _pooled(self) -> tuple[float, float, float]:
        count = self._counts.sum()
        mean = self._counts @ self._means / count
        return count, mean, self._squares.sum() + self._counts @ np.square(self._means - mean)

    def note_blank(self, values: np.ndarray, wanted: np.ndarray) -> None:
        """Takes the output for an all-zero input.

        Channel means that it shares are constant offsets.
        """
        if values.ndim > 1 and values.shape[-1] == len(self._counts) and wanted.any():
            _, mean, _ = self._pooled()
            values, wanted = (x.reshape(-1, len(self._counts)) for x in (values, wanted))
            pattern = wanted.sum(0) @ np.square(self._means - mean)
            change = sum(
                np.square(values[piece] - self._means).sum(where=wanted[piece])
                for piece in pieces(*values.shape)
            )
            self._has_offsets = change < pattern / 100

    def variance(self) -> float:
        """Around the mean, or around each channel's offset. For a constant output, its square."""
        if not len(self._counts):
            return 0.0
        count, mean, squares = self._pooled()
        variance = squares / count
        floor = _FLOAT_RESOLUTION**2 * (mean**2 + variance)
        if self._has_offsets and (degrees := np.maximum(self._counts - 1, 0).sum()):
            within_channels = self._squares.sum() / degrees
            if floor < within_channels < variance:
                return within_channels
        return variance if variance > floor else mean**2
