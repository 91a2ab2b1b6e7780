"""The size of a graph, in words."""

import gzip
import zlib

from graphpress.graph.files import serialize
from graphpress.graph.index import Graph

# Compressing takes seconds for each 100 MB, so a larger graph is judged from evenly spread blocks.
_COMPRESSED_WHOLE = 2**23
_BLOCK, _BLOCKS = 2**15, 128


def describe_size(graph: Graph) -> str:
    data = serialize(graph.to_graph_def())
    if len(data) <= _COMPRESSED_WHOLE:
        gzipped = f"{len(gzip.compress(data, compresslevel=6)):,}"
    else:
        starts = [index * len(data) // _BLOCKS for index in range(_BLOCKS)]
        sampled = sum(len(zlib.compress(data[start : start + _BLOCK])) for start in starts)
        gzipped = f"about {float(f'{len(data) * sampled / (_BLOCK * _BLOCKS):.3g}'):,.0f}"
    return f"{len(graph.nodes):,} nodes, {len(data):,} bytes, {gzipped} gzipped"
