"""Small graphs that ask for too much, and small graphs that are damaged at random."""

import copy
import random

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.framework.attr_value_pb2 import AttrValue, NameAttrList
from tensorflow.core.framework.function_pb2 import FunctionDef

from graphpress.graph.nodes import make_constant, make_node
from support import build, v1

FLOAT = tf.float32
HUGE = [250_000, 100_000]  # 100 GB of floats.


def repeated(name, shape, value=1.0, dtype=FLOAT):
    node = make_node("Const", name, dtype=dtype)
    (tensor := node.attr["value"].tensor).CopyFrom(tf.make_tensor_proto(value, dtype))
    for size in shape:
        tensor.tensor_shape.dim.add(size=size)
    return node


def placeholder(name, shape):
    node = make_node("Placeholder", name, dtype=FLOAT, shape=tf.TensorShape([]))
    for size in shape:
        node.attr["shape"].shape.dim.add(size=size)
    return node


def graph_of(*nodes, functions=()):
    """Its output is its input plus the last node."""
    output = make_node("AddV2", "output", ["input", nodes[-1].name], T=FLOAT)
    graph_def = v1.GraphDef(node=[placeholder("input", [1]), *nodes, output])
    graph_def.library.function.extend(functions)
    graph_def.versions.producer = 1000
    return graph_def


def summed(nodes):
    return *nodes, make_node("AddN", "sum", [n.name for n in nodes], T=FLOAT, N=len(nodes))


def call(name, callee, *edges):
    types = {"Tin": [FLOAT] * len(edges), "Tout": [FLOAT]}
    return make_node("PartitionedCall", name, edges, f=NameAttrList(name=callee), **types)


def function(name, *nodes):
    """Of one argument, x. It returns its last node."""
    result = FunctionDef(node_def=nodes, ret={"y": f"{nodes[-1].name}:output:0"})
    result.signature.name = name
    result.signature.input_arg.add(name="x", type=1)
    result.signature.output_arg.add(name="y", type=1)
    return result


def calling(*functions):
    return graph_of(call("call", functions[0].signature.name, "input"), functions=functions)


def doubling_calls(depth, innermost):
    """Each function calls the next one twice."""
    outer = (
        function(f"f{i}", call("a", f"f{i + 1}", "x"), call("b", f"f{i + 1}", "a:output:0"))
        for i in range(depth)
    )
    return calling(*outer, function(f"f{depth}", innermost))


def region(name, body):
    ends = {"input_names": ["input"], "output_names": ["culprit"]}
    ends |= {"input_types": [FLOAT], "output_types": [FLOAT]}
    graph = body.SerializeToString()
    return make_node("Int8Region", name, ["input"], graph=graph, format_version=1, **ends)


def nested(depth):
    node = make_node("Neg", "culprit", ["input"], T=FLOAT)
    value = node.attr["_nested"]
    for _ in range(depth):
        value = value.func.attr["inner"]
    value.i = 1
    graph_def = graph_of(make_node("Neg", "culprit"))
    graph_def.node[1].CopyFrom(node)
    return graph_def


