"""Rounds one matrix in groups.

The input is centered, balanced against the weights, and rotated, which spreads its outliers and
theirs over a group. GPTQ then passes each weight's error on to the weights that follow.
"""

import numpy as np

from graphpress.opset import groups
from graphpress.opset.groups import BLOCK_CHANNELS, GROUP_INPUTS, GroupedWeights
from graphpress.quantize.calibrate.rounding import cholesky, regularize
from graphpress.quantize.grouped.inputs import Seen

# The squared error of rounding normal values, over their own square, by bits.
NOISE = {4: 9.5e-3, 5: 2.5e-3, 6: 6.2e-4, 8: 3.7e-5}
# The codes that a group's largest weight is tried at, as shares of the lowest code.
_REACHES = {4: (0.92, 1, 1.08, 1.16, 1.26), 5: (0.95, 1, 1.05, 1.1, 1.16), 6: (0.97, 1, 1.03, 1.07)}
# A variance is drawn towards that which gives its input the median effect, as by so many rows.
_PRIOR_ROWS, _LEAST_PRIOR_SHARE = 32, 0.02
_GAIN_BOUNDS = (1e-12, 1e12)
_WEIGHTS_AT_ONCE = 1 << 21
_STRIP = 16
_LOOKUP_SHARE = 0.5  # Of the median variance.


