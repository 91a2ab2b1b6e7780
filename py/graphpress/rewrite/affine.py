"""Recognizes nodes that compute x * scale + shift with constant factors.

Biases, input scaling and every spelling of an inference batch norm are chains of these.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.nodes import attribute, control_inputs

_GLOBAL_NORM = "BatchNormWithGlobalNormalization"
BATCH_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", _GLOBAL_NORM)
_ARITHMETIC = ("Add", "AddV2", "Sub", "Mul", "RealDiv", "Div")
OPS = (*BATCH_NORMS, *_ARITHMETIC, "BiasAdd", "BiasAddV1", "Neg")

ValueOf = Callable[[str], np.ndarray | None]  # A tensor's value, if it is a constant.


@dataclass(frozen=True)
class Affine:
    """`scale` and `shift` hold one value, or one for each channel."""

    source: str
    scale: np.ndarray
    shift: np.ndarray

    @staticmethod
    def identity(source: str) -> "Affine":
        return Affine(source, np.ones(1), np.zeros(1))

    def then(self, after: "Affine") -> "Affine":
        return Affine(self.source, self.scale * after.scale, self.shift * after.scale + after.shift)


def match_affine(
    value_of: ValueOf, node: NodeDef, rank: int, channels: int | None, axis: int = -1
) -> Affine | None:
    """Reads a float node as a map of each channel of a tensor, if it is one."""
    if node.op not in OPS or not attribute(node, "T").is_floating or control_inputs(node):
        return None
    with np.errstate(all="ignore"):
        found = _broadcast_factors(value_of, node, rank)
    if found is None:
        return None
    source, *factors = found
    for factor in factors:
        shape = (1,) * (rank - np.ndim(factor)) + np.shape(factor)
        per_channel = np.size(factor) == 1 or np.size(factor) == shape[axis] == channels
        if len(shape) != rank or not per_channel or not np.isfinite(factor).all():
            return None
    return Affine(source, *(np.ravel(factor).astype(np.float64) for factor in factors))


def _broadcast_factors(value_of: ValueOf, node: NodeDef, rank: int) -> tuple | None:
    """The source, with a scale and shift that broadcast against it."""
    if node.op == "Neg":
        return node.input[0], -1, 0
    if node.op in _ARITHMETIC:
        return _arithmetic(value_of, node)
    constants = [value_of(edge) for edge in node.input[1:]]
    channels_first = (attribute(node, "data_format") or "").startswith("NC")
    shape = (-1, *(1,) * (rank - 2)) if channels_first else (-1,)
    values = [value.astype(np.float64).reshape(shape) for value in constants if value is not None]
    if len(values) < len(constants) or attribute(node, "is_training"):
        return None
    if len({value.size for value in values}) > 1:
        return None
    if len(values) == 1:
        return node.input[0], 1, values[0]
    if node.op == _GLOBAL_NORM:
        mean, variance, beta, gamma = values
        gamma = gamma if attribute(node, "scale_after_normalization") else np.ones(1)
        epsilon = attribute(node, "variance_epsilon")
    else:
        gamma, beta, mean, variance = values
        epsilon = attribute(node, "epsilon")
    scale = gamma / np.sqrt(variance + epsilon)
    return node.input[0], scale, beta - mean * scale


def _arithmetic(value_of: ValueOf, node: NodeDef) -> tuple | None:
    left, right = node.input
    if (value := value_of(right)) is not None:
        value = value.astype(np.float64)
        factors = {"Sub": (1, -value), "Mul": (value, 0)}
        factors["RealDiv"] = factors["Div"] = (1 / value, 0)
        return left, *factors.get(node.op, (1, value))
    if (value := value_of(left)) is not None and node.op not in ("RealDiv", "Div"):
        value = value.astype(np.float64)
        return right, *{"Sub": (-1, value), "Mul": (value, 0)}.get(node.op, (1, value))
    return None
