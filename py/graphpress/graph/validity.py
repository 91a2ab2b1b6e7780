"""Finds the malformed nodes that TensorFlow loads, and later aborts the process on."""

import itertools
from collections.abc import Iterator

from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.framework.op_def_pb2 import OpDef
from tensorflow.python.framework import op_def_registry

from graphpress.base.errors import InputError
from graphpress.graph.library import reachable_functions

_FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b"}


def check_attributes(graph_def: GraphDef) -> None:
    """Outside functions, TensorFlow checks all but a Const's type."""
    functions = {each.signature.name: each for each in graph_def.library.function}
    used = sorted(reachable_functions(graph_def.node, functions))
    constants = (node for node in graph_def.node if node.op == "Const")
    for node in itertools.chain(constants, *(functions[name].node_def for name in used)):
        for name in _faulty_attributes(node):
            raise InputError(
                f"{node.name!r} is a malformed node, whose {name} is missing or does not suit "
                f"{node.op}: export the graph again"
            )


def _faulty_attributes(node: NodeDef) -> Iterator[str]:
    for declared in getattr(op_def_registry.get(node.op), "attr", ()):
        if declared.name in node.attr:
            if not _suits(node.attr[declared.name], declared):
                yield declared.name
        elif not declared.HasField("default_value"):
            yield declared.name
    if node.op == "Const":
        value, dtype = node.attr["value"], node.attr["dtype"]
        if not (value.placeholder or dtype.placeholder) and value.tensor.dtype != dtype.type:
            yield "value"


def _suits(value: AttrValue, declared: OpDef.AttrDef) -> bool:
    field = value.WhichOneof("value")
    if field == "placeholder":  # The caller gives it.
        return True
    if declared.type.startswith("list"):
        return field in ("list", None)  # Old graphs leave an empty one unset.
    choices = declared.allowed_values.list.s
    is_allowed = not choices or value.s in choices
    return field == _FIELDS.get(declared.type, declared.type) and is_allowed
