"""Folds what scales and shifts a layer's channels into its weights and one bias.

(x · W) * scale + shift = x · (W * scale) + shift, where scale runs along W's output channels.
"""

import itertools
import math

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.control_flow import guarded_nodes
from graphpress.graph.index import Graph
from graphpress.graph.nodes import (
    attribute,
    control_inputs,
    data_inputs,
    make_node,
    node_name,
    set_attributes,
)
from graphpress.graph.session import known_specs
from graphpress.rewrite import affine
from graphpress.rewrite.affine import Affine, match_affine
from graphpress.rewrite.constants import Constants
from graphpress.rewrite.control_edges import drop_idle_control_edges
from graphpress.rewrite.edit import Edit

_TRANSPOSED = ("Conv2DBackpropInput", "Conv3DBackpropInputV2")
_MATMULS = ("MatMul", "BatchMatMul", "BatchMatMulV2")
_LAYERS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative", *_TRANSPOSED, *_MATMULS)
# A dense layer of high rank, or a 1-D or atrous convolution, is reshaped before its batch norm.
_MOVES = ("Reshape", "Squeeze", "ExpandDims", "BatchToSpaceND", "Identity", "Cast")


def fold_batch_norms(edit: Edit) -> None:
    if not any(node.op in affine.OPS for node in edit.graph.nodes.values()):
        return
    with edit.dropping_orphans():
        drop_idle_control_edges(edit.graph)
    while True:
        with edit.dropping_orphans():
            folder = _Folder(edit)
            folder.fold_layers()
        with edit.dropping_orphans():
            if not folder.move_into_concats():
                break
    folder.explain_what_is_left()


fold_old_batch_norms = fold_batch_norms


