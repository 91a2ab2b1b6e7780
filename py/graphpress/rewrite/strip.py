"""Removes what inference does not need."""

import contextlib
from collections.abc import Mapping, Sequence

import tensorflow as tf

from graphpress.base.errors import InputError
from graphpress.graph import control_flow
from graphpress.graph.library import prune_library
from graphpress.graph.nodes import (
    PLACEHOLDERS,
    Shape,
    make_node,
    node_name,
)
from graphpress.graph.session import clear_saved_shapes, known_specs
from graphpress.graph.signatures import output_types
from graphpress.rewrite.branches import resolve_branches
from graphpress.rewrite.control_edges import disarm, drop_idle_control_edges
from graphpress.rewrite.dropout import remove_dropout
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.functions import inline_calls, is_call
from graphpress.rewrite.pins import pin_by_convention, pin_by_request


def strip_unused_nodes(
    edit: Edit,
    type: str | None,
    shape: Shape | None,
    name: Sequence[str],
    type_for_name: Sequence[str],
    shape_for_name: Sequence[Shape],
    pin: Sequence[str],
    keep_dropout: bool | None,
) -> None:
    if not len(name) == len(type_for_name) == len(shape_for_name):
        raise InputError("give one type_for_name and one shape_for_name for each name")
    for unlisted in (each for each in name if node_name(each) not in edit.fed):
        raise InputError(f"name={unlisted} is not one of the inputs: list it there, or remove it")
    names = list(map(node_name, name))
    types = dict.fromkeys(edit.fed, type) | dict(zip(names, type_for_name, strict=True))
    shapes = dict.fromkeys(edit.fed, shape) | dict(zip(names, shape_for_name, strict=True))
    pin_by_request(edit, pin, "pin")
    dtypes = {input: dtype and tf.as_dtype(dtype) for input, dtype in types.items()}
    strip_for_inference(edit, dtypes, shapes, keep_dropout)


def strip_for_inference(
    edit: Edit,
    types: Mapping[str, tf.DType | None],
    shapes: Mapping[str, Shape | None],
    keep_dropout: bool | None = None,
) -> None:
    """`types` and `shapes` describe the inputs that are not placeholders yet.

    Dropout that is always on is meant, as for Monte Carlo sampling, unless the graph was made for
    training. `keep_dropout` overrules that.
    """
    graph = edit.graph
    keep_active = keep_dropout is None and not edit.was_for_training
    cut_at_inputs(edit, types, shapes)
    _remove_reports(edit)
    pin_by_convention(edit)
    if edit.pins and _reaches_call(edit):
        inline_calls(graph)
    resolve_branches(edit)
    if not keep_dropout:
        remove_dropout(edit, keep_active)
    _remove_reports(edit)
    prune_library(graph)
    for node in graph.placeholders() if edit.inputs else ():
        if node.name not in edit.fed:
            edit.note("must be fed too", node.name)


def cut_at_inputs(
    edit: Edit, types: Mapping[str, tf.DType | None], shapes: Mapping[str, Shape | None]
) -> None:
    graph = edit.graph
    cuts = [name for name in edit.inputs if graph[name].op not in PLACEHOLDERS]
    edit.prune()
    if not cuts:
        return
    needed = graph.ancestors(edit.outputs, [*cuts, *(f"^{name}" for name in cuts)])
    read = [*edit.inputs, *edit.outputs, *(e for name in needed for e in graph[name].input)]
    for edge in (edge for edge in read if ":" in edge and node_name(edge) in edit.fed):
        raise InputError(
            f"the input {node_name(edge)!r} becomes a placeholder, which cannot give {edge!r}: "
            "name as inputs the nodes that read its outputs"
        )
    for name in control_flow.guarded_nodes(graph).intersection(cuts):
        raise InputError(f"the input {name!r} is inside a loop or a branch: name a node outside")
    specs = {}
    with contextlib.suppress(InputError):  # People strip graphs to cut off what does not load.
        specs = known_specs(graph) if any(shapes.get(name) is None for name in cuts) else {}
    for name in cuts:
        known = output_types(graph[name], graph.functions)
        dtype = tf.as_dtype(known[0]).base_dtype if known else types.get(name) or tf.float32
        if types.get(name) not in (None, dtype):
            edit.note(f"stays {dtype.name}, which its readers need", name)
        shape = shapes.get(name)
        if shape is None and name in specs and (shape := specs[name].shape) and len(shape) > 1:
            shape = (None, *shape[1:])
        graph.replace(make_node("Placeholder", name, dtype=dtype, shape=tf.TensorShape(shape)))
    edit.prune()
    for node in graph.nodes.values():
        clear_saved_shapes(graph, node)


def _is_report(op: str) -> bool:
    return op == "Assert" or "Summary" in op


def _remove_reports(edit: Edit) -> None:
    """Asserts and summaries, which hang on control edges."""
    graph = edit.graph
    asserts = [node for node in graph.nodes.values() if node.op == "Assert"]
    for node in asserts:
        if node.name not in edit.named:
            disarm(graph, node)
            edit.note("removed asserts", node.name)
    drop_idle_control_edges(graph, _is_report)
    edit.prune()


def _reaches_call(edit: Edit) -> bool:
    graph = edit.graph
    arguments = (e for node in graph.nodes.values() if is_call(graph, node) for e in node.input)
    return any(edit.first_names.get(n, n) in edit.pins for n in graph.ancestors(arguments))
