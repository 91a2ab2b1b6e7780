"""The modes that simulate rounding with TensorFlow's own ops, and the 8-bit input option."""

from collections.abc import Callable, Collection, Iterable

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.base.errors import InputError
from graphpress.graph.control_flow import guarded_nodes
from graphpress.graph.index import Graph
from graphpress.graph.nodes import attribute, make_node, node_name
from graphpress.quantize.lower.node_builder import NodeBuilder
from graphpress.rewrite.constants import Constants
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.rounding import Rounding, Roundings

_SIMULATED_OPS = ("Conv2D", "BiasAdd", "MatMul")


def quantize_array(arr: np.ndarray, num_buckets: int) -> np.ndarray:
    """Moves each value to the centre of its bucket. The buckets divide the array's range evenly."""
    if num_buckets < 1:
        raise InputError(f"num_buckets must be at least 1, not {num_buckets}")
    arr = np.asarray(arr)
    if not arr.size or not np.isfinite(arr).all() or arr.min() == arr.max():
        return arr
    low = float(arr.min())
    width = (float(arr.max()) - low) / num_buckets
    buckets = np.minimum(np.floor((arr.astype(np.float64) - low) / width), num_buckets - 1)
    return (low + width * (buckets + 0.5)).astype(
        arr.dtype if arr.dtype.kind == "f" else np.float64
    )


def _simulated_layers(graph: Graph, spared: Collection[str]) -> list[NodeDef]:
    layers = (node for node in graph.nodes.values() if node.op in _SIMULATED_OPS)
    return [n for n in layers if attribute(n, "T") == tf.float32 and n.name not in spared]


def _add_after(
    graph: Graph, node: NodeDef, mode: str, finish: Callable[[NodeBuilder, str], str]
) -> None:
    """Puts the nodes that `finish` adds behind a layer, under the layer's name."""
    name = node.name
    node.name = graph.free_name(f"{name}_original")
    result = finish(NodeBuilder(graph, f"{name}_{mode}", graph.put(node)), name)
    last = graph.nodes.pop(result)
    last.name = name
    graph.put(last)


def _sample_axes(edit: Edit, layers: list[NodeDef]) -> dict[str, tuple[int | None, ...]]:
    """The axis that counts the samples, if any, in each layer's two inputs and in its result."""
    constants = Constants(edit.graph, edit.fed, dequantize=True)
    axes: dict[str, tuple[int | None, ...]] = {}
    for node in layers:
        left, right = (not constants.has(edge) for edge in node.input[:2])
        if node.op != "MatMul":
            axes[node.name] = (0, None, 0)
        else:
            rows = int(attribute(node, "transpose_a")) if left else None
            columns = int(not attribute(node, "transpose_b")) if right else None
            axes[node.name] = (rows, columns, int(right and not left))
    return axes


def _sample_ranges(add: NodeBuilder, axis: int | None) -> tuple[str, str]:
    """Only a matrix has its samples on another axis than the first."""
    return add.range(add.constant(0, tf.int32) if axis else add.axes_from(1))


def simulate_rounding(edit: Edit, bitdepth: int, spared: Collection[str]) -> Roundings:
    """Rounds each layer's result to 2^bitdepth even steps across each sample's range."""
    layers = _simulated_layers(edit.graph, spared)
    axes = _sample_axes(edit, layers)

    def finish(add: NodeBuilder, name: str) -> str:
        low, high = _sample_ranges(add, axes[name][2])
        step = add.op("RealDiv", add.op("Sub", high, low), add.constant(2**bitdepth - 1))
        steps = add.op("Round", add.op("DivNoNan", add.op("Sub", add.tensor, low), step))
        return add.op("AddV2", add.op("Mul", steps, step), low)

    roundings = {node.name: [Rounding(node.name, 2**bitdepth)] for node in layers}
    for node in layers:
        _add_after(edit.graph, node, "round", finish)
    return roundings


