"""Estimates the error of probabilities that are nearly all saturated.

One sample that leaves saturation then makes almost all of the error, so a model can pass by luck.
But every sample shows how wrong its logits are: its error, over its slope. Their mean error,
applied to all the slopes, is what other such samples should expect.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from graphpress.graph.index import Graph
from graphpress.graph.nodes import port_of

_SAME_VALUES = ("Identity", "IdentityN", "Reshape", "Squeeze", "ExpandDims")
_LEAST_SLOPE = 1e-20  # Below it, kernels differ in where they stop.
_FEW = 1 / 6  # Of the samples.


def gives_probabilities(graph: Graph, tensor: str) -> bool:
    while graph[tensor].op in _SAME_VALUES:
        tensor = graph[tensor].input[port_of(tensor)]
    return graph[tensor].op in ("Sigmoid", "Softmax")


@dataclass
class Saturation:
    _squared_slopes: list[float] = field(default_factory=list)  # Each sample's sum.
    _count: int = 0
    _samples: list[tuple[float, float]] = field(default_factory=list)  # Slope, and logits' error.

    def add(self, expected: np.ndarray, squared_error: float | None = None) -> None:
        """A float result, with the sum of its squared errors if it was compared."""
        squared_slope = float(np.nansum(np.square(expected * (1 - expected), dtype=np.float64)))
        self._squared_slopes.append(squared_slope)
        self._count += expected.size
        if squared_error is not None and squared_slope > _LEAST_SLOPE**2:
            # In saturation, a probability grows exponentially with its logit.
            error = math.log1p(math.sqrt(squared_error / squared_slope))
            self._samples.append((squared_slope, error))

    @property
    def mean_noise(self) -> float:
        """The squared error to expect of one value. It is zero if enough samples show it anyway."""
        slopes = np.array(self._squared_slopes)
        if not self._samples or _effective_count(slopes) > _FEW * len(slopes):
            return 0.0
        # Deep in saturation logits are large, and so are their errors.
        errors = [error for _, error in sorted(self._samples)[len(self._samples) // 2 :]]
        return float(np.mean(np.square(errors))) * float(slopes.sum()) / self._count


def _effective_count(weights: np.ndarray) -> float:
    """How many samples of equal weight would tell as much."""
    return float(1 / np.square(weights / weights.sum()).sum())
