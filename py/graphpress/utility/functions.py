"""From a concrete function to a flat GraphDef, and back."""

import itertools
from typing import Any, TypeAlias

import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.python.ops import handle_data_util

from graphpress.base.errors import InputError
from graphpress.graph.index import Graph
from graphpress.graph.library import prune_library
from graphpress.graph.limits import within_limits
from graphpress.graph.nodes import PLACEHOLDERS, make_node, node_name, tensor_name
from graphpress.graph.session import in_one_line, load_needed_ops
from graphpress.rewrite.functions import inline_calls

Function: TypeAlias = tf.types.experimental.ConcreteFunction

_serial_numbers = itertools.count()


def arguments_of(function: Function) -> list[tf.Tensor]:
    """The inputs that callers give. The others are captured."""
    return function.inputs[: len(function.inputs) - len(function.captured_inputs)]


def captures_of(function: Function) -> dict[str, tf.Tensor]:
    """The variables' handles, tables and constants that it holds, by their placeholders' names."""
    inner = function.inputs[len(arguments_of(function)) :]
    return {x.op.name: outer for x, outer in zip(inner, function.captured_inputs, strict=True)}


def apply_inlining(func: Function) -> GraphDef:
    """The function's graph, with its calls replaced by their bodies. Loops and branches stay."""
    if not hasattr(func, "graph"):
        raise InputError(f"func is a {type(func).__name__}: give its get_concrete_function()")
    graph = Graph(func.graph.as_graph_def(), in_place=True)
    inline_calls(graph)
    prune_library(graph)
    for function in graph.functions.values():
        # It lets TensorFlow swap in another implementation, which would undo any edit.
        function.attr.pop("api_implements", None)
    return graph.to_graph_def()


def construct_function_from_graph_def(
    func: Function, graph_def: GraphDef, frozen_func: Function | None = None
) -> Function:
    """A function that is called like `func` and runs `graph_def`.

    The graph's inputs, captures and outputs are named as in `frozen_func`, or else in `func`.
    """
    model = func if frozen_func is None else frozen_func
    load_needed_ops(graph_def)
    graph, arguments = Graph(within_limits(graph_def)), arguments_of(model)
    for tensor in (x for x in arguments if x.op.name not in graph.nodes):  # Nothing read it.
        graph.put(make_node("Placeholder", tensor.op.name, dtype=tensor.dtype, shape=tensor.shape))
    placeholders = {node.name for node in graph.placeholders()}
    captures = {name: x for name, x in captures_of(model).items() if name in placeholders}
    _require_feeds(graph, model, [*(tensor_name(x.name) for x in arguments), *captures])
    _rename_functions(graph)

    with in_one_line("TensorFlow cannot load the graph"):
        whole = tf.compat.v1.wrap_function(
            lambda: tf.import_graph_def(graph.to_graph_def(), name=""), []
        )
    tensor_of = whole.graph.get_tensor_by_name
    for name, outer in captures.items():
        handle_data_util.copy_handle_data(outer, inner := tensor_of(f"{name}:0"))
        whole.graph.add_capture(outer, inner)
    held = set(map(id, captures.values()))
    whole.graph.variables = [each for each in model.variables if id(each.handle) in held]

    feeds = [tensor_of(each.name) for each in arguments]
    fetches = _structured(func, [tensor_of(each.name) for each in model.outputs], whole.graph)
    # An edit may have changed an input's type or shape, and then the graph's own holds.
    is_same = all(
        (new.dtype, new.shape) == (old.dtype, old.shape)
        for new, old in zip(feeds, arguments_of(func), strict=True)
    )
    signature = func.structured_input_signature if is_same else None
    result = whole.prune(feeds, fetches, input_signature=signature)
    if func._arg_keywords:  # A signature's keys need not be its placeholders' names.
        result._arg_keywords = list(func._arg_keywords)
    return result


def _require_feeds(graph: Graph, model: Function, fed: list[str]) -> None:
    outputs = graph.tensors((each.name for each in model.outputs), "an output of the function")
    for name in sorted(graph.ancestors(outputs, {*fed, *map("^{}".format, map(node_name, fed))})):
        if graph[name].op in PLACEHOLDERS:
            raise InputError(
                f"the graph needs the placeholder {name!r}, which is no input of the function: "
                "make it a constant, or give the function that the graph came from"
            )


def _rename_functions(graph: Graph) -> None:
    """TensorFlow keeps one body for each name, so an edited one must not take the original's."""
    prune_library(graph)
    serial_number = next(_serial_numbers)
    names = {name: f"{name}_rebuilt{serial_number}" for name in graph.functions}
    bodies = (function.node_def for function in graph.functions.values())
    for node in itertools.chain(graph.nodes.values(), *bodies) if names else ():
        node.op = names.get(node.op, node.op)
        for value in node.attr.values():
            for callee in (each for each in (value.func, *value.list.func) if each.name in names):
                callee.name = names[callee.name]
    for name, function in graph.functions.items():
        function.signature.name = names[name]
    graph.functions = {names[name]: function for name, function in graph.functions.items()}


def _structured(func: Function, tensors: list[tf.Tensor], graph: tf.Graph) -> Any:
    """Arranged as the results of `func` are. Fetching an op is how a result comes to be None."""
    remaining = iter(tensors)
    leaves = tf.nest.flatten(func.structured_outputs, expand_composites=True)
    with graph.as_default():
        fetches = [tf.no_op() if leaf is None else next(remaining) for leaf in leaves]
        return tf.nest.pack_sequence_as(func.structured_outputs, fetches, expand_composites=True)
