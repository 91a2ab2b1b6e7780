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


ELEMENTWISE: dict[str, Callable[..., np.ndarray]] = {
    "Abs": np.abs,
    "Add": np.add,
    "AddV2": np.add,
    "ClipByValue": np.clip,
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
    "Relu": lambda x: np.maximum(x, 0),
    "Relu6": lambda x: np.clip(x, 0, 6),
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "Sigmoid": sigmoid,
    "Sqrt": np.sqrt,
    "Square": np.square,
    "SquaredDifference": lambda a, b: np.square(a - b),
    "StopGradient": np.asarray,
    "Sub": np.subtract,
    "Tanh": np.tanh,
}


def apply(node: NodeDef, inputs: list[np.ndarray]) -> np.ndarray:
    extra = [attribute(node, "alpha")] if node.op == "LeakyRelu" else []
    return ELEMENTWISE[node.op](*inputs, *extra)