class Rounding:
    """`matrix` is [inputs, outputs]. If `is_table`, lookups read its columns too."""

    def __init__(self, matrix: np.ndarray, seen: Seen | None, is_table: bool) -> None:
        self._matrix, depth = matrix, len(matrix)
        seen = seen or Seen(0, np.zeros(depth), np.zeros(depth), None)
        strengths = np.einsum("io,io->i", matrix, matrix, dtype=np.float64)
        strengths = np.maximum(strengths, strengths.max() * 1e-24 + 1e-60)
        variances = _drawn_to_prior(seen, strengths)
        if is_table:  # A lookup needs each input alike.
            variances += _LOOKUP_SHARE * np.median(variances)
        gains = (strengths / variances) ** 0.25
        gains = np.clip(gains / np.median(gains), *_GAIN_BOUNDS)
        # Without random signs, an input whose values are alike would rotate into one huge value.
        signs = np.random.default_rng(0).choice([-1, 1], depth)
        self.multipliers = (gains * signs).astype(np.float32)
        self._mean = seen.mean.astype(np.float32)
        self._shares, self._residual_variance = _feedback(seen, variances, self.multipliers)

    def output_variances(self) -> np.ndarray:
        """Of each output's error, once multiplied by NOISE."""
        matrix, factors = self._matrix, self.multipliers.astype(np.float64) ** -2
        squares = np.einsum("io,io,i->o", matrix, matrix, factors, dtype=np.float64)
        return squares / len(matrix) * self._residual_variance

    def rounded(self, bits: int) -> GroupedWeights:
        matrix, divisors = self._matrix, self.multipliers[:, None] * GROUP_INPUTS
        inputs, outputs = matrix.shape
        width = BLOCK_CHANNELS * max(_WEIGHTS_AT_ONCE // inputs // BLOCK_CHANNELS, 1)
        blocks, scales = [], []
        for first in range(0, outputs, width):
            some = np.ascontiguousarray(matrix[:, first : first + width]) / divisors
            some = np.pad(some, [(0, 0), (0, -some.shape[1] % BLOCK_CHANNELS)])
            codes, own_scales = _round(groups.rotated(some), self._shares, bits)
            blocks.append(groups.pack(codes, bits))
            scales.append(own_scales.reshape(len(own_scales), -1, BLOCK_CHANNELS).swapaxes(0, 1))
        offsets, bias = np.zeros((2, 1), np.float32)
        if self._mean.any():
            offsets = -self._mean * self.multipliers
            bias = np.einsum("i,io->o", self._mean, matrix, dtype=np.float64).astype(np.float32)
        packed = np.concatenate(blocks), np.concatenate(scales)
        return GroupedWeights(bits, (inputs, outputs), *packed, self.multipliers, offsets, bias)


def _prior_share(seen: Seen) -> float:
    return max(_PRIOR_ROWS / (seen.rows + _PRIOR_ROWS), _LEAST_PRIOR_SHARE)


def _drawn_to_prior(seen: Seen, strengths: np.ndarray) -> np.ndarray:
    effects = seen.variances * strengths
    if not effects.any():
        return 1 / strengths
    share = _prior_share(seen)
    return (1 - share) * seen.variances + share * np.median(effects[effects > 0]) / strengths


def _feedback(
    seen: Seen, variances: np.ndarray, multipliers: np.ndarray
) -> tuple[np.ndarray | None, float]:
    """Row k of the first result says how much of each earlier error the k-th weight makes up for.

    The second is the inputs' total variance, less what that takes away.
    """
    variances = variances * multipliers.astype(np.float64) ** 2
    if (covariance := seen.covariance) is None or not np.isfinite(covariance).all():
        return None, float(variances.sum())
    unit = variances.mean()
    factors = (multipliers / np.sqrt(unit)).astype(np.float32)
    covariance *= factors[:, None]
    covariance *= factors
    np.fill_diagonal(covariance, variances / unit)
    # The prior lowers large variances. Their covariances must fall as much, or none could be real.
    regularize(covariance[None], seen.rows, _prior_share(seen))
    covariance = groups.rotated(groups.rotated(covariance).T) / GROUP_INPUTS
    np.einsum("ii->i", covariance)[:] += 1e-3  # Padding leaves directions that no input has.
    lower = cholesky(np.ascontiguousarray(covariance[None, ::-1, ::-1]))[0]
    pivots = lower.diagonal().copy()
    shares = np.ascontiguousarray((lower / pivots)[::-1, ::-1].T)
    return shares, float(np.square(pivots).sum() * unit)


def _round(
    weights: np.ndarray, shares: np.ndarray | None, bits: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the codes and each group's scales. It leaves the errors in `weights`."""
    lowest, highest = -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
    codes = np.empty(weights.shape, np.int8)
    scales = np.empty((len(weights) // GROUP_INPUTS, weights.shape[1]), np.float32)
    for group, first in enumerate(range(0, len(weights), GROUP_INPUTS)):
        own = slice(first, first + GROUP_INPUTS)
        targets = weights[own] + (0 if shares is None else shares[own, :first] @ weights[:first])
        scale = scales[group] = _best_scales(targets, bits)
        if shares is None:
            codes[own] = np.rint(targets / scale).clip(lowest, highest)
            continue
        for k in range(first, own.stop):
            start = k - k % _STRIP
            if k == start > first:
                strip = slice(k, k + _STRIP)
                targets[k - first :][:_STRIP] += shares[strip, first:k] @ weights[first:k]
            code = np.rint((targets[k - first] + shares[k, start:k] @ weights[start:k]) / scale)
            codes[k] = code = np.minimum(np.maximum(code, lowest), highest)
            weights[k] -= code * scale
    return codes, scales


def _best_scales(targets: np.ndarray, bits: int) -> np.ndarray:
    """A scale's sign gives the side with the largest weight the one further code."""
    half = 2 ** (bits - 1)
    low, high = targets.min(0), targets.max(0)
    extreme = np.where(high > -low, -high, -low)
    extreme[np.abs(extreme) < 1e-25] = 1e-25  # Keeps clear of denormals.
    tried = [groups.as_bfloat16(extreme / (half * reach)) for reach in _REACHES.get(bits, (1,))]
    if len(tried) == 1:
        return tried[0]
    errors = []
    for scale in tried:
        steps = targets / scale
        steps -= np.rint(steps).clip(-half, half - 1)
        errors.append(np.einsum("io,io->o", steps, steps) * np.square(scale / extreme))
    return np.choose(np.argmin(errors, 0), tried)
