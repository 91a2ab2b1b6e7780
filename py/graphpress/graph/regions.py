"""Reading regions, the nodes that hold a graph for the engine."""

from google.protobuf.message import DecodeError
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.base.errors import InputError
from graphpress.graph.index import Graph

# A region gets the oldest format that can hold it.
FORMAT_OF_LAYERS, FORMAT_OF_WHOLE_MODEL, FORMAT_WITH_SHARED_WEIGHTS = 1, 2, 3


def region_body(region: NodeDef) -> Graph:
    if region.attr["format_version"].i > FORMAT_WITH_SHARED_WEIGHTS:
        raise InputError(f"node {region.name!r} is from a newer graphpress: upgrade to read it")
    try:
        return Graph(GraphDef.FromString(region.attr["graph"].s))
    except DecodeError:
        raise InputError(f"node {region.name!r} is damaged: quantize the graph again") from None
