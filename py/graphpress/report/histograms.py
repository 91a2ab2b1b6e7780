"""The float values of each tensor that a graph rounds, beside the range that it rounds them to."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from graphpress.graph.session import Feeds
from graphpress.report.layer_errors import LayerError
from graphpress.report.probe import Probe

BINS = 64


@dataclass
class Histogram:
    has_gains: bool  # All figures are then of value * gain.
    is_fixed: bool  # Or else each call finds a range, and `low` and `high` span them all.
    low: float = math.inf  # The value of code 0.
    high: float = -math.inf  # The value of code 255.
    smallest: float = math.inf
    largest: float = -math.inf
    clipped: int = 0
    counts: np.ndarray = field(default_factory=lambda: np.zeros(BINS, np.int64))

    @property
    def span(self) -> tuple[float, float]:
        """What the bins divide evenly."""
        return min(self.low, self.smallest), max(self.high, self.largest)

    @property
    def clipped_share(self) -> float:
        return self.clipped / max(int(self.counts.sum()), 1)

    def widen(self, values: np.ndarray, scale: float, zero_point: float) -> None:
        low, high = -scale * zero_point, scale * (255 - zero_point)
        self.low, self.high = min(self.low, low), max(self.high, high)
        self.smallest = min(self.smallest, float(values.min(initial=math.inf)))
        self.largest = max(self.largest, float(values.max(initial=-math.inf)))
        # Within half a step of the range, a value is only rounded. The rest allows for float32.
        margin = 0.501 * scale
        self.clipped += int(np.count_nonzero((values < low - margin) | (values > high + margin)))

    def count(self, values: np.ndarray) -> None:
        start, end = self.span
        places = (values.astype(np.float64) - start) * (BINS / (end - start or 1))
        self.counts += np.bincount(places.astype(np.intp).clip(0, BINS - 1), minlength=BINS)


def measure_histograms(
    actual: Probe,
    expected: Probe,
    layers: Sequence[LayerError],
    samples: Callable[[], Iterable[Feeds]],
) -> dict[str, Histogram]:
    """By the node that rounds. One pass over the samples places the bins, and one fills them."""
    rounded = [
        (layer, quantization)
        for layer in layers
        if layer.actual.quantization
        and (quantization := actual.own_quantization(layer.actual.edge))
    ]
    if not rounded:
        return {}
    histograms = {
        layer.actual.edge: Histogram(bool(layer.actual.gains), actual.graph[edge].op == "Const")
        for layer, edge in rounded
    }
    run_quantizations = actual.runner(edge for _, edge in rounded)
    run_floats = expected.runner(e for layer, _ in rounded for e in layer.expected.fetches)

    def tensors(feeds: Feeds) -> Iterator[tuple[Histogram, np.ndarray, str]]:
        fetched = run_floats(feeds)
        for layer, quantization in rounded:
            values = layer.expected.value(fetched)
            values = values * layer.actual.gains_for(values)
            yield histograms[layer.actual.edge], values[np.isfinite(values)], quantization

    for feeds in samples():
        quantizations = run_quantizations(feeds)
        for histogram, values, edge in tensors(feeds):
            found = quantizations[edge].reshape(-1, 2)  # There may be one for each sample.
            for part, pair in zip(np.array_split(values, len(found)), found, strict=True):
                histogram.widen(part, *pair.tolist())
    for feeds in samples():
        for histogram, values, _ in tensors(feeds):
            histogram.count(values)
    return histograms
