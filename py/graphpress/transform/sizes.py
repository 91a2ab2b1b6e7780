"""The size of a graph, in words."""

import bisect
import gzip
import itertools
import zlib

from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph

# Compressing takes seconds for each 100 MB, so a larger graph is judged from evenly spread blocks.
_COMPRESSED_WHOLE = 2**23
_BLOCK, _BLOCKS = 2**14, 64
_WINDOW = 2**15  # How far back gzip looks.


def describe_size(graph: Graph) -> str:
    nodes = graph.in_order()
    ends = list(itertools.accumulate(_framed(node.ByteSize()) for node in nodes))
    rest = graph.to_graph_def([]).SerializeToString()
    size = len(rest) + (ends[-1] if ends else 0)
    if size - len(rest) <= _COMPRESSED_WHOLE:
        data = graph.to_graph_def(nodes).SerializeToString(deterministic=True)
        gzipped = f"{len(gzip.compress(data, compresslevel=6)):,}"
    else:
        estimate = ends[-1] * _compression(nodes, ends) + len(zlib.compress(rest))
        gzipped = f"about {float(f'{estimate:.3g}'):,.0f}"
    return f"{len(nodes):,} nodes, {size:,} bytes, {gzipped} gzipped"


def _framed(length: int) -> int:
    """With the tag and the length that come before it in the file."""
    return 1 + (max(length.bit_length(), 1) + 6) // 7 + length


def _compression(nodes: list[NodeDef], ends: list[int]) -> float:
    ratios = []
    loaded, data = -1, b""
    for block in range(_BLOCKS):
        start = (2 * block + 1) * ends[-1] // (2 * _BLOCKS)
        index, sample = bisect.bisect(ends, start), b""
        while len(sample) < _WINDOW + _BLOCK and index < len(nodes):
            if loaded != index:
                loaded, data = index, nodes[index].SerializeToString()
            offset = 0 if sample else max(len(data) - (ends[index] - start), 0)
            sample += data[offset : offset + _WINDOW + _BLOCK]
            index += 1
        packer, piece = zlib.compressobj(zdict=sample[:_WINDOW]), sample[_WINDOW:][:_BLOCK]
        ratios.append(len(packer.compress(piece) + packer.flush()) / len(piece))
    return sum(ratios) / len(ratios)
