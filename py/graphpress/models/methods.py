"""Gives a signature to each function of a SavedModel that has none, so that it is rewritten too.

These signatures are our own: users do not see them, and they are not written.
"""

from collections.abc import Iterator, Mapping

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import NameAttrList
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow.core.protobuf.saved_object_graph_pb2 import SavedObjectGraph
from tensorflow.core.protobuf.struct_pb2 import StructuredValue
from tensorflow.python.saved_model.nested_structure_coder import decode_proto

from graphpress.freeze.traces import callee
from graphpress.freeze.updates import updated_arguments
from graphpress.graph.library import with_bodies
from graphpress.graph.nodes import data_inputs, make_constant, make_node
from graphpress.graph.signatures import op_definition

_PREFIX = "~"  # It sorts after the model's own signatures.
_OF_KERAS_2 = "call_and_return_all_conditional_losses"  # Only Keras's own loader calls it.


def is_method(signature: str) -> bool:
    return signature.startswith(_PREFIX)


def public_traces(objects: SavedObjectGraph) -> Iterator[tuple[str, str]]:
    """The name of each function that users call, with each of its concrete functions."""
    for child in objects.nodes[0].children if objects.nodes else ():
        name, node = child.local_name, objects.nodes[child.node_id]
        if name == "__call__" or not (name.startswith("_") or name == _OF_KERAS_2):
            bare = node.bare_concrete_function.concrete_function_name
            yield from ((name, x) for x in (*node.function.concrete_functions, bare) if x)


def add_signatures(meta_graph: MetaGraphDef, served: set[str]) -> None:
    """`served` are the concrete functions that have one.

    A function is left out if it needs an op that is not loaded or a variable that no signature
    reads, or if it updates one that no signature updates, as training does.
    """
    traces = meta_graph.object_graph_def.concrete_functions
    functions = {each.signature.name: each for each in meta_graph.graph_def.library.function}
    captures: dict[int, str] = {}
    updated: set[int] = set()

    def updated_by(name: str) -> set[int]:
        bound, count = traces[name].bound_inputs, len(functions[name].signature.input_arg)
        return {bound[i - count] for i in updated_arguments(functions[name], functions)}

    members = (
        x.local_name for root in meta_graph.object_graph_def.nodes[:1] for x in root.children
    )
    is_keras_2 = _OF_KERAS_2 in members
    wanted = {x: name for name, x in public_traces(meta_graph.object_graph_def) if x not in served}
    for call in (node for node in meta_graph.graph_def.node if wanted and callee(node) in served):
        bound = traces[callee(call)].bound_inputs
        captures |= dict(zip(reversed(bound), reversed(data_inputs(call)), strict=False))
        updated |= updated_by(callee(call))
    for index, (trace, name) in enumerate(wanted.items()):
        bound = traces[trace].bound_inputs
        if is_keras_2 and _trains(traces[trace].canonicalized_input_signature):
            continue
        nodes = with_bodies(functions[trace].node_def, functions)
        if not all(op_definition(node, functions) for node in nodes):
            continue
        if captures.keys() >= set(bound) and updated_by(trace) <= updated:
            edges = [captures[each] for each in bound]
            _add_call(meta_graph, f"{_PREFIX}{name}_{index}", functions[trace], edges)


def _trains(arguments: StructuredValue) -> bool:
    """Keras 2 traces each function a second time, for training=True."""
    return any(each is True for each in tf.nest.flatten(decode_proto(arguments)))


def _add_call(meta_graph: MetaGraphDef, key: str, function: FunctionDef, bound: list[str]) -> None:
    nodes, signature = meta_graph.graph_def.node, meta_graph.signature_def[key]
    name, declared = f"method_{len(nodes)}", function.signature
    arguments = []
    for index, argument in enumerate(declared.input_arg[: len(declared.input_arg) - len(bound)]):
        arguments.append(f"{name}/input_{index}")
        dtype, shape = tf.as_dtype(argument.type), _shape(function, index)
        nodes.append(make_node("Placeholder", arguments[-1], dtype=dtype, shape=shape))
        info = signature.inputs[argument.name]
        info.name, info.dtype = arguments[-1], argument.type
    sides: Mapping = {"Tin": declared.input_arg, "Tout": declared.output_arg}
    types = {side: [tf.as_dtype(x.type) for x in each] for side, each in sides.items()}
    target = NameAttrList(name=declared.name)
    nodes.append(make_node("StatefulPartitionedCall", name, arguments + bound, f=target, **types))
    results = {f"{name}:{port}": dtype for port, dtype in enumerate(types["Tout"])}
    if not results:  # It only updates state, and a signature must give something.
        nodes.append(make_constant(f"{name}/done", True, waits=[f"^{name}"]))
        results[f"{name}/done"] = tf.bool
    for index, (tensor, dtype) in enumerate(results.items()):
        info = signature.outputs[f"output_{index}"]
        info.name, info.dtype = tensor, dtype.as_datatype_enum


def _shape(function: FunctionDef, index: int) -> tf.TensorShape:
    shapes = function.attr["_input_shapes"].list.shape if "_input_shapes" in function.attr else ()
    return tf.TensorShape(shapes[index] if index < len(shapes) else None)
