"""Predicts the noise that rounding adds to a weighted layer's output."""

import copy

import numpy as np

from graphpress.quantize.match.layers import Layer

# A channel's largest weight comes to about this code, once pairs are kept within bounds.
_LARGEST_CODE = 105


class NoiseModel:
    """`weight_share` is the weights' rounding noise, relative to that of rounding to nearest.

    `output_weights` say how much each output channel counts.
    """

    def __init__(
        self,
        layer: Layer,
        variance: np.ndarray,
        weight_share: float,
        output_weights: np.ndarray | None = None,
    ) -> None:
        filter = layer.grouped_filter()
        if output_weights is not None:
            filter = filter * np.sqrt(output_weights, dtype="f").reshape(len(filter), 1, 1, -1)
        groups, self._taps, inputs, _ = filter.shape
        self._variance = np.broadcast_to(variance, groups * inputs).reshape(groups, inputs)
        self._largest = np.abs(filter).max(1)
        self._weight_share = weight_share
        # The sum of the squared weights of each input channel.
        self.strengths = np.einsum("gtio,gtio->gi", filter, filter).ravel().astype(np.float64)

    @property
    def signal(self) -> float:
        return float(self.strengths @ self._variance.ravel())

    def given(self, variance: np.ndarray) -> "NoiseModel":
        """The same layer, with other inputs."""
        other = copy.copy(self)
        other._variance = variance.astype(np.float64).reshape(self._variance.shape)
        return other

    def noise(self, gains: np.ndarray, squared_step: float) -> float:
        """If the input's channels are multiplied by `gains`, and then rounded to such steps."""
        gains = np.broadcast_to(gains, self.strengths.shape).reshape(self._variance.shape)
        of_inputs = squared_step * (self.strengths @ gains.ravel() ** -2.0)
        steps = (self._largest / np.float32(gains[:, :, None])).max(1) / np.float64(_LARGEST_CODE)
        of_weights = self._taps * np.square(steps).sum(1) @ (self._variance * gains**2).sum(1)
        return float(of_inputs + self._weight_share * of_weights) / 12

    def balance(self, trusts_quiet_channels: bool = True) -> np.ndarray:
        """Returns, up to a factor, the gains that minimize input and weight noise together."""
        variance = self._variance.ravel()
        variance = variance if trusts_quiet_channels else variance + np.median(variance)
        strengths = self.strengths + self.strengths.mean() * 1e-6 + 1e-30
        return (strengths / (variance + variance.mean() * 1e-6 + 1e-30)) ** 0.25
