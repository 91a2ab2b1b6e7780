"""The 8-bit layers' activations, in TensorFlow's own ops."""

import math

import numpy as np

from graphpress.rewrite.builder import Builder

_SINGLE_OPS = {"RELU": "Relu", "RELU6": "Relu6", "SIGMOID": "Sigmoid", "TANH": "Tanh"}


def activate(add: Builder, x: str, activation: str, slopes: np.ndarray) -> str:
    def times(tensor: str, factor: float | np.ndarray) -> str:
        return add.op("Mul", tensor, add.floats(np.squeeze(factor)))

    def plus(tensor: str, term: float) -> str:
        return add.op("AddV2", tensor, add.floats(np.array(term)))

    match activation:
        case "NONE":
            return x
        case "PRELU":
            below = add.op("Minimum", x, add.floats(np.zeros(())))
            return add.op("AddV2", add.op("Relu", x), times(below, slopes))
        case "HARD_SIGMOID":
            return times(add.op("Relu6", plus(x, 3)), 1 / 6)
        case "SWISH" | "HARD_SWISH":
            gate = activate(add, x, activation.replace("SWISH", "SIGMOID"), slopes)
            return add.op("Mul", x, gate)
        case "GELU":
            return add.op("Mul", times(x, 0.5), plus(add.op("Erf", times(x, math.sqrt(0.5))), 1))
        case "GELU_TANH":
            cubic = add.op("Mul", x, plus(times(add.op("Square", x), 0.044715), 1))
            gate = plus(add.op("Tanh", times(cubic, math.sqrt(2 / math.pi))), 1)
            return add.op("Mul", times(x, 0.5), gate)
    return add.op(_SINGLE_OPS[activation], x)
