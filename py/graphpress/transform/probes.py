"""Makes up inputs for a graph whose author is not there to ask."""

from collections.abc import Iterator, Mapping

import numpy as np
import tensorflow as tf

from graphpress.graph.index import Graph
from graphpress.graph.nodes import Shape, attribute
from graphpress.graph.session import Feeds, TensorSpec

# A graph may take only some sizes, or only positive values: batch, other open sizes, least value.
_ATTEMPTS = ((2, 32, -1.0), (1, 224, -1.0), (1, 32, 0.1), (1, 256, 0.1), (1, 1, 0.1))
_MAX_ELEMENTS = 2**24


def seeded_feeds(
    graph: Graph, inputs: Mapping[str, TensorSpec], bounds: tuple[float, float] | None
) -> Iterator[Feeds]:
    """Several guesses, the likeliest first. `bounds` is the range of float inputs, if known."""
    readers = graph.readers()
    for attempt, (batch, length, least) in enumerate(_ATTEMPTS):
        random = np.random.default_rng(0)
        feeds = {}
        for name, (dtype, declared) in inputs.items():
            shape = _guess_shape(graph, readers, name, declared, attempt, dtype)
            sizes = [
                (length if axis else batch) if n is None else n for axis, n in enumerate(shape)
            ]
            if np.prod(sizes, dtype=float) > _MAX_ELEMENTS:
                break
            if dtype == tf.string:
                ops = {node.op for node in readers[name]}
                feeds[name] = np.full(sizes, _file_or_text(ops, random), object)
            elif dtype.is_floating or dtype.is_complex:
                low, high = bounds or (least if sizes else 0.5, 1)
                feeds[name] = random.uniform(low, high, sizes).astype(dtype.as_numpy_dtype)
            elif dtype.is_bool:
                feeds[name] = (
                    np.zeros(sizes, bool) if np.prod(sizes) == 1 else random.random(sizes) < 0.5
                )
            else:  # Bytes are pixels, and other integers may be indices or lengths.
                top = 256 if dtype in (tf.uint8, tf.quint8) else 2 if least > 0 else 4
                feeds[name] = random.integers(int(least > 0), top, sizes).astype(
                    dtype.as_numpy_dtype
                )
        else:
            yield feeds


def _guess_shape(
    graph: Graph, readers: Mapping, name: str, declared: Shape | None, attempt: int, dtype: tf.DType
) -> Shape:
    """The first layer that an input reaches tells its rank and channels."""
    if declared is not None and (len(declared) < 2 or declared[-1] is not None):
        return declared
    node = graph[name]
    for _ in range(8):
        if not (following := [each for each in readers[node.name] if each.op != "Shape"]):
            break
        source, node = node.name, following[0]
        if node.op in ("Conv2D", "DepthwiseConv2dNative", "MatMul") and node.input[0] == source:
            weights = graph[node.input[1]]
            while weights.op in ("Identity", "Dequantize"):
                weights = graph[weights.input[0]]
            if weights.op == "Const" and attribute(node, "data_format") != "NCHW":
                sizes = [each.size for each in attribute(weights, "value").tensor_shape.dim]
                channels = sizes[-1 if attribute(node, "transpose_b") else -2]
                return (*(declared or (None,) * len(sizes))[:-1], channels)
            break
    if declared is not None:
        return declared
    is_flag = (
        dtype.is_bool or dtype == tf.string or "keep" in name.lower() or "drop" in name.lower()
    )
    return (
        ()
        if is_flag
        else ((None, None), (None, None, None, 3), (), (None, None, None, 1), (None,))[attempt]
    )


def _file_or_text(reading_ops: set[str], random: np.random.Generator) -> bytes:
    if "DecodeWav" in reading_ops:
        return tf.audio.encode_wav(random.uniform(-0.5, 0.5, (16000, 1)), 16000).numpy()
    if reading_ops & {"DecodeJpeg", "DecodePng", "DecodeImage"}:
        return tf.io.encode_png(random.integers(0, 256, (256, 256, 3), np.uint8)).numpy()
    return b"def main(): return 1 + 2"
