"""Inlines function calls, so that the layers inside them can be seen."""

from collections.abc import Collection

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import NameAttrList
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.base.errors import InputError
from graphpress.graph.control_flow import guarded_nodes
from graphpress.graph.index import Graph, renamed
from graphpress.graph.library import Body, prune_library
from graphpress.graph.limits import check_calls
from graphpress.graph.nodes import (
    attribute,
    control_inputs,
    data_inputs,
    is_compiled,
    make_node,
    set_inputs,
)
from graphpress.graph.signatures import input_types, output_types
from graphpress.rewrite.control_edges import has_effect
from graphpress.rewrite.cpu_forms import CALLS, needs_xla, use_cpu_forms
from graphpress.rewrite.edit import Edit


def is_call(graph: Graph, node: NodeDef) -> bool:
    return node.op in CALLS or node.op in graph.functions


def inline_partitionedcall(edit: Edit) -> None:
    with edit.dropping_orphans():
        inline_calls(edit.graph)
    prune_library(edit.graph)


def inline_calls(graph: Graph, only: Collection[str] | None = None) -> None:
    """Each call's node stays, under its name, and passes the results on. Inner calls go too.

    A call that is marked for XLA stays, if TensorFlow's own kernels could not compute it.
    """
    calls = [
        n for n in graph.nodes.values() if is_call(graph, n) and (only is None or n.name in only)
    ]
    check_calls(calls, graph.functions)
    guarded = guarded_nodes(graph) if calls else set()
    stack = [(call, call.name in guarded, False) for call in reversed(calls)]
    compiled = set()
    while stack:
        call, is_guarded, is_for_xla = stack.pop()
        if is_compiled(call) and needs_xla(graph, call):
            continue
        inner = _inline(graph, call, is_guarded)
        if is_for_xla := is_for_xla or is_compiled(call):
            compiled.add(call.name)
            use_cpu_forms(graph, inner, is_guarded)
        stack += [(node, is_guarded, is_for_xla) for node in inner if is_call(graph, node)]
    # Keras compiles its grouped convolutions. Inlined, one would fuse with a BiasAdd, and not run.
    for node in graph.nodes.values() if compiled else ():
        is_bias = node.op == "BiasAdd" and attribute(node, "data_format") == "NHWC"
        if is_bias and node.input[0] in compiled:
            graph.replace(make_node("AddV2", node.name, node.input, T=attribute(node, "T")))


def _inline(graph: Graph, call: NodeDef, is_guarded: bool) -> list[NodeDef]:
    target = call.attr["f"].func if call.op in CALLS else NameAttrList(name=call.op, attr=call.attr)
    if target.name not in graph.functions:
        raise InputError(
            f"node {call.name!r} calls {target.name!r}, which the graph's library lacks: "
            "export the graph again with its functions"
        )
    body = Body.of(graph.functions[target.name], graph.functions, target.attr)
    needed = body.graph.ancestors([*body.results, *body.arguments])
    effects = body.effects or [
        node.name
        for node in body.graph.nodes.values()
        if node.name not in needed and has_effect(body.graph, node, lambda op: False)
    ]
    body.graph.prune([*body.results, *effects, *body.arguments])
    names = {name: graph.free_name(f"{call.name}/{name}") for name in body.graph.nodes}
    body.graph.rename(names)

    waits = control_inputs(call)
    types = input_types(call, graph.functions)
    for name, edge, dtype in zip(body.arguments, data_inputs(call), types, strict=True):
        body.graph.put(make_node("Identity", names[name], [edge, *waits], T=tf.as_dtype(dtype)))
    # In a loop or a branch, a node with no input would not know that it belongs there.
    anchors = [f"^{names[name]}" for name in body.arguments] if is_guarded else []
    for node in body.graph.nodes.values():
        node.input[:] = node.input or [*waits, *anchors]
        node.device = node.device or call.device
        graph.put(node)

    edges = [renamed(edge, names) for edge in body.results]
    edges += [*(f"^{names[name]}" for name in effects), *anchors]
    result_types = list(map(tf.as_dtype, output_types(call, graph.functions)))
    match result_types:
        case []:
            result = make_node("NoOp", call.name)
        case [dtype]:
            result = make_node("Identity", call.name, T=dtype)
        case _:
            result = make_node("IdentityN", call.name, T=result_types)
    set_inputs(result, edges)
    graph.replace(result)
    return list(body.graph.nodes.values())
