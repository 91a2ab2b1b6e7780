"""The format of grouped weights. docs/engine.md describes it."""

import functools
from typing import NamedTuple

import numpy as np

GROUP_INPUTS, BLOCK_CHANNELS = 64, 16
WIDTHS = (4, 5, 6, 8)  # In bits.
_STEP_BYTES = 4
_SCALE_BITS = 16


class GroupedWeights(NamedTuple):
    """The constants of an Int8GroupMatMul."""

    bits: int
    shape: tuple[int, int]  # The inputs and the outputs.
    blocks: np.ndarray  # uint8 [panels, groups, bytes of a block]
    scales: np.ndarray  # [panels, groups, BLOCK_CHANNELS], which bfloat16 holds exactly.
    multipliers: np.ndarray
    offsets: np.ndarray
    bias: np.ndarray  # Only what makes up for the offsets.


def padded_shape(inputs: int, outputs: int) -> tuple[int, int]:
    return inputs + -inputs % GROUP_INPUTS, outputs + -outputs % BLOCK_CHANNELS


def stored_bytes(inputs: int, outputs: int, bits: int) -> float:
    rows, columns = padded_shape(inputs, outputs)
    return rows * columns * (bits + _SCALE_BITS / GROUP_INPUTS) / 8


@functools.cache
def hadamard() -> np.ndarray:
    """Of ones and minus ones. Its square is GROUP_INPUTS times the identity."""
    factors = [np.array([[1, 1], [1, -1]], np.float32)] * (GROUP_INPUTS.bit_length() - 1)
    return functools.reduce(np.kron, factors)


def rotated(matrix: np.ndarray) -> np.ndarray:
    """Pads the rows with zeros to whole groups, and multiplies each group by `hadamard`."""
    matrix = np.pad(matrix, [(0, -len(matrix) % GROUP_INPUTS), (0, 0)])
    return (hadamard() @ matrix.reshape(-1, GROUP_INPUTS, matrix.shape[1])).reshape(matrix.shape)


def as_bfloat16(values: np.ndarray) -> np.ndarray:
    """Rounds float32 values away from zero, to those that bfloat16 holds."""
    return ((values.view(np.uint32) + 0xFFFF) & 0xFFFF0000).view(np.float32)


def planes_of(bits: int) -> list[tuple[int, int]]:
    """The lowest bit and the width of each field of a code, in the order of a block's lines."""
    return [(0, bits)] if bits in (4, 8) else [(0, 4), (4, bits - 4)]


def pack(codes: np.ndarray, bits: int) -> np.ndarray:
    """`codes` are int8 [inputs, outputs], in whole groups and panels."""
    groups, panels = len(codes) // GROUP_INPUTS, codes.shape[1] // BLOCK_CHANNELS
    unsigned = codes.view(np.uint8) + np.uint8(0 if bits == 8 else 1 << (bits - 1))
    steps = unsigned.reshape(groups, -1, _STEP_BYTES, panels, BLOCK_CHANNELS)
    steps = np.ascontiguousarray(steps.transpose(3, 0, 1, 4, 2))
    planes = []
    for lowest, width in planes_of(bits):
        fields = (steps >> lowest & (1 << width) - 1).reshape(
            panels, groups, -1, 8 // width, BLOCK_CHANNELS * _STEP_BYTES
        )
        lines = sum(fields[:, :, :, i] << i * width for i in range(8 // width))
        planes.append(np.reshape(lines, (panels, groups, -1)))
    return np.concatenate(planes, -1)
