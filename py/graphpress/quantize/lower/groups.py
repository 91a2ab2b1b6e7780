"""Writes a layer whose weights are in groups."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from graphpress.opset import int8
from graphpress.opset.groups import GroupedWeights
from graphpress.quantize.match.layers import CLAMPS, Layer
from graphpress.rewrite.builder import Builder

Store = Callable[[str, object, tf.DType], str]  # Takes a constant's role, value and type.


def put_grouped(
    add: Builder, layer: Layer, inputs: list[str], weights: GroupedWeights, store: Store
) -> None:
    """`inputs` are floats: the layer's own, and then any residual."""
    constants = [
        store("filter", weights.blocks, tf.uint8),
        store("scales", weights.scales, tf.bfloat16),
        store("multipliers", weights.multipliers, tf.float32),
    ]
    attributes = layer.attributes | {"T": None, "bits": weights.bits, "shape": list(weights.shape)}
    if layer.op == int8.GROUP_MATMUL:
        bias = weights.bias + layer.bias_or_zero
        constants += [
            store("offsets", weights.offsets, tf.float32),
            store("bias", bias, tf.float32),
        ]
    if layer.activation not in CLAMPS and (layer.curve_gains != 1).any():
        attributes["gains"] = layer.curve_gains.tolist()
    x, *residual = inputs
    if residual:
        attributes["activation"] = "NONE"
    result = add.op(layer.op, x, *constants, **attributes)
    if residual:
        result = add.op(int8.ARITHMETIC, result, *residual, T=None, operation="ADD")
    if residual and layer.activation != "NONE":
        unit, one, zero = (store("unit", np.array(x), tf.float32) for x in ([1, 0], [1], [0]))
        clamp = {"activation": layer.activation, "out_type": tf.float32}
        result = add.op(int8.ACTIVATION, result, unit, unit, one, zero, **clamp)
    add.finish(result)