class _Folder:
    def __init__(self, edit: Edit) -> None:
        self.edit, self.graph = edit, edit.graph
        self.specs, self.guarded = known_specs(self.graph), guarded_nodes(self.graph)
        self.refusals: dict[str, str] = {}
        self._index()
        nodes = (n for n in self.graph.nodes.values() if n.op in (*_LAYERS, *affine.OPS))
        self.constants.compute(
            edge
            for node in nodes
            if not self.constants.has(node.name)
            for edge in data_inputs(node)
        )

    def _index(self) -> None:
        self.constants = Constants(self.graph, self.edit.fed)
        self.readers = self.graph.readers()
        edges = [*self.edit.outputs, *(e for node in self.graph.nodes.values() for e in node.input)]
        self.with_side_outputs = {node_name(edge) for edge in edges if ":" in edge}
        # A result may change only if one node reads it, and nobody else can see it.
        named = self.edit.named
        self.sole_readers = {
            name: nodes[0]
            for name, nodes in self.readers.items()
            if len(nodes) == 1 and name not in named and nodes[0].name not in self.with_side_outputs
        }

    def fold_layers(self) -> None:
        for layer in self.graph.in_order():
            if self._is_layer(layer) and layer.name in self.sole_readers:
                self._fold_into(layer)

    def _is_layer(self, node: NodeDef) -> bool:
        return (
            node.op in _LAYERS
            and attribute(node, "T").is_floating
            and self.constants.has(node.input[1])
            and not self.constants.has(node.name)
        )

    def _chain(self, start: str, channels: int, axis: int) -> tuple[Affine, list[NodeDef]]:
        """The nodes after `start` that add up to one affine map."""
        folded, tail = Affine.identity(start), start
        chain: list[NodeDef] = []
        length = 0
        while (reader := self.sole_readers.get(tail)) and (shape := self._shape(tail)):
            step = match_affine(self.constants.get, reader, len(shape), channels, axis)
            if step is not None and step.source == tail:
                folded, length = folded.then(step), len(chain) + 1
            elif not self._keeps_channels(reader, start, tail, channels, axis):
                break
            chain.append(reader)
            tail = reader.name
        return folded, chain[:length]

    def _shape(self, tensor: str) -> tuple:
        return (self.specs[tensor].shape if tensor in self.specs else None) or ()

    def _keeps_channels(
        self, node: NodeDef, start: str, tail: str, channels: int, axis: int
    ) -> bool:
        if node.op not in _MOVES or control_inputs(node) or node.input[0] != tail:
            return False
        if node.op == "Cast":  # Mixed precision widens a layer's result for its batch norm.
            target = attribute(node, "DstT")
            return target.is_floating and target.size > self.specs[start].dtype.size
        shape = self._shape(node.name)
        if node.op == "BatchToSpaceND":  # It moves the axes that its block shape covers.
            return axis == -1 and len(shape) > 1 and self._shape(node.input[1]) == (len(shape) - 2,)
        return node.op == "Identity" or (axis == -1 and shape[-1:] == (channels,))

    def _fold_into(self, layer: NodeDef) -> None:
        graph, weights = self.graph, self.constants.get(layer.input[1])
        if weights is None or (layer.op in _MATMULS and weights.ndim != 2):
            return
        factor_shape = _output_axes(layer, weights.shape)
        channels, axis = math.prod(factor_shape), _channel_axis(layer)
        folded, chain = self._chain(layer.name, channels, axis)
        is_padded = "Depthwise" in layer.op and attribute(layer, "padding") == "EXPLICIT"
        if not chain or ([node.op for node in chain] == ["BiasAdd"] and not is_padded):
            return
        with np.errstate(all="ignore"):
            scale = np.broadcast_to(folded.scale, channels).reshape(factor_shape)
            wide = np.promote_types(weights.dtype, np.float32)
            scaled = (weights * scale.astype(wide)).astype(weights.dtype)
            shift = np.broadcast_to(folded.shift, channels).astype(weights.dtype)
        if not (np.isfinite(scaled).all() and np.isfinite(shift).all()):
            reason = f"the folded weights would not be finite in {weights.dtype}"
            self.refusals |= {node.name: reason for node in chain}
            return

        dtype = attribute(layer, "T")
        waits = [f"^{node_name(layer.input[1])}"] if layer.name in self.guarded else []
        if graph[layer.input[1]].op == "Const":
            waits = control_inputs(graph[layer.input[1]])
        if (scale != 1).any():
            layer.input[1] = graph.put_constant(f"{layer.name}_weights", scaled, dtype, waits)
        rebuilt = [layer]
        if is_padded:
            _move_padding_out(graph, layer, waits)
        if shift.any():
            bias = graph.put_constant(f"{layer.name}_bias", shift, dtype, waits)
            rebuilt.append(self._adding(layer, bias, weights.shape))
        _relink(graph, [*rebuilt, *(node for node in chain if node.op in _MOVES)], chain[-1].name)

    def _adding(self, layer: NodeDef, bias: str, filter_shape: tuple[int, ...]) -> NodeDef:
        name, is_last = self.graph.free_name(f"{layer.name}_biased"), _channel_axis(layer) == -1
        add = make_node("AddV2", name, [layer.name, bias], T=attribute(layer, "T"))
        add.device = layer.device
        # Without oneDNN, TensorFlow fuses a grouped Conv2D and a BiasAdd into what it cannot run.
        is_ungrouped = layer.op != "Conv2D" or self._shape(layer.input[0])[3:] == filter_shape[2:3]
        if is_ungrouped or not is_last:
            add.op = "BiasAdd"
            set_attributes(add, data_format="NHWC" if is_last else "NCHW")
        return add

    def move_into_concats(self) -> bool:
        """Gives each layer before a concat its part of the map that follows, to fold next."""
        concats = [n for n in self.graph.nodes.values() if n.op in ("Concat", "ConcatV2")]
        followers = (self.readers[concat.name] for concat in concats)
        if not any(node.op in affine.OPS for nodes in followers for node in nodes):
            return False
        self._index()
        return sum(self._move_into(concat) for concat in concats) > 0

    def _move_into(self, concat: NodeDef) -> bool:
        graph, parts = self.graph, data_inputs(concat)
        axis = self.constants.get(parts.pop(0 if concat.op == "Concat" else -1))
        shape = self._shape(concat.name)
        widths = [self._width_of_foldable(part) for part in parts]
        if axis is None or not shape or not all(widths) or concat.name in self.guarded:
            return False
        is_by_channel = int(axis) % len(shape) == len(shape) - 1
        channels = sum(widths) if is_by_channel else widths[0]
        folded, chain = self._chain(concat.name, channels, -1)
        if (folded.scale == 1).all() or any(node.op in _MOVES for node in chain):
            return False
        dtype = attribute(concat, "T")
        starts = np.cumsum([0, *widths[:-1]]) * is_by_channel
        for part, start, width in zip(parts, starts, widths, strict=True):
            tensor = part
            for op, factors in (("Mul", folded.scale), ("AddV2", folded.shift)):
                values = np.broadcast_to(factors, channels)[start : start + width]
                inputs = [tensor, graph.put_constant(f"{part}_factor", values, dtype)]
                tensor = graph.put(make_node(op, graph.free_name(f"{part}_bn"), inputs, T=dtype))
            concat.input[list(concat.input).index(part)] = tensor
        _relink(graph, [concat], chain[-1].name)
        return True

    def _width_of_foldable(self, tensor: str) -> int:
        """The channels of a layer's result, if a map after it would fold. Otherwise 0."""
        layer = self.graph[tensor]
        if layer.op in ("BiasAdd", "AddV2") and self.constants.has(layer.input[1]):
            layer = self.graph[layer.input[0]]
        is_private = {tensor, layer.name} <= self.sole_readers.keys()
        if not is_private or not self._is_layer(layer) or _channel_axis(layer) != -1:
            return 0
        weights = self.constants.get(layer.input[1])
        return 0 if weights is None else math.prod(_output_axes(layer, weights.shape))

    def explain_what_is_left(self) -> None:
        self._index()
        for node in self.graph.nodes.values():
            is_scaling = node.op == "Mul" and sum(map(self.constants.has, node.input[:2])) == 1
            if node.op in affine.BATCH_NORMS or is_scaling:
                reason = self.refusals.get(node.name) or self._reason(node)
                if reason or not is_scaling:
                    self.edit.note(f"not folded, {reason or 'it follows no layer'}", node.name)

    def _reason(self, node: NodeDef) -> str | None:
        if attribute(node, "is_training"):
            return "it is in training mode"
        path = [self.graph[next((e for e in node.input if not self.constants.has(e)), node.name)]]
        while path[-1].op in (*_MOVES, "BiasAdd"):
            path.append(self.graph[path[-1].input[0]])
        if path[-1].op not in _LAYERS:
            return None
        if node.name in self.with_side_outputs:
            return "its statistics are read"
        if any(each.name not in self.sole_readers for each in path):
            return "the layer's raw result is used elsewhere"
        if not self._is_layer(path[-1]):
            return "the layer's weights are not float constants"
        return "its factors are not finite constants, one for each channel"


