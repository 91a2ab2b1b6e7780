"""TensorFlow's quantize_nodes, shown only the nodes that its 8-bit ops compute well."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.base.errors import InputError
from graphpress.graph.control_flow import guarded_nodes
from graphpress.graph.index import Graph
from graphpress.graph.masks import holds_mask
from graphpress.graph.nodes import (
    Shape,
    attribute,
    control_inputs,
    data_inputs,
    node_name,
    set_attributes,
    write_out_defaults,
)
from graphpress.graph.session import known_specs
from graphpress.graph.signatures import input_types
from graphpress.rewrite.affine import BATCH_NORMS, match_affine
from graphpress.rewrite.channel_scales import small_channel_share
from graphpress.rewrite.constants import Constants
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.rounding import Rounding, Roundings
from graphpress.transform.native.process import run_native
from graphpress.transform.old_quantizers.range_checks import check_fixed_ranges, check_found_ranges

_MIXING = ("Conv2D", "MatMul")
_CONVERTED = (
    *_MIXING,
    *("Add", "AvgPool", "BiasAdd", "Concat", "MaxPool", "Mul", "Relu", "Relu6", "Reshape"),
    "ResizeBilinear",
)
# After these, a tensor's range says nothing of the range before.
_NEW_RANGE = (*_MIXING, "Softmax", "Sigmoid", "Tanh", "Exp", "Shape")


def quantize_nodes(
    edit: Edit,
    input_min: float | None,
    input_max: float | None,
    fallback_min: float | None,
    fallback_max: float | None,
    ignore_op: Collection[str],
    spared: Collection[str] = (),
) -> Roundings:
    ranges = {"input": (input_min, input_max), "fallback": (fallback_min, fallback_max)}
    arguments: dict[str, float] = {}
    for kind, (low, high) in ranges.items():
        if low is not None and high is not None and low < high:
            arguments |= {f"{kind}_min": low, f"{kind}_max": high}
        elif (low, high) != (None, None):
            raise InputError(f"give both {kind}_min and {kind}_max, the first below the second")
    if input_min is not None and input_max is not None:
        edit.input_range = input_min, input_max
    edit.note("these built-in ops are slow; quantize_graph, or quantize_int8 here, is the fast way")
    before = set(edit.graph.nodes)
    visible = _Screen(edit, ignore_op).visible().difference(spared)
    fallback = (
        None if fallback_min is None or fallback_max is None else (fallback_min, fallback_max)
    )
    converted = (n for n in edit.graph.nodes.values() if n.name in visible and n.op in _CONVERTED)
    roundings = {node.name: _roundings(edit.graph, node, fallback) for node in converted}
    for node in map(edit.graph.__getitem__, visible):  # The original knows no defaults.
        write_out_defaults(node)
    readers = edit.graph.readers()
    ends = [name for name in before if name not in readers]
    run_native(edit, "quantize_nodes", arguments, before - visible)
    # The original leaves nodes that nothing reads, which would pass for outputs.
    edit.graph.prune([*edit.named, *(name for name in ends if name in edit.graph.nodes)])
    added = {name: node for name, node in edit.graph.nodes.items() if name not in before}
    for node in (node for node in added.values() if node.op == "QuantizeV2"):
        set_attributes(node, ensure_minimum_range=1e-9)  # The default swallows small values.
    check_found_ranges(edit, added)
    if fallback:
        check_fixed_ranges(
            edit, dict.fromkeys(_with_range(edit, added.values(), fallback), fallback)
        )
    return roundings


def _with_range(edit: Edit, nodes: Iterable[NodeDef], bounds: tuple[float, float]) -> list[str]:
    """Any other fixed range is a FakeQuant's, whose clipping the model was trained with."""
    constants = Constants(edit.graph, edit.fed)
    ranges = {n.name: [*map(constants.get, n.input[3:5])] for n in nodes if n.op == "Requantize"}
    return [name for name, ends in ranges.items() if ends == [*map(np.float32, bounds)]]


def _roundings(graph: Graph, node: NodeDef, fallback: tuple[float, float] | None) -> list[Rounding]:
    types = input_types(node, graph.functions)
    operands = (edge for edge, t in zip(node.input, types, strict=False) if t == tf.float32)
    is_requantized = node.op in (*_MIXING, "BiasAdd", "Add", "Mul")
    return [
        *map(Rounding, operands),
        Rounding(node.name, bounds=fallback if is_requantized else None),
    ]


