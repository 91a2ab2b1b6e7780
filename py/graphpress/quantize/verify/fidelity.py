"""Measures how far one graph's outputs are from another's."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from graphpress.data.dtypes import is_float
from graphpress.graph.masks import masked_values
from graphpress.graph.session import Feeds
from graphpress.quantize.verify.saturation import Saturation
from graphpress.quantize.verify.spread import Spread, pieces

_ENOUGH_VALUES = 50


def decibels_of(relative_error: float) -> float:
    return -20 * math.log10(relative_error) if relative_error else math.inf


def kl_divergences(expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """Of each row of logits, in nats. It is infinite where `actual` is not finite."""
    with np.errstate(all="ignore"):
        p, q = (x - x.max(-1, keepdims=True).astype(np.float64) for x in (expected, actual))
        p, q = (x - np.log(np.exp(x).sum(-1, keepdims=True)) for x in (p, q))
        sums = (np.exp(p) * (p - q)).sum(-1, where=p > -np.inf)
    return np.where(np.isnan(sums), np.inf, np.maximum(sums, 0))


def _real(value: np.ndarray) -> np.ndarray:
    if value.dtype.kind == "c":
        return np.stack([value.real, value.imag])
    return value if value.dtype in (np.float32, np.float64) else value.astype(np.float32)


def _errors(expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
    same = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
    errors = np.where(same, 0, np.abs(actual.astype(np.float64) - expected))
    return np.where(np.isnan(errors), np.inf, errors)


@dataclass
class _Totals:
    spread: Spread = field(default_factory=Spread)
    noise: float = 0.0
    count: int = 0
    worst_mean_noise: float = 0.0  # Of one sample.
    # The variance of the compared values alone. It caps that of all values, so that further float
    # results cannot make the error look smaller.
    own_variance: float = math.inf

    @property
    def variance(self) -> float:
        return min(self.spread.variance(), self.own_variance)


@dataclass
class OutputError:
    """Totals for one output, over all samples."""

    are_logits: bool = False  # Of a language model.
    saturation: Saturation | None = None  # For probabilities.
    largest: float = 0.0
    samples: int = 0
    elements: int = 0  # Of numbers.
    rows: int = 0  # Of scores, where the output is [batch, classes] or holds logits.
    divergence: float = 0.0  # The sum of the rows' KL divergences, for logits.
    same_top: int = 0
    labels: int = 0  # Elements that are not floats.
    same_labels: int = 0
    other_shapes: int = 0
    # Masked values are measured separately, so that their size cannot hide the others' error.
    _groups: tuple[_Totals, _Totals] = field(default_factory=lambda: (_Totals(), _Totals()))

    def add(self, expected: np.ndarray, actual: np.ndarray) -> None:
        expected, actual = np.asarray(expected), np.asarray(actual)
        self.samples += 1
        if expected.shape != actual.shape:
            self.other_shapes += 1
        elif not is_float(expected):
            self.labels += expected.size
            self.same_labels += int(np.sum(expected == actual))
        else:
            self._add_numbers(self._numbers(expected), self._numbers(actual))

    def _numbers(self, value: np.ndarray) -> np.ndarray:
        """Logits are centered: a shift of them all changes nothing, and would hide their error."""
        if not self.are_logits:
            return _real(value)
        counted = np.isfinite(value := _real(value)) & ~masked_values(value)
        counts = np.maximum(counted.sum(-1, keepdims=True), 1)
        return value - value.sum(-1, np.float64, keepdims=True, where=counted) / counts

    def _add_numbers(self, expected: np.ndarray, actual: np.ndarray) -> None:
        all_noise = 0.0
        with np.errstate(all="ignore"):
            flat_expected, flat_actual = expected.ravel(), actual.ravel()
            for totals, wanted in self._add_to_spread(expected):
                count, noise = int(np.count_nonzero(wanted & np.isfinite(expected))), 0.0
                for piece in pieces(expected.size):
                    error = _errors(flat_expected[piece], flat_actual[piece])
                    noise += float(np.square(error).sum(where=wanted.ravel()[piece]))
                    self.largest = max(self.largest, float(error.max()))
                totals.noise, totals.count = totals.noise + noise, totals.count + count
                totals.worst_mean_noise = max(totals.worst_mean_noise, noise / max(count, 1))
                all_noise += noise
        if self.saturation:
            self.saturation.add(expected, all_noise)
        self.elements += expected.size
        if self.are_logits:
            expected, actual = (x.reshape(-1, x.shape[-1]) for x in (expected, actual))
            self.divergence += kl_divergences(expected, actual).sum()
        if expected.ndim == 2 and expected.shape[1] > 1:
            self.rows += len(expected)
            self.same_top += int(np.sum(expected.argmax(1) == actual.argmax(1)))

    def add_expected(self, expected: np.ndarray) -> None:
        """Adds a float result with no counterpart.

        It only improves the estimate of the variance.
        """
        for totals in self._groups:
            if totals.count >= _ENOUGH_VALUES and totals.own_variance == math.inf:
                totals.own_variance = totals.spread.variance()
        if is_float(expected := np.asarray(expected)):
            self._add_to_spread(self._numbers(expected))
            if self.saturation:
                self.saturation.add(_real(expected))

    def add_blank(self, expected: np.ndarray) -> None:
        """The float result for inputs of zeros, after all others. It shows any constant offsets."""
        if is_float(expected := np.asarray(expected)):
            masked = masked_values(values := self._numbers(expected))
            for totals, wanted in zip(self._groups, (~masked, masked), strict=True):
                totals.spread.note_blank(values, wanted & np.isfinite(values))

    def _add_to_spread(self, expected: np.ndarray) -> list[tuple[_Totals, np.ndarray]]:
        masked = masked_values(expected)
        groups = [(t, w) for t, w in zip(self._groups, (~masked, masked), strict=True) if w.any()]
        for totals, wanted in groups:
            totals.spread.add(expected, wanted & np.isfinite(expected))
        return groups

    @property
    def variance(self) -> float:
        """The square of the spread, without any masked values."""
        return self._groups[0].variance

    def _over_spread(self, mean_noise: Callable[[_Totals], float]) -> float:
        ratios = [0.0]
        for totals in (each for each in self._groups if each.noise):
            variance = totals.variance
            ratios.append(mean_noise(totals) / variance if variance else math.inf)
        return math.sqrt(max(ratios))

    @property
    def relative(self) -> float:
        """The error's root mean square over the spread; for labels, the share that differ."""
        if self.other_shapes:
            return math.inf
        if self.labels:
            return 1 - self.same_labels / self.labels
        measured = self._over_spread(lambda totals: totals.noise / max(totals.count, 1))
        if self.saturation and (variance := self._groups[0].spread.variance()):
            return max(measured, math.sqrt(self.saturation.mean_noise / variance))
        return measured

    @property
    def kl(self) -> float:
        """The mean KL divergence from the expected logits, or zero for other outputs."""
        return self.divergence / max(self.rows, 1)

    @property
    def decibels(self) -> float:
        """The signal-to-noise ratio."""
        return decibels_of(self.relative)

    @property
    def worst_decibels(self) -> float:
        """The signal-to-noise ratio of the worst sample, against the variance of all."""
        return decibels_of(self._over_spread(lambda totals: totals.worst_mean_noise))

    def __str__(self) -> str:
        parts = []
        if self.elements:
            parts.append(f"signal-to-noise {self.decibels:.1f} dB")
            if self.samples > 1:
                parts.append(f"worst sample {self.worst_decibels:.1f} dB")
            parts.append(f"largest error {self.largest:.3g}")
        if self.rows and self.are_logits:
            parts.append(f"KL divergence {self.kl:.2g}")
        if self.rows:
            choice = "next token" if self.are_logits else "top class"
            parts.append(f"same {choice} in {self.same_top} of {self.rows}")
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


def worst_error(errors: Iterable[OutputError]) -> float:
    return max((error.relative for error in errors), default=0.0)
