"""Rounds a layer's weights so that its outputs, rather than the weights, change least."""

import numpy as np

from graphpress.opset import int8
from graphpress.opset.arithmetic import SMALLEST_SCALE, filter_scales
from graphpress.quantize.calibrate.moments import Moments
from graphpress.quantize.match.layers import Layer
from graphpress.quantize.plan.plan import Weights
from graphpress.rewrite.nearest_levels import nearest_levels

# GPTQ's damping, as a share of the mean variance. It limits overfitting to the samples.
_DAMPING = 0.01
_BLOCK, _CHOLESKY_BLOCK = 64, 128
_ON_THE_GRID = 0.01  # Of a step.
_TRAINED_ERROR = 1e-5  # Of the largest weight. It allows for a batch norm that was folded in.
# A channel of few weights may fit a slightly coarser grid much better. A deeper one takes the
# coarsest: passing errors on hides most of the loss, and without VNNI smaller codes are faster.
# A convolution with a range for each pixel takes the finest, since weights cause most of its error.
# So does a model with merged taps, and a layer where a few rows dominate, since passing errors on
# does little for those.
_SCALE_FACTORS = np.linspace(1, 1.25, 24, dtype=np.float32)
_DEEPEST_TO_SEARCH = 64
_MOST_WEIGHTS_TO_SEARCH = 1 << 20  # All scale factors are tried at once, in memory.


def round_weights(
    layer: Layer,
    gains: np.ndarray,
    centers: np.ndarray,
    seen: Moments | np.ndarray | None = None,
    keeps_trained_grid: bool = False,
    cancels_errors: bool = False,
    order: np.ndarray | None = None,
) -> Weights:
    """Rounds the weights of a layer whose input is (x - centers) * gains.

    If `seen` is the input channels' means, the bias corrects the mean error. If it is their
    moments, GPTQ rounds the weights first. With neither, `cancels_errors` makes each channel's
    errors sum to about zero, which suits inputs of one sign. `order` is the order in which the
    kernels read and pair the input's channels. The result's bias lacks the layer's own.
    """
    exact = layer.grouped_filter()
    groups, taps, inputs, outputs = exact.shape

    def by_window(values: np.ndarray) -> np.ndarray:
        channels = np.broadcast_to(values, groups * inputs).reshape(groups, inputs)
        return np.tile(channels, taps).astype(np.float32)

    gains, centers = by_window(gains), by_window(centers)
    weights = exact.reshape(groups, -1, outputs) / gains[:, :, None]
    is_depthwise = layer.op == int8.DEPTHWISE_CONV2D
    kernel_order = np.arange(inputs) if order is None or is_depthwise else order
    scales = filter_scales(
        layer.ungrouped(weights.reshape(exact.shape)[:, :, kernel_order]), is_depthwise
    )
    scales = scales.reshape(groups, 1, outputs)
    if keeps_trained_grid:
        scales = _trained_scales(weights, scales)
    steps, mean = weights / scales, centers
    codes = np.rint(steps)
    if isinstance(seen, Moments):
        mean, covariance = seen.mean_and_covariance()
        covariance *= gains[:, :, None]
        covariance *= gains[:, None]
        if np.isfinite(covariance).all() and np.abs(steps - codes).max() > _ON_THE_GRID:
            regularize(covariance, seen.count)
            partners = _partners(layer, kernel_order)
            prefers_finest = layer.needs_fine_weights or seen.dominant_share > 0.5
            codes, factor = _round_at_best_scale(steps, covariance, partners, prefers_finest)
            steps, scales = steps / factor, scales * factor
    elif seen is not None:
        mean = by_window(seen)
    elif cancels_errors:
        codes = nearest_levels(steps, [], (0, 2)).clip(-127, 127)
    # What the float layer gives for the mean input, less what the rounded one does.
    lost = ((mean - centers) * gains)[:, None] @ ((steps - codes) * scales)
    bias = lost + (centers * gains)[:, None].astype(np.float64) @ weights if centers.any() else lost
    filter = layer.ungrouped(codes.reshape(exact.shape)).astype(np.int8)
    return Weights(filter, scales.ravel(), bias.ravel())


