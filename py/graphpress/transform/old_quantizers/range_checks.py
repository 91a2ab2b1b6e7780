"""Makes a call fail where TensorFlow's 8-bit ops, with their one range, would answer wrongly.

Each check ends in a CheckNumerics on the way to a range. An Assert would not outlive
strip_unused_nodes, which usually comes next.
"""

import contextlib
import copy
from collections.abc import Collection, Iterable

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.base.errors import InputError
from graphpress.graph.control_flow import guarded_nodes
from graphpress.graph.index import Graph
from graphpress.graph.nodes import attribute, make_node, node_name, tensor_name
from graphpress.graph.session import TensorSpec, known_specs
from graphpress.quantize.lower.builtin_modes import check_ranges
from graphpress.quantize.lower.node_builder import NodeBuilder
from graphpress.rewrite.constants import Constants
from graphpress.rewrite.edit import Edit

# A sample that is this much smaller than its batch gets 16 codes, which is about 18 dB.
_DROWNING_RATIO = 16
# Of a fixed range's width. Clipping bell-shaped values that reach so far also leaves about 18 dB.
_CLIPPING_MARGIN = 0.5
_LARGEST = float(np.finfo(np.float32).max)
_PREFIX = "8-bit range check: "


def check_found_ranges(edit: Edit, added: Collection[str]) -> None:
    """Fails on NaN or infinity, and where one sample of a batch leaves another too few codes."""
    graph, constants = edit.graph, Constants(edit.graph, edit.fed, dequantize=True)
    nodes = [n for n in graph.nodes.values() if n.name in added]
    quantizers = [n for n in nodes if n.op == "QuantizeV2" and not constants.has(n.input[0])]
    # Before its bias, a layer's result is only as small as its input, which is checked.
    sums = [
        n
        for n in nodes
        if n.op == "Requantize"
        and graph[n.input[3]].op == "RequantizationRange"
        and graph[n.input[0]].op in ("QuantizedBiasAdd", "QuantizedAdd")
    ]
    fixed = {node.name for node in quantizers if constants.has(node.input[2])}
    rows = _rows_per_sample(edit, [node.input[0] for node in (*quantizers, *sums)])
    check_ranges(edit, quantizers)
    for node in (*quantizers, *sums):
        add = NodeBuilder(graph, f"{node.name}_check", node.input[0], is_guarded=False)
        if node.name in fixed:
            largest = add.op("Max", add.op("Abs", add.tensor), add.axes_from(0))
            is_bad = add.op("LogicalNot", add.op("IsFinite", largest), T=None)
            _fail_if(add, node, is_bad, f"{_inputs_of(edit, node)} makes NaN or infinity")
        elif add.tensor in rows:
            message = (
                f"a sample of {_inputs_of(edit, node)} is over {_DROWNING_RATIO} times smaller "
                "than another in its batch, and they share one range; run them in separate calls"
            )
            _fail_if(add, node, _is_drowned(add, node, rows[add.tensor]), message)


def check_fixed_ranges(edit: Edit, bounds: dict[str, tuple[float, float]]) -> None:
    """Fails where a Requantize would clip values that lie well outside its `bounds`."""
    graph, readers, guarded = edit.graph, edit.graph.readers(), guarded_nodes(edit.graph)
    for name, (low, high) in bounds.items():
        node, margin = graph[name], _CLIPPING_MARGIN * (high - low)
        after = {reader.op for reader in readers[name]}
        is_rectified = after and after <= {"QuantizedRelu", "QuantizedRelu6"}
        # What the activation would cut off anyway is no loss.
        least = -_LARGEST if is_rectified and low <= 0 else low - margin
        most = _LARGEST if after == {"QuantizedRelu6"} and high >= 6 else high + margin
        add = NodeBuilder(graph, f"{name}_check", node.input[0], name in guarded)
        codes = _wide_codes(add)
        flat, axis = add.constant([-1], tf.int32), add.constant(0, tf.int32)
        codes = add.op("Reshape", codes, flat)
        # The range of 32-bit codes is symmetric.
        per_unit = add.op("RealDiv", add.constant(2.0**31), node.input[2])
        ends = (add.op("RealDiv", add.op(op, codes, axis), per_unit) for op in ("Min", "Max"))
        is_low = add.op("Less", next(ends), add.constant(least))
        is_high = add.op("Greater", next(ends), add.constant(most))
        message = (
            f"{_inputs_of(edit, node)} takes {name!r} well outside its fixed range of {low:.4g} to "
            f"{high:.4g}; scale the input as the model expects, or fix wider ranges"
        )
        _fail_if(add, node, add.op("LogicalOr", is_low, is_high, T=None), message)


