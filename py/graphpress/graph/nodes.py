"""Making NodeDefs, and reading their attributes."""

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue, NameAttrList
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow.python.framework import op_def_registry

from graphpress.base.errors import InputError

Shape = tuple[int | None, ...]

PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
FEEDABLE = (*PLACEHOLDERS, "PlaceholderWithDefault")
VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
# An input's attribute for the name that a signature gives it. TensorFlow's functions use it so too.
INPUT_KEY = "_user_specified_name"

_GRADIENT_SCOPE = re.compile(r"(^|/)(gradients(_\d+)?|gradient_tape)/")


def node_name(edge: str) -> str:
    """The node of "x", "x:1" or "^x"."""
    return edge.removeprefix("^").partition(":")[0]


def tensor_name(edge: str) -> str:
    """Returns this package's form of a tensor's name: "x" for "x:0"."""
    return edge.removesuffix(":0")


def port_name(edge: str) -> str:
    """Returns the form that sessions need: "x:0" for "x"."""
    return edge if ":" in edge else edge + ":0"


def port_of(edge: str) -> int:
    return int(edge.partition(":")[2] or 0)


def edge_to(name: str, port: int) -> str:
    return f"{name}:{port}" if port else name


def is_int8(node: NodeDef) -> bool:
    return node.op.startswith("Int8")


def data_inputs(node: NodeDef) -> list[str]:
    return [edge for edge in node.input if not edge.startswith("^")]


def control_inputs(node: NodeDef) -> list[str]:
    return [edge for edge in node.input if edge.startswith("^")]


def set_inputs(node: NodeDef, edges: Iterable[str]) -> None:
    """Puts control edges last, and leaves out those that repeat another edge."""
    edges = list(edges)
    data = [edge for edge in edges if not edge.startswith("^")]
    read = {f"^{node_name(edge)}" for edge in data} if node.op != "Merge" else set()
    waits = [edge for edge in dict.fromkeys(edges) if edge.startswith("^") and edge not in read]
    node.input[:] = data + waits


def is_stateful(node: NodeDef) -> bool:
    definition = op_def_registry.get(node.op)
    return definition is None or definition.is_stateful


def is_compiled(call: NodeDef) -> bool:
    return "_XlaMustCompile" in call.attr and call.attr["_XlaMustCompile"].b


def is_for_training(node: NodeDef) -> bool:
    """Whether it is an optimizer's step, or part of a gradient."""
    is_step = node.op.removeprefix("Resource").removeprefix("Sparse").startswith("Apply")
    return is_step or bool(_GRADIENT_SCOPE.search(node.name))


def attribute(node: NodeDef, name: str) -> Any:
    """An attribute's value, or else its op's default, or else None. Lists are lists of ints."""
    value = node.attr.get(name)
    if value is None or not value.WhichOneof("value"):  # TensorFlow takes an empty one as absent.
        declared = getattr(op_def_registry.get(node.op), "attr", [])
        value = next((each.default_value for each in declared if each.name == name), AttrValue())
    try:
        return _unpacked(value)
    except (TypeError, UnicodeDecodeError):
        raise _malformed(node, name) from None


def write_out_defaults(node: NodeDef) -> None:
    for each in getattr(op_def_registry.get(node.op), "attr", []):
        if each.name not in node.attr and each.HasField("default_value"):
            node.attr[each.name].CopyFrom(each.default_value)


def _malformed(node: NodeDef, attribute: str) -> InputError:
    return InputError(
        f"{node.name!r} is a malformed node, whose {attribute} cannot be read: "
        "export the graph again"
    )


def _unpacked(value: AttrValue) -> Any:
    match value.WhichOneof("value"):
        case None:
            return None
        case "s":
            return value.s.decode()
        case "type":
            return tf.as_dtype(value.type)
        case "list":
            return list(value.list.i)
        case kind:
            return getattr(value, kind)


