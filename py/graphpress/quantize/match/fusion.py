"""Finds a graph's candidate layers: matches each node, and fuses those that one kernel can run."""

import contextlib
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.branches import BRANCHING
from graphpress.graph.control_flow import guarded_nodes
from graphpress.graph.index import Graph
from graphpress.graph.loops import WHILE, Loop
from graphpress.graph.nodes import control_inputs, node_name
from graphpress.graph.session import TensorSpec
from graphpress.opset import int8
from graphpress.opset.arithmetic import Quantization
from graphpress.quantize.match.attention import find_attention
from graphpress.quantize.match.caches import find_caches
from graphpress.quantize.match.cells import read_cell
from graphpress.quantize.match.formulas import find_formulas
from graphpress.quantize.match.given_ranges import given_quantization
from graphpress.quantize.match.group_norms import find_group_norms
from graphpress.quantize.match.language import find_logits
from graphpress.quantize.match.layers import CLAMPS, RECTIFIERS, GroupedMatrix, Layer, Unsupported
from graphpress.quantize.match.readers import read_layer
from graphpress.quantize.match.recurrent import find_recurrent_products, is_recurrent
from graphpress.quantize.match.rotary import find_rotaries
from graphpress.quantize.match.sensitivity import Sensitive
from graphpress.rewrite.affine import BATCH_NORMS
from graphpress.rewrite.bodies import has_products

IN_CONTROL_FLOW = "in a loop or a branch, where calibration cannot watch its input"
_LEAST_NODES_ALONE = 4  # A norm or an activation of so many gains from one pass, even in float.


