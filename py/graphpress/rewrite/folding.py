"""Computes ahead of time what depends on constants alone."""

import math
from collections.abc import Callable, Collection, Mapping

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph import control_flow
from graphpress.graph.nodes import (
    FEEDABLE,
    attribute,
    control_inputs,
    data_inputs,
    is_int8,
    is_stateful,
    make_compact_constant,
    make_constant,
    node_name,
)
from graphpress.graph.session import (
    TensorSpec,
    clear_saved_shapes,
    known_specs,
)
from graphpress.rewrite.branches import resolve_branches
from graphpress.rewrite.constants import evaluate, is_quantization
from graphpress.rewrite.control_edges import drop_idle_control_edges
from graphpress.rewrite.edit import Edit

# A result may outgrow the constants that it comes from, as a Fill does, only up to this size.
_MAX_GROWN_ELEMENTS = 1024

# Takes a node, its elements, the bytes of one, and the elements of the constants that it reads.
_SizeTest = Callable[[NodeDef, int, int, int], bool]


def fold_constants(
    edit: Edit,
    clear_output_shapes: bool,
    exclude_op: Collection[str],
    exclude_node: Collection[str],
    max_constant_size_in_bytes: int,
) -> None:
    """The transform, which also folds static shapes, and lets results grow up to a limit."""
    graph = edit.graph
    graph.require(exclude_node, "exclude_node")
    exclude_node = set(map(node_name, exclude_node))
    edit.prune()
    if clear_output_shapes:
        for node in graph.nodes.values():
            clear_saved_shapes(graph, node)

    def is_excluded(node: NodeDef) -> bool:
        return node.op in exclude_op or node.name in exclude_node or node.op == "Dequantize"

    def fits(node: NodeDef, elements: int, item_bytes: int, source_elements: int) -> bool:
        fits = elements * item_bytes <= max_constant_size_in_bytes or node.op == "Identity"
        if not fits:
            edit.note("not folded, being over max_constant_size_in_bytes", node.name)
        return fits

    if not {*exclude_op} & {"Switch", "If", "StatelessIf"}:
        resolve_branches(edit)
    specs = known_specs(graph)
    guarded = control_flow.guarded_nodes(graph)
    for node in list(graph.nodes.values()):
        if node.op == "Shape" and node.name not in guarded and not is_excluded(node):
            shape = specs[node.input[0]].shape if node.input[0] in specs else None
            if shape is not None and None not in shape:
                dtype = attribute(node, "out_type")
                graph.replace(make_constant(node.name, shape, dtype, control_inputs(node)))
    _fold(edit, specs, is_excluded, fits)


def fold_without_growth(edit: Edit, dequantize: bool = False) -> None:
    """`dequantize` turns quantized weights into plain constants too."""

    def fits(node: NodeDef, elements: int, item_bytes: int, source_elements: int) -> bool:
        return elements <= max(source_elements, _MAX_GROWN_ELEMENTS)

    def is_excluded(node: NodeDef) -> bool:
        return is_quantization(node) and not dequantize

    _fold(edit, known_specs(edit.graph), is_excluded, fits)


def fold_filters(edit: Edit) -> None:
    """Folds filters: at batch 1, oneDNN is 1,000 times slower on one that is not a Const."""
    graph = edit.graph
    filters = (node.input[1] for node in graph.nodes.values() if node.op == "Conv2D")
    if sources := graph.ancestors(edge for edge in filters if graph[edge].op != "Const"):
        _fold(edit, known_specs(graph), lambda node: node.name not in sources, lambda *_: True)


def _fold(
    edit: Edit,
    specs: Mapping[str, TensorSpec],
    is_excluded: Callable[[NodeDef], bool],
    fits: _SizeTest,
) -> None:
    graph, fed = edit.graph, edit.fed
    drop_idle_control_edges(graph)
    edit.prune()
    source_sizes: dict[str, int] = {}  # For each foldable node, the elements that it comes from.
    waits: dict[str, list[str]] = {}
    for node in graph.in_order():
        if node.name in fed or node.name not in specs or is_stateful(node) or is_excluded(node):
            continue
        sources = list(map(node_name, data_inputs(node)))
        if node.op in (*FEEDABLE, *control_flow.OPS) or any(s not in source_sizes for s in sources):
            continue
        dtype, shape = specs[node.name]
        # A file's bytes stand in for the input of graphs that decode them.
        if dtype in (tf.string, tf.variant, tf.resource) or is_int8(node):
            continue
        elements = math.prod(1 if length is None else length for length in shape or ())
        size = elements if node.op == "Const" else sum(source_sizes[s] for s in sources)
        if node.op == "Const" or (
            not dtype.is_quantized and fits(node, elements, dtype.size, size)
        ):
            source_sizes[node.name] = size
            inherited = (edge for source in sources for edge in waits[source])
            waits[node.name] = list(dict.fromkeys([*control_inputs(node), *inherited]))

    readers = [node for node in graph.nodes.values() if node.name not in source_sizes]
    read = dict.fromkeys([*(edge for node in readers for edge in node.input), *edit.outputs])
    tensors = [t for t in read if t in specs and node_name(t) in source_sizes]
    tensors = [t for t in tensors if graph[t].op != "Const"]
    sources_of_ports = {}
    for tensor, value in (evaluate(graph, tensors) if tensors else {}).items():
        name, dtype = node_name(tensor), specs[tensor].dtype
        if value is None or not fits(graph[name], value.size, dtype.size, source_sizes[name]):
            continue
        if ":" in tensor or f"{tensor}:1" in specs:  # One Const cannot stand for several outputs.
            folded = make_compact_constant(graph.free_name(f"{tensor}_folded"), value, dtype)
            sources_of_ports[tensor] = graph.put(folded)
        else:
            graph.replace(folded := make_compact_constant(name, value, dtype))
        folded.input.extend(waits[name])
    edit.rewire(sources_of_ports)
    edit.prune()
