"""Tells kinds of arrays apart."""

import numpy as np


def is_float(value: np.ndarray) -> bool:
    return value.dtype.kind in "fc" or value.dtype.name == "bfloat16"