class Candidates:
    """Every layer that the graph could have. `feeds` are the calibration data's.

    An inner feed, and what comes before it, stays float.
    """

    def __init__(
        self,
        graph: Graph,
        specs: Mapping[str, TensorSpec],
        outputs: Collection[str],
        feeds: Collection[str],
    ) -> None:
        self.graph, self.specs, self.outputs = graph, specs, set(outputs)
        self.readers = graph.readers()
        self.layers: dict[str, Layer] = {}
        self.reasons: dict[str, str] = {}
        self.given: dict[str, Quantization] = {}
        self.always_rounded: set[str] = set()
        guarded, computed = guarded_nodes(graph), graph.ancestors(outputs, feeds)
        self.eligible = computed - guarded
        self.attention = find_attention(graph, specs, self.eligible, self.outputs)
        # Attention gains from being one layer, whatever ops give its operands.
        self.score_products = {each.products[0] for each in self.attention}
        self.rotaries = find_rotaries(graph, specs, self.eligible)
        self.caches = find_caches(graph, specs, self.eligible)
        self.logits = find_logits(graph, specs, outputs)
        self.recurrent = find_recurrent_products(graph, self.eligible)
        self.cells = {
            name: cell
            for name, products in self.recurrent.items()
            if all(node_name(output) != name for output in outputs)
            and (cell := read_cell(Loop(graph, graph[name]), products, specs))
        }
        # Other loops, and branches. Each of their bodies is quantized as a graph of its own.
        self.control_flow = [
            node.name
            for node in graph.in_order()
            if node.op in (*WHILE, *BRANCHING)
            and node.name in self.eligible
            and has_products(graph, node)
            and not is_recurrent(graph, node)
        ]
        parts = find_group_norms(graph, specs, self.eligible, self.outputs)
        others = self.eligible - {name for part in parts.values() for name in part.nodes}
        parts |= find_formulas(graph, specs, others, self.outputs)
        inside = {name for part in parts.values() for name in part.nodes}
        self.sensitive = sensitive = Sensitive(graph, specs, inside)
        order = graph.in_order()
        edges = (*outputs, *(edge for node in order for edge in node.input))
        with_side_outputs = {node_name(edge) for edge in edges if ":" in edge}
        for node in order:
            if node.name in guarded:
                self.reasons[node.name] = IN_CONTROL_FLOW
            elif node.name not in computed:
                self.reasons[node.name] = "the calibration data enters after it"
            elif node.op in BATCH_NORMS and node.name in with_side_outputs:
                self.reasons[node.name] = "its statistics are read"
            elif node.name in sensitive.layers and graph.constant(node.input[1]) is not None:
                self.reasons[node.name] = sensitive.layers[node.name]
            elif node.name not in inside:
                try:
                    parts[node.name] = read_layer(graph, specs, node)
                except Unsupported as reason:
                    self.reasons[node.name] = str(reason)
        self._keep_masks_in_float(parts)
        self._keep_streams_in_float(ordered := [parts[n.name] for n in order if n.name in parts])
        _keep_gates_in_float(graph, ordered)
        self._downstream: set[str] = set()  # Of any layer.
        for node in order:
            if any(x in self.layers or x in self._downstream for x in map(node_name, node.input)):
                self._downstream.add(node.name)
            if node.name in self.eligible:
                self._visit(node, parts.get(node.name))

    def _keep_masks_in_float(self, parts: dict[str, Layer]) -> None:
        for name, part in list(parts.items()):
            if self.sensitive.masked.isdisjoint([name, *map(node_name, part.inputs)]):
                continue
            if part.op in int8.ELEMENTWISE or part.op in int8.MOVES:
                use_floats(part)
            elif part.op not in int8.ONLY_FLOATS:
                del parts[name]
                self.reasons |= dict.fromkeys(part.nodes, "its input holds a mask's huge values")

    def _keep_streams_in_float(self, parts: list[Layer]) -> None:
        """The sums before a norm, softmax or logarithm have too wide a range for 8 bits."""
        exact = set(self.sensitive.streams)
        for part in reversed(parts):
            passes = part.name in exact and (part.op in int8.ELEMENTWISE or part.op in int8.MOVES)
            if passes or part.op in (int8.LAYER_NORM, int8.GROUP_NORM, int8.SOFTMAX):
                exact.update(part.inputs)
                use_floats(part)

    def _visit(self, node: NodeDef, part: Layer | None) -> None:
        if quantization := given_quantization(self.graph, node):
            self.given[node.name] = quantization
        nodes = part.nodes if part else [node.name]
        for tensor in part.inputs if part else node.input[:1]:
            layer = self.layers.get(tensor)
            if layer and self.is_private(tensor, nodes) and self._fuse(layer, node, part):
                layer.nodes += nodes
                self.layers[node.name] = self.layers.pop(tensor)
                return
        if part and (
            part.op == int8.MAX_POOL or (part.filter is not None and part.op != int8.MATMUL)
        ):
            self._absorb_padding(part)
        if part and nodes[0] in self.score_products and node.name in self._downstream:
            self.layers[node.name], part.stands_alone = part, True
        elif part and (part.has_weights or any(tensor in self.layers for tensor in part.inputs)):
            self.layers[node.name] = part
        elif part and len(nodes) >= _LEAST_NODES_ALONE and node.name in self._downstream:
            use_floats(part)
            self.layers[node.name], part.stands_alone = part, True
        elif part:
            self.reasons |= dict.fromkeys(nodes, "its input is float")

    def can_group(self, layer: Layer) -> bool:
        """A layer that was trained with fake quantization keeps its grid."""
        is_trained = layer.name in self.always_rounded or layer.inputs[0] in self.given
        return layer.op in (int8.MATMUL, int8.EMBEDDING) and not is_trained

    def group(self, layer: Layer) -> None:
        """Gives a dense layer or an embedding grouped weights. It then takes only floats."""
        graph, specs, factor = self.graph, self.specs, layer.filter_factor

        def read_matrix() -> np.ndarray:
            matrix = read_layer(graph, specs, graph[layer.nodes[0]]).matrix
            return matrix if factor == 1 else matrix * factor

        inputs, outputs = layer.matrix.shape
        layer.grouped = GroupedMatrix(inputs, outputs, read_matrix)
        layer.op = int8.GROUP_EMBEDDING if layer.op == int8.EMBEDDING else int8.GROUP_MATMUL
        layer.inputs, layer.residual, layer.reads_floats = layer.operands, None, True
        layer.filter, layer.constants = None, {}

    def is_private(self, tensor: str, nodes: Collection[str]) -> bool:
        return tensor not in self.outputs and all(n.name in nodes for n in self.readers[tensor])

    def _fuse(self, layer: Layer, node: NodeDef, part: Layer | None) -> bool:
        """Fuses a layer's only reader into it: a bias, a residual, an activation or a FakeQuant."""
        if control_inputs(node) or layer.name in self.always_rounded:
            return False
        if node.name in self.given and layer.op not in (*int8.KEEPS_CODES, *int8.ONLY_FLOATS):
            self.always_rounded.add(node.name)
            return True
        if "activation" in layer.attributes:
            return False
        if part is None:
            is_plain = layer.filter is not None and layer.residual is None
            return is_plain and node.op == "BatchToSpaceND" and self._absorb_dilation(layer, node)
        if part.op == int8.ACTIVATION:
            return (_take_affine if part.activation == "NONE" else _take_activation)(layer, part)
        others = [tensor for tensor in part.inputs if tensor != layer.name]
        if part.op != int8.ADD or layer.filter is None or layer.residual or not others:
            return False
        shape = self.specs[layer.name].shape
        if others[0] in self.layers and shape and shape == self.specs[others[0]].shape:
            layer.residual = others[0]
        return layer.residual is not None

    def _absorb_padding(self, layer: Layer) -> None:
        before = self.graph[layer.inputs[0]]
        if layer.attributes["padding"] == "SAME" or before.name not in self.eligible:
            return
        with contextlib.suppress(Unsupported):
            pad = read_layer(self.graph, self.specs, before)
            edges = pad.attributes.get("paddings", [])
            if len(edges) != 8 or any(edges[:2] + edges[6:]):
                return
            edges = np.add(layer.attributes["explicit_paddings"] or [0] * 8, edges)
            if layer.op == int8.MAX_POOL:
                # A pool ignores its own padding, which is the same as zeros only after a ReLU.
                is_rectified = self.graph[node_name(pad.inputs[0])].op in ("Relu", "Relu6")
                if not is_rectified or (edges >= np.repeat(layer.attributes["ksize"], 2)).any():
                    return
            layer.inputs = pad.inputs
            layer.attributes.update(padding="EXPLICIT", explicit_paddings=edges.tolist())

    def _absorb_dilation(self, layer: Layer, join: NodeDef) -> bool:
        """A plain convolution between SpaceToBatchND and BatchToSpaceND is a dilated one.

        This is no float rewrite, because TensorFlow cannot run a dilated depthwise on every CPU.
        """
        split = self.graph[layer.inputs[0]]
        window = [layer.attributes.get(name) for name in ("strides", "dilations", "padding")]
        is_plain = window == [[1] * 4, [1] * 4, "VALID"]
        if split.op != "SpaceToBatchND" or split.name not in self.eligible or not is_plain:
            return False
        constants = [self.graph.constant(edge) for edge in (*split.input[1:], *join.input[1:])]
        values = [value for value in constants if value is not None]
        if len(values) != 4 or control_inputs(split):
            return False
        rates, paddings, joined_rates, crops = values
        if len(rates) != 2 or rates.tolist() != joined_rates.tolist() or (paddings < crops).any():
            return False
        layer.inputs = [split.input[0]]
        layer.attributes.update(
            dilations=[1, *rates.tolist(), 1],
            padding="EXPLICIT",
            explicit_paddings=[0, 0, *(paddings - crops).ravel().tolist(), 0, 0],
        )
        return True


