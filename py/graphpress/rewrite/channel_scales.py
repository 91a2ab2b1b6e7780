"""Gives the channels of a tensor scales of their own, so that one grid suits them all."""

import math
from collections.abc import Callable

import numpy as np

_DEAD = 1e-6  # Training leaves some channels this far below the largest.
# Scales are always used above the first gain in bits, and never below the second.
_AMPLE_GAIN, _LEAST_GAIN = 1.0, 0.25
_SCALING_NODES_BYTES = 200
_SHARED_PER_OCTAVE = 2

# Takes each channel's largest magnitude over the tensor's, and the tensor's number of elements.
# Returns a scale for each channel, and the gain in bits that would pay for them.
Scaling = Callable[[np.ndarray, int], tuple[np.ndarray, float]]


def stored_scale(peaks: np.ndarray, elements: int) -> tuple[np.ndarray, float]:
    cost = 8 * (4 * peaks.size + _SCALING_NODES_BYTES) / elements
    return peaks, min(max(cost, _LEAST_GAIN), _AMPLE_GAIN)


def shared_scale(peaks: np.ndarray, elements: int) -> tuple[np.ndarray, float]:
    """Rounds scales to a few mantissas, so that the weights still compress."""
    exponents = np.ceil(np.log2(peaks) * _SHARED_PER_OCTAVE) / _SHARED_PER_OCTAVE
    return np.ldexp(np.exp2(exponents % 1), (exponents // 1).astype(int)), _AMPLE_GAIN


def even_out(values: np.ndarray, scaling: Scaling) -> tuple[np.ndarray, list[np.ndarray]]:
    """Divides by a scale for each channel, along up to two axes.

    Folding a batch norm leaves a layer's outputs uneven, and the next layer's inputs too.
    """
    axes = {values.ndim - 1, values.ndim - 2, 0} if values.ndim > 1 else set()
    axes = {axis for axis in axes if values.size >= 4 * values.shape[axis]}
    scales: list[np.ndarray] = []
    while axes and len(scales) < 2:
        sizes, offers = np.abs(values), {}
        for axis in sorted(axes):
            peaks = _peaks(sizes, axis) / sizes.max()
            scale, price = scaling(np.maximum(peaks, np.float32(2**-100)), values.size)
            gain = math.log2(np.mean(scale[peaks > _DEAD] ** -2.0)) / 2
            offers[axis] = gain - price, scale
        profit, scale = offers[best := max(offers, key=lambda axis: offers[axis][0])]
        if profit < 0:
            break
        axes.remove(best)
        scales.append(scale.reshape(scale.shape[best:]))
        values = values / scale
    return values, scales


def _peaks(sizes: np.ndarray, axis: int) -> np.ndarray:
    others = tuple(each for each in range(sizes.ndim) if each != axis)
    return sizes.max(others, keepdims=True, initial=0)


def small_channel_share(values: np.ndarray, axis: int, ratio: float) -> float:
    """The share of the channels that are `ratio` times smaller than the largest."""
    peaks = _peaks(np.abs(values), axis)
    live = peaks[peaks > _DEAD * peaks.max(initial=0)]
    return float(np.mean(live < peaks.max() / ratio)) if live.size else 0
