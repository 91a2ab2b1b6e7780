"""Measures what rounding its operands costs a layer of attention.

A softmax magnifies the errors of large scores, so some layers need their products in float.
"""

import math
from collections.abc import Mapping

import numpy as np

from graphpress.quantize.match.attention import Attention
from graphpress.quantize.plan.plan import Plan

# As in the engine.
_KEYS_PER_TILE, _LEAST_QUERIES, _LARGEST_DEPTH = 64, 4, 512
_QUERIES_TO_TRY = 32
# Of the noise to the signal. Rounding the result for the next dense layer costs about as much.
_LARGEST_NOISE = 10 ** (-33 / 10)
# With less of the multiply-adds, rounding saves less time, and so must cost less.
_LARGE_SHARE = 0.1


def share_of_work(plan: Plan) -> float:
    """Attention's share of the multiply-adds in a call."""
    own = 0
    for attention in plan.attention:
        query, _, value = attention.operands
        shape = plan.call_specs[value.tensor].shape
        keys = (shape[value.axes[-2]] if shape else None) or 1
        sizes = zip(plan.call_specs[query.tensor].shape or (), query.part, strict=False)
        parts = math.prod(size or 1 for size, index in sizes if index >= 0)
        own += keys * (plan.size_of(query.tensor) // parts + plan.size_of(attention.name))
    others = sum(map(plan.multiply_adds_of, plan.weighted_layers()))
    return own / max(own + others, 1)


class AttentionError:
    def __init__(self, attention: Attention) -> None:
        self._attention = attention
        self._signal = self._noise = 0.0

    def is_small(self, share_of_work: float) -> bool:
        """False too if the engine would have rounded no sample."""
        allowance = min(share_of_work / _LARGE_SHARE, 1) ** 2
        return self._noise < allowance * _LARGEST_NOISE * self._signal

    def add(self, values: Mapping[str, np.ndarray]) -> None:
        operands = [each.read(values[each.tensor]) for each in self._attention.operands]
        if windows := self._attention.windows:
            operands = [x.reshape(len(x) // windows, windows, *x.shape[1:]) for x in operands]
        query, key, value = operands
        count, depth = query.shape[-2:]
        if count < _LEAST_QUERIES or depth > _LARGEST_DEPTH or not (key.size and value.size):
            return
        rows = np.unique(np.linspace(0, count - 1, _QUERIES_TO_TRY).astype(int))
        query = query[..., rows, :]
        with np.errstate(all="ignore"):
            exact = self._weights(query, key, values, rows) @ value
            weights = self._weights(_rounded(query, 127), _rounded(key, 127), values, rows)
            scales = _scales(value, 127)
            weights, codes = weights * scales.swapaxes(-1, -2), np.rint(value / scales)
            tiles = [
                slice(i, i + _KEYS_PER_TILE) for i in range(0, codes.shape[-2], _KEYS_PER_TILE)
            ]
            result = sum(_rounded(weights[..., tile], 255) @ codes[..., tile, :] for tile in tiles)
            self._signal += np.nansum(np.square(exact, dtype=np.float64))
            self._noise += np.nansum(np.square(result - exact, dtype=np.float64))

    def _weights(
        self, query: np.ndarray, key: np.ndarray, values: Mapping[str, np.ndarray], rows: np.ndarray
    ) -> np.ndarray:
        def table(tensor: str) -> np.ndarray:
            whole = np.atleast_2d(values[tensor])
            return whole if whole.shape[-2] == 1 else whole[..., rows, :]

        layer, keeps = self._attention, np.array(True)
        scores = query @ key.swapaxes(-1, -2) * np.float32(layer.scale)
        if layer.score_cap:
            scores = np.tanh(scores / layer.score_cap) * layer.score_cap
        for bias in layer.biases:
            scores = scores + table(bias.tensor) * np.float32(bias.factor)
        if layer.mask:
            keeps = table(layer.mask) != layer.inverts_mask
            scores = np.where(keeps, scores, np.float32(layer.masked_score))
        powers = np.exp(scores - scores.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True) * (keeps | (not layer.zeroes_masked))


def _scales(rows: np.ndarray, largest_code: int) -> np.ndarray:
    return np.maximum(np.abs(rows).max(-1, keepdims=True) / largest_code, 1e-30)


def _rounded(rows: np.ndarray, largest_code: int) -> np.ndarray:
    scales = _scales(rows, largest_code)
    return np.rint(rows / scales) * scales
