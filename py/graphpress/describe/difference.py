"""Finds the first difference between two graphs, in the words of the original tool."""

from collections.abc import Iterator, Mapping, Sequence

import tensorflow as tf
from google.protobuf import text_format
from google.protobuf.message import Message
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.nodes import control_inputs, data_inputs, tensor_name

_LONGEST_VALUE = 200


def first_difference(actual: GraphDef, expected: GraphDef) -> str | None:
    for difference in _of_nodes(actual.node, expected.node):
        return difference
    return next(_of_functions(actual, expected), None)


def _of_nodes(actual: Sequence[NodeDef], expected: Sequence[NodeDef]) -> Iterator[str]:
    unmatched = {node.name: node for node in actual}
    for node in expected:
        if node.name not in unmatched:
            yield f"Did not find expected node '{_summary(node)}'"
        else:
            differences = _of_node(unmatched.pop(node.name), node)
            yield from (f"Node named '{node.name}' {each}" for each in differences)
    yield from (f"Found unexpected node '{_summary(node)}'" for node in unmatched.values())
    if len(actual) != len(expected):
        yield "Found unexpected node 'with the name of another'"


def _summary(node: NodeDef) -> str:
    return f"{node.name} = {node.op}({', '.join(node.input)})"


def _of_node(actual: NodeDef, expected: NodeDef) -> Iterator[str]:
    for field in ("op", "device"):
        if (found := getattr(actual, field)) != (wanted := getattr(expected, field)):
            yield f"has {field} '{found}' that does not match expected '{wanted}'"
    if len(actual.input) != len(expected.input):
        found, wanted = ", ".join(actual.input), ", ".join(expected.input)
        yield f"has inputs '{found}' that don't match expected '{wanted}'"
    for index, (found, wanted) in enumerate(
        zip(data_inputs(actual), data_inputs(expected), strict=False)
    ):
        if tensor_name(found) != tensor_name(wanted):
            yield f"has input {index} '{found}' that doesn't match expected '{wanted}'"
    waits, wanted_waits = set(control_inputs(actual)), set(control_inputs(expected))
    yield from (f"missing expected control input '{e}'" for e in sorted(wanted_waits - waits))
    yield from (f"has unexpected control input '{e}'" for e in sorted(waits - wanted_waits))
    yield from _of_attributes(actual.attr, expected.attr)


def _of_attributes(
    actual: Mapping[str, AttrValue], expected: Mapping[str, AttrValue]
) -> Iterator[str]:
    for name in sorted(name for name in {*actual, *expected} if not name.startswith("_")):
        if name not in actual:
            yield f"missing expected attr '{name}' with value: {_shown(expected[name])}"
        elif name not in expected:
            yield f"has unexpected attr '{name}' with value: {_shown(actual[name])}"
        elif not _are_equal(actual[name], expected[name]):
            yield (
                f"has attr '{name}' with value: {_shown(actual[name])} "
                f"that does not match expected: {_shown(expected[name])}"
            )


def _are_equal(actual: AttrValue, expected: AttrValue) -> bool:
    """One tensor has several encodings. Bytes are compared, so that NaN equals itself."""
    if actual.SerializeToString(deterministic=True) == expected.SerializeToString(
        deterministic=True
    ):
        return True
    left, right = actual.tensor, expected.tensor
    if not left.dtype or (left.dtype, left.tensor_shape.dim) != (
        right.dtype,
        right.tensor_shape.dim,
    ):
        return False
    try:
        found, wanted = tf.make_ndarray(left), tf.make_ndarray(right)
    except (TypeError, ValueError, MemoryError):
        return False
    return (
        found.tolist() == wanted.tolist()
        if left.dtype == tf.string
        else found.tobytes() == wanted.tobytes()
    )


def _shown(value: Message) -> str:
    if isinstance(value, AttrValue) and value.ByteSize() > 100 * _LONGEST_VALUE:
        shape = [dim.size for dim in value.tensor.tensor_shape.dim]
        return f"a tensor of shape {shape}" if shape else f"{value.ByteSize():,} bytes"
    text = text_format.MessageToString(value, as_one_line=True)
    return text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "..."


def _of_functions(actual: GraphDef, expected: GraphDef) -> Iterator[str]:
    unmatched = {each.signature.name: each for each in actual.library.function}
    for function in expected.library.function:
        if (name := function.signature.name) not in unmatched:
            yield f"Did not find expected function '{name}'"
        else:
            differences = _of_function(unmatched.pop(name), function)
            yield from (f"Function named '{name}' {each}" for each in differences)
    yield from (f"Found unexpected function '{name}'" for name in unmatched)


def _of_function(actual: FunctionDef, expected: FunctionDef) -> Iterator[str]:
    def interface(function: FunctionDef) -> list[list[tuple]]:
        sides = function.signature.input_arg, function.signature.output_arg
        return [[(each.name, each.type, each.type_attr) for each in side] for side in sides]

    if interface(actual) != interface(expected):
        yield "has arguments or results that do not match expected"
    yield from (f"differs: {each}" for each in _of_nodes(actual.node_def, expected.node_def))
    for field in ("ret", "control_ret"):
        if (found := dict(getattr(actual, field))) != (wanted := dict(getattr(expected, field))):
            yield f"returns {found} that does not match expected {wanted}"
    yield from _of_attributes(actual.attr, expected.attr)
