"""The rewrites that prepare a frozen graph for quantization, in order."""

from collections.abc import Sequence

from graphpress.graph.index import Graph
from graphpress.rewrite.batch_norms import fold_batch_norms
from graphpress.rewrite.constants import fold_constants
from graphpress.rewrite.functions import inline_functions
from graphpress.rewrite.strip import strip


def simplify(graph: Graph, outputs: Sequence[str], feeds: Sequence[str] = ()) -> Graph:
    """Returns a graph with the same outputs, in which `feeds` can still be fed."""
    keep = [*outputs, *feeds]
    graph = inline_functions(Graph(graph.to_graph_def()), keep)
    strip(graph, keep)
    fold_constants(graph, keep, feeds)
    fold_batch_norms(graph, keep)
    return graph
