"""How far an output is from what it should be, for every type of output."""

import math

import numpy as np

from graphpress.data.dtypes import is_float
from graphpress.graph.masks import may_be_masked


def distance(expected: np.ndarray, actual: np.ndarray) -> float:
    """The largest error as a share of the largest value; for labels, the share that differ."""
    if expected.shape != actual.shape or (expected.dtype != actual.dtype and is_float(expected)):
        return math.inf
    if not is_float(expected):
        return float(np.mean(expected != actual)) if expected.size else 0.0
    known = np.isfinite(expected)
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    expected, actual = expected[known].astype(wide), actual[known].astype(wide)
    sizes = np.abs(expected)
    scale = sizes[~may_be_masked(expected.real)].max(initial=0) or 1e-3
    errors = np.abs(actual - expected) / np.maximum(sizes, scale)
    return float(np.nan_to_num(errors, nan=math.inf, posinf=math.inf).max(initial=0))


def describe_change(expected: np.ndarray, actual: np.ndarray) -> str:
    if expected.shape != actual.shape or expected.dtype.kind != actual.dtype.kind:
        return f"from {expected.dtype}{list(expected.shape)} to {actual.dtype}{list(actual.shape)}"
    share = distance(expected, actual)
    return (
        f"by {share:.2g} of its largest value"
        if is_float(expected)
        else f"in {share:.1%} of its values"
    )