def simulate_quantization(edit: Edit, spared: Collection[str]) -> Roundings:
    """Takes each layer's inputs and result to 8 bits and back, each sample in its own range."""
    graph = edit.graph
    before, layers = set(graph.nodes), _simulated_layers(graph, spared)
    axes = _sample_axes(edit, layers)

    def finish(add: NodeBuilder, name: str) -> str:
        layer = graph[add.tensor]
        for index in range(2):
            operand = NodeBuilder(graph, f"{add.scope}_in", layer.input[index])
            layer.input[index] = _round_trip(operand, axes[name][index])
        return _round_trip(add, axes[name][2])

    roundings = {n.name: [*map(Rounding, (n.name, *n.input[:2]))] for n in layers}
    for node in layers:
        _add_after(graph, node, "quantize", finish)
    _fold_filters(edit)
    check_ranges(
        edit, [n for n in graph.nodes.values() if n.op == "QuantizeV2" and n.name not in before]
    )
    return roundings


def _round_trip(add: NodeBuilder, sample_axis: int | None) -> str:
    if sample_axis is None:
        options, axes = {"T": tf.quint8, "mode": "MIN_FIRST"}, add.axes_from(0)
        bounds = (add.op(op, add.tensor, axes) for op in ("Min", "Max"))
        codes = add.op("QuantizeV2", add.tensor, *bounds, ensure_minimum_range=1e-6, **options)
        return add.op("Dequantize", codes, f"{codes}:1", f"{codes}:2", **options)
    # QuantizeV2 has no MIN_FIRST along an axis. This is the same grid, on which zero is exact.
    (low, high), zero = _sample_ranges(add, sample_axis), add.constant(0)
    width = add.op("Sub", add.op("Maximum", high, zero), add.op("Minimum", low, zero))
    checked = add.op("CheckNumerics", width, message=f"the range of {add.tensor}")
    step = add.op("RealDiv", checked, add.constant(255))
    return add.op("Mul", add.op("Round", add.op("DivNoNan", add.tensor, step)), step)


def check_ranges(edit: Edit, quantizers: Iterable[NodeDef]) -> None:
    """Makes each QuantizeV2 fail on NaN or infinity, from which it would make ordinary codes."""
    graph, constants = edit.graph, Constants(edit.graph, edit.fed, dequantize=True)
    for node in quantizers:
        for index in (index for index in (1, 2) if not constants.has(node.input[index])):
            name, message = graph.free_name(f"{node.name}_check"), f"the range of {node.input[0]}"
            check = make_node(
                "CheckNumerics", name, [node.input[index]], T=tf.float32, message=message
            )
            node.input[index] = graph.put(check)


def _fold_filters(edit: Edit) -> None:
    """oneDNN is over 100 times slower on a filter that is not a Const."""
    graph = edit.graph
    constants, guarded = Constants(graph, edit.fed, dequantize=True), guarded_nodes(graph)
    layers = [
        n for n in graph.nodes.values() if n.op == "Conv2D" and attribute(n, "T") == tf.float32
    ]
    layers = [node for node in layers if graph[node.input[1]].op == "Dequantize"]
    constants.compute(node.input[1] for node in layers)
    with edit.dropping_orphans():
        for node in layers:
            if (values := constants.get(node.input[1])) is not None:
                waits = [f"^{node_name(node.input[0])}"] if node.name in guarded else []
                node.input[1] = graph.put_constant(node.input[1], values, tf.float32, waits)


def take_8_bit_inputs(graph: Graph, low: float, high: float) -> None:
    """Makes each float Placeholder quint8, with codes that span [low, high]."""
    readers = graph.readers()
    for node in graph.placeholders():
        if attribute(node, "dtype") != tf.float32:
            continue
        node.attr["dtype"].type = tf.quint8.as_datatype_enum
        add = NodeBuilder(graph, node.name, node.name)
        bounds = [graph.put_constant(f"{node.name}_range", x, tf.float32) for x in (low, high)]
        real = add.op("Dequantize", node.name, *bounds, T=tf.quint8, mode="MIN_FIRST")
        for reader in readers[node.name]:
            reader.input[:] = [real if edge == node.name else edge for edge in reader.input]


def to_input_codes(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """What a graph with 8-bit inputs is fed in place of `values`."""
    return tf.quantization.quantize(values, low, high, tf.quint8, "MIN_FIRST").output.numpy()
