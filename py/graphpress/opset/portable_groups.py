"""--portable for grouped layers. Their weights stay packed in the file."""

import numpy as np
import tensorflow as tf

from graphpress.opset import groups
from graphpress.opset.float_builder import FloatBuilder
from graphpress.opset.groups import BLOCK_CHANNELS, GROUP_INPUTS

_HADAMARD = "eightbit_hadamard"  # All layers share it.
_LEAST_SCALE = 1e-30
_LINE_BYTES = 4 * BLOCK_CHANNELS


def group_matmul(add: FloatBuilder) -> str:
    """Up to the activation."""
    x = add.op("Mul", add.input("input"), add.input("input_multipliers"))
    x = add.op("AddV2", x, add.input("input_offsets"))
    inputs, outputs = add["shape"]
    if inputs % GROUP_INPUTS:
        last = add.op("Sub", add.op("Rank", x), add.ints(1), T=tf.int32)
        widths = add.op("Pack", last, add.ints(0), N=2, T=tf.int32)
        around = add.op("Pack", widths, add.ints([0, 0]), N=2, T=tf.int32)
        edges = add.op("Pad", add.ints([[0, -inputs % GROUP_INPUTS]]), around, T=tf.int32)
        x = add.op("Pad", x, edges)
    turned = _rotated(add, x)
    largest = add.op("Max", add.op("Abs", turned), add.ints(1), keep_dims=True)
    scale = add.op("Maximum", add.op("RealDiv", largest, add.scalar(127)), add.scalar(_LEAST_SCALE))
    rounded = add.op("Mul", add.op("Round", add.op("RealDiv", turned, scale)), scale)
    x = add.op("Reshape", rounded, add.op("Shape", x))
    weights = add.slice(_decoded(add), [0, 0], [groups.padded_shape(inputs, 0)[0], outputs])
    product = add.op("Einsum", weights, x, N=2, equation="io,...i->...o")
    return add.op("AddV2", product, add.input("bias"))


def group_embedding(add: FloatBuilder) -> str:
    inputs, outputs = add["shape"]
    table = add.op("Transpose", _decoded(add), add.ints([1, 0]))
    table = add.op("Reshape", _rotated(add, table), add.op("Shape", table))
    rows = add.gather(add.slice(table, [0, 0], [outputs, inputs]), add.input("ids"), "float32")
    return add.op("Mul", rows, add.input("input_multipliers"))


def _rotated(add: FloatBuilder, x: str) -> str:
    """With a row for each group."""
    rows = add.op("Reshape", x, add.ints([-1, GROUP_INPUTS]))
    if _HADAMARD not in add.graph.nodes:
        add.graph.put_constant(_HADAMARD, groups.hadamard(), tf.float32)
    return add.op("MatMul", rows, _HADAMARD)


def _decoded(add: FloatBuilder) -> str:
    """The rotated weights, in whole groups and panels."""
    bits, (rows, columns) = add["bits"], groups.padded_shape(*add["shape"])
    counts = [columns // BLOCK_CHANNELS, rows // GROUP_INPUTS]

    def reshaped(x: str, *shape: int) -> str:
        return add.op("Reshape", x, add.ints(shape))

    lines = reshaped(add.cast(add.input("filter"), tf.uint8, tf.float32), -1, 2 * bits, _LINE_BYTES)
    codes = add.scalar(128 if bits == 8 else 0)
    for lowest, width in groups.planes_of(bits):
        end = [counts[0] * counts[1], 2 * (lowest + width), _LINE_BYTES]
        plane = reshaped(add.slice(lines, [0, 2 * lowest, 0], end), -1, 1, _LINE_BYTES)
        shifts = add.floats(0.5 ** np.arange(0, 8, width)[:, None])
        field = add.op("Floor", add.op("Mul", plane, shifts))
        field = add.op(
            "Mul", add.op("FloorMod", field, add.scalar(2**width)), add.scalar(2**lowest)
        )
        codes = add.op("AddV2", codes, reshaped(field, *counts, -1, BLOCK_CHANNELS, 4))
    codes = add.op("FloorMod", codes, add.scalar(256))  # Those of 8 bits are signed.
    codes = add.op("Sub", codes, add.scalar(2 ** (bits - 1)))
    scales = add.cast(add.input("filter_scales"), tf.bfloat16, tf.float32)
    weights = add.op("Mul", codes, reshaped(scales, *counts, 1, BLOCK_CHANNELS, 1))
    return reshaped(add.transpose(weights, [1, 2, 4, 0, 3]), rows, columns)
