"""Makes up inputs for a graph whose author is not there to ask."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import Shape, attribute
from graphpress.graph.session import Feeds, TensorSpec

# A graph may take only some sizes, or only positive values: batch, other open sizes, least value.
_ATTEMPTS = ((2, 32, -1.0), (1, 224, -1.0), (1, 32, 0.1), (1, 256, 0.1), (1, 1, 0.1))
_SHAPES_OF_UNKNOWN_RANK = ((None, None), (None, None, None, 3), (), (None, None, None, 1), (None,))
_LAYERS = ("Conv2D", "DepthwiseConv2dNative", "MatMul", "BatchMatMulV2")
_KEEP_CHANNELS = ("Identity", "Add", "AddV2", "Sub", "Mul", "RealDiv", "Pad", "ResizeBilinear")
_LARGEST_BATCHED = 2**17
_NUDGE = 1e-5
_MAX_ELEMENTS, _MAX_TOTAL_ELEMENTS = 2**24, 2**27


def seeded_feeds(
    graph: Graph, inputs: Mapping[str, TensorSpec], bounds: tuple[float, float] | None
) -> Iterator[Feeds]:
    """Several guesses, the likeliest first. `bounds` is the range of float inputs, if known."""
    readers = graph.readers()
    sample_sizes = (math.prod(filter(None, spec.shape or ())) for spec in inputs.values())
    is_large = max(sample_sizes, default=0) > _LARGEST_BATCHED
    for attempt, (batch, length, least) in enumerate(_ATTEMPTS):
        batch = 1 if is_large else batch
        random = np.random.default_rng(0)
        feeds, total = {}, 0.0
        for name, spec in inputs.items():
            dtype, shape = spec.dtype, _guess_shape(graph, readers, name, spec, attempt)
            sizes = [
                (length if axis else batch) if n is None else n for axis, n in enumerate(shape)
            ]
            total += (elements := np.prod(sizes, dtype=float))
            if elements > _MAX_ELEMENTS or total > _MAX_TOTAL_ELEMENTS:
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
    graph: Graph, readers: Mapping[str, list[NodeDef]], name: str, spec: TensorSpec, attempt: int
) -> Shape:
    dtype, declared = spec
    if declared is not None and (len(declared) < 2 or declared[-1] is not None):
        return declared
    if dtype.is_floating and (filter_shape := _first_layer(graph, readers, name)):
        return (*(declared or (None,) * len(filter_shape))[:-1], filter_shape[-2])
    if declared is not None:
        return declared
    if dtype == tf.string:
        return (None,) * (attempt % 2)
    is_setting = dtype.is_bool or "keep" in name.lower() or "drop" in name.lower()
    return () if is_setting else _SHAPES_OF_UNKNOWN_RANK[attempt]


def _first_layer(graph: Graph, readers: Mapping[str, list[NodeDef]], name: str) -> list[int]:
    """The shape of the weights that a tensor meets first, which tells its rank and channels."""
    while following := [node for node in readers[name] if node.op in (*_LAYERS, *_KEEP_CHANNELS)]:
        node = following[0]
        if node.op in _KEEP_CHANNELS:
            name = node.name
            continue
        weights = graph[node.input[1]]
        while weights.op in ("Identity", "Dequantize"):
            weights = graph[weights.input[0]]
        if weights.op != "Const" or attribute(node, "data_format") == "NCHW":
            break
        sizes = [each.size for each in attribute(weights, "value").tensor_shape.dim]
        return sizes[::-1] if attribute(node, "transpose_b") else sizes
    return []


def _file_or_text(reading_ops: set[str], random: np.random.Generator) -> bytes:
    if "DecodeWav" in reading_ops:
        return tf.audio.encode_wav(random.uniform(-0.5, 0.5, (16000, 1)), 16000).numpy()
    if reading_ops & {"DecodeJpeg", "DecodePng", "DecodeImage"}:
        return tf.io.encode_png(random.integers(0, 256, (256, 256, 3), np.uint8)).numpy()
    return b"def main(): return 1 + 2"


def nudged(feeds: Feeds) -> Feeds:
    """The same inputs, changed by little more than rounding."""
    random = np.random.default_rng(1)

    def nudge(value: np.ndarray) -> np.ndarray:
        size = max(_NUDGE, float(np.finfo(value.dtype).eps))
        return (value * (1 + size * random.choice([-1, 1], value.shape))).astype(value.dtype)

    return {name: nudge(x) if x.dtype.kind == "f" and x.ndim else x for name, x in feeds.items()}