def declaring_too_much():
    """By name, a graph and what its refusal says. That shows from the nodes alone."""
    huge = repeated("culprit", HUGE)
    cut_short = make_constant("culprit", np.ones(1000, np.float32))
    cut_short.attr["value"].tensor.tensor_content = b"1234"
    surplus = repeated("culprit", [10])
    surplus.attr["value"].tensor.float_val[:] = range(9999)
    many = [repeated(f"culprit{i}", [2**26]) for i in range(100)]
    split = make_node("Unpack", "culprit", ["input"], T=FLOAT, num=2**31 - 1)
    elements, total = "'culprit' .* limit of 2,000,000,000 elements", "limit of 2 GiB.*'culprit"
    return {
        "constant": (graph_of(huge), elements),
        "constant of 8 GB": (graph_of(repeated("culprit", [2 * 10**9])), total),
        "many constants": (graph_of(*summed(many)), total),
        "strings": (graph_of(repeated("culprit", [10**7], "a" * 10**4, tf.string)), total),
        "in a function": (calling(function("f", huge)), elements),
        "in a region": (
            graph_of(region("region", v1.GraphDef(node=[placeholder("input", [1]), huge]))),
            elements,
        ),
        "in a region twice": (
            graph_of(region("region", graph_of(region("culprit", graph_of(huge))))),
            "'culprit' is a region in a region",
        ),
        "placeholder": (graph_of(placeholder("culprit", [-1, *HUGE])), elements),
        "negative size": (graph_of(repeated("culprit", [-1, -5])), "'culprit' has a negative"),
        "negative input": (graph_of(placeholder("culprit", [-2])), "'culprit' has a negative"),
        "overflow": (graph_of(repeated("culprit", [2**32, 2**32])), elements),
        "overflow of none": (graph_of(repeated("culprit", [2**62, 2**62, 0])), elements),
        "cut short": (graph_of(cut_short), "'culprit' holds 4 bytes.* needs 4,000"),
        "surplus": (graph_of(surplus), "'culprit' lists 9,999 values"),
        "outputs": (graph_of(split), "'culprit' has num=2147483647"),
        "recursion": (calling(function("f", call("again", "f", "x"))), "'call' .*recursive"),
        "mutual recursion": (
            calling(function("f", call("a", "g", "x")), function("g", call("a", "f", "x"))),
            "'call' .*recursive",
        ),
        "doubling calls": (doubling_calls(40, repeated("one", [1])), "'call'.* 1,000,000 nodes"),
        "doubling constants": (doubling_calls(10, repeated("c", [2**26])), "2 GiB.*'call'"),
        "nesting": (nested(40), "nests messages over the 100 deep"),
    }


# Each makes 100 GB of a few numbers.
GROWING = (
    lambda: tf.raw_ops.Fill(dims=HUGE, value=1.0, name="culprit"),
    lambda: tf.tile([[1.0]], HUGE, "culprit"),
    lambda: tf.range(0.0, 2.5e10, 1.0, name="culprit"),
    lambda: tf.broadcast_to(1.0, HUGE, "culprit"),
)


def computing(make):
    return build(lambda x, w: x + tf.reduce_sum(make()), [1])


_NUMBERS = (-(2**40), -2, -1, 0, 1, 2, 3, 7, 2**31, 2**62)


def damaged(original, seed):
    """With one of its fields or bytes changed."""
    choose = random.Random(seed).choice
    while (graph_def := _damage(copy.deepcopy(original), choose)) in (None, original):
        pass
    return graph_def


def _damage(graph_def, choose):
    nodes = choose([graph_def.node, *(each.node_def for each in graph_def.library.function)])
    node, other = choose(nodes), choose(nodes)
    key = choose(sorted(node.attr) or ["T"])
    value = node.attr[key]
    match choose(["op", "edge", "edges", "no attribute", "other kind", "value", "value", "byte"]):
        case "op":
            node.op = other.op
        case "edge" if node.input:
            node.input[choose(range(len(node.input)))] = other.name + choose(["", ":1", ":99"])
        case "edges":
            node.input[:] = choose([node.input[1:], node.input[::-1], [*node.input, other.name]])
        case "no attribute":
            del node.attr[key]
        case "other kind":
            value.CopyFrom(choose([AttrValue(), AttrValue(s=b"\xff"), AttrValue(i=1)]))
        case "value":
            _change_value(value, choose)
        case "byte":
            data = bytearray(graph_def.SerializeToString(deterministic=True))
            data[choose(range(len(data)))] = choose(range(256))
            try:
                return v1.GraphDef.FromString(bytes(data))
            except DecodeError:
                return None
    return graph_def


def _change_value(value, choose):
    number = choose(_NUMBERS)
    match value.WhichOneof("value"):
        case "i":
            value.i = number
        case "type":
            value.type = choose([0, 3, 7, 20, 101, 999])
        case "list" if value.list.i:
            value.list.i[choose(range(len(value.list.i)))] = number
        case "shape" if value.shape.dim:
            choose(value.shape.dim).size = number
        case "tensor":
            tensor = value.tensor
            match choose(["dtype", "size", "rank", "values"]):
                case "dtype":
                    tensor.dtype = choose([0, 3, 7, 21, 999])
                case "size" if tensor.tensor_shape.dim:
                    choose(tensor.tensor_shape.dim).size = number
                case "rank":
                    tensor.tensor_shape.dim.add(size=1)
                case "values":
                    tensor.tensor_content = b""
                    tensor.int_val[:] = [number % 2**31] * choose([1, 99])
                    tensor.float_val[:] = [choose([np.nan, np.inf, 0])] * choose([1, 9999])
