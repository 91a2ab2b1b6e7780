"""Refuses a graph that asks for more than docs/limits.md allows, before any of it is allocated."""

import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.framework import types_pb2
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow.python.framework import op_def_registry

from graphpress.base.errors import InputError
from graphpress.graph.files import TOO_DEEP
from graphpress.graph.library import callees
from graphpress.graph.nodes import FEEDABLE, constant_size, constant_value, node_name
from graphpress.graph.signatures import Functions

MAX_ELEMENTS = 2_000_000_000
MAX_TOTAL_BYTES = 2**31
MAX_PORTS = 1_000_000
MAX_CALL_DEPTH = 100
MAX_INLINED_NODES = 1_000_000

# The inputs that say how large a result is, at the least.
_SIZE_INPUTS = {
    **dict.fromkeys(("Fill", "Empty", "RandomUniform", "RandomStandardNormal"), slice(0, 1)),
    **dict.fromkeys(("Tile", "BroadcastTo"), slice(1, 2)),
    "Range": slice(0, 3),
}
_LISTS = [
    name
    for name in TensorProto.DESCRIPTOR.fields_by_name
    if name.endswith("_val") and name != "float8_val"  # That one is bytes.
]
_LARGEST_RANK = 254  # TensorFlow's.
_STRING_BYTES = 24  # What TensorFlow takes for each, besides its text.
_DAMAGED = "the file may be damaged, so copy or export it again"


def within_limits(graph_def: GraphDef) -> GraphDef:
    """Returns its argument. Every GraphDef that comes in to be rewritten or run passes here."""
    check_nodes(_all_nodes(graph_def))
    check_calls(graph_def.node, {f.signature.name: f for f in graph_def.library.function})
    for function in graph_def.library.function:
        _check_literal_shapes(function.node_def)
    return graph_def


def check_nodes(nodes: Iterable[NodeDef]) -> None:
    constant_bytes: dict[str, int] = {}
    for node in nodes:
        _check_nesting(node)
        for name in _port_counts(node.op):
            if name in node.attr and not 0 <= (count := node.attr[name].i) <= MAX_PORTS:
                raise InputError(
                    f"node {node.name!r} has {name}={count}, outside the limit of 0 to "
                    f"{MAX_PORTS:,}: {_DAMAGED}"
                )
        if node.op in FEEDABLE and "shape" in node.attr:
            sizes = [dim.size for dim in node.attr["shape"].shape.dim]
            check_shape(node.name, [None if size == -1 else size for size in sizes])
        for tensor in _tensors(node):
            _check_tensor(node.name, tensor)
            constant_bytes[node.name] = constant_bytes.get(node.name, 0) + _expanded_bytes(tensor)
    check_total(constant_bytes, "the graph's constants")


def check_shape(name: str, shape: Sequence[int | None]) -> None:
    """Counts unknown sizes and zeros as 1, since an empty tensor's other sizes can overflow too."""
    known = [size for size in shape if size]
    if min(known, default=0) < 0:
        raise InputError(f"node {name!r} has a negative size in {_spelled(shape)}: {_DAMAGED}")
    # In floats, so that a million sizes do not make a number of a million digits.
    if math.prod(map(float, known)) > MAX_ELEMENTS:
        raise InputError(
            f"node {name!r} has a tensor of shape {_spelled(shape)}, over the limit of "
            f"{MAX_ELEMENTS:,} elements: make it smaller"
        )


TOO_MANY_WEIGHTS = "a GraphDef holds 536 million float32 weights, so use a smaller model"


def check_total(sizes: Mapping[str, int], what: str, cure: str = "split the model") -> None:
    """`sizes` are bytes, by node."""
    if (total := sum(sizes.values())) > MAX_TOTAL_BYTES:
        largest = max(sizes, key=sizes.__getitem__)
        raise InputError(
            f"{what} would take {total:,} bytes, over the limit of 2 GiB, and node {largest!r} "
            f"takes {sizes[largest]:,} of them: {cure}"
        )


def least_bytes(dtype: tf.DType, shape: Iterable[int | None] | None) -> int:
    """Returns a tensor's size in bytes, counting unknown dimensions as 1."""
    return math.prod(1 if size is None else size for size in shape or ()) * dtype.size


class _Inlined(NamedTuple):
    nodes: int
    constant_bytes: int
    depth: int


def check_calls(nodes: Iterable[NodeDef], functions: Functions) -> None:
    """Each call gets a copy of its body, so a few nested functions can fill any memory."""
    known: dict[str, _Inlined] = {}

    def inlined(name: str, depth: int) -> _Inlined:
        if depth > MAX_CALL_DEPTH:
            return _Inlined(0, 0, depth)
        if name not in known:
            # A recursive call finds this, and fails the depth limit.
            known[name] = _Inlined(0, 0, MAX_CALL_DEPTH)
            body = functions[name].node_def
            inner = [inlined(each, depth + 1) for n in body for each in callees(n, functions)]
            own_bytes = sum(_expanded_bytes(tensor) for n in body for tensor in _tensors(n))
            known[name] = _Inlined(
                len(body) + sum(each.nodes for each in inner),
                own_bytes + sum(each.constant_bytes for each in inner),
                1 + max((each.depth for each in inner), default=0),
            )
        return known[name]

    count = 0
    constant_bytes: dict[str, int] = {}
    for node in nodes:
        for name in callees(node, functions):
            call = inlined(name, 1)
            if call.depth > MAX_CALL_DEPTH:
                raise InputError(
                    f"the calls of node {node.name!r} nest over {MAX_CALL_DEPTH} deep: "
                    f"if {name!r} leads to a recursive function, write that as a loop"
                )
            if (count := count + call.nodes) > MAX_INLINED_NODES:
                raise InputError(
                    f"with node {node.name!r}, the graph's calls come to over the limit of "
                    f"{MAX_INLINED_NODES:,} nodes: write repeated calls as a loop"
                )
            constant_bytes[node.name] = constant_bytes.get(node.name, 0) + call.constant_bytes
    check_total(constant_bytes, "the constants of the graph's calls")


