"""The bounds on a layer's input and results, past which a sample gets ranges of its own."""

import itertools
from typing import NamedTuple

import numpy as np

from graphpress.quantize.plan.channel_statistics import ChannelStatistics
from graphpress.rewrite.affine import Affine

_LARGEST = float(np.finfo(np.float32).max)
# Of the range, on each side. Less would send ordinary samples down the slow path.
MARGIN = 0.1
# Where a sample that is out of bounds is an error, it must be well outside.
MARGIN_FOR_ERRORS = 1.0
# By Markov's inequality, only a hundredth of the samples can pass a hundred times the mean.
_FALSE_ALARMS = 0.01
_MOST_UNUSUAL_SHARE = 1 / 8


class Span(NamedTuple):
    """A range that holds zero."""

    low: float = 0.0
    high: float = 0.0

    @staticmethod
    def of(statistics: ChannelStatistics | None, affine: Affine) -> "Span":
        """Returns the range of the observed values, after an affine map."""
        if statistics is None or not np.isfinite(statistics.least).all():
            return Span()
        ends = np.array([statistics.least, statistics.most]) * affine.scale + affine.shift
        return Span(float(ends.min(initial=0)), float(ends.max(initial=0)))

    def joined(self, other: tuple[float, float]) -> "Span":
        return Span(min(self.low, other[0]), max(self.high, other[1]))

    def attributes(
        self, affine: Affine, margin: float, activation: str = "NONE"
    ) -> dict[str, list]:
        """The bounds of the values that an affine map and an activation take into this range."""
        extra = margin * (self.high - self.low) / (2 if self.low and self.high else 1)
        # Where the range ends at zero, a small value on the other side is well outside.
        low, high = self.low - extra * (1 if self.low else 0.25), self.high + extra
        if activation in ("RELU", "RELU6"):
            low = -np.inf
        if activation == "RELU6" and high >= 6:
            high = np.inf
        with np.errstate(all="ignore"):
            ends = (np.array([[low], [high]]) - affine.shift) / affine.scale
        ends = np.where(affine.scale == 0, [[-np.inf], [np.inf]], np.sort(ends, 0))
        lows, highs = (row[:1] if (row == row[0]).all() else row for row in ends)
        return {
            "input_lows": lows.clip(-_LARGEST, _LARGEST).tolist(),
            "input_highs": highs.clip(-_LARGEST, _LARGEST).tolist(),
        }


def usual_codes(
    shape: tuple[int | None, ...] | None, at_ends: tuple[float, float]
) -> dict[str, object]:
    """The attributes by which a layer notices that its range has clipped a sample.

    `at_ends` are the shares of the codes that are 0, and that are 255.
    """
    if shape and (shape[0] or 1) > 1 and None in shape:  # The samples lie along another axis.
        return {}
    limits = [share / _FALSE_ALARMS for share in at_ends]
    # An end that many values reach, such as a ReLU's zero or a sigmoid's one, tells nothing.
    tells = [limit <= _MOST_UNUSUAL_SHARE for limit in limits]
    if not any(tells):
        return {}
    return {
        "usual_codes": [int(tells[0]), 255 - tells[1]],
        "unusual_share": sum(itertools.compress(limits, tells)),
    }
