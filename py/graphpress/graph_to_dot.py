"""Pictures of graphs, for notebooks and scripts."""

from typing import TYPE_CHECKING

from tensorflow.core.framework.graph_pb2 import GraphDef

from graphpress.describe import picture
from graphpress.graph.index import Graph

if TYPE_CHECKING:
    import graphviz

__all__ = ["draw"]


def draw(graph_def: GraphDef, *, max_boxes: int = 80, scope: str = "") -> "graphviz.Digraph":
    """The picture of `graph_to_dot --picture`. Jupyter shows it inline."""
    return picture.draw(Graph(graph_def), max_boxes, scope)