def _set(target: AttrValue, value: Any) -> None:
    """Sets an attribute, or appends to the list of one."""
    match value:
        case bool():
            target.b = value
        case int():
            target.i = value
        case float():
            target.f = value
        case str():
            target.s = value.encode()
        case bytes():
            target.s = value
        case tf.DType():
            target.type = value.as_datatype_enum
        case tf.TensorShape():
            target.shape.CopyFrom(value.as_proto())
        case NameAttrList():
            target.func.CopyFrom(value)
        case list():
            target.list.SetInParent()
            for item in value:
                _set(element := AttrValue(), item)
                kind = element.WhichOneof("value")
                getattr(target.list, kind).append(getattr(element, kind))
        case _:
            raise TypeError(f"no attribute holds a {type(value)}")


def set_attributes(node: NodeDef, **attributes: Any) -> None:
    for name, value in attributes.items():
        node.attr[name].Clear()
        _set(node.attr[name], value)


def make_node(op: str, name: str, inputs: Iterable[str] = (), **attributes: Any) -> NodeDef:
    node = NodeDef(op=op, name=name, input=inputs)
    set_attributes(node, **attributes)
    return node


def make_constant(
    name: str, value: Any, dtype: tf.DType | None = None, waits: Iterable[str] = ()
) -> NodeDef:
    """Inside a loop or a branch, a Const needs the control edges `waits` to put it there."""
    array = np.asarray(value, None if dtype is None or dtype.is_quantized else dtype.as_numpy_dtype)
    dtype = dtype or tf.as_dtype(array.dtype)
    node = make_node("Const", name, waits, dtype=dtype)
    tensor = node.attr["value"].tensor
    if dtype == tf.string:
        tensor.CopyFrom(tf.make_tensor_proto(array, dtype))
    else:  # As raw bytes, which is the one form that the engine reads.
        tensor.dtype = dtype.as_datatype_enum
        tensor.tensor_shape.CopyFrom(tf.TensorShape(array.shape).as_proto())
        tensor.tensor_content = array.tobytes()
    return node


def make_compact_constant(
    name: str, value: np.ndarray, dtype: tf.DType, waits: Iterable[str] = ()
) -> NodeDef:
    """A large tensor that repeats one value is stored as that value."""
    if value.size < 1024 or (value != value.flat[0]).any():
        return make_constant(name, value, dtype, waits)
    node = make_node("Const", name, waits, dtype=dtype)
    node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value.flat[0], dtype, value.shape))
    return node


def constant_value(node: NodeDef) -> np.ndarray:
    try:
        return tf.make_ndarray(node.attr["value"].tensor)
    except (KeyError, TypeError, ValueError):
        raise _malformed(node, "value") from None


def leading_values(node: NodeDef, count: int) -> np.ndarray:
    """A Const's first values, without expanding one that is stored as a single repeated value."""
    tensor = node.attr["value"].tensor
    count = min(count, constant_size(node))
    fields = {
        field.name: value for field, value in tensor.ListFields() if field.name.endswith("_val")
    }
    short = TensorProto(
        dtype=tensor.dtype,
        **{
            name: list(values[: count * (1 + ("complex" in name))])
            for name, values in fields.items()
        },
    )
    short.tensor_content = tensor.tensor_content[: count * tf.as_dtype(tensor.dtype).size]
    short.tensor_shape.dim.add(size=count)
    is_plain = tensor.dtype not in (tf.variant, tf.resource)
    return tf.make_ndarray(short) if is_plain else np.zeros(0)


def constant_shape(node: NodeDef) -> list[int]:
    """Of a Const, without reading its value."""
    return [each.size for each in node.attr["value"].tensor.tensor_shape.dim]


def constant_size(node: NodeDef) -> int:
    """How many elements a Const has."""
    return tf.TensorShape(node.attr["value"].tensor.tensor_shape).num_elements() or 0


def is_large_constant(node: NodeDef) -> bool:
    """Whether it holds so many floats that copies of it are worth avoiding."""
    is_plain = node.op == "Const" and not node.input and "value" in node.attr
    return is_plain and attribute(node, "dtype") == tf.float32 and constant_size(node) >= 1 << 16


def variable_size(node: NodeDef) -> int:
    """How many elements a variable has: none if a size is open."""
    sizes = node.attr["shape"].shape.dim if "shape" in node.attr else ()
    return math.prod(max(dim.size, 0) for dim in sizes)