def _keep_gates_in_float(graph: Graph, parts: list[Layer]) -> None:
    """Dense layers that share their weights round their own input, as in a recurrent layer's loop.

    So codes between them would only add error, and constants for each step.
    """
    dense = [part for part in parts if part.is_dense]
    sources = {part.name: graph[part.name].input[1] for part in dense}
    counts = Counter(sources.values())
    floats = {name for name, source in sources.items() if counts[source] > 1}
    for part in parts:
        if (part.op in int8.ELEMENTWISE or part.op in int8.MOVES) and floats & {*part.inputs}:
            use_floats(part)
            floats.add(part.name)


def _take_affine(layer: Layer, part: Layer) -> bool:
    assert part.affine
    scale, shift = part.affine.scale, part.affine.shift
    if layer.op == int8.ACTIVATION and layer.affine:
        layer.affine = layer.affine.then(part.affine)
    elif layer.op == int8.BATCH_MATMUL and scale.size == 1 and not shift.any():
        layer.attributes["scale"] *= scale.item()
    elif layer.filter is not None and (scale == 1).all():
        layer.bias = shift if layer.bias is None else layer.bias + shift
    elif layer.filter is not None and scale.size == 1 and not layer.residual:
        layer.filter = layer.filter * scale.item()
        layer.filter_factor *= scale.item()
        layer.bias = shift if layer.bias is None else layer.bias * scale + shift
    else:
        return False
    return True


def _take_activation(layer: Layer, part: Layer) -> bool:
    takes_any = layer.op == int8.ACTIVATION or (layer.filter is not None and not layer.residual)
    takes_clamps = layer.filter is not None or layer.op in (int8.ADD, int8.MUL, int8.AVG_POOL)
    if takes_any or (takes_clamps and part.activation in CLAMPS):
        if part.affine:
            _take_affine(layer, part)
        layer.attributes |= part.attributes
        layer.curve_gains = part.curve_gains
        layer.rectified = part.inputs[0] if part.activation in RECTIFIERS else None
    return "activation" in layer.attributes


def use_floats(layer: Layer) -> None:
    """Makes an elementwise layer or a move work on floats."""
    layer.reads_floats = True
    if layer.op in (int8.ADD, int8.MUL):
        layer.attributes["operation"] = int8.short_name(layer.op).upper()
        layer.op = int8.ARITHMETIC


def copy_of(layer: Layer) -> Layer:
    return replace(layer, attributes=dict(layer.attributes))
