"""The files of a SavedModel that its graph reads by their paths."""

import os
from pathlib import Path

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import make_constant, node_name


def asset_name(node: NodeDef, folder: Path) -> bytes | None:
    """The file's name, if this is a Const that holds the path of an asset of that SavedModel."""
    tensor = node.attr["value"].tensor if node.op == "Const" else None
    if not tensor or tensor.tensor_shape.dim or not tensor.string_val:
        return None
    before, found, name = tensor.string_val[0].partition(bytes(folder / "assets") + b"/")
    return name if found and not before else None


def embed_assets(graph: Graph, folder: Path) -> None:
    """Puts each asset that is read whole into the graph, which then works without the folder."""
    for node in [node for node in graph.nodes.values() if node.op == "ReadFile"]:
        source = graph[node.input[0]]
        while source.op == "Identity":
            source = graph[source.input[0]]
        if (name := asset_name(source, folder)) is not None:
            data = (folder / "assets" / os.fsdecode(name)).read_bytes()
            waits = [f"^{node_name(edge)}" for edge in node.input]
            graph.replace(make_constant(node.name, data, tf.string, waits))
