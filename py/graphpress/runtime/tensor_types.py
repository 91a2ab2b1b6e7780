"""NumPy's types for TensorFlow's numbers."""

from collections.abc import Iterable

import numpy as np

from graphpress.runtime import bfloat16
from graphpress.runtime.arguments import TensorSpec

_NAMES = {
    **{1: "float32", 2: "float64", 19: "float16", 8: "complex64", 18: "complex128", 10: "bool"},
    **{6: "int8", 5: "int16", 3: "int32", 9: "int64"},
    **{4: "uint8", 17: "uint16", 22: "uint32", 23: "uint64"},
    bfloat16.TYPE_NUMBER: "uint16",
}
STORAGE_TYPES = {number: np.dtype(name) for number, name in _NAMES.items()}


def tensor_spec(type_number: int, sizes: Iterable[int] | None) -> TensorSpec:
    """As callers see it. A negative size stands for any."""
    is_bfloat16 = type_number == bfloat16.TYPE_NUMBER
    dtype = np.dtype(np.float32) if is_bfloat16 else STORAGE_TYPES[type_number]
    return TensorSpec(dtype, None if sizes is None else tuple(None if x < 0 else x for x in sizes))
