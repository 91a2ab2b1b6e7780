"""Decodes large 8-bit weights in pieces, so that TensorFlow does it once and not on every call.

Grappler folds a node only if its result is under 100 KiB or no larger than its inputs. So it folds
small pieces and then their concatenation, but never the decoding of a large tensor as a whole. A
later pass folds results of up to 10 MiB. By then oneDNN has taken the filter for a variable one,
and at batch 1 it runs such a convolution with reference code, over 100 times slower.
"""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from graphpress.graph.index import Graph
from graphpress.graph.nodes import make_node

_PIECE_ELEMENTS = 25_000
_FOLDED_LATER_ELEMENTS = 10 * 2**20 // 4


def decode_in_pieces(
    graph: Graph,
    name: str,
    codes: np.ndarray,
    decode: Callable[[np.ndarray], str],
    waits: Sequence[str] = (),
) -> str:
    """`decode` adds nodes that store some codes and give floats. Returns the whole tensor."""
    may_be_filter = codes.ndim > 2
    if codes.size <= (_PIECE_ELEMENTS if may_be_filter else _FOLDED_LATER_ELEMENTS):
        return decode(codes)
    flat = codes.ravel()
    pieces = [decode(flat[i : i + _PIECE_ELEMENTS]) for i in range(0, flat.size, _PIECE_ELEMENTS)]
    axis = graph.put_constant(f"{name}_axis", 0, tf.int32, waits)
    shape = graph.put_constant(f"{name}_shape", codes.shape, tf.int32, waits)
    joined = graph.free_name(f"{name}_joined")
    graph.put(make_node("ConcatV2", joined, [*pieces, axis], N=len(pieces), T=tf.float32))
    whole = graph.free_name(f"{name}_whole")
    return graph.put(make_node("Reshape", whole, [joined, shape], T=tf.float32))
