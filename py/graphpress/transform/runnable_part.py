"""Cuts out the nodes that a check cannot run, so that it can still measure all the others."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.data.synthetic.trial_run import node_obstacle
from graphpress.graph.carried_state import is_unfrozen
from graphpress.graph.index import Graph
from graphpress.graph.nodes import FEEDABLE, data_inputs, make_node, node_name, port_of
from graphpress.graph.session import TensorSpec, known_specs
from graphpress.graph.signatures import input_types
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.functions import inline_calls


def runnable_part(edit: Edit) -> Edit:
    """The inputs of a removed node become outputs, and its outputs become inputs.

    The new names follow from the node's first name, so they are alike before and after a pipeline.
    """
    graph, fed = edit.graph.copy(), [*edit.inputs, *edit.pins]
    inline_calls(graph, graph.nodes.keys() - edit.fed)
    specs, needed = known_specs(graph), graph.ancestors(edit.outputs, fed)
    nodes = [node for node in graph.nodes.values() if node.name in needed]
    if any(map(is_unfrozen, nodes)):  # Made-up weights would tell nothing.
        return edit
    cut = {node.name for node in nodes if _is_opaque(graph, node)}
    outputs = [name for name in edit.outputs if node_name(name) not in cut]
    for node in nodes:
        if node.name not in cut:
            _read_placeholders(graph, node, cut, edit, specs)
            continue
        for index, edge in enumerate(data_inputs(node)):
            is_computed = node_name(edge) not in cut and graph[edge].op not in FEEDABLE
            if is_computed and edge in specs and specs[edge].dtype.is_floating:
                name = f"{edit.first_names.get(node.name, node.name)}/input_{index}"
                outputs.append(graph.put(make_node("Identity", name, [edge], T=specs[edge].dtype)))
    needed = graph.ancestors(outputs, fed)
    read = {edge for name in needed for edge in graph[name].input}
    inputs = [name for name in edit.inputs if name in read]
    return replace(edit, graph=graph, inputs=inputs, outputs=outputs)


def _is_opaque(graph: Graph, node: NodeDef) -> bool:
    """A parser of text counts too, since no made-up text suits it."""
    return bool(node_obstacle(graph, node)) or tf.string in input_types(node, graph.functions)


def _read_placeholders(
    graph: Graph, node: NodeDef, cut: Collection[str], edit: Edit, specs: Mapping[str, TensorSpec]
) -> None:
    node.input[:] = [e for e in node.input if not (e.startswith("^") and node_name(e) in cut)]
    for index, dtype in enumerate(input_types(node, graph.functions)):
        if (source := node_name(edge := node.input[index])) not in cut or edge in edit.inputs:
            continue
        saved = graph[edge].attr["_output_shapes"].list.shape[port_of(edge) :]
        shape = tf.TensorShape(specs[edge].shape if edge in specs else next(iter(saved), None))
        name = f"{edit.first_names.get(source, source)}/output_{port_of(edge)}"
        node.input[index] = graph.put(
            make_node("Placeholder", name, dtype=tf.as_dtype(dtype).base_dtype, shape=shape)
        )