def _output_axes(layer: NodeDef, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape in which one factor for each output channel broadcasts against the weights."""
    if layer.op in _TRANSPOSED or attribute(layer, "transpose_b") or attribute(layer, "adj_y"):
        return shape[-2], 1
    return shape[2:] if "Depthwise" in layer.op else shape[-1:]


def _channel_axis(layer: NodeDef) -> int:
    return 1 if (attribute(layer, "data_format") or "").startswith("NC") else -1


def _relink(graph: Graph, nodes: list[NodeDef], name: str) -> None:
    """Joins nodes in a row, and gives the last the name of the result."""
    for before, after in itertools.pairwise(nodes):
        after.input[0] = before.name
    last = NodeDef()
    last.CopyFrom(nodes[-1])
    last.name = name
    for node in (*nodes[:-1], last):
        graph.put(node)


def _move_padding_out(graph: Graph, layer: NodeDef, waits: list[str]) -> None:
    """With oneDNN, TensorFlow aborts on a depthwise that has explicit padding and a BiasAdd."""
    edges = np.reshape(attribute(layer, "explicit_paddings"), (4, 2))
    inputs = [layer.input[0], graph.put_constant(f"{layer.name}_paddings", edges, tf.int32, waits)]
    pad = make_node("Pad", graph.free_name(f"{layer.name}_pad"), inputs, T=attribute(layer, "T"))
    layer.input[0] = graph.put(pad)
    set_attributes(layer, padding="VALID", explicit_paddings=[])
