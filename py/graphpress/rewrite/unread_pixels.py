"""Moves strides earlier, so that convolutions compute only the pixels that are read.

A ResNet's stage may start with 1x1 convolutions of stride 2. They read a quarter of what the last
block of the stage before computes.
"""

from collections.abc import Collection, Mapping

from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.index import Graph
from graphpress.graph.nodes import Shape, attribute, set_attributes
from graphpress.graph.session import TensorSpec, tensor_specs
from graphpress.rewrite.builder import Builder
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.elementwise import ELEMENTWISE
from graphpress.rewrite.standard_forms import float_nodes

_Specs = Mapping[str, TensorSpec]
_Strides = tuple[int, ...]
_NO_STRIDES = (1, 1, 1, 1)


def skip_unread_pixels(edit: Edit, kept: Collection[str]) -> None:
    """A node that gives fewer pixels gets a new name. Those in `kept` stay as they are."""
    graph, specs, nodes = edit.graph, tensor_specs(edit.graph), list(float_nodes(edit))
    samplers = {x.name: _strides(x) for x in nodes if _reads_single_pixels(specs, x)}
    samplers = {name: strides for name, strides in samplers.items() if strides != _NO_STRIDES}
    wanted = _wanted_strides(graph, specs, [x for x in nodes if x.name not in kept], samplers)
    strided: dict[str, str] = {}  # By the tensor that has all the pixels.
    for node in nodes:
        if node.name in samplers and node.input[0] in strided:
            node.input[0] = strided[node.input[0]]
            set_attributes(node, strides=list(_NO_STRIDES))
        elif node.name in wanted and node.op == "Conv2D":
            strided[node.name] = _strided_convolution(
                graph, specs, node, wanted[node.name], strided
            )
        # Other ops move only along with a convolution, which leaves a norm's ops together.
        elif node.name in wanted and not strided.keys().isdisjoint(node.input):
            add, strides = Builder(graph, node.name), wanted[node.name]
            inputs = (strided.get(x) or _sampled(add, specs, x, strides) for x in node.input)
            strided[node.name] = add.copy(node, *inputs)
    edit.prune()


def _wanted_strides(
    graph: Graph, specs: _Specs, nodes: list[NodeDef], samplers: Mapping[str, _Strides]
) -> dict[str, _Strides]:
    """For each of the nodes that could leave out the pixels that none of its readers needs."""
    readers, reads = graph.readers(), dict(samplers)
    wanted: dict[str, _Strides] = {}
    for node in reversed(nodes):
        asked = {reads.get(reader.name) for reader in readers[node.name]}
        if len(asked) != 1 or not (strides := asked.pop()) or not _has_pixels(specs, node.name):
            continue
        is_convolution = _is_plain_convolution(specs, node)
        if is_convolution or _is_by_pixel(specs, node):
            wanted[node.name] = strides
            if not is_convolution or _reads_single_pixels(specs, node):
                reads[node.name] = strides
    return wanted


def _strides(node: NodeDef) -> _Strides:
    return tuple(attribute(node, "strides"))


def _shape(specs: _Specs, tensor: str) -> Shape:
    return specs[tensor].shape or ()


def _has_pixels(specs: _Specs, tensor: str) -> bool:
    return len(shape := _shape(specs, tensor)) == 4 and shape[1:3] != (1, 1)


def _reads_single_pixels(specs: _Specs, node: NodeDef) -> bool:
    if node.op == "Conv2D":
        window = _shape(specs, node.input[1])[:2]
    else:
        window = tuple(attribute(node, "ksize")[1:3]) if node.op == "MaxPool" else ()
    return window == (1, 1) and attribute(node, "padding") != "EXPLICIT"


def _is_plain_convolution(specs: _Specs, node: NodeDef) -> bool:
    return (
        node.op == "Conv2D"
        and _strides(node) == tuple(attribute(node, "dilations")) == _NO_STRIDES
        and all(_shape(specs, node.input[1]) or [None])
    )


def _is_by_pixel(specs: _Specs, node: NodeDef) -> bool:
    if node.op == "BiasAdd":
        return attribute(node, "data_format") == "NHWC"
    shapes = [specs[edge].shape for edge in node.input]
    return node.op in ELEMENTWISE and all(x is not None and len(x) in (0, 1, 4) for x in shapes)


def _sampled(add: Builder, specs: _Specs, tensor: str, strides: _Strides) -> str:
    """Unlike a slice, a pool lets the quantizer reorder the channels."""
    if not _has_pixels(specs, tensor):
        return tensor
    return add.op("MaxPool", tensor, ksize=[1] * 4, strides=list(strides), padding="VALID")


def _strided_convolution(
    graph: Graph, specs: _Specs, node: NodeDef, strides: _Strides, strided: Mapping[str, str]
) -> str:
    add, (x, filter) = Builder(graph, node.name), node.input
    if x in strided:
        return add.copy(node, strided[x], filter)
    padding, window = attribute(node, "padding"), _shape(specs, filter)[:2]
    if padding == "SAME" and window != (1, 1):  # With a stride, SAME would pad otherwise.
        edges = [[(taps - 1) // 2, taps // 2] for taps in window if taps]
        x, padding = add.op("Pad", x, add.ints([[0, 0], *edges, [0, 0]])), "VALID"
    return add.copy(node, x, filter, strides=list(strides), padding=padding)
