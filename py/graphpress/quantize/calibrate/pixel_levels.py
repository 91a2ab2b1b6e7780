"""Lets an image that was made from 8-bit pixels keep its own 256 levels.

Zero must have a code, for padding. After `pixels / 127.5 - 1` every value then lies halfway between
two codes, where rounding loses most. Moved by half a step, the image loses nothing. The biases of
the convolutions that read it make up for the move, and only their padding is off by that much.
"""

import numpy as np

from graphpress.opset import int8
from graphpress.opset.arithmetic import Quantization
from graphpress.quantize.plan.plan import Plan

_TOLERANCE = 0.01  # Of a step.
_LEAST_LEVELS = 128  # Fewer could fit by chance, and say nothing of the range.


def images(plan: Plan) -> list[str]:
    """The tensors that are rounded from floats, only for convolutions to multiply."""
    found = {t for t, entry in plan.entries.items() if entry.activation == "NONE"}
    for layer in plan.layers.values():
        multiplied = layer.inputs[:1] if layer.op == int8.CONV2D and not layer.reads_floats else []
        found -= set(layer.code_operands[len(multiplied) :])
    return sorted(found - {*plan.gains, *plan.given})


class Levels:
    """Finds whether a tensor's values are those of 256 codes, if `least` gets the first."""

    def __init__(self, quantization: Quantization, least: float) -> None:
        self.quantization, self._least = quantization, least
        self.offset = least - quantization.bounds[0]  # Of each value from that of its code.
        self._is_used, self._fit = np.zeros(256, bool), abs(self.offset) < quantization.scale

    def add(self, values: np.ndarray) -> None:
        places = (values - self._least) / self.quantization.scale
        codes = np.rint(places).clip(0, 255)
        self._fit &= np.abs(places - codes).max(initial=0) < _TOLERANCE
        self._is_used[codes.astype(int)] = True

    @property
    def need_moving(self) -> bool:
        is_off = abs(self.offset) > _TOLERANCE * self.quantization.scale
        return bool(self._fit and is_off and self._is_used.sum() >= _LEAST_LEVELS)
