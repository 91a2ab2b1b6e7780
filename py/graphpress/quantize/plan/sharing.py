"""Finds dense layers with the same weights, as the steps of an unrolled recurrent layer have.

They are calibrated as one layer, so that they round alike and the file holds their weights once.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from graphpress.opset import int8
from graphpress.quantize.match.layers import Layer


def fingerprint(values: np.ndarray) -> tuple[object, ...]:
    return values.dtype, values.shape, hashlib.sha256(values.tobytes()).digest()


def groups_that_share_weights(layers: Iterable[Layer]) -> list[list[Layer]]:
    groups = defaultdict(list)
    for layer in layers:
        if layer.op in (int8.MATMUL, int8.ROW_MATMUL) and layer.filter is not None:
            groups[fingerprint(layer.filter)].append(layer)
    return [group for group in groups.values() if len(group) > 1]