def _check_literal_shapes(body: Sequence[NodeDef]) -> None:
    """TensorFlow infers a graph's shapes as it loads, but those in a function only as it runs."""
    constants = {node.name: node for node in body if node.op == "Const"}
    for node in (node for node in body if node.op in _SIZE_INPUTS):
        operands = [constants.get(node_name(edge)) for edge in node.input[_SIZE_INPUTS[node.op]]]
        if not all(each and constant_size(each) <= _LARGEST_RANK for each in operands):
            continue
        sizes = [size for each in operands for size in constant_value(each).ravel().tolist()]
        if not all(isinstance(size, int | float) for size in sizes):
            continue
        if node.op == "Range":
            sizes = [(sizes[1] - sizes[0]) / sizes[2]] if len(sizes) == 3 and sizes[2] else []
        check_shape(node.name, [math.ceil(size) for size in sizes if 0 < size < math.inf])


def _all_nodes(graph_def: GraphDef, may_have_regions: bool = True) -> Iterator[NodeDef]:
    for nodes in (graph_def.node, *(each.node_def for each in graph_def.library.function)):
        for node in nodes:
            yield node
            if node.op == "Int8Region" and "graph" in node.attr:
                if not may_have_regions:
                    raise InputError(f"node {node.name!r} is a region in a region: {_DAMAGED}")
                try:
                    body = GraphDef.FromString(node.attr["graph"].s)
                except DecodeError:
                    raise InputError(
                        f"node {node.name!r} is damaged: quantize the graph again"
                    ) from None
                yield from _all_nodes(body, may_have_regions=False)


def _check_nesting(node: NodeDef) -> None:
    """Protobuf builds a message of any depth, and fails only as it adds that to another."""
    if node.op not in ("Const", "Int8Region"):  # They are too large to copy for this.
        try:
            GraphDef(node=[node])
        except DecodeError:
            raise InputError(f"node {node.name!r} {TOO_DEEP}") from None


@functools.lru_cache(2048)
def _port_counts(op: str) -> set[str]:
    """The attributes that say how many inputs or outputs a node has."""
    definition = op_def_registry.get(op)
    arguments = (*definition.input_arg, *definition.output_arg) if definition else ()
    return {each.number_attr for each in arguments if each.number_attr}


def _tensors(node: NodeDef) -> Iterator[TensorProto]:
    """Also those in lists, in the attributes of a function, and inside a variant."""
    values = list(node.attr.values())
    tensors = []
    while values:
        match (value := values.pop()).WhichOneof("value"):
            case "tensor":
                tensors.append(value.tensor)
            case "func":
                values += value.func.attr.values()
            case "list":
                tensors += value.list.tensor
                values += (each for func in value.list.func for each in func.attr.values())
    while tensors:
        yield (tensor := tensors.pop())
        tensors += (each for variant in tensor.variant_val for each in variant.tensors)


def _check_tensor(name: str, tensor: TensorProto) -> None:
    shape = [dim.size for dim in tensor.tensor_shape.dim]
    check_shape(name, shape)
    size = _item_bytes(tensor.dtype)
    if size and 0 < (stored := len(tensor.tensor_content)) != (needed := math.prod(shape) * size):
        raise InputError(
            f"node {name!r} holds {stored:,} bytes, but its shape {_spelled(shape)} needs "
            f"{needed:,}: {_DAMAGED}"
        )
    # TensorFlow's optimizer would write the surplus past the end of its buffer.
    listed = max(len(getattr(tensor, field)) // (1 + ("complex" in field)) for field in _LISTS)
    if listed > max(math.prod(shape), 1):
        raise InputError(
            f"node {name!r} lists {listed:,} values, too many for its shape {_spelled(shape)}: "
            f"{_DAMAGED}"
        )


def _expanded_bytes(tensor: TensorProto) -> int:
    """Returns the size in memory. A TensorProto repeats its last value to fill its shape."""
    count = math.prod(dim.size for dim in tensor.tensor_shape.dim)
    if tensor.dtype != types_pb2.DT_STRING:
        return count * (_item_bytes(tensor.dtype) or _STRING_BYTES)
    lengths = [len(each) for each in tensor.string_val] or [0]
    return count * _STRING_BYTES + sum(lengths) + max(count - len(lengths), 0) * lengths[-1]


@functools.lru_cache(256)
def _item_bytes(number: int) -> int:
    """0 for a type of no fixed size, or one that this TensorFlow lacks."""
    try:
        dtype = tf.as_dtype(number)
    except TypeError:
        return 0
    return 0 if dtype.base_dtype in (tf.string, tf.resource, tf.variant) else dtype.size


def _spelled(shape: Sequence[int | None]) -> str:
    sizes = ["?" if size is None else str(size) for size in shape[:8]]
    return f"[{', '.join(sizes + ['...'] * (len(shape) > 8))}]"
