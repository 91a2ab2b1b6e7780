"""Inlines function calls, so that the layers inside them can be seen."""

from collections.abc import Collection

import tensorflow as tf
from tensorflow.python.grappler import tf_optimizer

from graphpress.graph.index import Graph

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")


def inline_functions(graph: Graph, keep: Collection[str]) -> Graph:
    calls = {*_CALLS, *(function.signature.name for function in graph.library.function)}
    if not any(node.op in calls for node in graph.nodes.values()):
        return graph
    meta_graph = tf.compat.v1.MetaGraphDef(graph_def=graph.to_graph_def())
    functions = meta_graph.graph_def.library.function
    inner_nodes = (node for function in functions for node in function.node_def)
    # Keras marks its grouped convolutions for XLA, which would keep them out of reach.
    for owner in (*meta_graph.graph_def.node, *functions, *inner_nodes):
        owner.attr.pop("_XlaMustCompile", None)
        owner.attr.pop("_noinline", None)
    meta_graph.collection_def["train_op"].node_list.value.extend(keep)  # Grappler keeps these.
    config = tf.compat.v1.ConfigProto()
    options = config.graph_options.rewrite_options
    options.optimizers.append("function")
    options.min_graph_nodes = -1
    return Graph(tf_optimizer.OptimizeGraph(config, meta_graph))