def without_checks(original: Graph) -> Graph:
    """Returns the graph without these checks. It shares its other nodes with the original."""
    graph = copy.copy(original)
    graph.nodes = dict(original.nodes)
    for node in original.nodes.values():
        if node.op == "CheckNumerics" and (attribute(node, "message") or "").startswith(_PREFIX):
            graph.put(make_node("Identity", node.name, node.input, T=tf.float32))
    return graph


def _fail_if(add: NodeBuilder, node: NodeDef, condition: str, message: str) -> None:
    """The top of the node's range keeps its value, even after the CheckNumerics is removed."""
    ceiling = add.op("SelectV2", condition, add.constant(np.inf), add.constant(_LARGEST))
    checked = add.op("CheckNumerics", ceiling, message=_PREFIX + message)
    node.input[2] = add.op("Minimum", node.input[2], checked)


def _wide_codes(add: NodeBuilder) -> str:
    codes = add.op("Bitcast", add.tensor, T=tf.qint32, type=tf.int32)
    return add.op("Cast", codes, T=None, SrcT=tf.int32, DstT=tf.float32)


def _is_drowned(add: NodeBuilder, node: NodeDef, rows: int) -> str:
    is_wide, zero = node.op == "Requantize", add.constant(0, tf.int32)
    add = NodeBuilder(add.graph, add.scope, _wide_codes(add) if is_wide else add.tensor, False)
    values, axes = add.op("Abs", add.tensor), add.axes_from(1)
    sizes, counts = add.op("Max", values, axes), add.op("Sum", add.op("Sign", values), axes)
    if rows > 1:
        indices = add.op("Range", zero, add.op("Size", sizes), add.constant(1, tf.int32), T=None)
        samples = add.op("FloorDiv", indices, add.constant(rows, tf.int32), T=tf.int32)
        sizes = add.op("SegmentMax", sizes, samples, Tindices=tf.int32)
        counts = add.op("SegmentSum", counts, samples, Tindices=tf.int32)
    # A few values can all be small by chance. Like samples differ by this once in a million.
    rarity = add.op("Pow", add.constant(1e-6), add.op("Reciprocal", counts))
    by_chance = add.op("RealDiv", add.constant(4), rarity)
    ratios = add.op("Maximum", by_chance, add.constant(_DROWNING_RATIO))
    if is_wide:
        largest = add.op("Max", sizes, zero)
    else:  # These are checked already, so infinity is reported as what it is.
        largest = add.op("Maximum", add.op("Neg", node.input[1]), node.input[2])
    are_drowned = add.op("Less", sizes, add.op("RealDiv", largest, ratios))
    return add.op("Any", are_drowned, zero, T=None)


def _rows_per_sample(edit: Edit, tensors: Iterable[str]) -> dict[str, int]:
    """How many indices of its first axis one sample takes, for the tensors that show it."""
    graph = edit.graph
    specs = known_specs(graph)
    sources = dict.fromkeys([*edit.inputs, *(node.name for node in graph.placeholders())])
    inputs = {name: specs[name] for name in sources if name in specs}
    batched = {name: (dtype, shape) for name, (dtype, shape) in inputs.items() if shape}
    single = {k: TensorSpec(t, (1, *s[1:])) for k, (t, s) in batched.items() if s[0] is None}
    is_open = bool(single) or any(spec.shape is None for spec in inputs.values())
    batch = 1 if is_open else max((shape[0] or 1 for _, shape in batched.values()), default=1)
    if batch == 1 and not is_open:
        return {}
    with contextlib.suppress(InputError):  # The graph may take no batch of one.
        specs = known_specs(graph, single) if single else specs
    rows = {}
    for tensor in tensors:
        shape = specs[tensor_name(tensor)].shape if tensor_name(tensor) in specs else None
        if shape and len(shape) > 1:
            # With an open length, the rows of a matrix may be the steps of one sequence.
            length = shape[0] or (None if single and len(shape) == 2 else batch)
            if length and length % batch == 0:
                rows[tensor] = length // batch
    return rows


def _inputs_of(edit: Edit, node: NodeDef) -> str:
    needed = edit.graph.ancestors(node.input[:1], edit.inputs)
    read = {*needed, *(node_name(e) for name in needed for e in edit.graph[name].input)}
    read.add(node_name(node.input[0]))
    names = dict.fromkeys([*edit.inputs, *(each.name for each in edit.graph.placeholders())])
    return "the input " + " or ".join(repr(name) for name in names if node_name(name) in read)
