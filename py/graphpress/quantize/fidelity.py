"""Measures how far one graph's outputs are from another's."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from graphpress.graph.session import Feeds


@dataclass
class OutputError:
    """Totals for one output, over all samples."""

    signal: float = 0.0
    noise: float = 0.0
    largest: float = 0.0
    elements: int = 0  # Of numbers.
    rows: int = 0  # Of scores, where the output is [batch, classes].
    same_top: int = 0
    labels: int = 0  # Elements that are not floats.
    same_labels: int = 0
    other_shapes: int = 0

    def add(self, expected: np.ndarray, actual: np.ndarray) -> None:
        expected, actual = np.asarray(expected), np.asarray(actual)
        if expected.shape != actual.shape:
            self.other_shapes += 1
        elif expected.dtype.kind != "f":
            self.labels += expected.size
            self.same_labels += int(np.sum(expected == actual))
        else:
            with np.errstate(all="ignore"):
                same = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
                error = np.where(same, 0, np.abs(actual.astype(np.float64) - expected))
                error = np.where(np.isnan(error), np.inf, error)
                self.noise += float(np.square(error).sum())
            self.signal += float(np.square(expected[np.isfinite(expected)], dtype=np.float64).sum())
            self.largest = max(self.largest, float(error.max(initial=0)))
            self.elements += expected.size
            if expected.ndim == 2 and expected.shape[1] > 1:
                self.rows += len(expected)
                self.same_top += int(np.sum(expected.argmax(1) == actual.argmax(1)))

    @property
    def decibels(self) -> float:
        """Signal to noise."""
        if not self.noise:
            return math.inf
        ratio = self.signal / self.noise
        return 10 * math.log10(ratio) if ratio else -math.inf

    @property
    def relative(self) -> float:
        """The error's root mean square over the output's; for labels, the share that differ."""
        if self.other_shapes:
            return math.inf
        return 1 - self.same_labels / self.labels if self.labels else 10 ** (-self.decibels / 20)

    def __str__(self) -> str:
        parts = []
        if self.elements:
            parts.append(
                f"signal-to-noise {self.decibels:.1f} dB, largest error {self.largest:.3g}"
            )
        if self.rows:
            parts.append(f"same top class in {self.same_top} of {self.rows}")
        if self.labels:
            parts.append(f"{self.same_labels} of {self.labels} values equal")
        if self.other_shapes:
            parts.append(f"a different shape in {self.other_shapes} samples")
        return ", ".join(parts) or "empty"


Model = Callable[[Feeds], dict[str, np.ndarray]]


def compare_outputs(
    expected: Model, actual: Model, samples: Iterable[Feeds]
) -> dict[str, OutputError]:
    errors: dict[str, OutputError] = {}
    for feeds in samples:
        results = actual(feeds)
        for name, value in expected(feeds).items():
            errors.setdefault(name, OutputError()).add(value, results[name])
    return errors