def _trained_scales(weights: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The coarsest grid that each channel lies on, as after quantization-aware training."""
    largest = np.abs(weights).max(1, keepdims=True)
    shares, scales = weights / np.maximum(largest, SMALLEST_SCALE), others.copy()
    is_open = largest[:, 0] > 127 * SMALLEST_SCALE

    def fits(some: np.ndarray, steps: int) -> np.ndarray:
        return (np.abs(some * steps - np.rint(some * steps)) < _TRAINED_ERROR * steps).all(1)

    for steps in range(1, 128):
        groups, channels = np.nonzero(is_open & fits(shares[:, :_BLOCK], steps))
        is_found = fits(shares[groups, :, channels], steps)
        groups, channels = groups[is_found], channels[is_found]
        scales[groups, 0, channels] = largest[groups, 0, channels] / steps
        is_open[groups, channels] = False
    return scales


def _partners(layer: Layer, order: np.ndarray) -> np.ndarray:
    """For each weight of a window, the one that AVX2 pairs it with, or else -1."""
    assert layer.filter is not None
    _, taps, inputs, _ = layer.grouped_filter().shape
    places = np.arange(taps * inputs)
    if layer.op == int8.DEPTHWISE_CONV2D:
        return np.full_like(places, -1)
    length = len(places) // (layer.filter.shape[0] if layer.filter.ndim == 4 else 1)
    other = places % length ^ 1
    indices = places - places % inputs + order[places % inputs]
    partners = np.full_like(places, -1)
    partners[indices[other < length]] = indices[(places - places % length + other)[other < length]]
    return partners


def regularize(covariance: np.ndarray, count: int, least_shrinkage: float = 0) -> None:
    variances = np.maximum(np.einsum("gii->gi", covariance), 0)
    floor = _DAMPING * variances.mean(1, keepdims=True)
    # Shrink the correlations, which few rows overestimate.
    covariance *= min((count + 1) / (count + 1 + covariance.shape[1] / 2), 1 - least_shrinkage)
    np.einsum("gii->gi", covariance)[:] = variances + np.where(floor > 1e-30, floor, 1)


def _round_at_best_scale(
    steps: np.ndarray, covariance: np.ndarray, partners: np.ndarray, prefers_finest: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the codes, and a factor for each channel's scale."""
    groups, depth, outputs = steps.shape
    if depth > _DEEPEST_TO_SEARCH or steps.size > _MOST_WEIGHTS_TO_SEARCH:
        factor = _SCALE_FACTORS[:1] if prefers_finest else _SCALE_FACTORS[-1:]
        return _gptq(steps / factor, covariance, partners), factor
    tried = (steps[..., None] / _SCALE_FACTORS).reshape(groups, depth, -1)
    codes = _gptq(tried, covariance, partners)
    errors = tried - codes
    noise = (errors * (covariance @ errors)).sum(1).reshape(groups, 1, outputs, -1)
    best = (noise * _SCALE_FACTORS**2).argmin(-1, keepdims=True)
    codes = np.take_along_axis(codes.reshape(*steps.shape, -1), best, -1)
    return codes[..., 0], _SCALE_FACTORS[best[..., 0]]


def cholesky(matrices: np.ndarray) -> np.ndarray:
    """Overwrites the lower triangles. NumPy's own is in float64, and several times slower."""
    for first in range(0, matrices.shape[1], _CHOLESKY_BLOCK):
        block, width = slice(first, first + _CHOLESKY_BLOCK), _CHOLESKY_BLOCK
        columns = matrices[:, first:, block]
        columns -= matrices[:, first:, :first] @ matrices[:, block, :first].swapaxes(1, 2)
        corner = np.linalg.cholesky(columns[:, :width])
        if columns.shape[1] > width:
            columns[:, width:] = columns[:, width:] @ np.linalg.inv(corner).swapaxes(1, 2)
        columns[:, :width] = corner
    return matrices


def _gptq(steps: np.ndarray, covariance: np.ndarray, partners: np.ndarray) -> np.ndarray:
    """GPTQ, with the inputs of most variance first. `steps` is [groups, depth, outputs]."""
    depth = steps.shape[1]
    rising = np.argsort(np.einsum("gii->i", covariance), kind="stable")
    lower = cholesky(covariance.take(rising, 1).take(rising, 2))
    lower /= np.einsum("gii->gi", lower)[:, None].copy()
    # Column k says how much of each earlier weight's error the k-th should make up for.
    shares = lower[:, ::-1, ::-1]
    order = rising[::-1]
    codes, errors = np.zeros_like(steps), np.zeros_like(steps)
    is_rounded = np.zeros(depth + 1, bool)  # The last is for a partner of -1.
    for first in range(0, depth, _BLOCK):
        block = slice(first, first + _BLOCK)
        rows = np.ascontiguousarray(shares[:, : first + _BLOCK, block]).swapaxes(1, 2)
        targets = steps[:, order[block]] + rows[:, :, :first] @ errors[:, :first]
        within = np.ascontiguousarray(rows[:, :, first:])
        for k, place in enumerate(order[block].tolist(), first):
            done = k - first
            code = targets[:, done] + (within[:, done, None, :done] @ errors[:, first:k])[:, 0]
            # NumPy's clip takes several times as long on so few values.
            code = np.minimum(np.maximum(np.rint(code), -127), 127)
            if is_rounded[partner := partners[place]]:
                others = codes[:, partner]
                code = np.minimum(np.maximum(code, -128 - others), 128 - others)
            codes[:, place], errors[:, k], is_rounded[place] = code, steps[:, place] - code, True
    return codes
