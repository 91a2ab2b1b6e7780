"""The types that a node takes and gives, from its op's definition."""

from collections.abc import Mapping

from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.framework.op_def_pb2 import OpDef
from tensorflow.python.framework import op_def_registry

Functions = Mapping[str, FunctionDef]

REFERENCE = 100  # Added to a DataType, it gives that of a reference variable.


def op_definition(node: NodeDef, functions: Functions) -> OpDef | None:
    """None for an op that this process does not have."""
    return functions[node.op].signature if node.op in functions else op_def_registry.get(node.op)


def input_types(node: NodeDef, functions: Functions) -> list[int]:
    definition = op_definition(node, functions) or OpDef()
    return [t for each in definition.input_arg for t in _types(node, definition, each)]


def input_named(node: NodeDef, functions: Functions, name: str) -> str | None:
    """The edge that the op's definition calls `name`, if it has such an input."""
    definition, index = op_definition(node, functions) or OpDef(), 0
    for each in definition.input_arg:
        if each.name == name:
            return node.input[index]
        index += len(_types(node, definition, each))
    return None


def output_types(node: NodeDef, functions: Functions) -> list[int]:
    definition = op_definition(node, functions) or OpDef()
    return [t for each in definition.output_arg for t in _types(node, definition, each)]


def output_labels(node: NodeDef, functions: Functions) -> list[str]:
    """How a function's body spells each output of a node, such as "output:0"."""
    definition = op_definition(node, functions) or OpDef()
    return [
        f"{each.name}:{index}"
        for each in definition.output_arg
        for index in range(len(_types(node, definition, each)))
    ]


def _types(node: NodeDef, definition: OpDef, argument: OpDef.ArgDef) -> list[int]:
    values = {each.name: each.default_value for each in definition.attr} | dict(node.attr)
    if argument.type_list_attr:
        return list(values[argument.type_list_attr].list.type)
    dtype = values[argument.type_attr].type if argument.type_attr else argument.type
    count = values[argument.number_attr].i if argument.number_attr else 1
    return [dtype + REFERENCE * argument.is_ref] * count
