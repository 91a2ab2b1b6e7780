"""The 8-bit layers' activations, in TensorFlow's own ops."""

import math

import numpy as np

from graphpress.rewrite.builder import Builder

# As in tools/kernels/simd/curves.h: where a tail ends, a polynomial, and how often to square it.
_TAILS = {
    "FAST_GELU": (
        3.8016419,
        (-0.00603666, 0.0482505796, -0.0713370203, -0.280705813, 0.708003303),
        1,
    ),
    "FAST_SWISH": (
        11.3432833,
        (-0.000149603781, 0.00271516088, -0.0135999915, -0.0575796778, 0.917004043),
        3,
    ),
}


def activate(add: Builder, x: str, activation: str, slopes: np.ndarray) -> str:
    def times(tensor: str, factor: float | np.ndarray) -> str:
        return add.op("Mul", tensor, add.floats(np.squeeze(factor)))

    def plus(tensor: str, term: float) -> str:
        return add.op("AddV2", tensor, add.floats(np.array(term)))

    match activation:
        case "NONE":
            return x
        case "PRELU" | "ELU":
            below = add.op("Minimum", x, add.floats(np.zeros(())))
            below = add.op("Elu", below) if activation == "ELU" else below
            return add.op("AddV2", add.op("Relu", x), times(below, slopes))
        case "HARD_SIGMOID":
            return times(add.op("Relu6", plus(x, 3)), 1 / 6)
        case "SWISH" | "HARD_SWISH":
            gate = activate(add, x, activation.replace("SWISH", "SIGMOID"), slopes)
            return add.op("Mul", x, gate)
        case "MISH":
            return add.op("Mul", x, add.op("Tanh", add.op("Softplus", x)))
        case "FAST_GELU" | "FAST_SWISH":
            end, coefficients, squarings = _TAILS[activation]
            size = add.op("Minimum", add.op("Abs", x), add.floats(np.array(end)))
            tail = add.floats(np.array(coefficients[0]))
            for coefficient in coefficients[1:]:
                tail = plus(add.op("Mul", tail, size), coefficient)
            for _ in range(squarings):
                tail = add.op("Square", tail)
            return add.op("Sub", add.op("Relu", x), add.op("Mul", tail, size))
        case "GELU":
            return add.op("Mul", times(x, 0.5), plus(add.op("Erf", times(x, math.sqrt(0.5))), 1))
        case "GELU_TANH":
            cubic = add.op("Mul", x, plus(times(add.op("Square", x), 0.044715), 1))
            gate = plus(add.op("Tanh", times(cubic, math.sqrt(2 / math.pi))), 1)
            return add.op("Mul", times(x, 0.5), gate)
    return add.op(activation.capitalize(), x)
