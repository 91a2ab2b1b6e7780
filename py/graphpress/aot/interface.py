"""Gives a graph what XLA needs: inputs of fixed shapes, and ends that have C++ names."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import tensorflow as tf

from graphpress.base.errors import InputError
from graphpress.graph.carried_state import is_state
from graphpress.graph.index import Graph
from graphpress.graph.library import prune_library, with_bodies
from graphpress.graph.nodes import (
    FEEDABLE,
    VARIABLES,
    Shape,
    attribute,
    is_int8,
    make_node,
    node_name,
)
from graphpress.graph.session import TensorSpec, clear_annotations, known_specs, tensor_specs
from graphpress.graph.signatures import op_definition
from graphpress.models.contents import Part


@dataclass(frozen=True)
class Interface:
    """Tensors by their C++ names. Each input is a Placeholder of the graph."""

    graph: Graph
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]


def interface_of(part: Part, shapes: Sequence[Shape]) -> Interface:
    signature = next(iter(part.declared().values()))
    if not signature.outputs:
        raise InputError("no node of the graph looks like an output: give --outputs")
    graph, fed = Graph(part.graph_def), signature.inputs
    needed = graph.ancestors(signature.outputs.values(), fed.values())
    _refuse_foreign_nodes(graph, [name for name in graph.nodes if name in needed])
    if shapes and len(shapes) != len(fed):
        raise InputError(f"--input_shapes needs one shape for each input, in order: {[*fed]}")

    specs = _input_specs(graph, fed.values())
    places = {}
    for index, (key, tensor) in enumerate(fed.items()):
        dtype, declared = specs[tensor]
        _check_type(key, dtype, "--inputs")
        shape = _fixed_shape(key, declared, shapes[index] if shapes else None)
        name = tensor if graph[tensor].op in FEEDABLE else graph.free_name(f"{tensor}/fed")
        places[tensor] = graph.put(
            make_node("Placeholder", name, dtype=dtype.base_dtype, shape=tf.TensorShape(shape))
        )
    # A control edge to a fed node would keep what it reads.
    waits = {f"^{node_name(old)}": f"^{new}" for old, new in places.items()}
    edges = places | {old: new for old, new in waits.items() if old[1:] not in needed}
    for node in graph.nodes.values():
        node.input[:] = [edges.get(edge, edge) for edge in node.input]
    outputs = {key: places.get(tensor, tensor) for key, tensor in signature.outputs.items()}
    graph.prune([*outputs.values(), *places.values()])
    prune_library(graph)
    clear_annotations(graph, graph.nodes.values())

    try:
        specs = tensor_specs(graph)
    except InputError as error:
        raise InputError(f"{error}; check --input_shapes") if shapes else error from None
    for key, tensor in outputs.items():
        _check_type(key, specs[tensor].dtype, "--outputs")
    inputs = {key: places[tensor] for key, tensor in fed.items()}
    return Interface(graph, _by_cpp_name(inputs), _by_cpp_name(outputs))


def _refuse_foreign_nodes(graph: Graph, names: Sequence[str]) -> None:
    for node in with_bodies((graph[name] for name in names), graph.functions):
        if is_int8(node):
            raise InputError(
                f"node {node.name!r} is an 8-bit op, which XLA cannot compile: give the float "
                "graph, or one from quantize_graph --portable"
            )
        if is_state(node):
            raise InputError(
                f"node {node.name!r} carries state between calls, which compiled code cannot: "
                "make the state an input and an output of the model"
            )
        if node.op in VARIABLES:
            raise InputError(f"node {node.name!r} is a variable: run freeze_graph first")
        if op_definition(node, graph.functions) is None:
            raise InputError(
                f"node {node.name!r} has op {node.op}, which TensorFlow lacks: "
                "cut it off with --inputs or --outputs"
            )


def _input_specs(graph: Graph, tensors: Iterable[str]) -> dict[str, TensorSpec]:
    specs, inferred = {}, None
    for tensor in tensors:
        if (node := graph[tensor]).op in FEEDABLE:
            shape = graph.declared_shape(tensor)
            specs[tensor] = TensorSpec.of(tf.TensorSpec(shape, attribute(node, "dtype")))
            continue
        inferred = inferred or known_specs(graph)
        if tensor not in inferred:
            raise InputError(
                f"--inputs names {tensor!r}, whose op TensorFlow lacks: name a node that reads it"
            )
        specs[tensor] = inferred[tensor]
    return specs


def _check_type(key: str, dtype: tf.DType, flag: str) -> None:
    dtype = dtype.base_dtype
    if not (dtype in (tf.float32, tf.float64) or dtype.is_integer or dtype.is_bool):
        raise InputError(
            f"{key!r} is of type {dtype.name}, and a compiled graph takes and gives only float32, "
            f"float64, integers and bool: name other tensors with {flag}"
        )


def _fixed_shape(key: str, declared: Shape | None, given: Shape | None) -> Shape:
    known = "an open rank" if declared is None else f"the shape {list(declared)}"
    if given is not None:
        if not tf.TensorShape(declared).is_compatible_with(given):
            raise InputError(
                f"--input_shapes gives {list(given)} to {key!r}, which has {known}: "
                "change only its open sizes"
            )
        return given
    if declared is None or None in declared[1:]:
        raise InputError(f"the input {key!r} has {known}: give every size with --input_shapes")
    return tuple(1 if size is None else size for size in declared)


def _by_cpp_name(tensors: Mapping[str, str]) -> dict[str, str]:
    names: dict[str, str] = {}
    owners: dict[str, str] = {}
    for key, tensor in tensors.items():
        name = re.sub(r"[^A-Za-z0-9_]|^(?=[0-9])", "_", key)
        for method in (name, f"{name}_data", f"{name}_size", f"{name}_count"):
            if owners.setdefault(method, key) != key:
                raise InputError(
                    f"{owners[method]!r} and {key!r} would share the C++ name {method}: rename "
                    "one with transform_graph's rename_node, or leave one out"
                )
        names[name] = tensor
    return names
