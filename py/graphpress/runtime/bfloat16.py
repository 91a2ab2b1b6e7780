"""NumPy lacks bfloat16, so callers give and get float32, whose upper half it is."""

import numpy as np

TYPE_NUMBER = 14


def to_floats(bits: np.ndarray) -> np.ndarray:
    words = bits.astype(np.uint32)
    words <<= 16
    return words.view(np.float32)


def of_floats(floats: np.ndarray) -> np.ndarray:
    """Rounds to the nearest, and on a tie to even."""
    words = floats.reshape(-1).view(np.uint32)
    rounded = (words + 0x7FFF + (words >> 16 & 1)) >> 16
    rounded[np.isnan(floats.reshape(-1))] = 0x7FC0
    return rounded.astype(np.uint16).reshape(floats.shape)
