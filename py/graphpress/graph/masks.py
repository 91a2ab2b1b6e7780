"""Recognizes masks: huge values, such as attention's -1e9, that no 8-bit range can share.

The less is known about where a value comes from, the larger it must be to count as a mask.
"""

import numpy as np

_IN_A_GAP, _GAP = 100, 20  # For values that are `_GAP` times as large as all others.
_IN_A_PATTERN = 1e3  # For a constant that the graph applies as it would a mask.
_AMONG_WEIGHTS = 1e4  # Trained weights are never this large.
_ANYWHERE = 1e8


def masked_values(values: np.ndarray) -> np.ndarray:
    """Returns which elements of a computed tensor are under a mask."""
    sizes = np.abs(np.where(np.isfinite(values), values, 0))
    largest = float(sizes.max(initial=0))
    if largest < _IN_A_GAP:
        return np.zeros(values.shape, bool)
    is_far = sizes > largest / 4
    rest = float(sizes.max(initial=0, where=~is_far))
    return is_far if 0 < rest < largest / _GAP else values < -_ANYWHERE


def may_be_masked(values: np.ndarray) -> np.ndarray:
    """Like `masked_values`, but by each element's own size."""
    return values <= -_AMONG_WEIGHTS


def holds_mask(weights: np.ndarray) -> bool:
    """Whether a constant has values too large to round. NaN and infinity count."""
    return not np.abs(weights).max(initial=0) < _AMONG_WEIGHTS


def is_mask_factor(value: float, multiplies_flags: bool) -> bool:
    """For a scalar that fills a tensor or multiplies one, as in (1 - flags) * -1e4."""
    return abs(value) >= (_IN_A_PATTERN if multiplies_flags else _ANYWHERE)


def is_mask_filler(value: float) -> bool:
    """For a scalar that a Select or a Pad puts in the place of other values."""
    return value <= -_IN_A_PATTERN


def is_additive_mask(table: np.ndarray) -> bool:
    """For a constant that is added, such as a causal mask: it has both huge and small values."""
    is_masked = table <= -_IN_A_PATTERN
    others = np.abs(table[~is_masked])
    return bool(is_masked.any() and others.size and others.max() < _IN_A_PATTERN / 10)