class _Screen:
    def __init__(self, edit: Edit, ignored_ops: Collection[str]) -> None:
        self.edit, self.graph, self.ignored_ops = edit, edit.graph, ignored_ops
        self.specs, self.readers = known_specs(self.graph), self.graph.readers()
        self.constants = Constants(self.graph, edit.fed, dequantize=True)
        live = [node for node in self.graph.nodes.values() if not self.constants.has(node.name)]
        self.constants.compute(edge for node in live for edge in data_inputs(node))
        self.guarded = guarded_nodes(self.graph)
        self.before_uneven = self._spread(filter(self._weighs_channels_unevenly, live), back=True)
        self.after_mask = self._spread(filter(self._reads_mask, live), back=False)

    def visible(self) -> set[str]:
        names, fed = set(), self.edit.fed
        for node in self.graph.nodes.values():
            if node.op == "Placeholder":
                if attribute(node, "dtype") == tf.float32:
                    names.add(node.name)
            elif node.name in fed or node.op in self.ignored_ops:
                continue
            elif node.op in _CONVERTED and attribute(node, "T") == tf.float32:
                if self.constants.has(node.name):  # Such as the scaling of stored weights.
                    continue
                if reason := self._obstacle(node):
                    self.edit.note(f"left in float, {reason}", node.name)
                else:
                    names.add(node.name)
            elif node.name not in self.guarded and self._is_understood(node):
                names.add(node.name)
        return names

    def _is_understood(self, node: NodeDef) -> bool:
        """TensorFlow's transform reads these nodes, but ignores their attributes."""
        if node.op == "Dequantize":
            return attribute(node, "mode") == "MIN_FIRST" and attribute(node, "T") == tf.quint8
        if node.op == "FakeQuantWithMinMaxVars":
            is_plain = attribute(node, "num_bits") == 8 and not attribute(node, "narrow_range")
            return is_plain and len(node.input) == 3 and ":" not in node.input[0]
        return node.op == "Const"

    def _obstacle(self, node: NodeDef) -> str | None:
        if node.name in self.guarded or control_inputs(node):
            return "in a loop or a branch, or behind a control edge"
        if node.name in self.before_uneven:
            return "where channels differ too much in scale for one range"
        if node.name in self.after_mask:
            return "beside a mask's huge values"
        if not self._has_kernel(node) or len(set(node.input)) < len(node.input):
            return "in a form that the 8-bit op lacks"
        return None

    def _shape(self, tensor: str) -> Shape | None:
        return self.specs[tensor].shape if tensor in self.specs else None

    def _has_kernel(self, node: NodeDef) -> bool:
        if (
            attribute(node, "data_format") not in (None, "NHWC")
            or attribute(node, "padding") == "EXPLICIT"
        ):
            return False
        match node.op:
            case "Conv2D":
                image, filter = (self._shape(edge) or (None,) * 4 for edge in node.input)
                _, down, across, _ = attribute(node, "strides")
                is_grouped = image[3] not in (None, filter[2])
                return down == across and attribute(node, "dilations") == [1] * 4 and not is_grouped
            case "AvgPool" | "MaxPool":
                return all(attribute(node, name)[::3] == [1, 1] for name in ("ksize", "strides"))
            case "Add" | "Mul":
                return _is_simple_broadcast(*map(self._shape, node.input))
            case "ResizeBilinear":
                return not attribute(node, "half_pixel_centers")
            case "Reshape":
                return attribute(node, "Tshape") == tf.int32
        return True

    def _weighs_channels_unevenly(self, node: NodeDef) -> bool:
        """If so, small channels of the node's input can matter as much as large ones."""
        if node.op in (*_MIXING, "DepthwiseConv2dNative"):
            weights = self.constants.get(node.input[1])
            axis = 1 if attribute(node, "transpose_b") else -2
            return weights is not None and _is_uneven(weights, axis % weights.ndim)
        if node.op in ("Mul", "RealDiv", *BATCH_NORMS) and (shape := self._shape(node.name)):
            found = match_affine(self.constants.get, node, len(shape), shape[-1])
            return found is not None and _is_uneven(found.scale, 0)
        return False

    def _reads_mask(self, node: NodeDef) -> bool:
        values = (self.constants.get(edge) for edge in data_inputs(node))
        floats = (value for value in values if value is not None and value.dtype.kind == "f")
        return any(map(holds_mask, floats))

    def _spread(self, starts: Iterable[NodeDef], back: bool) -> set[str]:
        """The nodes that handle the same values, as far as those that make new ones."""

        def neighbours(node: NodeDef) -> Iterator[NodeDef]:
            if back:
                return (
                    self.graph[edge] for edge in data_inputs(node) if not self.constants.has(edge)
                )
            return iter(self.readers[node_name(node.name)])

        stack = list(starts)
        found = {node.name for node in stack}
        while stack:
            for node in neighbours(stack.pop()):
                if node.name not in found and node.op not in _NEW_RANGE:
                    stack.append(node)
                found.add(node.name)
        return found


def _is_uneven(factors: np.ndarray, axis: int) -> bool:
    # Where a channel has few values, all of them are often small by chance.
    has_few = factors.size < 4 * factors.shape[axis]
    return small_channel_share(factors, axis, ratio=16) > (0.33 if has_few else 0.05)


def _is_simple_broadcast(left: Shape | None, right: Shape | None) -> bool:
    """The 8-bit kernels can only repeat a whole operand along the other's first axes."""
    if () in (left, right):
        return True
    if left is None or right is None:
        return False
    for small, large in ((left, right), (right, left)):
        while small[:1] == (1,):
            small = small[1:]
        if not small or (large[-len(small) :] == small and None not in small[1:]):
            return True
    return False
