"""The ops that work value by value, with what each computes."""

import math
from collections.abc import Callable

import numpy as np
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.nodes import attribute

# Their other inputs are the bounds that they round between.
ROUNDINGS = (
    *("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxArgs"),
    *(f"QuantizeAndDequantize{version}" for version in ("", "V2", "V3", "V4")),
)

erf = np.vectorize(math.erf, [float])


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(x / 2)


def elu(x: np.ndarray) -> np.ndarray:
    return np.where(x < 0, np.expm1(np.minimum(x, 0)), x)


def softplus(x: np.ndarray) -> np.ndarray:
    return np.logaddexp(x, 0)


ELEMENTWISE: dict[str, Callable[..., np.ndarray]] = {
    "Abs": np.abs,
    "Add": np.add,
    "AddV2": np.add,
    "ClipByValue": np.clip,
    "Elu": elu,
    "Erf": erf,
    "Erfc": lambda x: 1 - erf(x),
    "Identity": np.asarray,
    "LeakyRelu": lambda x, alpha: np.where(x < 0, alpha * x, x),
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Pow": np.power,
    "RealDiv": np.divide,
    "Reciprocal": lambda x: 1 / x,
    "Relu": lambda x: np.maximum(x, 0),
    "Relu6": lambda x: np.clip(x, 0, 6),
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "Selu": lambda x: elu(x) * np.where(x < 0, 1.7580993408, 1.0507009874),
    "Sigmoid": sigmoid,
    "Softplus": softplus,
    "Sqrt": np.sqrt,
    "Square": np.square,
    "SquaredDifference": lambda a, b: np.square(a - b),
    "StopGradient": np.asarray,
    "Sub": np.subtract,
    "Tanh": np.tanh,
}
# These give or take bools.
CHOICES: dict[str, Callable[..., np.ndarray]] = {"Greater": np.greater, "SelectV2": np.where}
FUNCTIONS = ELEMENTWISE | CHOICES


def apply(node: NodeDef, inputs: list[np.ndarray]) -> np.ndarray:
    extra = [attribute(node, "alpha")] if node.op == "LeakyRelu" else []
    return FUNCTIONS[node.op](*inputs, *extra)
