"""Draws a graph with Graphviz."""

import textwrap
from collections import Counter

import graphviz

from graphpress.describe.boxes import Box, group, shared_scope
from graphpress.describe.layers import Layers
from graphpress.errors import InputError
from graphpress.graph import cost
from graphpress.graph.index import Graph
from graphpress.graph.nodes import data_inputs, is_int8, node_name

_FILLS = {
    "input or output": "#ffe9b0",
    "float": "#e3ecf7",
    "partly 8-bit": "#d9f0c4",
    "8-bit": "#8fd694",
}
_PLUMBING = ("Identity", "IdentityN", "NoOp", "Reshape", "Squeeze", "Shape", "Int8FindQuantization")
_CONVERSIONS = ("QuantizeV2", "Requantize", "RequantizationRange", "Dequantize")
_OPS_SHOWN = 4


def draw(graph: Graph, max_boxes: int, scope: str) -> graphviz.Digraph:
    """Weights, and what is computed from them alone, count as part of the node that reads them."""
    if max_boxes < 2:
        raise InputError(f"--max_boxes={max_boxes} is too few: use 2 or more")
    layers = Layers(graph)
    graph = layers.graph
    nodes = [
        node for node in graph.in_order() if node.name not in layers.stored and node.op != "NoOp"
    ]
    nodes = nodes or graph.in_order()
    inside = {node.name for node in nodes if node.name.startswith(scope)}
    if not inside:
        raise InputError(f"--scope={scope} matches no node: give the start of some nodes' names")
    outside = (
        {node_name(e) for name in inside for e in data_inputs(graph[name])} - inside - layers.stored
    )
    shown = inside | outside
    sources = {
        node.name: [
            n for n in map(node_name, data_inputs(node)) if n in shown and node.name in inside
        ]
        for node in nodes
        if node.name in shown
    }
    read = {name for names in sources.values() for name in names}
    ends = {name for name, names in sources.items() if not names or name not in read}
    ends = {
        name
        for name in ends
        if name in outside or name not in read or "Placeholder" in graph[name].op
    }
    boxes = group(sources, ends if len(ends) <= max_boxes // 4 else (), max_boxes)
    prefix = shared_scope([box for box in boxes if box.nodes[0] not in ends])

    picture = graphviz.Digraph(
        graph_attr={"ranksep": "0.3", "nodesep": "0.25", "fontname": "Helvetica", "labelloc": "t"},
        node_attr={
            "shape": "box",
            "style": "rounded,filled",
            "fontname": "Helvetica",
            "fontsize": "11",
            "color": "#777777",
        },
        edge_attr={
            "fontname": "Helvetica",
            "fontsize": "9",
            "color": "#777777",
            "arrowsize": "0.7",
        },
    )
    kinds = [
        "input or output" if box.nodes[0] in ends and len(box.nodes) == 1 else _kind(graph, box)
        for box in boxes
    ]
    for index, (box, kind) in enumerate(zip(boxes, kinds, strict=True)):
        picture.node(str(index), _label(layers, box, prefix), fillcolor=_FILLS[kind])
    box_of = {name: index for index, box in enumerate(boxes) for name in box.nodes}
    edges: dict[tuple[int, int], dict[str, None]] = {}
    for name in (name for name in sources if name in inside):
        for edge in data_inputs(graph[name]):
            if (source := box_of.get(node_name(edge), box_of[name])) != box_of[name]:
                edges.setdefault((source, box_of[name]), {})[_shape(layers, edge)] = None
    for (source, target), shapes in edges.items():
        picture.edge(
            str(source), str(target), _text([f" {shape}" for shape in shapes if shape][:2])
        )
    cells = "".join(
        f'<td bgcolor="{fill}">{kind}</td>' for kind, fill in _FILLS.items() if kind in kinds
    )
    picture.attr(
        label=f'<<table border="0" cellspacing="6" cellpadding="4"><tr>{cells}</tr></table>>',
        fontsize="11",
    )
    return picture


def render(picture: graphviz.Digraph, format: str) -> bytes:
    try:
        return picture.pipe(format=format, quiet=True)
    except graphviz.ExecutableNotFound:
        raise InputError("a picture needs Graphviz's dot on the PATH: install graphviz") from None
    except graphviz.CalledProcessError as error:
        raise InputError(
            f"Graphviz failed ({error.stderr.decode()[:200]}): lower --max_boxes"
        ) from None


def _kind(graph: Graph, box: Box) -> str:
    nodes = [graph[name] for name in box.nodes]
    in_8_bits = [is_int8(n) or n.op.startswith("Quantized") or n.op in _CONVERSIONS for n in nodes]
    if not any(in_8_bits):
        return "float"
    in_float = (n for n, is_8_bit in zip(nodes, in_8_bits, strict=True) if not is_8_bit)
    return "8-bit" if all(n.op in (*_PLUMBING, "Min", "Max") for n in in_float) else "partly 8-bit"


def _label(layers: Layers, box: Box, prefix: str) -> str:
    first, last = (_shortened(name.removeprefix(prefix)) for name in (box.first, box.last))
    ops = Counter(layers.graph[name].op for name in box.nodes)
    ranked = sorted(ops, key=lambda op: (op in _PLUMBING, "Conv" not in op and op not in cost.OPS))
    parts = [
        op if ops[op] == 1 else f"{ops[op]}\N{NO-BREAK SPACE}{op}" for op in ranked[:_OPS_SHOWN]
    ]
    lines = [first] if first == last else [f"{first} \N{HORIZONTAL ELLIPSIS}", last]
    lines += textwrap.wrap(
        ", ".join(parts + ["\N{HORIZONTAL ELLIPSIS}"] * (len(ops) > _OPS_SHOWN)), 40
    )
    if (parameters := sum(layers.parameters.get(name, 0) for name in box.nodes)) >= 100:
        lines.append(f"{parameters:,} parameters")
    return _text(lines)


def _shortened(name: str) -> str:
    return name if len(name) <= 40 else "\N{HORIZONTAL ELLIPSIS}" + name[-39:]


def _text(lines: list[str]) -> str:
    """Graphviz would otherwise read backslashes, entities and angle brackets in a name."""
    escaped = (
        line.replace("&", "&amp;").replace("\\", "\\\\").replace("\n", " ") for line in lines
    )
    return graphviz.nohtml("\\n".join(escaped))


def _shape(layers: Layers, tensor: str) -> str:
    shape = layers.specs[tensor].shape if tensor in layers.specs else None
    return "\N{MULTIPLICATION SIGN}".join(
        "?" if size is None else str(size) for size in shape or ()
    )
