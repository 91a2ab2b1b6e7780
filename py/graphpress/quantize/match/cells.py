"""Recognizes a loop as an LSTM, a GRU or a simple recurrent layer, by what one trip computes."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf

from graphpress.base.errors import InputError
from graphpress.graph.index import Graph
from graphpress.graph.loops import Loop
from graphpress.graph.nodes import attribute, data_inputs, make_node
from graphpress.graph.session import Feeds, Runner, TensorSpec
from graphpress.quantize.match.layers import Layer, Unsupported
from graphpress.quantize.match.scans import Scan, read_scan
from graphpress.rewrite.elementwise import sigmoid

_CELLS = {4: "LSTM", 3: "GRU", 1: "SIMPLE"}  # By their gates.
# These have no kinks. So a body that agrees with a cell on random values agrees everywhere.
_SMOOTH = (
    *("Add", "AddV2", "BiasAdd", "Sub", "Mul", "MatMul", "Sigmoid", "Tanh"),
    *("Const", "Identity", "Split", "SplitV", "StridedSlice", "Tile", "SelectV2", "ZerosLike"),
)
_TRIALS = 2
_TOLERANCE = 1e-4


@dataclass
class Cell:
    kind: str
    scan: Scan
    product: str  # The node that multiplies the state.
    bias: np.ndarray  # Of that product.
    step: str  # This and the rest are tensors of the body.
    mask: str | None
    states: Sequence[str] = ()
    last_result: str | None = None  # A masked step repeats it, or without one, gives zeros.


def read_cell(
    loop: Loop, products: Sequence[Layer], specs: Mapping[str, TensorSpec]
) -> Cell | None:
    """`products` are those of the state."""
    try:
        cell = _outline(loop, products, specs)
        trials = list(_trials(loop, cell, specs[cell.scan.sequences[cell.step]]))
    except (Unsupported, InputError):
        return None
    state, count = loop.source(products[0].inputs[0]), 2 if cell.kind == "LSTM" else 1
    for order in itertools.permutations(cell.scan.starts):
        guess = replace(cell, states=order[:count], last_result=next(iter(order[count:]), None))
        if order[0] != state or not count <= len(order) <= count + 1:
            continue
        if (last := guess.last_result) and (
            last in cell.scan.ends or not _is_zero(loop.graph, cell.scan.starts[last])
        ):
            continue
        for each in (guess, replace(guess, last_result=None)):
            if all(_agrees(each, products[0], *trial) for trial in trials):
                return each
    return None


def _outline(loop: Loop, products: Sequence[Layer], specs: Mapping[str, TensorSpec]) -> Cell:
    scan, body, filter = read_scan(loop), loop.body.graph, products[0].filter
    assert filter is not None
    gates, rest = divmod(filter.shape[1], filter.shape[0])
    by_type = {specs[tensor].dtype: step for step, tensor in scan.sequences.items()}
    if len(products) > 1 or rest or gates not in _CELLS or loop.body.effects:
        raise Unsupported("its products are no cell's")
    widths = {tf.float32: filter.shape[1], tf.bool: 1}
    has_widths = all(
        (specs[tensor].shape or ())[2:] == (widths.get(specs[tensor].dtype),)
        for tensor in scan.sequences.values()
    )
    if tf.float32 not in by_type or len(by_type) < len(scan.sequences) or not has_widths:
        raise Unsupported("its sequences are no cell's")
    sums = (x for x in body.readers()[products[0].name] if x.op in ("Add", "AddV2", "BiasAdd"))
    terms = (body.constant(node.input[1]) for node in sums)
    zeros = np.zeros(filter.shape[1], np.float32)
    bias = next((x for x in terms if x is not None and x.shape == zeros.shape), zeros)
    return Cell(
        _CELLS[gates], scan, products[0].name, bias, by_type[tf.float32], by_type.get(tf.bool)
    )


def _trials(loop: Loop, cell: Cell, sequence: TensorSpec) -> Iterator[tuple[Feeds, Feeds]]:
    """Random feeds of the body, each with its results. The states' are by their arguments."""
    body, scan, graph = loop.body, cell.scan, loop.body.graph.light_copy()
    wanted = {name: body.results[body.arguments.index(name)] for name in scan.starts}
    wanted |= {scan.result: scan.result} if scan.result else {}
    for step in scan.sequences:
        graph.put(make_node("Placeholder", step, dtype=attribute(graph[step], "element_dtype")))
    graph.prune([*wanted.values(), *scan.sequences, *scan.starts])
    outside = dict(zip(body.arguments, data_inputs(loop.node), strict=True))
    others = [x.name for x in graph.placeholders() if x.name not in (*scan.sequences, *wanted)]
    if any(node.op not in (*_SMOOTH, "Placeholder") for node in graph.nodes.values()) or not all(
        not loop.is_carried(name) and _is_zero(loop.graph, outside[name]) for name in others
    ):
        raise Unsupported("its body is no cell's")
    run, random = Runner(graph, list(wanted.values()), optimized=False), np.random.default_rng(0)
    samples, width = (sequence.shape or ())[1] or 3, len(cell.bias)
    units = width // next(gates for gates, kind in _CELLS.items() if kind == cell.kind)
    for trial in range(_TRIALS):
        feeds = {name: random.uniform(-1, 1, (samples, units)) for name in scan.starts}
        feeds |= {name: np.zeros((samples, units)) for name in others}
        feeds[cell.step] = random.normal(0, 1, (samples, width))
        feeds |= {cell.mask: (np.arange(samples)[:, None] + trial) % 2 == 0} if cell.mask else {}
        values = run(feeds)
        yield feeds, {name: values[tensor] for name, tensor in wanted.items()}


def _is_zero(graph: Graph, edge: str) -> bool:
    node = graph[edge]
    value = graph.constant(node.input[1] if node.op == "Fill" else edge)
    return node.op == "ZerosLike" or (value is not None and not value.any())


def _agrees(cell: Cell, product: Layer, feeds: Feeds, results: Feeds) -> bool:
    states = [feeds[name] for name in cell.states]
    new = _advance(cell.kind, feeds[cell.step], states[0] @ product.filter + cell.bias, states)
    keeps = feeds[cell.mask] if cell.mask else np.True_
    expected = {
        name: np.where(keeps, x, feeds[name]) for name, x in zip(cell.states, new, strict=True)
    }
    output = np.where(keeps, new[0], feeds[cell.last_result] if cell.last_result else 0)
    return all(
        value.shape == output.shape
        and np.allclose(value, expected.get(name, output), 0, _TOLERANCE)
        for name, value in results.items()
    )


def _advance(
    kind: str, x: np.ndarray, product: np.ndarray, states: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """The next states, as tools/engine/layers/recurrent.cc computes them."""
    if kind == "LSTM":
        input, forget, candidate, output = np.split(x + product, 4, 1)
        memory = sigmoid(forget) * states[1] + sigmoid(input) * np.tanh(candidate)
        return [sigmoid(output) * np.tanh(memory), memory]
    if kind == "GRU":
        update, reset, _ = np.split(sigmoid(x + product), 3, 1)
        candidate = np.tanh(np.split(x, 3, 1)[2] + reset * np.split(product, 3, 1)[2])
        return [update * states[0] + (1 - update) * candidate]
    return [np.tanh(x + product)]
